package breakwater

import (
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store/redis"
)

var purgeCount atomic.Uint64

// backend shows one configuration's cache blocks to the admin API and the metrics.
type backend struct{ app *App }

func (b backend) Blocks() []admin.Block {
	b.app.start()
	var blocks []admin.Block
	for _, h := range b.app.handlers {
		block := admin.Block{
			Name: h.plain.Name, Site: h.plain.ID, Route: h.route, Settings: h.settings, Guards: h.plan.Guards,
			Counters: h.counters, Limits: h.limits, Store: slices.Index(b.app.tiers, h.tier),
		}
		for _, g := range h.guards {
			block.Filters = append(block.Filters, admin.Filter{
				Settings: &g.BloomSettings, Loader: g.loader,
				IDOf:  func(u *url.URL) string { return g.idReader()(u) },
				Knows: func(id string) bool { return h.knows(g, id) },
			})
		}
		blocks = append(blocks, block)
	}
	return blocks
}

func (b backend) Stores() []admin.Store {
	b.app.start()
	var stores []admin.Store
	for _, t := range b.app.tiers {
		stores = append(stores, admin.Store{Memory: t.store.Memory(), Redis: t.redis, InFlight: t.budget.Used()})
	}
	return stores
}

func (backend) Purge(request purge.Request) (purge.Result, error) { return runPurge(request, nil) }
func (backend) Purges() uint64                                    { return purgeCount.Load() }
func (backend) AddIDs(known redis.IDs) error                      { return addIDs(known) }
func (backend) Spellings(u *url.URL) []string                     { return spellings(u) }
func (backend) LastReason(host, uri string) outcome.Reason        { return notes.Get(host, uri) }
