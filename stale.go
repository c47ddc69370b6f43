package breakwater

import (
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// backOff is how long a page's refresh rests after a failure.
const backOff = time.Second

// serveStale answers a request from its stale page where that needs no wait,
// and sees to the refresh.
func (h *Handler) serveStale(q *request, now time.Time) (served bool, err error) {
	e := q.stale
	e.Hits.Add(1)
	excused := h.needNotWait(q, now)
	switch {
	case excused && backingOff(e, now):
		out := outcome.Outcome{Status: outcome.Stale, Reason: outcome.OriginError}
		if e.Failure().Condition == 0 {
			out.Reason = outcome.Memory
		}
		return true, h.sendStale(q, out, now)
	case q.acceptsStale(now), h.settings.BackgroundUpdate && h.mayServeStale(q, rules.Updating, now), excused && h.locks.held(q):
		if h.sharedFetchIsGuarded(q) {
			return false, nil
		}
		out := outcome.Outcome{Status: outcome.Updating, Reason: outcome.Refreshing}
		if _, started := h.locks.join(q, forRefresh); started != nil {
			out.Status = outcome.Stale
		}
		return true, h.sendStale(q, out, now)
	}
	return false, nil
}

// needNotWait reports whether a request may have its stale page while somebody
// else refreshes it: by "updating", or because the last refresh failed.
func (h *Handler) needNotWait(q *request, now time.Time) bool {
	if q.stale == nil {
		return false
	}
	conditions := rules.Updating
	if failure := q.stale.Failure(); failure != nil {
		conditions |= failure.Condition
	}
	return h.mayServeStale(q, conditions, now)
}

func backingOff(e *store.Entry, now time.Time) bool {
	failure := e.Failure()
	return failure != nil && now.Sub(failure.At) < backOff
}

// mayServeStale reports whether a request may have its stale page on any of
// these occasions.
func (h *Handler) mayServeStale(q *request, c rules.Condition, now time.Time) bool {
	e := q.stale
	if e == nil || q.forbids(e, now) || h.store.Purged(e) {
		return false
	}
	if q.client != nil && c&^rules.Updating != 0 && -e.Remaining(now) < q.client.StaleIfError.Value {
		return e.Kind == store.Page && !e.Freshness.MustRevalidate
	}
	return h.inStaleWindow(e, c, now)
}

func (h *Handler) inStaleWindow(e *store.Entry, c rules.Condition, now time.Time) bool {
	policy := &h.settings.Stale
	window := policy.Window(&e.Freshness, c)
	// Serving the old page during the refresh is what a soft purge asks for.
	if c&rules.Updating != 0 && e.SoftPurged() && !policy.Written && !e.Freshness.MustRevalidate {
		window = max(window, policy.MaxStale)
	}
	return e.Kind == store.Page && window > 0 && -e.Remaining(now) < window
}

// acceptsStale reports whether the client's max-stale covers its stale page.
func (q *request) acceptsStale(now time.Time) bool {
	f := &q.stale.Freshness
	return q.client != nil && q.client.MaxStale.Set && !f.MustRevalidate && !f.SharedMaxAge && !q.forbids(q.stale, now)
}

// refreshEarly refreshes a page that is hit near the end of its life, so that
// a hot page never expires.
func (h *Handler) refreshEarly(q *request, e *store.Entry, now time.Time) {
	q.completeKey()
	if q.stale, q.vary = e, e.Vary; !backingOff(e, now) && !h.locks.held(q) && !h.sharedFetchIsGuarded(q) {
		h.locks.join(q, forRefresh)
	}
}

func (h *Handler) sendStale(q *request, out outcome.Outcome, now time.Time) error {
	return h.sendStored(q, q.stale, out, now)
}
