package breakwater

import (
	"slices"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/redis"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// tier is a store and what goes with it. Blocks with the same store settings share
// one. It survives a reload unless its Redis settings change.
type tier struct {
	poolKey tierID
	store   *tiered.Cache
	redis   *redis.Store // nil for the memory store
	locks   lockTable
	budget  *spool.Budget
}

type tierID uint64

var lastTierID atomic.Uint64

func openTier(id tierID, settings config.StoreSettings) *tier {
	t := &tier{poolKey: id, locks: lockTable{flights: map[string]*flight{}}}
	options := tiered.Options{MaxSize: settings.MaxSize}
	if settings.Redis.URL != "" {
		// Provision has checked the URL, which is all that can fail.
		t.redis, _ = redis.Open(settings.Redis, caddy.Log().Named("cache.redis"), addIDsHere)
		options.Tiers, options.Fleet = []store.Tier{t.redis}, t.redis
	}
	t.store = tiered.New(options)
	t.budget = spool.NewBudget(t.store.Account())
	return t
}

// Close is called when no configuration uses the tier any more.
func (t *tier) Close() { t.store.Close() }

// openTiers returns a tier for each of the app's store settings. It takes over the
// previous configuration's tiers: first those whose settings are unchanged, then
// those that differ only in max_size.
func (a *App) openTiers() map[config.StoreSettings]*tier {
	var previous []*Handler
	for _, other := range slices.Backward(running.all()) {
		if other.ready.Load() {
			previous = append(previous, other.handlers...)
		}
	}
	tiers := map[config.StoreSettings]*tier{}
	take := func(id tierID, settings config.StoreSettings) {
		tiers[settings] = share(a, id, func() *tier { return openTier(id, settings) })
		previous = slices.DeleteFunc(previous, func(old *Handler) bool { return old.poolKey == id })
	}
	for _, matches := range []func(old, h *Handler) bool{
		func(old, h *Handler) bool { return old.settings.Store == h.settings.Store },
		func(old, h *Handler) bool {
			return old.settings.Store.Redis == h.settings.Store.Redis && old.plain.Name == h.plain.Name
		},
		func(old, h *Handler) bool { return old.settings.Store.Redis == h.settings.Store.Redis },
	} {
		for _, h := range a.handlers {
			if tiers[h.settings.Store] != nil {
				continue
			}
			if i := slices.IndexFunc(previous, func(old *Handler) bool { return matches(old, h) }); i >= 0 {
				take(previous[i].poolKey, h.settings.Store)
			}
		}
	}
	for _, h := range a.handlers {
		if tiers[h.settings.Store] == nil {
			take(tierID(lastTierID.Add(1)), h.settings.Store)
		}
	}
	return tiers
}

// sizeTiers gives the app's tiers the sizes that its blocks ask for.
func (a *App) sizeTiers() {
	for _, t := range a.tiers {
		var maxSize, maxObjectSize int64
		for _, h := range a.handlers {
			if h.tier == t {
				maxSize, maxObjectSize = h.settings.Store.MaxSize, max(maxObjectSize, h.settings.MaxObjectSize)
			}
		}
		t.store.Resize(maxSize)
		t.budget.SetLimit(max(maxSize/4, 2*maxObjectSize))
	}
}
