package routes

import (
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/logging"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// script is the later routes, reduced to what a dry run needs. Unlike Trace, a
// dry run evaluates every matcher and rewrite, so it finds a request's one way.
type script struct {
	server    *caddyhttp.Server
	routes    []scriptRoute
	upstreams []string // the names that a request can reach, in order
	varies    bool     // requests can differ in the upstream that they reach, or in reaching any
	logs      bool     // the routes have a log_append
}

type scriptRoute struct {
	sets     caddyhttp.MatcherSets
	opaque   bool // its matchers read the body or belong to a plugin, so they are not run
	proxies  bool // it has an upstream in it
	group    string
	terminal bool
	steps    []scriptStep
}

type scriptStep struct {
	handler     caddyhttp.MiddlewareHandler // set if a dry run has to act on it
	routes      []scriptRoute
	ends        bool
	upstream    string
	deeperCache bool
}

// scriptWriter is the state of the walk that writes a script.
type scriptWriter struct {
	*walker
	site     string
	open     []string // groups that a request can have used up and still go on
	reached  []string // an upstream's name for each one met
	noOrigin bool     // some requests reach no upstream
	logs     bool
}

func (w *walker) writeScript(p Place) script {
	s := scriptWriter{walker: w, site: p.Site(), open: slices.Clone(w.used)}
	routes, ends := s.list(p.rest(), 0)
	upstreams := slices.Compact(slices.Sorted(slices.Values(s.reached)))
	varies := len(upstreams) > 1 || len(upstreams) == 1 && (s.noOrigin || !ends)
	return script{server: p.server, routes: routes, upstreams: upstreams, varies: varies, logs: s.logs}
}

// list also reports whether every request ends in these routes.
func (s *scriptWriter) list(list caddyhttp.RouteList, depth int) (routes []scriptRoute, ends bool) {
	for i := range list {
		r := &list[i]
		if slices.Contains(s.entered, r.Group) {
			continue
		}
		route, routeEnds := s.route(r, depth)
		if len(route.steps) > 0 || r.Group != "" || r.Terminal || captures(r.MatcherSets) {
			routes = append(routes, route)
		}
		if routeEnds && len(r.MatcherSets) == 0 && !slices.Contains(s.open, r.Group) {
			return routes, true
		}
		if !routeEnds && r.Group != "" {
			s.open = append(s.open, r.Group)
		}
	}
	return routes, false
}

func (s *scriptWriter) route(r *caddyhttp.Route, depth int) (route scriptRoute, ends bool) {
	route = scriptRoute{opaque: isOpaque(r.MatcherSets), group: r.Group, terminal: r.Terminal}
	for _, set := range r.MatcherSets {
		// A file matcher goes last, so that the disk is asked only if all else matches.
		route.sets = append(route.sets, slices.SortedStableFunc(slices.Values(set), func(a, b any) int { return diskCost(a) - diskCost(b) }))
	}
	reachedBefore := len(s.reached)
	for i := 0; i < len(r.Handlers) && !ends; i++ {
		var step scriptStep
		if s.hasRoutes(r.Handlers[i]) {
			s.descend(r.Handlers[i], func(inner caddyhttp.RouteList) { step.routes, ends = s.list(inner, depth+1) })
		} else {
			step = s.step(r.Handlers[i], depth)
			ends = step.ends
		}
		if step.handler != nil || step.routes != nil || step.ends || step.deeperCache {
			route.steps = append(route.steps, step)
		}
	}
	route.proxies = len(s.reached) > reachedBefore
	s.noOrigin = s.noOrigin || r.Terminal && !ends
	return route, ends || r.Terminal
}

func (s *scriptWriter) step(handler caddyhttp.MiddlewareHandler, depth int) (step scriptStep) {
	switch h := handler.(type) {
	case *rewrite.Rewrite, *caddyhttp.VarsMiddleware, *maphandler.Handler:
		return scriptStep{handler: handler}
	case *headers.Handler:
		if h.Request != nil {
			step.handler = handler
		}
		return step
	case *logging.LogAppend:
		// The response's body is not at hand when the cache answers.
		if !strings.HasPrefix(h.Value, "{http.response.body") {
			step.handler, s.logs = handler, true
		}
		return step
	case *fileserver.FileServer:
		s.noOrigin = true
		return scriptStep{handler: handler, ends: !h.PassThru}
	case *reverseproxy.Handler:
		if s.isForwardAuth(h) {
			return step
		}
		step.upstream = upstreamName(h, s.site)
	}
	if caddy.GetModuleName(handler) == phpModule {
		step.upstream = "frankenphp"
	}
	step.ends = step.upstream != "" || s.ends(handler)
	step.deeperCache = depth > 0 && isCache(handler) && s.hasOnePlace(handler)
	if step.upstream != "" {
		s.reached = append(s.reached, step.upstream)
	} else if step.ends || step.deeperCache {
		s.noOrigin = true
	}
	return step
}

// isForwardAuth tells forward_auth from an origin whose handle_response falls
// through. Only the former rewrites the method, to keep the body for the origin.
func (s *scriptWriter) isForwardAuth(proxy *reverseproxy.Handler) bool {
	return proxy.Rewrite != nil && proxy.Rewrite.Method != "" && s.admitsOnward(proxy)
}

// hasOnePlace is false of a cache in a named route with several callers. Such a
// cache has no plan of its own, so it cannot name an upstream.
func (s *scriptWriter) hasOnePlace(cache caddyhttp.MiddlewareHandler) bool {
	if len(s.invoking) == 0 {
		return true
	}
	return len(slices.DeleteFunc(Locate(s.server), func(p Place) bool { return p.Handler != cache })) == 1
}

func diskCost(matcher any) int {
	if _, onDisk := matcher.(*fileserver.MatchFile); onDisk {
		return 1
	}
	return 0
}

// isOpaque reports whether trying these matchers could read the body or have an effect.
func isOpaque(sets caddyhttp.MatcherSets) bool {
	for _, module := range modulesIn(sets) {
		name := caddy.GetModuleName(module)
		_, known := matcherReads[name]
		if name == "cache_field" || !known && !slices.Contains([]string{"not", "vars", "vars_regexp", "expression"}, name) {
			return true
		}
	}
	return slices.ContainsFunc(placeholdersIn(sets), func(name string) bool { return strings.HasPrefix(name, "http.request.body") })
}
