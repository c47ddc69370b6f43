// Package routes reads Caddy's route tree, without changing it, to learn what
// the routes around a cache handler mean for it: which of those after it treat
// visitors differently, and what those before it can change.
package routes

import (
	"net"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// cacheModule is the name of the cache's own handler module.
const cacheModule = "cache"

// Place is where a cache handler stands in a server's routes.
type Place struct {
	Handler caddyhttp.MiddlewareHandler
	server  *caddyhttp.Server
	frames  []frame // outermost first
}

// frame is one level of the way to a handler.
type frame struct {
	routes         caddyhttp.RouteList
	route, handler int
}

func (f frame) enclosing() *caddyhttp.Route { return &f.routes[f.route] }

// Locate finds a server's cache handlers, in order. One in a named route has a
// place for each caller; one in an error route has none.
func Locate(server *caddyhttp.Server) []Place {
	var places []Place
	tree := tree{server: server}
	var search func(caddyhttp.RouteList, []frame)
	search = func(list caddyhttp.RouteList, outer []frame) {
		for i := range list {
			for j, handler := range list[i].Handlers {
				frames := append(slices.Clip(outer), frame{list, i, j})
				if isCache(handler) {
					places = append(places, Place{handler, server, frames})
				}
				tree.descend(handler, func(inner caddyhttp.RouteList) { search(inner, frames) })
			}
		}
	}
	search(server.Routes, nil)
	return places
}

// tree follows subroutes and named routes.
type tree struct {
	server   *caddyhttp.Server
	invoking []string
}

// hasRoutes reports whether a handler only leads to further routes. A named
// route that is missing, or that invokes itself, leads to none.
func (t *tree) hasRoutes(handler caddyhttp.MiddlewareHandler) bool {
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		return true
	case *caddyhttp.Invoke:
		return t.server != nil && t.server.NamedRoutes[h.Name] != nil && !slices.Contains(t.invoking, h.Name)
	}
	return false
}

// descend visits the routes inside a handler, if it has any.
func (t *tree) descend(handler caddyhttp.MiddlewareHandler, visit func(caddyhttp.RouteList)) {
	if !t.hasRoutes(handler) {
		return
	}
	switch h := handler.(type) {
	case *caddyhttp.Subroute:
		visit(h.Routes)
	case *caddyhttp.Invoke:
		t.invoking = append(t.invoking, h.Name)
		visit(caddyhttp.RouteList{*t.server.NamedRoutes[h.Name]})
		t.invoking = t.invoking[:len(t.invoking)-1]
	}
}

func isCache(handler caddyhttp.MiddlewareHandler) bool {
	return caddy.GetModuleName(handler) == cacheModule
}

// enteredGroups returns the groups of the routes around the place. A request
// that reaches the place takes no other route of those groups.
func (p Place) enteredGroups() (groups []string) {
	for _, f := range p.frames {
		if group := f.enclosing().Group; group != "" {
			groups = append(groups, group)
		}
	}
	return groups
}

// rest returns the routes that follow the place, in the order they are tried.
func (p Place) rest() (rest caddyhttp.RouteList) {
	for _, f := range slices.Backward(p.frames) {
		enclosing := f.enclosing()
		rest = append(rest, caddyhttp.Route{Handlers: enclosing.Handlers[f.handler+1:]})
		if enclosing.Terminal {
			break
		}
		rest = append(rest, f.routes[f.route+1:]...)
	}
	return rest
}

// Signature describes the place in a way that survives reloads, restarts, other
// nodes' addresses and the addition of other sites.
func (p Place) Signature() string {
	signature := p.ports()
	for _, f := range p.frames {
		if sets := f.enclosing().MatcherSets; len(sets) > 0 {
			signature += " > " + describe(sets, true)
		}
	}
	return signature
}

// Hosts returns the host names of the place's site, or nil if it takes any.
func (p Place) Hosts() []string {
	var hosts []string
	for _, set := range p.frames[0].enclosing().MatcherSets {
		for _, m := range set {
			if names, ok := m.(*caddyhttp.MatchHost); ok {
				hosts = append(hosts, *names...)
			}
		}
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// Site identifies the place's site, as "hosts:ports".
func (p Place) Site() string { return strings.Join(p.Hosts(), ",") + ":" + p.ports() }

// Route describes the blocks around the place, within its site, for people.
func (p Place) Route() string {
	var trail []string
	for i, f := range p.frames {
		if sets := f.enclosing().MatcherSets; len(sets) > 0 && (i > 0 || p.Hosts() == nil) {
			trail = append(trail, describe(sets, false))
		}
	}
	return strings.Join(trail, " > ")
}

func (p Place) ports() string {
	var ports []string
	for _, address := range p.server.Listen {
		if _, port, err := net.SplitHostPort(address); err == nil {
			address = port
		}
		ports = append(ports, address)
	}
	slices.Sort(ports)
	return strings.Join(slices.Compact(ports), ",")
}
