package breakwater

import (
	"cmp"
	"context"
	"hash/maphash"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// turn is one request's place under the origin limit. It implements fetch.Permit.
type turn struct {
	origin *limit.Origin // nil if no limit applies
	permit limit.Permit
	probe  *bloomProbe
	account
}

// limitedVar tells later cache handlers that the request has had its turn.
const limitedVar = "cache.limited"

var urlSeed = maphash.MakeSeed()

// turnFor describes r, which is the request or its copy, to the limit that covers it.
func (q *request) turnFor(r *http.Request, method string) turn {
	h := q.h
	var t turn
	if q.access != passed {
		t.origin = h.fixed
	}
	upstream := h.fixed
	if h.settings.AdaptiveLimit {
		upstream = cmp.Or(h.app.upstreams[h.plan.Upstream(r)], upstream)
	}
	if upstream != h.fixed && (!h.plan.AfterCache || caddyhttp.GetVar(r.Context(), limitedVar) == nil) {
		t.origin = upstream
		if h.plan.BeforeCache {
			caddyhttp.SetVar(r.Context(), limitedVar, true)
		}
	}
	t.account = q.openAccount(upstream, method)
	if t.origin != nil {
		t.permit.Request = limit.Request{
			From: traffic.AddressOf(r), Shape: traffic.ShapeOf(method, q.sent.URL), Site: h.plain.ID,
			URL: maphash.String(urlSeed, r.Host) ^ maphash.String(urlSeed, q.sent.RequestURI), Patience: h.settings.QueueTimeout,
		}
	}
	return t
}

// take waits until the request may go to the origin.
func (t *turn) take(ctx context.Context) (err error) {
	if t.origin != nil {
		t.counters.Queued.Add(1)
		err = t.origin.Acquire(ctx, &t.permit)
		t.counters.Queued.Add(-1)
	}
	if err == nil {
		t.send(t.permit.Background)
	}
	return err
}

// Answered implements fetch.Permit.
func (t *turn) Answered(status int, err error) {
	if err != nil && status >= http.StatusInternalServerError {
		t.permit.Answered(0) // the status is Caddy's, and the origin never answered
	} else {
		t.permit.Answered(status)
	}
	t.probe.settle(status)
	t.answered(status)
}

// Abandon implements fetch.Permit.
func (t *turn) Abandon() {
	t.permit.Abandon()
	t.probe.settle(rules.StatusClientGone)
	t.end()
}

// Release implements fetch.Permit.
func (t *turn) Release() { t.permit.Release() }
