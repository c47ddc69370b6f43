package breakwater

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/caddyserver/caddy/v2"

	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/disk"
)

// diskKey is a directory's key in the pool. Storages share its tier, so that the one
// of a new config can open while the old one is still serving.
type diskKey string

type pooledDisk struct {
	*disk.Store
	runtime *runtime
}

func (d pooledDisk) Destruct() error {
	if len(d.runtime.apps()) > 0 { // the node goes on taking purges, which this tier will miss
		d.Abandon()
	}
	d.Close()
	return nil
}

func (rt *runtime) openDisk(s *storage, options disk.Options) error {
	found, _, err := pool.LoadOrNew(diskKey(options.Directory), func() (caddy.Destructor, error) {
		tier, err := disk.Open(options, caddy.Log().Named("cache.disk"))
		return pooledDisk{tier, rt}, err
	})
	if err != nil {
		return fmt.Errorf("disk: %w", err)
	}
	s.disk = found.(pooledDisk).Store
	return nil
}

// checkDisks fails if blocks that name one directory want different things of it.
func (a *App) checkDisks() error {
	first := map[string]config.StoreSettings{}
	for _, h := range a.handlers {
		own := h.settings.Store
		other, seen := first[own.Disk.Directory]
		switch {
		case own.Disk.Directory == "":
		case !seen:
			first[own.Disk.Directory] = own
		case own.Disk != other.Disk || own.Redis != other.Redis:
			return fmt.Errorf("disk: two cache blocks use %s with a different max_size or `store`; give each its own directory, or make them agree", own.Disk.Directory)
		}
	}
	return nil
}

// purgeRerouted is changeNames for the entries that an earlier process left on disk.
func (s *storage) purgeRerouted(handlers []*Handler) {
	if s.disk == nil {
		return
	}
	routes := map[string][]string{}
	for _, h := range handlers {
		if h.disk == s.disk && h.Name != "" {
			routes[h.Name] = append(routes[h.Name], string(h.routes[:]))
		}
	}
	saved := s.disk.Routes()
	digests := map[string]string{}
	maps.Copy(digests, saved)
	for name, all := range routes {
		slices.Sort(all)
		digests[name] = fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, slices.Compact(all))))
		if old, known := saved[name]; known && old != digests[name] {
			// What Redis misses is sent to it later.
			_ = s.cache.Purge([]store.Purge{{Match: store.MatchAll, Realm: store.NameRealm(&store.Site{Name: name})}})
		}
	}
	s.disk.SetRoutes(digests)
}
