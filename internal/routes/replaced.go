package routes

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Replaced is a response that handle_response or intercept replaced, or whose
// status they replaced. Its header has only the fields that matter to caching,
// each with its lines joined by commas.
type Replaced struct {
	Status int
	Header http.Header
}

const (
	proxyPrefix     = "http.reverse_proxy."
	interceptPrefix = "http.intercept."
	// seenMark is a placeholder that reverse_proxy deletes, with those of the last
	// response's header, whenever a response arrives. No field can have its name.
	seenMark = proxyPrefix + "header.(seen)"
)

var replacedFields = slices.Concat(CachingFields, rules.TagFields, []string{rules.GroupsField, "Date", "Age", "Set-Cookie"})

// replacers are the later handlers that can replace a response.
type replacers struct {
	proxies    []*reverseproxy.Handler
	intercepts bool
	routes     caddyhttp.RouteList // all that make a replacement
	fields     []string            // those to record, including those that the proxies match on

	overwritten, edited []string // the restricting fields that header and header_down can change
}

func (w *walker) noteReplacements(handler caddyhttp.MiddlewareHandler) {
	r := &w.plan.replacers
	r.routes = append(r.routes, slices.Concat(responseRoutes(handler)...)...)
	switch h := handler.(type) {
	case *intercept.Intercept:
		r.intercepts = true
	case *headers.Handler:
		if h.Response == nil || !h.Response.Deferred && h.Response.Require == nil {
			return
		}
		r.overwritten = append(r.overwritten, restrictingFieldsIn(responseOps(h))...)
		if r.overwritten == nil {
			return
		}
	case *reverseproxy.Handler:
		r.edited = append(r.edited, restrictingFieldsIn(responseOps(h.Headers))...)
		if len(h.HandleResponse) == 0 {
			return
		}
		r.proxies = append(r.proxies, h)
		for _, response := range h.HandleResponse {
			if response.Match != nil {
				r.fields = slices.AppendSeq(r.fields, maps.Keys(response.Match.Headers))
			}
		}
	default:
		return
	}
	r.fields = append(r.fields, replacedFields...)
	for i, name := range r.fields {
		r.fields[i] = http.CanonicalHeaderKey(name)
	}
	slices.Sort(r.fields)
	r.fields = slices.Compact(r.fields)
}

// watcher is a request's context that records responses as they are replaced.
//
// Caddy shows a replaced response only in placeholders, which the next response
// overwrites. But it asks the context for the server before it runs any handler,
// and again before a proxy's round trip. A response that has arrived by then is
// not the final one, and its placeholders are still there.
type watcher struct {
	context.Context
	*replacers
	repl *caddy.Replacer

	mu          sync.Mutex
	replaced    []Replaced
	intercepted Replaced // the last one recorded, since intercept never clears its placeholders
}

type watcherKey struct{}

// Watch prepares a request for ReplacedResponses, and must be called before the
// later handlers get it. It changes r's context in place, because Caddy's
// placeholders are bound to that pointer. It does nothing on a site where no
// later route replaces responses.
func (p *Plan) Watch(r *http.Request) {
	if p.replacers.fields == nil || watcherOf(r) != nil {
		return
	}
	w := &watcher{Context: r.Context(), replacers: &p.replacers, repl: replacerOf(r)}
	w.repl.Set(seenMark, w) // hides the response of an earlier forward_auth
	*r = *r.WithContext(w)
}

// watcherOf returns a request's own watcher, and not that of a request it was copied from.
func watcherOf(r *http.Request) *watcher {
	if w, ok := r.Context().Value(watcherKey{}).(*watcher); ok && w.repl == replacerOf(r) {
		return w
	}
	return nil
}

// Value implements context.Context.
func (w *watcher) Value(key any) any {
	switch key {
	case watcherKey{}:
		return w
	case caddyhttp.ServerCtxKey:
		w.mu.Lock()
		if w.hasNewResponse() {
			w.replaced = append(w.replaced, w.response(proxyPrefix))
			w.repl.Set(seenMark, w)
		}
		w.recordIntercepted()
		w.mu.Unlock()
	}
	return w.Context.Value(key)
}

func (w *watcher) hasNewResponse() bool {
	mark, _ := w.repl.Get(seenMark)
	return mark != w
}

func (w *watcher) recordIntercepted() {
	if !w.intercepts {
		return
	}
	response := w.response(interceptPrefix)
	if response.Status != w.intercepted.Status || !maps.EqualFunc(response.Header, w.intercepted.Header, slices.Equal) {
		w.intercepted = response
		w.replaced = append(w.replaced, response)
	}
}

// response reads a response from the placeholders with this prefix. Its status
// is 0 if there is none.
func (w *watcher) response(prefix string) Replaced {
	value, _ := w.repl.Get(prefix + "status_code")
	status, known := value.(int)
	if !known {
		return Replaced{}
	}
	header := http.Header{}
	for _, name := range w.fields {
		if line, present := w.repl.GetString(prefix + "header." + name); present {
			header[name] = []string{line}
		}
	}
	return Replaced{status, header}
}

// ReplacedResponses returns the responses that were replaced on the way to a
// watched request's final one, oldest first. It is to be called when the final
// header is written, or when the handlers have returned an error.
//
// The list may also hold a response that a proxy retried, or that copy_response
// passed on. One that intercept took from a proxy is there twice: as the upstream
// sent it, and as intercept saw it.
func (p *Plan) ReplacedResponses(running *http.Request) []Replaced {
	if p.replacers.fields == nil {
		return nil
	}
	w := watcherOf(running)
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hasNewResponse() {
		// No handler has run since it arrived, so at most its status was replaced.
		last := w.response(proxyPrefix)
		if slices.ContainsFunc(w.proxies, func(proxy *reverseproxy.Handler) bool { return handles(proxy, last, w.repl) }) {
			w.replaced = append(w.replaced, last)
			w.repl.Set(seenMark, w)
		}
	}
	w.recordIntercepted()
	return slices.Clone(w.replaced)
}

// handles reports whether the last response can have come from a proxy, and
// matches one of its handle_response blocks.
func handles(proxy *reverseproxy.Handler, response Replaced, repl *caddy.Replacer) bool {
	address, _ := repl.GetString(proxyPrefix + "upstream.hostport")
	dialled := func(u *reverseproxy.Upstream) bool { return strings.Contains(repl.ReplaceAll(u.Dial, ""), address) }
	if proxy.DynamicUpstreams == nil && !slices.ContainsFunc(proxy.Upstreams, dialled) {
		return false
	}
	return slices.ContainsFunc(proxy.HandleResponse, func(h caddyhttp.ResponseHandler) bool {
		return h.Match == nil || h.Match.Match(response.Status, response.Header)
	})
}
