package breakwater

import (
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/cohort"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// state is a step on a request's way through the cache. Each has one function,
// which returns the next.
type state uint8

const (
	classify state = iota // what may the request share?       -> lookup, guard, forward
	lookup                // is a fresh entry in memory?       -> deliver, guard
	guard                 // is it a read that may go on?      -> deliver, load, forward, reject
	load                  // is there one in another tier?     -> deliver, wait, forward, reject
	wait                  // take the lock or wait for it      -> deliver, load, wait, forward, reject
	forward               // go to the origin as it was sent   -> deliver, reject
	deliver               // send an entry or a fetch's body   -> forward
	reject                // answer with the cache's own error
	done
)

// ServeHTTP takes a request through the states. A fresh hit needs only classify,
// lookup and deliver.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	h.app.start()
	if h.plan.AfterCache && caddyhttp.GetVar(r.Context(), decidedVar) != nil {
		return next.ServeHTTP(w, r)
	}
	cohort.Step()
	defer cohort.Step() // net/http then sends what is left in its buffer
	q := h.newRequest(w, r, next)
	defer q.release()
	for s := classify; s != done; {
		switch s {
		case classify:
			s = q.classify()
		case lookup:
			s = q.lookup()
		case guard:
			s = q.guard()
		case load:
			s = q.load()
		case wait:
			s = q.wait()
		case forward:
			s = q.forward()
		case deliver:
			s = q.deliver()
		case reject:
			s = q.reject()
		case done:
		}
	}
	return q.err
}

// decidedVar tells later cache handlers that an earlier one has the request.
const decidedVar = "cache.decided"

func (q *request) classify() state {
	h, r := q.h, q.r
	if uri, isPurge := q.purgeTarget(); isPurge {
		q.err = q.servePurge(uri)
		return done
	}
	q.visitor = h.keys.Scan(r, q.buffers.keyed[:])
	if !q.classifyMethod() {
		return q.pass(outcome.Method)
	}
	guarded, refusal := h.plan.Trace(r)
	if guarded || h.plan.SplitsHead && r.Method == http.MethodHead {
		return q.pass(outcome.Guarded)
	}
	if h.plan.BeforeCache {
		caddyhttp.SetVar(r.Context(), decidedVar, true)
	}
	q.identify()
	if reason := q.passReason(); reason != outcome.None {
		return q.pass(reason)
	}
	if reason := q.privateReason(); reason != outcome.None {
		q.access, q.reason = private, reason
		return guard
	}
	return q.makeID(refusal)
}

func (q *request) lookup() state {
	q.now = monotonicNow()
	if memory := q.h.cache.Memory(); q.secret != nil {
		q.entry, q.vary = memory.LookupUser(q.id, q.variant, q.now)
	} else {
		q.entry, q.vary = memory.Lookup(q.id, q.variant, q.now)
	}
	if q.entry != nil && q.effect == unparsed {
		q.markRead()
	}
	if q.mayHit() {
		return q.hit()
	}
	return guard
}

func (q *request) guard() state {
	if !q.onlyReads() {
		return q.pass(outcome.NotQuery)
	}
	q.completeKey()
	if q.secret != nil && q.key.User == "" {
		q.access, q.reason = private, outcome.Credentials
	}
	if q.reduce() && q.mayHit() {
		return q.hit()
	}
	q.arrived, q.purgeSeq = time.Now(), q.h.cache.PurgeSeq()
	// A stored response shows that the id exists, or else answers for itself.
	known := q.entry != nil && (q.entry.Kind == store.Page || q.entry.Kind == store.Negative && q.access == shared)
	if !known {
		if status, reason := q.askBloomGuards(); reason != outcome.None {
			return q.refuse(status, reason)
		}
	}
	if q.access == private || q.access == assetsOnly && !q.mayBeAsset() {
		return forward
	}
	return load
}

func (q *request) load() state {
	if q.entry == nil {
		var vary string
		q.entry, vary = q.h.cache.GetOrLease(q.r.Context(), &q.key, q.variant, q.leaseAge())
		if vary != "" {
			q.vary = vary
		}
		if q.learnFromTier() {
			return load
		}
	}
	if e := q.entry; e != nil && e.Kind != store.HitForMiss && !q.admits(&e.Meta) {
		q.entry, q.unfit = nil, e
	}
	q.now = monotonicNow()
	if q.mayHit() {
		return q.hit()
	}
	e := q.entry
	if e == nil {
		q.noticeChurn()
	} else if e.Kind != store.HitForMiss {
		q.stale = e
		if q.serveStale() {
			return deliver
		}
		if q.h.settings.HotTTL > 0 && e.Freshness.Source.Configured() {
			e.Hits.Add(1) // hot_ttl goes by demand, which includes those who wait for the refresh
		}
	}
	switch {
	case q.onlyIfCached():
		return q.refuse(http.StatusGatewayTimeout, outcome.Client)
	case q.r.Method == http.MethodHead: // a GET in its place could spend a one-time link
		return forward
	case e != nil && (e.Kind == store.HitForMiss || e.Remaining(q.now) > 0 && !q.canUse(&e.Meta)):
		return forward
	case q.sharedFetchIsGuarded():
		return q.pass(outcome.Guarded)
	}
	q.joinFlight()
	return wait
}

func (q *request) mayHit() bool {
	e := q.entry
	return e != nil && e.Kind != store.HitForMiss && e.Remaining(q.now) > 0 && q.canUse(&e.Meta) && q.admits(&e.Meta) && !q.clientForbids(e, q.now)
}

// canUse reports whether a shared response with the request's key and variant is
// also the right one for this request.
func (q *request) canUse(m *store.Meta) bool {
	if q.access == assetsOnly {
		// The origin may have shown that members get another response here.
		isAsset, noted := q.h.app.runtime.assets.Noted(q.id, q.now)
		return m.Asset && (isAsset || !noted)
	}
	// A redirect usually repeats the query, and may exist only to change it.
	return !q.visitor.QueryDiffers || !rules.IsRedirect(m.Status)
}

func (q *request) hit() state {
	e := q.entry
	e.Hits.Add(1)
	if e.Remaining(q.now) < e.RefreshAhead && q.h.settings.EarlyRefresh {
		q.refreshEarly()
	}
	return q.useStored(e, outcome.Outcome{Status: outcome.Hit})
}

var epoch = time.Now()

// monotonicNow reads one clock where time.Now reads two.
func monotonicNow() time.Time { return epoch.Add(time.Since(epoch)) }
