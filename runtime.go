package breakwater

import (
	"cmp"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/store"
)

// pool holds what outlives a config, for as long as any config uses it.
var pool = caddy.NewUsagePool()

type pooled struct{ value any }

func (p pooled) Destruct() error {
	if closer, ok := p.value.(interface{ Close() }); ok {
		closer.Close()
	}
	return nil
}

// share returns the T that has this key, making it if no config has it.
func share[T any](a *App, key any, create func() T) T {
	key = [2]any{reflect.TypeFor[T](), key}
	found, _, _ := pool.LoadOrNew(key, func() (caddy.Destructor, error) { return pooled{create()}, nil })
	a.shared = append(a.shared, key)
	return found.(pooled).value.(T)
}

// runtime is what all configs of a process have in common.
type runtime struct {
	figures     figures
	notes       stats.Notes
	assets      keys.Assets
	paths       keys.Paths
	purges      atomic.Uint64
	lastStorage atomic.Uint64

	mu      sync.Mutex
	running []*App                       // one, or two during a reload
	named   map[string]map[[32]byte]bool // for each `name`, the routes that have filled its entries
}

func (rt *runtime) add(a *App) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	rt.running = append(slices.Clip(rt.running), a)
}

// remove takes an app away. If that was a config that failed to load, the one
// before it is put back in charge.
func (rt *runtime) remove(a *App) {
	rt.mu.Lock()
	i := slices.Index(rt.running, a)
	wasNewest := i > 0 && i == len(rt.running)-1
	if i >= 0 && i < len(rt.running)-1 {
		defer rt.figures.reloaded()
	}
	rt.running = slices.DeleteFunc(slices.Clone(rt.running), func(other *App) bool { return other == a })
	rt.mu.Unlock()
	if rest := rt.ready(); wasNewest && len(rest) > 0 {
		rt.putInCharge(rest[len(rest)-1])
	}
}

func (rt *runtime) apps() []*App {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	return rt.running
}

// ready returns the apps whose storages are open.
func (rt *runtime) ready() []*App {
	return slices.DeleteFunc(slices.Clone(rt.apps()), func(a *App) bool { return !a.ready.Load() })
}

func (rt *runtime) storages() (storages []*storage) {
	for _, a := range rt.ready() {
		for _, s := range a.storages {
			if !slices.Contains(storages, s) {
				storages = append(storages, s)
			}
		}
	}
	return storages
}

// putInCharge makes the shared state follow an app's config.
func (rt *runtime) putInCharge(a *App) {
	rt.figures.follow(a)
	for _, s := range a.storages {
		s.resizeFor(a.handlers)
	}
	// A named block keeps its scope whatever its routes are, so a change of routes
	// has to purge it. The old blocks stop storing first, as they may still be serving.
	if purges := rt.changeNames(a); purges != nil {
		_ = rt.purgeEverywhere(purges) // what Redis misses is sent to it later
	}
	for _, s := range a.storages {
		s.purgeRerouted(a.handlers)
	}
}

// changeNames records the routes of an app's named blocks, and returns a purge
// for each name whose entries came from other routes.
func (rt *runtime) changeNames(a *App) (purges []store.Purge) {
	current := map[string]map[[32]byte]bool{}
	for _, h := range a.handlers {
		if h.Name != "" && current[h.Name] == nil {
			current[h.Name] = map[[32]byte]bool{}
		}
		if h.Name != "" {
			current[h.Name][h.routes] = true
		}
	}
	apps := rt.ready()
	rt.mu.Lock()
	defer rt.mu.Unlock()
	for name, routes := range current {
		for old := range rt.named[name] {
			if !routes[old] {
				purges = append(purges, store.Purge{Match: store.MatchAll, Realm: store.NameRealm(&store.Site{Name: name})})
				break
			}
		}
		rt.named[name] = routes
	}
	for _, other := range apps {
		for _, h := range other.handlers {
			h.block.Retired.Store(h.Name != "" && !rt.named[h.Name][h.routes])
		}
	}
	return purges
}

func (rt *runtime) purgeEverywhere(purges []store.Purge) (pending error) {
	for _, s := range rt.storages() {
		pending = cmp.Or(s.cache.Purge(purges), pending)
	}
	return pending
}
