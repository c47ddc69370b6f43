package breakwater

import (
	"cmp"
	"context"
	"hash/maphash"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// turn is one request's place under the origin limit, and the accounting of what
// the origin did with it. It implements fetch.Permit.
type turn struct {
	origin   *limit.Origin // nil if no limit applies
	request  limit.Request
	permit   *limit.Permit
	probe    *bloomProbe
	counters *stats.Counters
	passed   bool // the request passes the cache, so it does not count as a fetch
	sent     time.Time
}

// limitedVar tells later cache handlers that the request has had its turn.
const limitedVar = "cache.limited"

var urlSeed = maphash.MakeSeed()

// turnFor describes r, which is the request or its copy, to the limit that covers it.
func (q *request) turnFor(r *http.Request, method string) turn {
	h := q.h
	t := turn{counters: h.counters, passed: q.access == passed}
	if !t.passed {
		t.origin = h.fixed
	}
	if h.settings.AdaptiveLimit && (!h.plan.AfterCache || caddyhttp.GetVar(r.Context(), limitedVar) == nil) {
		adaptive := h.app.upstreams[h.plan.Upstream(r)]
		t.origin = cmp.Or(adaptive, t.origin)
		if adaptive != nil && h.plan.BeforeCache {
			caddyhttp.SetVar(r.Context(), limitedVar, true)
		}
	}
	if t.origin != nil {
		t.request = limit.Request{
			Client: traffic.ClientOf(r), Shape: traffic.ShapeOf(method, q.sent.URL), Site: h.plain.ID,
			URL: maphash.Comparable(urlSeed, [2]string{r.Host, q.sent.RequestURI}), Patience: h.settings.QueueTimeout,
		}
	}
	return t
}

// take waits until the request may go to the origin.
func (t *turn) take(ctx context.Context) (err error) {
	if t.origin != nil {
		t.counters.Queued.Add(1)
		t.permit, err = t.origin.Acquire(ctx, t.request)
		t.counters.Queued.Add(-1)
	}
	if err == nil && !t.passed {
		t.sent = time.Now()
		t.counters.Fetches.Add(1)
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
	if !t.passed {
		t.counters.FetchSeconds.Observe(time.Since(t.sent).Seconds())
		if rules.IsOriginError(status) {
			t.counters.FetchErrors.Add(1)
		}
	}
}

// Abandon implements fetch.Permit.
func (t *turn) Abandon() {
	t.permit.Abandon()
	t.probe.settle(rules.StatusClientGone)
}

// Release implements fetch.Permit.
func (t *turn) Release() { t.permit.Release() }
