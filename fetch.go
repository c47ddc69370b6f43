package breakwater

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// notWaiting is a fetch's progress while it is not the origin that holds it up.
const notWaiting = -1

var (
	errStalled  = errors.New("no progress from the origin within fetch_timeout")
	errUnwanted = errors.New("nobody needs the fetch any more")
)

// purpose is why a fetch is made.
type purpose uint8

const (
	forClient     purpose = iota
	forRefresh            // in the background, with no client of its own
	pastLockTimer         // for one client that gave up on the lock; not stored
)

// fetch is a trip that runs detached from any client. It is the response writer
// of the handlers after the cache.
type fetch struct {
	trip
	purpose  purpose
	flight   *flight // nil if it holds no lock
	variant  store.Variant
	request  *http.Request
	next     caddyhttp.Handler
	cancel   context.CancelFunc
	header   http.Header
	progress atomic.Int64 // when, since began, or notWaiting

	news     chan struct{} // tells its own client of a hint, or the answer
	answer   answer
	trailers http.Header // set before the body ends

	mu                           sync.Mutex
	verdict                      *verdict
	hints                        []hint
	answered                     bool          // answer is set
	settled                      bool          // the store is up to date
	onSettled                    chan struct{} // nil until somebody waits for that
	whole                        *store.Entry
	body                         *spool.Body
	keeping                      bool
	start                        *spool.Reader // keeps the body's start for clients that have yet to open it
	audience                     int           // its own client, and its flight's waiters as one
	owned                        bool
	sentOn                       bool // it has had its turn, and gone to the later handlers
	ended                        bool
	watchdog, grace, streamLimit *time.Timer
}

// hint is a 1xx response.
type hint struct {
	status int
	header store.Header
}

// answer is what a fetch has for its clients: an entry, a body to stream, or neither.
type answer struct {
	verdict
	entry   *store.Entry
	body    *spool.Body
	adopted bool // another fetch had stored it
}

// launch starts the fetch for a request. It runs on the request's goroutine.
func (f *fetch) launch(q *request) {
	f.header, f.next, f.variant = f.before.Clone(), q.next, q.variant(q.vary)
	f.mu.Lock() // its flight can already reach it
	f.request, f.cancel = detach.Request(q.r, headerOnly(f.header), f.h.plan, f.h.keys.Share)
	f.mu.Unlock()
	if f.stale != nil {
		rules.AskIfChanged(f.request.Header, f.stale.Header.Fields())
	}
	if f.purpose != forRefresh {
		detach.ShareUpstream(q.r, f.request)
	}
	go f.run(f.purpose == forClient && f.stale != nil && f.h.mayServeStale(q, rules.Updating|rules.Error|rules.Timeout, time.Now()))
}

// headerOnly is the writer that a fetch's placeholders see. The client's request
// can reach those, and must not keep the fetch and its body alive through them.
type headerOnly http.Header

func (h headerOnly) Header() http.Header     { return http.Header(h) }
func (headerOnly) WriteHeader(int)           {}
func (headerOnly) Write([]byte) (int, error) { return 0, errUnwanted }

func newFetch(q *request, p purpose) *fetch {
	f := &fetch{purpose: p, cancel: func() {}}
	if f.owned = p != forRefresh; f.owned {
		f.audience, f.news = 1, make(chan struct{}, 1)
	}
	f.progress.Store(notWaiting)
	f.begin(q)
	f.late = p == pastLockTimer
	return f
}

// run takes the fleet's lock and a turn at the origin, then calls the handlers.
// A client with a stale copy to fall back on does not queue.
func (f *fetch) run(hasFallback bool) {
	detach.GrowStack()
	defer f.cancel()
	defer f.turn.Release()
	defer f.probe.giveBack()
	defer func() {
		if cause := recover(); cause != nil { // or it would end the process
			f.h.logger.Error("a fetch panicked", zap.Any("cause", cause), zap.Stack("stack"))
			f.fail(broken, detach.ErrAborted)
		}
	}()
	degraded := f.purpose != forClient || !f.h.store.Available()
	if f.flight != nil {
		found, err := f.lockFleet()
		if found != nil {
			f.adopt(found)
			return
		}
		degraded = degraded || err != nil
	}
	patience := f.h.settings.QueueTimeout
	if hasFallback {
		patience = 0
	}
	if !f.turn.Take(f.request.Context(), f.h.limits, degraded && !f.key.Credentialed, patience) {
		f.fail(verdict{reason: outcome.Overloaded, meta: store.Meta{Status: http.StatusServiceUnavailable}}, errUnwanted)
		return
	}
	if !f.reachOrigin() {
		return
	}
	if f.send(f.request); f.purpose == forRefresh {
		f.h.counters.Refreshes.Add(1)
	}
	f.finish(detach.Serve(f.next, f, f.request))
}

func (f *fetch) lockFleet() (*store.Entry, error) {
	return f.ticket.Lock(f.request.Context(), store.Claim{
		Variant: f.variant, Replaces: f.stale, Age: f.h.settings.LockAge, Idle: f.idle, Selector: f.selects, Timeout: f.h.settings.LockTimeout,
	})
}

func (f *fetch) touch() { f.progress.Store(int64(time.Since(f.began))) }

// idle is the time since the origin last sent anything.
func (f *fetch) idle() time.Duration {
	if at := f.progress.Load(); at >= 0 {
		return time.Since(f.began) - time.Duration(at)
	}
	return 0
}

// reachOrigin starts the clock of the fetch's progress, unless it has ended.
func (f *fetch) reachOrigin() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.touch()
	f.sentOn = true
	f.watchIfUnowned()
	return !f.ended
}

// watchIfUnowned abandons a fetch that has no client of its own when it has
// stalled. Cancelling is not enough: FastCGI ignores it.
func (f *fetch) watchIfUnowned() {
	if f.ended || f.owned || !f.sentOn {
		return
	}
	if left := f.h.settings.FetchTimeout - f.idle(); left > 0 {
		f.watchdog = f.after(left, f.watchIfUnowned)
		return
	}
	f.h.counters.FetchErrors.Add(1)
	f.failLocked(failed(http.StatusGatewayTimeout, rules.Timeout, caddyhttp.Error(http.StatusGatewayTimeout, errStalled)), errStalled)
}

// after calls a function later, with the fetch locked.
func (f *fetch) after(d time.Duration, call func()) *time.Timer {
	return time.AfterFunc(d, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		call()
	})
}

var broken = verdict{reason: outcome.Incomplete, failure: rules.Error, err: detach.ErrAborted, meta: store.Meta{Status: http.StatusBadGateway}}

func failed(status int, c rules.Condition, err error) verdict {
	return verdict{reason: outcome.OriginError, failure: c, err: err, meta: store.Meta{Status: status}}
}

// adopt answers with what another fetch, perhaps on another node, has stored.
func (f *fetch) adopt(e *store.Entry) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ended {
		return
	}
	if e.Kind == store.HitForMiss && f.stale != nil {
		_ = f.h.store.Memory().Delete(context.Background(), f.stale)
	} else if e.Kind != store.HitForMiss {
		f.probe.adopt(e.Status)
	}
	f.verdict = &verdict{meta: e.Meta, ownHeader: e.Header, reason: e.Reason, shareable: e.Kind != store.HitForMiss}
	f.answer.adopted, f.whole = true, e
	f.unlock()
	f.end(e)
}

func (f *fetch) fail(v verdict, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.failLocked(v, cause)
}

func (f *fetch) failLocked(v verdict, cause error) {
	if f.ended {
		return
	}
	if f.body != nil {
		f.body.Close(cause)
	}
	f.verdict, f.body = &v, nil
	f.end(nil)
	f.cancel()
}

// end finishes the fetch. The store comes before the clients, so that whoever
// has the whole response can count on a hit.
func (f *fetch) end(e *store.Entry) {
	f.ended = true
	for _, timer := range [...]*time.Timer{f.watchdog, f.grace, f.streamLimit} {
		if timer != nil {
			timer.Stop()
		}
	}
	f.turn.Release()
	f.probe.giveBack()
	f.settle(e)
	if f.body != nil {
		f.body.Close(nil)
	}
	f.publish(e)
}

// settle updates the store and gives up the locks, once.
func (f *fetch) settle(e *store.Entry) {
	if f.settled {
		return
	}
	f.whole = e
	f.commit(f.verdict, e)
	f.unlock()
}

func (f *fetch) unlock() {
	f.ticket.Abort()
	f.h.locks.release(f)
	if f.settled = true; f.onSettled != nil {
		close(f.onSettled)
	}
}

// whenSettled is closed once the store is up to date, and whole is set.
func (f *fetch) whenSettled() chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.onSettled == nil {
		if f.onSettled = make(chan struct{}); f.settled {
			close(f.onSettled)
		}
	}
	return f.onSettled
}

func (f *fetch) tellOwner() {
	select {
	case f.news <- struct{}{}:
	default:
	}
}

// publish hands the clients the answer as it stands, once.
func (f *fetch) publish(e *store.Entry) {
	if f.answered {
		return
	}
	if f.answer.verdict, f.answer.entry = *f.verdict, e; e == nil && f.body != nil {
		f.answer.body = f.body
		f.answer.meta.Compressible = f.answer.meta.Compressible && (!f.ended || f.answer.meta.Coding != coding.Identity || f.body.Size() >= coding.MinLength)
		f.announceCodings(&f.answer.verdict)
		if f.keeping && !f.ended && f.verdict.length < 0 {
			f.streamLimit = f.after(f.h.settings.FetchTimeout, f.endless)
		}
	}
	f.answered = true
	f.tellOwner()
	if f.h.locks.offer(f) {
		f.audience++
	}
	f.releaseStart()
}

// leave is called when a client, or a flight's last waiter, needs the start of
// the body no longer.
func (f *fetch) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.audience--
	f.releaseStart()
}

func (f *fetch) releaseStart() {
	if f.audience == 0 && f.start != nil && f.answered {
		f.start.Close()
	}
}

// disown is called when the fetch's own client has gone.
func (f *fetch) disown() {
	f.mu.Lock()
	f.owned = false
	f.watchIfUnowned()
	f.mu.Unlock()
	if f.flight == nil || f.h.locks.overtaken(f) {
		f.dropIfUnwanted()
	}
}

// dropIfUnwanted ends a fetch that has no answer yet and no client to give one to.
func (f *fetch) dropIfUnwanted() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.owned && f.verdict == nil {
		if f.flight == nil && f.progress.Load() != notWaiting {
			f.probe.settle(statusClientGone)
		}
		f.failLocked(verdict{reason: outcome.Superseded}, errUnwanted)
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
