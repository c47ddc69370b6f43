package routes

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// Front runs a handler before all routes of a server. Writes and purges can take
// routes that lead past every cache, and it shows them to the caches all the same.
//
// Caddy has no hook for this. But it compiles a server's routes only after it has
// provisioned their handlers, so a handler can put the front in between. Restore
// then takes it out of the list that everybody else reads.
type Front struct {
	handler caddyhttp.MiddlewareHandler
	routes  caddyhttp.RouteList // the server's own
	narrow  map[int]bool        // the routes with a cache that some requests miss

	compile sync.Once
	chain   caddyhttp.Handler

	// Restore sets the rest.
	sites       []siteRoute
	authServers []string // the upstreams of forward_auth
	runsPHP     bool
}

// siteRoute is one of a server's outermost routes.
type siteRoute struct {
	hosts  []*caddyhttp.MatchHost // nil if it takes any host
	final  bool                   // no request for its hosts gets past it
	serves bool                   // it names hosts, or has a cache or an origin
	blocks []Block
}

// Block is a cache handler as the front sees it.
type Block struct {
	Handler caddyhttp.MiddlewareHandler
	// Narrow is set if requests for its site may not reach it.
	Narrow bool
}

// PutInFront must be called while a cache handler of the server is provisioned. It
// gives the server a front if requests can miss that cache, or if the cache takes
// purges and its site names hosts. Other servers' hits do not pay for one.
func PutInFront(ctx caddy.Context, server *caddyhttp.Server, takesPurges bool, newHandler func(*Front) caddyhttp.MiddlewareHandler) error {
	f, installed := frontOf(server)
	if !installed {
		f = &Front{routes: server.Routes, narrow: map[int]bool{}}
	}
	// Caddy erases a route's JSON once it has loaded the route's handlers.
	current := slices.IndexFunc(f.routes, func(r caddyhttp.Route) bool { return len(r.HandlersRaw) > 0 })
	if current < 0 {
		return nil // the cache is in a named route or an error route, and the routes are compiled
	}
	if _, known := f.narrow[current]; !known {
		f.narrow[current] = isNarrow(f.routes, current)
	}
	if installed || !f.narrow[current] && (!takesPurges || hostMatchers(&f.routes[current]) == nil) {
		return nil
	}
	f.handler = newHandler(f)
	first := caddyhttp.Route{Handlers: []caddyhttp.MiddlewareHandler{f}, Terminal: true}
	if err := first.ProvisionHandlers(ctx, nil); err != nil {
		return err
	}
	// The copies never run. Other apps may look in them for the server's hosts.
	server.Routes = append(caddyhttp.RouteList{first}, f.routes...)
	return nil
}

func frontOf(server *caddyhttp.Server) (f *Front, found bool) {
	if len(server.Routes) > 0 && len(server.Routes[0].Handlers) == 1 {
		f, found = server.Routes[0].Handlers[0].(*Front)
	}
	return f, found
}

// Restore gives a provisioned server its own list of routes back. It must come
// before Locate.
func Restore(server *caddyhttp.Server) {
	f, installed := frontOf(server)
	if !installed {
		return
	}
	server.Routes = f.routes
	for i := range f.routes {
		r := &f.routes[i]
		hosts := hostMatchers(r)
		f.sites = append(f.sites, siteRoute{hosts: hosts, final: r.Terminal && matchesOnlyHosts(r), serves: hosts != nil || hasOrigin(r)})
	}
	hasHandler(f.routes, func(handler caddyhttp.MiddlewareHandler) bool {
		f.runsPHP = f.runsPHP || caddy.GetModuleName(handler) == phpModule
		if proxy, ok := handler.(*reverseproxy.Handler); ok && proxy.Rewrite != nil && proxy.Rewrite.Method != "" {
			for _, u := range proxy.Upstreams {
				f.authServers = append(f.authServers, u.Dial)
			}
		}
		return false
	})
	for _, place := range Locate(server) {
		i := place.frames[0].route
		f.sites[i].serves, f.sites[i].blocks = true, append(f.sites[i].blocks, Block{place.Handler, f.narrow[i]})
	}
}

// ServeHTTP implements caddyhttp.MiddlewareHandler. The front's route is terminal,
// so last is what ends every chain.
func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request, last caddyhttp.Handler) error {
	f.compile.Do(func() { f.chain = f.routes.Compile(last) })
	return f.handler.ServeHTTP(w, r, f.chain)
}

// Blocks returns the caches of a request's site. If no site of the server is for
// the request's host, hasSite is false.
func (f *Front) Blocks(r *http.Request) (blocks []Block, hasSite bool) {
	for _, site := range f.sites {
		if site.hosts != nil && !matchesHost(site.hosts, r) {
			continue
		}
		blocks, hasSite = append(blocks, site.blocks...), hasSite || site.serves
		if site.final {
			break
		}
	}
	return blocks, hasSite
}

// NamesHost reports whether one of a server's sites is for a request's host by name.
func NamesHost(server *caddyhttp.Server, r *http.Request) bool {
	return slices.ContainsFunc(server.Routes, func(route caddyhttp.Route) bool { return matchesHost(hostMatchers(&route), r) })
}

func matchesHost(matchers []*caddyhttp.MatchHost, r *http.Request) bool {
	return slices.ContainsFunc(matchers, func(hosts *caddyhttp.MatchHost) bool {
		matched, _ := hosts.MatchWithError(r) // it never fails
		return matched
	})
}

// ReachedOrigin reports whether the response to a request comes from an origin, and
// not from Caddy or forward_auth.
func (f *Front) ReachedOrigin(r *http.Request) bool {
	repl := replacerOf(r)
	address, proxied := repl.GetString(proxyPrefix + "upstream.hostport")
	if !proxied {
		return f.runsPHP
	}
	return !slices.ContainsFunc(f.authServers, func(dial string) bool { return strings.HasSuffix(repl.ReplaceAll(dial, ""), address) })
}

// HostsOf returns the host names in what Place.Site gave.
func HostsOf(site string) []string {
	hosts, _, _ := strings.CutLast(site, ":")
	return strings.FieldsFunc(hosts, func(c rune) bool { return c == ',' })
}

// hostMatchers returns nil unless each of a route's matcher sets names hosts.
func hostMatchers(r *caddyhttp.Route) (matchers []*caddyhttp.MatchHost) {
	for _, set := range r.MatcherSets {
		i := slices.IndexFunc(set, isHostMatcher)
		if i < 0 {
			return nil
		}
		matchers = append(matchers, set[i].(*caddyhttp.MatchHost))
	}
	return matchers
}

func isHostMatcher(m any) bool {
	_, isHost := m.(*caddyhttp.MatchHost)
	return isHost
}

func matchesOnlyHosts(r *caddyhttp.Route) bool {
	return !slices.ContainsFunc(r.MatcherSets, func(set caddyhttp.MatcherSet) bool { return len(set) != 1 || !isHostMatcher(set[0]) })
}

func mayBeOrigin(module string) bool {
	return module == "reverse_proxy" || module == phpModule || module == "invoke"
}

func hasOrigin(r *caddyhttp.Route) bool {
	return hasHandler(caddyhttp.RouteList{*r}, func(h caddyhttp.MiddlewareHandler) bool { return mayBeOrigin(caddy.GetModuleName(h)) })
}
