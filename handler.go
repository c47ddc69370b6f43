package breakwater

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
)

// ServeHTTP takes a request down the one way through the cache:
//
//	eligible? -> key -> memory -> Bloom guard -> Redis -> lock -> origin limit -> fetch -> admit -> respond
//
// A fresh hit leaves at "memory".
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	h.app.start()
	if h.plan.AfterCache && caddyhttp.GetVar(r.Context(), decidedVar) != nil {
		return next.ServeHTTP(w, r)
	}
	q := h.newRequest(w, r, next)
	err := h.serve(q)
	q.recycle()
	return err
}

func (h *Handler) serve(q *request) error {
	if uri, isPurge := h.purgeTarget(q); isPurge {
		return h.servePurge(q, uri)
	}
	if reason := h.identify(q); reason != outcome.None {
		return h.pass(q, reason)
	}
	if q.visitor.BypassCookie {
		return h.miss(q, nil)
	}
	now := monotonicNow()
	e, vary := h.store.Lookup(q.id, q.variant, now)
	if q.mayHit(e, now) {
		return h.hit(q, e, now)
	}
	q.vary = vary
	return h.miss(q, e)
}

// miss goes on from "memory" with what was there: nothing, a marker or a page
// that is not fresh enough.
func (h *Handler) miss(q *request, e *store.Entry) error {
	q.completeKey()
	q.arrived = h.store.PurgeSeq()
	if e == nil || e.Kind == store.HitForMiss {
		if refused, err := h.askGuard(q); refused {
			return err
		}
		defer func() { q.probe.giveBack() }()
	}
	if q.visitor.BypassCookie {
		return h.direct(q, nil)
	}
	if e == nil {
		e, q.vary = h.store.Get(q.r.Context(), &q.key, q.variant)
	}
	now := monotonicNow()
	if q.mayHit(e, now) {
		return h.hit(q, e, now)
	}
	if e != nil && e.Kind != store.HitForMiss {
		q.stale = e
		if served, err := h.serveStale(q, now); served {
			return err
		}
	}
	switch {
	case q.client != nil && q.client.OnlyIfCached:
		return h.refuse(q, http.StatusGatewayTimeout, outcome.Client)
	case e != nil && e.Kind == store.HitForMiss:
		return h.direct(q, e)
	}
	return h.await(q)
}

func (h *Handler) hit(q *request, e *store.Entry, now time.Time) error {
	e.Hits.Add(1)
	if e.Remaining(now) < e.RefreshAhead && h.settings.EarlyRefresh {
		h.refreshEarly(q, e, now)
	}
	if e.Kind == store.Negative {
		h.counters.NegativeHits.Add(1)
	}
	return h.sendStored(q, e, outcome.Outcome{Status: outcome.Hit}, now)
}

var epoch = time.Now()

// monotonicNow reads one clock where time.Now reads two.
func monotonicNow() time.Time { return epoch.Add(time.Since(epoch)) }
