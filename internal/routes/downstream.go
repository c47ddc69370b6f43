package routes

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/fastcgi"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

const (
	everyRequest   = "every request"
	visitorOutput  = "its output is built from the visitor's request"
	visitorRequest = "it passes on a value taken from the visitor's request"
)

// downstream is the walk's state over the routes that run after the cache.
type downstream struct {
	groups []string
	trail  []string // matchers of the routes that the walk is inside
	depth  int
	block  block
	needed bool // some request's way through the routes matters to the cache
}

// block is how many guards and matchers the walk had when it entered a list of routes.
type block struct{ guards, trail int }

func (w *walker) readDownstream(frames []frame) {
	w.splitsHead = false
	var rest caddyhttp.RouteList
	for _, f := range slices.Backward(frames) {
		enclosing := f.enclosing()
		rest = append(rest, caddyhttp.Route{Handlers: enclosing.Handlers[f.handler+1:]})
		if enclosing.Terminal {
			break
		}
		rest = append(rest, f.routes[f.route+1:]...)
	}
	later := w.laterRoutes(rest)
	w.plan.SplitsHead = w.splitsHead
	if w.needed {
		w.plan.later = later
	}
}

func (w *walker) laterRoutes(list caddyhttp.RouteList) []route {
	defer func(outer block) { w.block = outer }(w.block)
	w.block = block{len(w.plan.Guards), len(w.trail)}
	var routes []route
	for i := range list {
		r := &list[i]
		if slices.Contains(w.entered, r.Group) {
			continue
		}
		routes = append(routes, w.laterRoute(r))
		if w.listEnds(list[i : i+1]) {
			break
		}
	}
	return routes
}

func (w *walker) laterRoute(r *caddyhttp.Route) route {
	compiled := route{condition: w.condition(r.MatcherSets), terminal: r.Terminal}
	w.joinGroup(&compiled, r.Group)
	if len(r.MatcherSets) > 0 {
		w.trail = append(w.trail, describe(r.MatcherSets, false))
		defer func() { w.trail = w.trail[:len(w.trail)-1] }()
	}
	if compiled.visitor {
		w.addGuard("its matcher looks at the visitor", w.onlyRefuses(r))
		return compiled
	}
	for _, handler := range r.Handlers {
		s := w.laterStep(handler)
		if compiled.steps = append(compiled.steps, s); w.ends(handler) {
			break
		}
	}
	return compiled
}

func (w *walker) joinGroup(r *route, group string) {
	if group == "" {
		return
	}
	if !slices.Contains(w.groups, group) {
		w.groups = append(w.groups, group)
	}
	r.group = 1 << slices.Index(w.groups, group) // zero past the 64th
	if r.skippable = r.group == 0; slices.Contains(w.used, group) {
		r.skippable = true
		w.plan.KeyGroups = append(w.plan.KeyGroups, group)
	}
}

func (w *walker) laterStep(handler caddyhttp.MiddlewareHandler) step {
	var s step
	w.depth++
	nested := w.descend(handler, func(inner caddyhttp.RouteList) { s.routes = w.laterRoutes(inner) })
	for _, list := range responseRoutes(handler) {
		s.afterwards = append(s.afterwards, w.laterRoutes(list))
	}
	w.depth--
	if nested {
		return s
	}
	s.writes, s.ends, s.refusal = writesOf(handler), w.ends(handler), refusalOf(handler)
	if caddy.GetModuleName(handler) == cacheModule {
		// A cache deeper in the tree has the more specific settings and takes
		// over. Of two at one level, the first that a request meets decides.
		w.plan.BeforeCache = true
		if s.guard = w.depth > 0; s.guard && len(w.trail) == w.block.trail {
			for i := w.block.guards; i < len(w.plan.Guards); i++ {
				w.plan.Guards[i].Harmless = true
			}
		}
	} else if why := w.objection(handler); why != "" {
		s.guard = true
		w.addGuard(why, false)
	}
	w.needed = w.needed || s.guard || s.refusal != ""
	return s
}

// responseRoutes returns the routes that a handler runs on a response or an error.
func responseRoutes(handler caddyhttp.MiddlewareHandler) (lists []caddyhttp.RouteList) {
	var responses []caddyhttp.ResponseHandler
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		if h.Errors != nil {
			lists = append(lists, h.Errors.Routes)
		}
	case *reverseproxy.Handler:
		responses = h.HandleResponse
	case *intercept.Intercept:
		responses = h.HandleResponse
	}
	for _, response := range responses {
		lists = append(lists, response.Routes)
	}
	return lists
}

// refusalOf returns the status with which a handler turns every request away.
func refusalOf(handler caddyhttp.MiddlewareHandler) string {
	switch h := handler.(type) {
	case *caddyhttp.StaticError:
		return "error " + h.StatusCode.String()
	case *caddyhttp.StaticResponse:
		if h.Abort {
			return "abort"
		} else if h.StatusCode >= "400" {
			return h.StatusCode.String()
		}
	}
	return ""
}

// onlyRefuses reports whether a route turns away every request that it takes.
func (t *tree) onlyRefuses(r *caddyhttp.Route) (refuses bool) {
	if len(r.Handlers) == 0 {
		return false
	}
	t.descend(r.Handlers[0], func(inner caddyhttp.RouteList) {
		refuses = len(inner) > 0 && len(inner[0].MatcherSets) == 0 && t.onlyRefuses(&inner[0])
	})
	return refuses || refusalOf(r.Handlers[0]) != ""
}

// objection says why a handler is a guard, or returns "".
func (w *walker) objection(handler caddyhttp.MiddlewareHandler) string {
	name := caddy.GetModuleName(handler)
	switch h := handler.(type) {
	case *reverseproxy.Handler:
		return w.proxyObjection(h)
	case *headers.Handler:
		return w.headerObjection(h)
	case *caddyhttp.VarsMiddleware:
		for variable, value := range *h {
			w.known["http.vars."+variable] |= vars | w.readsOf(value)
			w.plan.LaterVars = append(w.plan.LaterVars, variable)
		}
		return w.objectTo(h, visitorRequest)
	case *maphandler.Handler:
		for _, output := range h.Destinations {
			w.known[output] |= vars | w.mapReads(h)
		}
		return ""
	case *rewrite.Rewrite:
		return w.objectTo(h, visitorRequest)
	case *caddyhttp.StaticResponse:
		for field := range h.Headers {
			w.keyResponseField(field)
		}
		return w.objectTo(h, visitorOutput)
	case *caddyhttp.StaticError:
		return w.objectTo(h, visitorOutput)
	case *fileserver.FileServer:
		if h.Browse == nil || h.Browse.TemplateFile == "" || w.Trusted.Has("templates") {
			return w.objectTo(h, visitorOutput)
		}
		name = "templates"
	case *intercept.Intercept:
		w.plan.Replaced = append(w.plan.Replaced, "http.intercept.header.Cache-Control")
	}
	switch {
	case harmless[name] || w.Trusted.Has(name) || w.Trusted.Has(caddy.GetModuleID(handler)):
		return ""
	case name == "authentication":
		return "it authenticates the visitor"
	case name == "templates":
		return "templates can read the visitor's request; if these do not, add `trust templates`"
	}
	return "the " + name + " handler is unknown; if it treats all visitors alike, add `trust " + name + "`"
}

func (w *walker) objectTo(config any, why string) string {
	if w.readsOf(config)&(visitor|requestID) != 0 {
		return why
	}
	return ""
}

func (w *walker) headerObjection(h *headers.Handler) string {
	if h == nil {
		return ""
	}
	for name, operations := range fieldOperations(h.Request) {
		if !w.mayPassOn(name, operations) {
			return visitorRequest
		}
	}
	if h.Response == nil {
		return ""
	}
	for name := range fieldOperations(h.Response.HeaderOps) {
		w.keyResponseField(name)
	}
	return w.objectTo(h.Response, visitorOutput)
}

// mayPassOn reports whether setting a request field to this value leaves the
// origin with no more than Vary can express.
func (w *walker) mayPassOn(name string, value any) bool {
	reads := w.readsOf(value)
	if reads&(visitor|requestID) != 0 {
		w.plan.AddedHeaders = append(w.plan.AddedHeaders, http.CanonicalHeaderKey(name))
	}
	if lower := strings.ToLower(name); lower == "x-forwarded-host" || lower == "x-forwarded-proto" || lower == "x-forwarded-port" {
		// These change the URL that the origin believes it was asked for.
		shared := func(placeholder string) bool { return w.placeholder(placeholder)&visitor == 0 }
		w.plan.KeyPlaceholders = append(w.plan.KeyPlaceholders, slices.DeleteFunc(placeholdersIn(value), shared)...)
	}
	return w.readsOf(name)&visitor == 0 && (reads&visitor == 0 || isForwardingField(name))
}

func (w *walker) proxyObjection(proxy *reverseproxy.Handler) string {
	if w.admitsOnward(proxy) {
		return "it asks another server whether to let the visitor in"
	}
	if len(proxy.HandleResponse) > 0 {
		w.plan.Replaced = append(w.plan.Replaced, "http.reverse_proxy.header.Cache-Control")
	}
	var addresses []string
	for _, u := range proxy.Upstreams {
		addresses = append(addresses, u.Dial)
	}
	destination := []any{addresses, proxy.DynamicUpstreams, proxy.Rewrite}
	if transport, ok := proxy.Transport.(*fastcgi.Transport); ok {
		w.plan.fastCGI = true
		destination = append(destination, transport.Root)
		for name, value := range transport.EnvVars {
			if !w.mayPassOn(name, value) {
				return visitorRequest
			}
		}
	} else {
		w.plan.httpUpstreams = append(w.plan.httpUpstreams, addresses...)
		destination = append(destination, proxy.Transport)
	}
	if why := w.objectTo(destination, "its upstream is chosen by the visitor's request"); why != "" {
		return why
	}
	return w.headerObjection(proxy.Headers)
}

func (w *walker) addGuard(why string, harmless bool) {
	w.needed = true
	guard := Guard{strings.Join(w.trail, " > "), why, harmless}
	if guard.Route == "" {
		guard.Route = everyRequest
	}
	if !slices.Contains(w.plan.Guards, guard) {
		w.plan.Guards = append(w.plan.Guards, guard)
	}
}
