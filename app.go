package breakwater

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// App holds the defaults for every cache handler. It turns nothing on.
type App struct {
	config.Options

	ctx      caddy.Context
	handlers []*Handler
	start    func()
	ready    atomic.Bool
	err      error // what only the whole route tree could show

	tiers        []*tier
	queryFilters []*Handler // one for each way of filtering queries
	shared       []any      // keys in the pool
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

// Cleanup gives up the shared state, which the next configuration has already
// taken if it wants it.
func (a *App) Cleanup() error {
	for _, h := range a.handlers {
		h.writes.Flush()
	}
	running.remove(a)
	// If this configuration failed to load, the old one gets its sizes back.
	if rest := running.all(); len(rest) > 0 && rest[len(rest)-1].ready.Load() {
		rest[len(rest)-1].sizeTiers()
	}
	for _, key := range a.shared {
		_, _ = pool.Delete(key) // no destructor fails
	}
	a.shared = nil
	return nil
}

func (a *App) startHandlers() {
	places := a.locate()
	equals := map[string][]*Handler{}
	for _, h := range a.handlers {
		if len(places[h]) == 1 {
			signature := places[h][0].Signature()
			equals[signature] = append(equals[signature], h)
		}
	}
	for _, h := range a.handlers {
		name, site, plan := "unplaced", "", routes.Unplaced("the cache is in an error route, a response route or a named route with several callers")
		if len(places[h]) == 1 {
			place := places[h][0]
			site, h.route, h.namesHosts = place.Site(), place.Route(), place.Hosts() != nil
			name = fmt.Sprintf("%.60s#%x", site, h.scope(place.Signature(), equals[place.Signature()]))
			plan = place.Plan(routes.Options{Trusted: h.settings.Trusted, IgnoredQuery: h.settings.Keys.IgnoreQuery})
		}
		if err := h.checkPlaceholders(plan); err != nil {
			a.err, plan = err, routes.Unplaced(err.Error())
		}
		h.start(cmp.Or(h.Name, name), site, plan)
	}
	// A Redis store replays the fleet's ids as it opens, so the guards come first.
	running.add(a)
	tiers := a.openTiers()
	for _, h := range a.handlers {
		h.tier = tiers[h.settings.Store]
		h.responder = respond.Responder{
			Memory: h.store.Memory(), Compress: h.settings.Compress, BodyIsRead: h.plan.BodyIsRead, HeaderIsEdited: h.plan.HeaderIsEdited,
		}
		if !slices.Contains(a.tiers, h.tier) {
			a.tiers = append(a.tiers, h.tier)
		}
		if !slices.ContainsFunc(a.queryFilters, func(other *Handler) bool { return other.queryFilter == h.queryFilter }) {
			a.queryFilters = append(a.queryFilters, h)
		}
	}
	a.sizeTiers()
	a.ready.Store(true)
}

// scope tells a handler from all others, and from those with the same signature
// in such a way that none inherits another's entries when they come and go.
func (h *Handler) scope(signature string, equals []*Handler) []byte {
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
		for _, place := range routes.Locate(h.server) {
			if found, ours := place.Handler.(*Handler); ours {
				places[found] = append(places[found], place)
			}
		}
	}
	return places
}

// pool holds what outlives a configuration.
var pool = caddy.NewUsagePool()

// notes are for all blocks together, like the URLs that people ask about.
var notes stats.Notes

type pooled struct{ value any }

func (p pooled) Destruct() error {
	if closer, ok := p.value.(interface{ Close() }); ok {
		closer.Close()
	}
	return nil
}

// share returns the T that has this key, making it if no configuration has it.
func share[T any](a *App, key any, create func() T) T {
	key = [2]any{reflect.TypeFor[T](), key}
	found, _, _ := pool.LoadOrNew(key, func() (caddy.Destructor, error) { return pooled{create()}, nil })
	a.shared = append(a.shared, key)
	return found.(pooled).value.(T)
}

// running lists the apps that have started: one, or two during a reload.
var running appList

type appList struct {
	mu   sync.Mutex
	apps []*App
}

func (l *appList) add(a *App) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.apps = append(slices.Clip(l.apps), a)
}

func (l *appList) remove(a *App) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.apps = slices.DeleteFunc(slices.Clone(l.apps), func(other *App) bool { return other == a })
}

func (l *appList) all() []*App {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.apps
}

// tiers returns every store in use.
func (l *appList) tiers() (tiers []*tier) {
	for _, a := range l.all() {
		if !a.ready.Load() {
			continue
		}
		for _, t := range a.tiers {
			if !slices.Contains(tiers, t) {
				tiers = append(tiers, t)
			}
		}
	}
	return tiers
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)
