// Package fetch makes a request to the origin on behalf of any number of
// clients. A Fetch records the response, has it judged, and stores it. A Flight
// is a key's lock: its fetches, and the clients that wait for them.
package fetch

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/cohort"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// Config is what the fetches of one cache block have in common.
type Config struct {
	LockAge, Timeout time.Duration
	MaxObjectSize    int64
	Budget           *spool.Budget
	Unawaited        *Slots
	Workers          Workers
	Logger           *zap.Logger
}

// Job is one fetch's work.
type Job struct {
	*Config
	// Background is set if no client of its own waits for the fetch.
	Background bool
	// Site is whose part of the budget the body takes.
	Site string
	// Context ends when Cancel is called, and with it the request to the origin.
	Context context.Context
	Cancel  context.CancelFunc
	Ticket  store.Ticket
	Claim   *store.Claim // nil if the fetch takes no lease from the fleet
	Stale   *store.Entry // the entry to refresh, if any
	Judge   Judge
	Origin  Origin
}

// Origin is the way to the origin for one request.
type Origin interface {
	// Admit waits for the request's turn. alone is set if the fleet's lock
	// could not be had, so that other nodes may be fetching too.
	Admit(ctx context.Context, alone bool) (Permit, error)
	// Serve runs the handlers after the cache.
	Serve(w http.ResponseWriter) error
	// Settled is told of the response once the store is up to date.
	Settled(r *Response)
	// Unleased returns a new ticket for the fetch's key, which holds no lease.
	Unleased() store.Ticket
}

// Permit is a place under the origin limit.
type Permit interface {
	Answered(status int, err error)
	Abandon()
	Release()
}

// Fetch is one request to the origin, detached from any client. It is the
// response writer of the handlers after the cache.
type Fetch struct {
	flight   *Flight
	purgeSeq uint64 // the last purge before the fetch
	takeover bool   // it began because another had stalled
	probing  bool   // guarded by the flight's lock
	created  time.Time
	progress atomic.Int64 // when the origin last sent anything, since created, or notWaiting

	header   http.Header
	interim  chan Interim
	answered chan struct{}
	settled  chan struct{}
	answer   Response // fixed once answered is closed

	mu       sync.Mutex
	phase    phase
	job      Job
	owner    owner
	response Response
	trailers http.Header
	held     resources
	clock    clock
}

// resources are what a fetch has to give back.
type resources struct {
	permit   Permit
	slot     bool // it counts among the slow fetches of Config.Unawaited
	unleased bool // it has given the fleet's lease back early
	paused   bool // it counts among the paused ones
	body     *spool.Body
	run      *slice.Run           // takes the body's place if that is sliced
	backlog  [][]byte             // what the body had by then, which the run has yet to get
	start    interface{ Close() } // keeps the first bytes for the clients that have yet to open the body
}

// notWaiting is a fetch's progress while it is not the origin that holds it up.
const notWaiting = -1

func newFetch(fl *Flight, purgeSeq uint64) *Fetch {
	f := &Fetch{flight: fl, purgeSeq: purgeSeq, created: time.Now(), answered: make(chan struct{}), settled: make(chan struct{})}
	f.progress.Store(notWaiting)
	return f
}

// Start runs a reserved fetch. header is the response's header as the handlers
// before the cache left it, and becomes the fetch's own.
func (f *Fetch) Start(job Job, header http.Header) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.job, f.header = job, header
	if !f.advance(started) { // it has been dropped
		f.endTicket()
		job.Cancel()
		return
	}
	if !job.Background {
		f.owner, f.interim = ownerWaiting, make(chan Interim, maxInterim)
	}
	job.Workers.run(f)
}

// Drop ends a fetch that was reserved and never started, with this response for
// its waiters. It does nothing to one that has started.
func (f *Fetch) Drop(r Response) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.phase == reserved {
		f.keepStart(r.Pin)
		f.end(r)
	}
}

// Answered is closed once Answer is fixed.
func (f *Fetch) Answered() <-chan struct{} { return f.answered }

// Answer is the response for the clients. It must not be changed.
func (f *Fetch) Answer() *Response { return &f.answer }

// Interim has the 1xx responses for the fetch's owner.
func (f *Fetch) Interim() <-chan Interim { return f.interim }

// Settled is closed once the store is up to date.
func (f *Fetch) Settled() <-chan struct{} { return f.settled }

// Whole returns the entry of a settled fetch, or nil if it has none.
func (f *Fetch) Whole() *store.Entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.response.Entry
}

// Trailers returns the trailers of a body that has been read to its end.
func (f *Fetch) Trailers() http.Header {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.trailers
}

// PurgeSeq is the number of the last purge before the fetch.
func (f *Fetch) PurgeSeq() uint64 { return f.purgeSeq }

// Waiters counts the clients of the fetch's flight, and changes as they come and go.
func (f *Fetch) Waiters() *atomic.Int32 { return &f.flight.present }

// Touch records progress at the origin.
func (f *Fetch) Touch() { f.progress.Store(int64(time.Since(f.created))) }

// Idle is the time for which the fetch has been waiting for the origin.
func (f *Fetch) Idle() time.Duration {
	at := f.progress.Load()
	if at == notWaiting {
		return 0
	}
	return time.Since(f.created) - time.Duration(at)
}

// run takes the fleet's lease and a permit, then calls the handlers.
func (f *Fetch) run() {
	defer f.job.Cancel()
	defer f.stop(broken()) // this does nothing unless a panic has cut the work short
	defer f.recoverPanic()
	cohort.Step()
	if !f.mayRun() {
		return
	}
	alone := false
	if f.job.Claim != nil {
		found, err := f.job.Ticket.Lock(f.job.Context, *f.job.Claim)
		if found != nil {
			f.stop(adopted(found))
			return
		}
		alone = err != nil
	}
	if !f.step(leased) {
		return
	}
	permit, err := f.job.Origin.Admit(f.job.Context, alone)
	if err != nil {
		f.stop(Response{Decision: Decision{Share: Refused, Reason: outcome.Overloaded}})
		return
	}
	if !f.takePermit(permit) {
		return
	}
	err = f.job.Origin.Serve(f)
	cohort.Step()
	f.finish(err)
}

// adopted answers with what another fetch has stored.
func adopted(e *store.Entry) Response {
	if e.Kind == store.HitForMiss {
		return Response{Decision: Decision{Store: DropOld, Share: HitForMiss, Reason: e.Reason}}
	}
	return Response{Decision: Decision{Share: Everyone}, Meta: e.Meta, OwnHeader: e.Header, Entry: e, Adopted: true}
}

func (f *Fetch) takePermit(permit Permit) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.review() // its last client may have just left
	if f.phase == done {
		permit.Release()
		return false
	}
	f.held.permit = permit
	f.advance(admitted)
	return f.phase == sent
}
