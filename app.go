package breakwater

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/store/disk"
)

// App holds the defaults for every cache handler. It turns nothing on.
type App struct {
	config.Options

	ctx      caddy.Context
	handlers []*Handler
	start    func()
	ready    atomic.Bool
	err      error // what only the whole route tree could show

	runtime      *runtime
	storages     []*storage
	upstreams    map[string]*limit.Origin // the adaptive limits
	queryFilters []*Handler               // one for each way of filtering queries
	hasGraphQL   bool
	shared       []any // keys in the pool
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "cache", New: func() caddy.Module { return new(App) }}
}

// Provision implements caddy.Provisioner.
func (a *App) Provision(ctx caddy.Context) error {
	// Caddy starts apps in random order, so a request may come before Start.
	a.ctx, a.start = ctx, sync.OnceFunc(a.startHandlers)
	if err := a.Check(); err != nil {
		return err
	}
	return ctx.GetMetricsRegistry().Register(admin.Collector{Backend: backend{a}})
}

// Start implements caddy.App.
func (a *App) Start() error {
	a.start()
	return a.err
}

// Stop implements caddy.App.
func (a *App) Stop() error { return nil }

// Backend implements admin.App.
func (a *App) Backend() admin.Backend { return backend{a} }

// Cleanup gives up the shared state, which the next config has already taken if
// it wants it.
func (a *App) Cleanup() error {
	for _, h := range a.handlers {
		h.writes.Flush()
	}
	if a.runtime != nil {
		a.runtime.remove(a)
	}
	for _, key := range a.shared {
		_, _ = pool.Delete(key) // no destructor fails
	}
	a.shared = nil
	return nil
}

// startHandlers does all that needs the whole route tree.
func (a *App) startHandlers() {
	a.runtime = share(a, "runtime", func() *runtime { return &runtime{named: map[string]map[[32]byte]bool{}} })
	a.upstreams = map[string]*limit.Origin{}
	places := a.locate()
	equals := map[string][]*Handler{}
	for _, h := range a.handlers {
		if len(places[h]) == 1 {
			signature := places[h][0].Signature()
			equals[signature] = append(equals[signature], h)
		}
	}
	for _, h := range a.handlers {
		a.err = cmp.Or(a.err, h.inherit(places))
	}
	for _, h := range a.handlers {
		a.place(h, places[h], equals)
	}
	if err := a.checkDisks(); err != nil {
		a.err = err
		for _, h := range a.handlers { // the config will not load, and must not touch the directories
			h.settings.Store.Disk = disk.Options{}
		}
	}
	// A Redis store replays the fleet's ids as it opens, so the Bloom guards come first.
	a.runtime.add(a)
	storages := a.runtime.storagesFor(a)
	for _, h := range a.handlers {
		h.use(storages[h.settings.Store])
		if !slices.Contains(a.storages, h.storage) {
			a.storages = append(a.storages, h.storage)
		}
		if !slices.ContainsFunc(a.queryFilters, func(other *Handler) bool { return other.queryFilter == h.queryFilter }) {
			a.queryFilters = append(a.queryFilters, h)
		}
	}
	a.ready.Store(true)
	a.runtime.putInCharge(a)
}

// place starts a handler with what its place in the routes means for it.
func (a *App) place(h *Handler, places []routes.Place, equals map[string][]*Handler) {
	name, site := "unplaced", ""
	plan := routes.Unplaced("the cache is in an error route, a response route or a named route with several callers")
	if len(places) == 1 {
		place := places[0]
		signature := place.Signature()
		site, h.route, h.namesHosts = place.Site(), place.Route(), place.Hosts() != nil
		name = fmt.Sprintf("%.60s#%x", site, h.identity(signature, equals[signature]))
		h.routes = sha256.Sum256(fmt.Append(nil, signature, place.Digest()))
		k := &h.settings.Keys
		plan = place.Plan(routes.Options{Trusted: h.settings.Trusted, IgnoredQuery: k.IgnoreQuery, ForwardsQuery: !k.ForwardQuery.Empty(), PerUser: k.Credentials == keys.PerUser})
	}
	if err := cmp.Or(h.CheckTogether(), h.checkPlaceholders(plan)); err != nil {
		a.err, plan = err, routes.Unplaced(err.Error())
	}
	h.start(cmp.Or(h.Name, name), site, plan)
}

// identity tells a handler from all others, and from those with the same signature
// in such a way that none inherits another's entries when they come and go.
func (h *Handler) identity(signature string, equals []*Handler) []byte {
	identity := fmt.Appendln(nil, signature, slices.Index(equals, h), len(equals))
	if slices.ContainsFunc(equals, func(other *Handler) bool { return other.server != h.server }) {
		identity = fmt.Appendln(identity, h.server.Listen)
	}
	digest := sha256.Sum256(identity)
	return digest[:6]
}

// locate finds each handler's places. It also puts the handlers in an order
// that does not depend on the order in which Caddy provisioned the servers.
func (a *App) locate() map[*Handler][]routes.Place {
	slices.SortStableFunc(a.handlers, func(x, y *Handler) int {
		return strings.Compare(strings.Join(x.server.Listen, " "), strings.Join(y.server.Listen, " "))
	})
	places, searched := map[*Handler][]routes.Place{}, map[*caddyhttp.Server]bool{}
	for _, h := range a.handlers {
		if searched[h.server] {
			continue
		}
		searched[h.server] = true
		routes.Restore(h.server)
		for _, place := range routes.Locate(h.server) {
			if found, ours := place.Handler.(*Handler); ours {
				places[found] = append(places[found], place)
			}
		}
	}
	return places
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
