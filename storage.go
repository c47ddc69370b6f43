package breakwater

import (
	"cmp"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/collector"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/disk"
	"github.com/breakwater-cache/breakwater/store/redis"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// storage is a cache with its locks and its budget for bodies in flight. Blocks
// with the same store settings share one. It survives a reload unless its Redis
// settings or its directory change.
type storage struct {
	storageID // its key in the pool
	cache     *tiered.Cache
	redis     *redis.Store // nil for the memory store
	disk      *disk.Store  // nil without a disk tier
	err       error        // why the disk tier could not be opened
	flights   fetch.Table
	budget    *spool.Budget
}

type storageID uint64

func (rt *runtime) openStorage(id storageID, settings config.StoreSettings) *storage {
	s := &storage{storageID: id}
	options := tiered.Options{MaxSize: settings.MaxSize}
	if settings.Redis.URL != "" {
		// Provision has checked the URL, which is all that can fail.
		s.redis, _ = redis.Open(settings.Redis, caddy.Log().Named("cache.redis"), func(known redis.IDs) { rt.addToGuards(known) })
		options.Tiers, options.Fleet = []store.Tier{s.redis}, s.redis
	}
	if settings.Disk.Directory != "" {
		s.err = rt.openDisk(s, settings.Disk)
	}
	if s.disk != nil {
		options.Tiers, options.Log = slices.Insert(options.Tiers, 0, store.Tier(s.disk)), s.disk.Log()
	}
	s.cache = tiered.New(options)
	collector.Add(s.cache.Memory())
	s.budget = spool.NewBudget(s.cache.Account())
	return s
}

// Close is called when no config uses the storage any more.
func (s *storage) Close() {
	collector.Remove(s.cache.Memory())
	s.cache.Close()
	if s.disk != nil {
		_, _ = pool.Delete(diskKey(s.disk.Directory())) // no destructor fails
	}
}

// resizeFor gives the storage the sizes that its blocks among these ask for.
func (s *storage) resizeFor(handlers []*Handler) {
	var maxSize, maxObjectSize, diskSize int64
	for _, h := range handlers {
		if h.storage == s {
			maxSize, maxObjectSize = h.settings.Store.MaxSize, max(maxObjectSize, h.settings.MaxObjectSize)
			diskSize = h.settings.Store.Disk.MaxSize
		}
	}
	if s.disk != nil {
		s.disk.Resize(diskSize)
	}
	s.cache.Resize(maxSize)
	s.budget.SetLimit(max(maxSize/4, 2*maxObjectSize))
}

// storagesFor returns a storage for each of an app's store settings. It takes over
// those of the previous config: first the ones whose settings are unchanged, then
// those that differ only in their sizes.
func (rt *runtime) storagesFor(a *App) map[config.StoreSettings]*storage {
	var previous []*Handler
	for _, other := range slices.Backward(rt.ready()) {
		previous = append(previous, other.handlers...)
	}
	storages := map[config.StoreSettings]*storage{}
	take := func(id storageID, settings config.StoreSettings) {
		storages[settings] = share(a, id, func() *storage { return rt.openStorage(id, settings) })
		a.err = cmp.Or(a.err, storages[settings].err)
		previous = slices.DeleteFunc(previous, func(old *Handler) bool { return old.storageID == id })
	}
	samePlaces := func(old, h *Handler) bool {
		before, now := &old.settings.Store, &h.settings.Store
		return before.Redis == now.Redis && before.Disk.Directory == now.Disk.Directory
	}
	for _, matches := range []func(old, h *Handler) bool{
		func(old, h *Handler) bool { return old.settings.Store == h.settings.Store },
		func(old, h *Handler) bool { return samePlaces(old, h) && old.plain.Name == h.plain.Name },
		samePlaces,
	} {
		for _, h := range a.handlers {
			if storages[h.settings.Store] != nil {
				continue
			}
			if i := slices.IndexFunc(previous, func(old *Handler) bool { return matches(old, h) }); i >= 0 {
				take(previous[i].storageID, h.settings.Store)
			}
		}
	}
	for _, h := range a.handlers {
		if storages[h.settings.Store] == nil {
			take(storageID(rt.lastStorage.Add(1)), h.settings.Store)
		}
	}
	return storages
}
