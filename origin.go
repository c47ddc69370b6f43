package breakwater

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/admit"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
)

// startLimits gives the handler its caps and, under `origin_concurrency auto`, the
// limits of its upstreams, which all blocks share.
func (h *Handler) startLimits() {
	a, s, name := h.app, h.settings, h.plain.Name
	h.degraded = share(a, [2]any{name, s.DegradedConcurrency}, func() *limit.Cap { return limit.NewCap(s.DegradedConcurrency) })
	h.fixed = share(a, [2]any{name, s.OriginConcurrency}, func() *limit.Origin {
		return limit.NewFixed(name, s.OriginConcurrency, logOverload)
	})
	for _, upstream := range h.plan.Upstreams() {
		if s.AdaptiveLimit && a.upstreams[upstream] == nil {
			a.upstreams[upstream] = share(a, upstream, func() *limit.Origin { return limit.NewAdaptive(upstream, logOverload) })
		}
	}
}

// logOverload asks for the logger each time, since a limit outlives its config.
func logOverload(s limit.Status) {
	logger := caddy.Log().Named("cache.origin").With(zap.String("origin", s.Name), zap.Int("limit", s.Limit))
	if s.Overloaded {
		logger.Warn("the origin is overloaded; requests queue, and the busiest clients and shapes are shed", zap.Int("queued", s.Queued))
	} else {
		logger.Info("the origin's overload has ended", zap.Uint64("shed", s.Shed))
	}
}

// purpose is why a fetch is made.
type purpose uint8

const (
	forClient       purpose = iota
	inBackground            // a refresh, or the fill after a probe
	pastLockTimeout         // for one client that gave up on the lock
)

// sharedRequest is a client's request made fit for sharing, and detached from
// that client. It implements fetch.Origin.
type sharedRequest struct {
	h        *Handler
	fetch    *fetch.Fetch
	purpose  purpose
	key      store.Key
	variant  store.Variant
	unfit    *store.Entry
	exchange *admit.Exchange
	r        *http.Request
	header   http.Header // of the response
	next     caddyhttp.Handler
	cancel   context.CancelFunc
	turn     turn
	forAsset bool // it is made because visitors with cookies want the response

	// These are for No-Vary-Search. openID is nil unless the key may yet be reduced.
	url    *url.URL
	openID []byte
	secret *keys.Secret
}

// share copies a request for a fetch. It must be called on the request's own
// goroutine, before the later handlers have changed it.
func (q *request) share(f *fetch.Fetch, p purpose) *sharedRequest {
	h := q.h
	s := &sharedRequest{h: h, fetch: f, purpose: p, key: q.key, variant: q.variant(q.vary), next: q.next, forAsset: q.access == assetsOnly}
	s.url, s.secret, s.unfit = q.sent.URL, q.secret, q.unfit
	if q.mayReduce() {
		s.openID = slices.Clone(q.openID)
	}
	s.exchange = q.begin()
	s.exchange.Stale, s.exchange.Late = q.stale, p == pastLockTimeout
	s.header = q.w.Header().Clone()
	s.r, s.cancel = q.detach(headerOnly(s.header))
	s.turn = q.turnFor(s.r, s.r.Method)
	s.turn.permit.Waiters, s.turn.permit.Background = f.Waiters(), p == inBackground
	s.turn.permit.Spare = f.IsTakeover() || p == pastLockTimeout
	return s
}

// headerOnly is the writer that a fetch's placeholders see. The client's request
// can reach those, and must not keep the fetch and its body alive through them.
type headerOnly http.Header

func (h headerOnly) Header() http.Header     { return http.Header(h) }
func (headerOnly) WriteHeader(int)           {}
func (headerOnly) Write([]byte) (int, error) { return 0, http.ErrBodyNotAllowed }

// startFetch starts a fetch that the request has reserved.
func (q *request) startFetch(f *fetch.Fetch, p purpose) {
	s := q.share(f, p)
	s.turn.probe, q.probe = q.probe, nil
	if p != inBackground {
		detach.ShareUpstream(q.r, s.r)
	}
	if p == forClient && q.mayServeStale(whenShed) && !q.h.cache.Doubts(q.stale) {
		s.turn.permit.Patience = 0
	}
	s.start()
}

func (s *sharedRequest) start() {
	h, x := s.h, s.exchange
	x.Ticket = h.cache.Begin(&s.key)
	x.Background, x.Cancel = s.purpose == inBackground, s.cancel
	if x.Stale != nil && h.cache.Purged(x.Stale) {
		x.Stale = nil
	}
	askIfChanged(s.r, x.Stale)
	job := fetch.Job{
		Config: &h.fetching, Background: s.purpose == inBackground, Context: s.r.Context(), Cancel: s.cancel,
		Site: s.key.Host, Ticket: x.Ticket, Stale: x.Stale, Judge: x, Origin: s,
	}
	if s.fetch.HoldsLock() {
		job.Claim = &store.Claim{
			Variant: s.variant, Selector: x.Selects, Replaces: cmp.Or(x.Stale, s.unfit),
			Age: h.settings.LockAge, Idle: s.fetch.Idle, Timeout: h.settings.LockTimeout,
		}
	}
	s.fetch.Start(job, s.header)
}

// Admit implements fetch.Origin.
func (s *sharedRequest) Admit(ctx context.Context, alone bool) (fetch.Permit, error) {
	if degraded := s.purpose != forClient || alone || !s.h.cache.Available(); degraded && !s.key.Credentialed {
		s.turn.permit.Cap = s.h.degraded
	}
	return &s.turn, s.turn.take(ctx)
}

// Serve implements fetch.Origin.
func (s *sharedRequest) Serve(w http.ResponseWriter) error {
	if s.purpose == inBackground {
		s.h.counters.Refreshes.Add(1)
	}
	if s.fetch.IsTakeover() {
		s.h.counters.Takeovers.Add(1)
	}
	s.exchange.Send(s.r)
	return s.next.ServeHTTP(w, s.r)
}

// Unleased implements fetch.Origin.
func (s *sharedRequest) Unleased() store.Ticket {
	s.exchange.Ticket = s.h.cache.Begin(&s.key)
	return s.exchange.Ticket
}

// Settled implements fetch.Origin.
func (s *sharedRequest) Settled(r *fetch.Response) {
	rt := s.h.app.runtime
	if r.Adopted {
		s.turn.probe.learn(r.Meta.Status)
	}
	s.turn.probe.giveBack()
	s.learnRule(r)
	if s.key.User != "" && r.Meta.Status == http.StatusUnauthorized {
		dropUsers(userEntries{s.h.cache, s.secret, s.key.User})
	}
	s.turn.settled(r)
	if r.Reason != outcome.None && r.Share != fetch.LookAgain {
		// A streamed response is reported with its head, which can be before this is known.
		rt.notes.Set(s.key.Host, s.key.URI, r.Reason)
	}
	if s.forAsset && r.Failure == 0 && (r.Store == fetch.Mark || r.Store == fetch.Put && !r.Meta.Asset) {
		rt.assets.Note([]byte(s.key.ID), false, time.Now())
	}
}
