package breakwater

import (
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// backOff is how long a page's refresh rests after a failure.
const backOff = time.Second

// whenShed are the occasions that let a stale page stand in for a request that
// the origin limit would hold back.
const whenShed = rules.Refreshing | rules.Error | rules.Timeout

// serveStale answers a request from its stale page if that needs no wait, and
// sees to the refresh. It reports whether it did.
func (q *request) serveStale() bool {
	e := q.stale
	out := outcome.Outcome{Status: outcome.Updating, Reason: outcome.Refreshing}
	switch {
	case q.backingOff(e) && q.mayServeStale(rules.Refreshing|e.Failure().Condition):
		e.Hits.Add(1)
		out = outcome.Outcome{Status: outcome.Stale, Reason: outcome.OriginError}
		if e.Failure().Condition == 0 {
			out.Reason = outcome.Memory
		}
	case q.acceptsStale(), q.h.settings.BackgroundUpdate && q.mayServeStale(rules.Updating),
		q.canServeStaleNow() && q.h.flights.Held(q.lockID()):
		if q.sharedFetchIsGuarded() {
			return false
		}
		e.Hits.Add(1) // before the refresh reads it
		if q.refresh() {
			out.Status = outcome.Stale
		}
	default:
		return false
	}
	q.useStale(out)
	return true
}

// canServeStaleNow reports whether a request may have its stale page while
// somebody else refreshes it: by "updating", or because the last refresh failed.
func (q *request) canServeStaleNow() bool {
	if q.stale == nil || q.h.cache.Doubts(q.stale) {
		return false
	}
	conditions := rules.Refreshing
	if failure := q.stale.Failure(); failure != nil {
		conditions |= failure.Condition
	}
	return q.mayServeStale(conditions)
}

func (q *request) backingOff(e *store.Entry) bool {
	failure := e.Failure()
	return failure != nil && q.now.Sub(failure.At) < backOff
}

// mayServeStale reports whether a request may have its stale page on any of
// these occasions.
func (q *request) mayServeStale(c rules.Condition) bool {
	e, now := q.stale, time.Now()
	if e == nil || !q.mayReadStale(now) {
		return false
	}
	if q.h.cache.Doubts(e) {
		c &^= rules.Updating | rules.Refreshing
	}
	isFailure := c&^(rules.Updating|rules.Refreshing) != 0
	if q.client != nil && isFailure && -e.Remaining(now) < q.client.StaleIfError.Value {
		return e.Kind == store.Page && !e.Freshness.MustRevalidate
	}
	return q.h.block.InStaleWindow(e, c, now)
}

func (q *request) mayReadStale(now time.Time) bool {
	return q.access == shared && q.canUse(&q.stale.Meta) && !q.clientForbids(q.stale, now) && !q.h.cache.Purged(q.stale)
}

// acceptsStale reports whether the client's max-stale covers its stale page.
func (q *request) acceptsStale() bool {
	f := &q.stale.Freshness
	return q.client != nil && q.client.MaxStale.Set && !f.MustRevalidate && !f.SharedMaxAge && q.mayReadStale(q.now) && !q.h.cache.Doubts(q.stale)
}

// refresh starts a fetch in the background, unless one is under way. It reports
// whether it did.
func (q *request) refresh() bool {
	f := q.h.flights.Reserve(q.lockID(), q.intent(false))
	if f == nil {
		return false
	}
	defer f.Drop(fetch.Response{Decision: fetch.Decision{Share: fetch.LookAgain}}) // in case of a panic
	q.startFetch(f, inBackground)
	return true
}

// refreshEarly refreshes a page that is hit near the end of its life, so that
// a hot page never expires.
func (q *request) refreshEarly() {
	q.completeKey()
	q.stale, q.vary = q.entry, q.entry.Vary
	if !q.backingOff(q.entry) && !q.h.flights.Held(q.lockID()) && !q.sharedFetchIsGuarded() {
		q.refresh()
	}
}

func (q *request) useStale(out outcome.Outcome) state {
	q.waiting.leave()
	q.now = time.Now()
	return q.useStored(q.stale, out)
}

// useStaleInstead answers with the stale page in place of a fetch's failure.
func (q *request) useStaleInstead(a *fetch.Response) state {
	out := q.forwarded()
	out.Status, out.Reason = outcome.Stale, a.Reason
	if a.Err == nil {
		out.ForwardStatus = a.Meta.Status
	}
	if a.Share == fetch.Refused && q.waiting.own() != nil {
		q.refresh() // the client did not queue, but the page still needs its turn
	}
	return q.useStale(out)
}

// standIn returns the page that a forwarded request may get in place of a
// failure, or nil. selector is the request's, from before later handlers ran.
func (q *request) standIn(failure rules.Condition, selector store.Selector) *store.Entry {
	if q.access == shared && q.mayServeStale(failure) {
		return q.stale
	}
	if q.access != assetsOnly || failure == rules.HTTP429 || !q.mayBePageView() {
		return nil
	}
	// A visitor with a stray cookie is better served by the anonymous page than by an error.
	e, _ := q.h.cache.Get(q.r.Context(), &q.key, selector)
	if e == nil || e.Kind != store.Page || e.Status != http.StatusOK {
		return nil
	}
	now := time.Now()
	isPage := q.visitor.Prefers == rules.PrefersHTML || rules.MediaType(e.Header.Fields()) == "text/html"
	if isPage && (e.Remaining(now) > 0 || q.h.block.InStaleWindow(e, failure, now)) {
		return e
	}
	return nil
}

// mayBePageView is false of a request that a page's script has made.
func (q *request) mayBePageView() bool {
	mode := q.r.Header.Get("Sec-Fetch-Mode")
	return (mode == "" || mode == "navigate") && (q.visitor.Prefers == rules.PrefersHTML || q.visitor.Prefers == rules.PrefersAnything)
}
