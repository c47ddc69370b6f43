package breakwater

import (
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/edits"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

// editVar is set once a request is watched, so that the front and nested blocks
// do not each purge for it.
const editVar = "cache.edit"

// watchEdits returns the handlers that a forwarded request goes to. If it may be
// an edit that the preset knows, they also purge for it.
func (q *request) watchEdits() caddyhttp.Handler {
	app, rt, logger := q.h.application, q.h.app.runtime, q.h.logger
	if app == nil || !edits.Possible(q.sent.Method, q.sent.URL) || caddyhttp.GetVar(q.r.Context(), editVar) != nil {
		return q.next
	}
	caddyhttp.SetVar(q.r.Context(), editVar, true)
	confine := q.confinement()
	return edits.Watch(app, q.sent.Method, q.url(), q.r, q.next, func(change purge.Request) {
		if _, err := rt.purge(change, confine); err != nil {
			logger.Warn("could not purge for an edit", zap.Error(err))
		}
	})
}
