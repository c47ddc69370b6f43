package fetch

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
)

var errFake = errors.New("a failure on purpose")

// fake is all that surrounds one fetch: its Ticket, Origin, Permit and Judge. It
// counts the calls that it gets, and waits for the test wherever the real one waits.
type fake struct {
	*Fetch
	setup
	world  *world
	ctx    context.Context
	lease  chan lease
	permit chan error
	acts   chan act

	next          Response // what Head returns
	declared      int64
	written       atomic.Int64
	endedWell     atomic.Bool // the handler returned nil after a body of the right length
	callsMu       sync.Mutex
	calls         map[string]int
	put, outdated *store.Entry
	alone         bool
}

// setup is how a fetch is started, and how its surroundings misbehave.
type setup struct {
	background  bool
	needsLease  bool
	needsPermit bool // the permit is not granted at once
	deaf        bool // the origin ignores cancellation
	stale       *store.Entry
	panicIn     string
	commitErr   error
	beforeEntry func()
}

type lease struct {
	found *store.Entry
	err   error
}

// act is one thing that the handler does. It reports whether the handler returns.
type act func(*fake) (returns bool, err error)

func (k *fake) note(call string) {
	k.callsMu.Lock()
	defer k.callsMu.Unlock()
	k.calls[call]++
	if call == k.panicIn {
		panic("a panic on purpose in " + call)
	}
}

func (k *fake) count(call string) int {
	k.callsMu.Lock()
	defer k.callsMu.Unlock()
	return k.calls[call]
}

func (*fake) Position() store.Position { return store.Position{} }
func (*fake) MemoryOnly()              {}

func (k *fake) Lock(ctx context.Context, _ store.Claim) (*store.Entry, error) {
	k.note("Lock")
	select {
	case l := <-k.lease:
		return l.found, l.err
	case <-k.world.unqueued:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (k *fake) Commit(put, outdated *store.Entry) error {
	k.note("Commit")
	k.note("ticket ended")
	if put != nil && put.Kind != store.HitForMiss && put != renewed {
		assert.True(k.world.t, k.endedWell.Load(), "a broken body was stored")
		assert.Equal(k.world.t, k.written.Load(), put.Length, "the stored length")
	}
	k.put, k.outdated = put, outdated
	return k.commitErr
}

func (k *fake) Abort() { k.note("ticket ended") }

func (k *fake) Admit(ctx context.Context, alone bool) (Permit, error) {
	k.note("Admit")
	k.alone = alone
	var err error
	if k.needsPermit {
		select {
		case err = <-k.permit:
		case <-k.world.unqueued:
		case <-k.cancelled(ctx):
			err = ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	k.note("granted")
	return fakePermit{k}, nil
}

func (k *fake) cancelled(ctx context.Context) <-chan struct{} {
	if k.deaf {
		return nil
	}
	return ctx.Done()
}

func (k *fake) Serve(http.ResponseWriter) error {
	k.note("Serve")
	for {
		select {
		case next := <-k.acts:
			if returns, err := next(k); returns {
				return err
			}
		case <-k.cancelled(k.ctx):
			panic(http.ErrAbortHandler)
		case <-k.world.over:
			return errFake
		}
	}
}

func (k *fake) Settled(*Response) { k.note("Settled") }

type fakePermit struct{ *fake }

func (p fakePermit) Answered(int, error) { p.note("Answered") }
func (p fakePermit) Abandon()            { p.note("Abandon") }
func (p fakePermit) Release()            { p.note("Release") }

func (k *fake) Head(status int, _ http.Header, err error) Response {
	k.note("Head")
	if err != nil {
		return failure(http.StatusBadGateway, serverError, err)
	}
	r := k.next
	r.Meta.Status, k.declared = status, r.Length
	return r
}

func (k *fake) Body(r Response, body []byte, _ bool) Response {
	k.note("Body")
	if k.beforeEntry != nil {
		k.beforeEntry()
	}
	r.Meta.Length = int64(len(body))
	r.Entry = store.NewEntry(r.Meta, coding.Identity, body)
	return r
}

func (k *fake) Streamed(*Response) { k.note("Streamed") }

func (k *fake) Interim(http.Header) store.Header {
	k.note("Interim")
	return ""
}

func (k *fake) HitForMiss(reason outcome.Reason) *store.Entry {
	k.note("HitForMiss")
	return store.NewEntry(store.Meta{Kind: store.HitForMiss, Reason: reason}, coding.Identity, nil)
}

// do has the handler act, and waits until nothing more happens.
func (k *fake) do(acts ...act) {
	for _, a := range acts {
		k.acts <- a
	}
	synctest.Wait()
}

func head(d Decision, length int64) act { return judged(Response{Decision: d, Length: length}) }

func judged(r Response) act {
	return func(k *fake) (bool, error) {
		k.next = r
		k.WriteHeader(http.StatusOK)
		return false, nil
	}
}

// write ignores errors, as some handlers do.
func write(n int) act {
	return func(k *fake) (bool, error) {
		_, _ = k.Write(text[k.written.Add(int64(n))%period+period-int64(n)%period:][:n])
		return false, nil
	}
}

// writeRest completes a body of declared length.
func writeRest(k *fake) (bool, error) { return write(int(max(0, k.declared-k.written.Load())))(k) }

func earlyHints(k *fake) (bool, error) {
	k.WriteHeader(http.StatusEarlyHints)
	return false, nil
}

func trailer(k *fake) (bool, error) {
	k.Header().Set(http.TrailerPrefix+"Sum", "1")
	return false, nil
}

func returns(k *fake) (bool, error) {
	if k.count("Head") == 0 {
		k.declared = k.next.Length
	}
	k.endedWell.Store(k.declared < 0 || k.declared == k.written.Load())
	return true, nil
}

func fails(*fake) (bool, error)  { return true, errFake }
func panics(*fake) (bool, error) { panic("a panic on purpose") }

// period is how often the bytes of every body repeat.
const period = 251

// text is the start of every body.
var text = func() []byte {
	b := make([]byte, 4<<20)
	for i := range b {
		b[i] = byte(i % period)
	}
	return b
}()

func (*fake) Outgrown(*Response, int64) {}

func (k *fake) Unleased() store.Ticket { return k }
