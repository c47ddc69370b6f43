package fetch

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	lockAge   = 5 * time.Second
	timeout   = time.Minute
	maxObject = 300 << 10
	slotCount = 2
)

var (
	storable    = Decision{Store: Put, Share: Everyone}
	personal    = Decision{Store: Mark, Share: OwnerOnly, Reason: outcome.Credentials}
	serverError = Decision{Share: RetryOnce, Failure: rules.Error, Reason: outcome.OriginError}
	lookAgain   = Response{Decision: Decision{Share: LookAgain}}
	renewed     = page()
)

func page() *store.Entry {
	return store.NewEntry(store.Meta{Status: http.StatusOK}, coding.Identity, []byte("old"))
}

// world is a table and all the fetches that a test makes in it.
type world struct {
	t      *testing.T
	table  Table
	config Config
	purges atomic.Uint64
	// Once unqueued is closed, every lease and permit is granted. Once over is, every handler fails.
	unqueued, over chan struct{}

	mu    sync.Mutex
	fakes []*fake
	seats []*Seat
}

// inWorld runs a test on a fake clock, and then checks that nothing has leaked.
// synctest itself fails the test if a goroutine is left.
func inWorld(t *testing.T, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, unqueued: make(chan struct{}), over: make(chan struct{})}
		w.config = Config{
			LockAge: lockAge, Timeout: timeout, MaxObjectSize: maxObject,
			Budget: spool.NewBudget(nil), Unawaited: NewSlots(slotCount), Logger: zap.NewNop(),
		}
		w.config.Budget.SetLimit(2 * maxObject)
		defer w.end()
		test(t, w)
	})
}

func (w *world) end() {
	for _, s := range w.seats {
		if s.Own != nil {
			s.Own.Drop(lookAgain)
		}
		s.Leave()
	}
	closeOnce(w.unqueued)
	closeOnce(w.over)
	synctest.Wait()
	w.assertAllGivenBack()
	for _, k := range w.started() {
		assert.Equal(w.t, done, k.phaseNow())
		assert.Error(w.t, k.ctx.Err(), "the request's context has ended")
	}
}

func closeOnce(c chan struct{}) {
	if !isClosed(c) {
		close(c)
	}
}

func (w *world) assertAllGivenBack() {
	for _, k := range w.started() {
		assert.Equal(w.t, k.count("granted"), k.count("Release"), "releases of the permit")
		assert.LessOrEqual(w.t, k.count("Answered")+k.count("Abandon"), k.count("granted"), "outcomes of the permit")
		assert.Equal(w.t, 1, k.count("ticket ended"), "ends of the ticket")
		assert.Equal(w.t, 1, k.count("Settled"), "calls of Settled")
		assert.True(w.t, isClosed(k.answered) && isClosed(k.settled), "the fetch is answered and settled")
	}
	assert.Zero(w.t, w.slotsUsed(), "slots")
	assert.Zero(w.t, w.config.Unawaited.paused.used.Load(), "paused bodies")
	assert.Zero(w.t, w.config.Budget.Used(), "bytes of the budget")
	for i := range w.table.shards {
		assert.Empty(w.t, w.table.shards[i].flights, "flights")
	}
}

func (w *world) slotsUsed() int { return int(w.config.Unawaited.slow.used.Load()) }

func (w *world) started() []*fake {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.fakes)
}

func (w *world) intent(probe bool) Intent {
	return Intent{
		Probe: probe, LockAge: lockAge, PurgeSeq: w.purges.Load(),
		Purged: func(seq uint64, _ string) bool { return seq < w.purges.Load() },
	}
}

// launch starts a reserved fetch.
func (w *world) launch(f *Fetch, s setup) *fake {
	ctx, cancel := context.WithCancel(context.Background())
	k := &fake{
		Fetch: f, setup: s, world: w, ctx: ctx, calls: map[string]int{}, next: Response{Decision: storable, Length: -1},
		lease: make(chan lease, 1), permit: make(chan error, 1), acts: make(chan act, 16),
	}
	job := Job{Config: &w.config, Background: s.background, Context: ctx, Cancel: cancel, Ticket: k, Stale: s.stale, Judge: k, Origin: k}
	if s.needsLease {
		job.Claim = &store.Claim{}
	}
	w.mu.Lock()
	w.fakes = append(w.fakes, k)
	w.mu.Unlock()
	f.Start(job, http.Header{})
	return k
}

// start is launch, and waits until nothing more happens.
func (w *world) start(f *Fetch, s setup) *fake {
	w.t.Helper()
	require.NotNil(w.t, f, "a fetch was reserved")
	defer synctest.Wait()
	return w.launch(f, s)
}

func (w *world) seat(id string, probe bool) *Seat {
	s := w.table.Join(id, w.intent(probe))
	w.seats = append(w.seats, &s)
	return &s
}

func (w *world) join(id string) *Seat { return w.seat(id, false) }

// miss is a client that gets a key's lock and starts its fetch.
func (w *world) miss(id string, s setup) (*Seat, *fake) {
	seat := w.join(id)
	return seat, w.start(seat.Own, s)
}

func (w *world) refresh(id string, stale *store.Entry) *fake {
	return w.start(w.table.Reserve(id, w.intent(false)), setup{background: true, stale: stale})
}

// stalledFlight is a flight whose first fetch has been taken over.
func (w *world) stalledFlight() (owner, taker *Seat, first, second *fake) {
	owner, first = w.miss("a", setup{})
	pass(lockAge)
	taker, second = w.miss("a", setup{})
	return owner, taker, first, second
}

// pass moves the fake clock on.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (f *Fetch) phaseNow() phase {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.phase
}

// readAll reads a body to its end, and checks the bytes that it gets.
func readAll(t *testing.T, r *spool.Reader) (int, error) {
	defer r.Close()
	got, err := io.ReadAll(r)
	assert.True(t, bytes.HasPrefix(text, got), "the body has the origin's bytes")
	return len(got), err
}

func open(t *testing.T, s *Seat) *spool.Reader {
	t.Helper()
	defer s.Opened()
	r := s.Winner().Answer().Body.Open(context.Background())
	require.NotNil(t, r, "the body's start is still there")
	return r
}
