package breakwater

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

const (
	statusPlaceholder = "http.cache.status"
	statusLogField    = "cache_status"
	statusHeader      = "Cache-Status"
)

// announce is report for a response whose header writeHeader does not make.
func (h *Handler) announce(q *request, out *outcome.Outcome) {
	h.report(q, out)
	var buffer [128]byte
	q.w.Header().Add(statusHeader, string(out.Append(buffer[:0])))
}

// statusProviders give the placeholder its value. Adding one to a replacer
// allocates nothing, where Set would make a map.
var statusProviders = func() (providers [outcome.StatusCount]caddy.ReplacerFunc) {
	for s := range outcome.StatusCount {
		providers[s] = func(key string) (any, bool) { return s.String(), key == statusPlaceholder }
	}
	return providers
}()

// report tells the placeholder, the access log and the counters what happened.
func (h *Handler) report(q *request, out *outcome.Outcome) {
	q.repl.Map(statusProviders[out.Status])
	if h.server.Logs != nil {
		q.r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Set(zap.String(statusLogField, out.Status.String()))
	}
	h.counters.Count(out)
	if out.Reason == outcome.None || out.HasTTL || out.Reason == outcome.Method || out.Reason == outcome.Purge {
		return
	}
	q.completeKey()
	notes.Set(q.key.Host, q.key.URI, out.Reason)
	if out.Reason == outcome.Credentials {
		for name := range h.keys.CredentialCookies(q.r.Header) {
			h.counters.Cookies.Add(name)
		}
	}
}
