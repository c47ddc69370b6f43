package routes

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// CachingFields are the response fields that decide whether and how a response is stored.
var CachingFields = []string{
	"Cache-Control", "Cdn-Cache-Control", "Surrogate-Control", "Expires", "Pragma", "X-Accel-Expires",
	"Vary", "Content-Encoding", "Content-Type", "Content-Language", "Content-Security-Policy",
}

// deferredHeader is an earlier header handler that acts on the response only
// after the cache has.
type deferredHeader struct {
	*reach
	ops *headers.RespHeaderOps
}

func (w *walker) deferHeader(ops *headers.RespHeaderOps, b *branch) {
	w.readLate = append(w.readLate, placeholdersIn(ops)...)
	reach := w.reachOf(b)
	// What is removed for some visitors is still there for others with the same key.
	reach.uncertain = reach.uncertain || b.byVisitor
	w.plan.deferred = append(w.plan.deferred, deferredHeader{reach, ops})
}

// setsLate notes which of the placeholders that earlier routes read after the
// response a later handler sets, and reports whether there is any.
func (w *walker) setsLate(sets func(name string) bool) (found bool) {
	for _, name := range w.readLate {
		if sets(name) {
			w.plan.LatePlaceholders, found = append(w.plan.LatePlaceholders, name), true
		}
	}
	return found
}

// isSharedProxyPlaceholder is false of the response fields that are one visitor's.
func isSharedProxyPlaceholder(name string) bool {
	field, isField := strings.CutPrefix(name, proxyPrefix+"header.")
	if isField {
		return field != "Set-Cookie" && !rules.IsSecretField(field)
	}
	return strings.HasPrefix(name, proxyPrefix)
}

// deferResponseRoutes finds the header handlers in an earlier handler's
// handle_response routes. With intercept, these routes run on the cache's own
// response, so all their operations come after the cache.
func (w *walker) deferResponseRoutes(responses []caddyhttp.ResponseHandler, b *branch, intercepts bool) {
	doubtful := *b
	doubtful.uncertain = true
	for _, response := range responses {
		w.eachHandler(response.Routes, func(handler caddyhttp.MiddlewareHandler) {
			h, ok := handler.(*headers.Handler)
			switch {
			case !ok || h.Response == nil || h.Response.HeaderOps == nil:
			case intercepts:
				w.deferHeader(&headers.RespHeaderOps{HeaderOps: h.Response.HeaderOps, Require: response.Match}, &doubtful)
			case h.Response.Deferred || h.Response.Require != nil:
				w.deferHeader(h.Response, &doubtful)
			}
		})
	}
}

// eachHandler visits the handlers in a list of routes, at any depth.
func (t *tree) eachHandler(list caddyhttp.RouteList, visit func(caddyhttp.MiddlewareHandler)) {
	for _, r := range list {
		for _, handler := range r.Handlers {
			visit(handler)
			t.descend(handler, func(inner caddyhttp.RouteList) { t.eachHandler(inner, visit) })
		}
	}
}

// affectsCaching reports whether the handler can change one of the caching fields.
func (h deferredHeader) affectsCaching() bool {
	for name := range fieldOperations(h.ops.HeaderOps) {
		if strings.ContainsAny(name, "*{") || slices.Contains(CachingFields, http.CanonicalHeaderKey(name)) {
			return true
		}
	}
	return false
}

// Deferred is the changes that earlier handlers will make to the header of one
// request's response, after the cache has seen it.
type Deferred []deferredOps

type deferredOps struct {
	*headers.RespHeaderOps
	certain bool // the handler has run, and does so for every request with this key
}

// Deferred returns the changes that could apply to a request. It must be called
// before later handlers change the request.
func (p *Plan) Deferred(r *http.Request, sent func() *http.Request) (d Deferred) {
	for _, h := range p.deferred {
		if ran := h.ran(r, sent); ran != no {
			d = append(d, deferredOps{h.ops, ran == yes})
		}
	}
	return d
}

// Apply gives the caching fields of a response's whole header the values that
// the visitor will get. It leaves other fields, such as Set-Cookie, as they are.
//
// Where it is not certain that a handler ran, its values are added after those
// already there and nothing is removed, so that the strictest can win.
func (d Deferred) Apply(header http.Header, status int, repl *caddy.Replacer) {
	if len(d) == 0 {
		return
	}
	result := header.Clone()
	var doubtful []string // fields that an uncertain handler may have changed
	// Each handler wraps the writer of the one before, so the last acts first.
	for _, ops := range slices.Backward(d) {
		switch applies := ops.applies(status, result, doubtful); applies {
		case yes:
			ops.ApplyTo(result, repl)
		case maybe:
			edited := result.Clone()
			ops.ApplyTo(edited, repl)
			doubtful = append(doubtful, addChanges(result, edited)...)
		}
	}
	for _, name := range CachingFields {
		if values, present := result[name]; present {
			header[name] = values
		} else {
			delete(header, name)
		}
	}
}

func (ops deferredOps) applies(status int, header http.Header, doubtful []string) truth {
	if ops.Require != nil {
		for name := range ops.Require.Headers {
			byStatus := caddyhttp.ResponseMatcher{StatusCode: ops.Require.StatusCode}
			if slices.Contains(doubtful, http.CanonicalHeaderKey(name)) && byStatus.Match(status, nil) {
				return maybe
			}
		}
		if !ops.Require.Match(status, header) {
			return no
		}
	}
	if ops.certain {
		return yes
	}
	return maybe
}

// addChanges adds to header the values that only edited has. It returns the
// fields in which the two differed.
func addChanges(header, edited http.Header) (changed []string) {
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(header)), maps.Keys(edited)) {
		if !slices.Equal(header[name], edited[name]) {
			changed = append(changed, name)
		}
		for _, value := range edited[name] {
			if !slices.Contains(header[name], value) {
				header[name] = append(header[name], value)
			}
		}
	}
	return changed
}
