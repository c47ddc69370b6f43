package routes

import (
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

const everyRequest = "every request"

// downstream is the walk's state over the routes that run after the cache.
type downstream struct {
	groups []string
	trail  []string // matchers of the routes that the walk is inside
	depth  int
	block  block
	needed bool // the routes have a guard or a refusal, so requests must be traced
}

// block is how many guards and matchers the walk had when it entered a list of routes.
type block struct{ guards, trail int }

func (w *walker) readDownstream(rest caddyhttp.RouteList) {
	w.splitsHead = false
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
		w.addGuard("its matcher looks at the visitor", w.onlyRefuses(r) || onlyUpgrades(r))
		return compiled
	}
	for _, handler := range r.Handlers {
		compiled.steps = append(compiled.steps, w.laterStep(handler))
		if w.ends(handler) {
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
	r.skippable = r.group == 0
	if slices.Contains(w.used, group) {
		r.skippable = true
		w.plan.KeyGroups = append(w.plan.KeyGroups, group)
	}
}

func (w *walker) laterStep(handler caddyhttp.MiddlewareHandler) step {
	var s step
	w.depth++
	w.descend(handler, func(inner caddyhttp.RouteList) { s.routes = w.laterRoutes(inner) })
	for _, list := range responseRoutes(handler) {
		s.afterwards = append(s.afterwards, w.laterRoutes(list))
	}
	w.depth--
	if w.hasRoutes(handler) {
		return s
	}
	s.writes, s.ends, s.refusal = writesOf(handler), w.ends(handler), refusalOf(handler)
	w.noteDirectives(handler)
	w.noteReplacements(handler)
	if isCache(handler) {
		// A cache deeper in the tree has the more specific settings and takes
		// over. Of two at one level, the first that a request meets decides.
		w.plan.BeforeCache = true
		s.guard = w.depth > 0
		if s.guard && len(w.trail) == w.block.trail {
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
