package breakwater

import (
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/edits"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

// watchEdits returns the handlers after the cache, for a forwarded request. If
// the request may be an edit that the preset knows, they also purge for it.
func (q *request) watchEdits() caddyhttp.Handler {
	h := q.h
	if h.application == nil {
		return q.next
	}
	return edits.Watch(h.application, q.sent.Method, q.url(), q.r, q.next, func() func(purge.Request) {
		confine := h.confinement(q)
		return func(change purge.Request) {
			if _, err := h.app.runtime.purge(change, confine); err != nil {
				// The application's list was too long or malformed, and its pages have still changed.
				_, _ = h.app.runtime.purge(purge.Request{All: true}, confine)
			}
		}
	})
}
