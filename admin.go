package breakwater

import (
	"net/url"
	"slices"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// described is a config's blocks as the admin API sees them. With thousands of sites,
// that is too much to work out for each request.
type described struct {
	app    *App
	blocks []*admin.Block
}

// backend shows one config's cache blocks to the admin API and the metrics.
type backend struct{ app *App }

func (b backend) Blocks() []*admin.Block {
	if latest := b.runtime().figures.latest.Load(); latest.app == b.app {
		return latest.blocks
	}
	return b.app.describeBlocks()
}

func (a *App) describeBlocks() (blocks []*admin.Block) {
	for _, h := range a.handlers {
		var forwarded []string
		if !h.keys.ForwardQuery.Empty() {
			forwarded = h.ForwardQuery
		}
		block := &admin.Block{
			Name: h.plain.Name, Site: h.plain.ID, Route: h.route, Scope: h.keys.Scope(), Server: h.server, Settings: h.settings, Guards: h.plan.Guards,
			Counters: h.counters, Cookies: h.cookies, Churn: h.churn, Store: slices.Index(a.storages, h.storage),
			Keys: h.keys, Forwarded: forwarded, Origins: h.origins(),
		}
		for _, g := range h.guards {
			block.Filters = append(block.Filters, admin.Filter{
				Settings: &g.BloomSettings, Loader: g.loader,
				IDOf:  func(u *url.URL) string { return g.idReader()(u) },
				Knows: g.loader.Knows,
			})
		}
		blocks = append(blocks, block)
	}
	return blocks
}

func (b backend) Stores() []admin.Store {
	b.app.start()
	var stores []admin.Store
	for _, s := range b.app.storages {
		stores = append(stores, admin.Store{Memory: s.cache.Memory(), Disk: s.disk, Redis: s.redis, InFlight: s.budget.Used()})
	}
	return stores
}

// origins returns the limits that the block's requests can meet.
func (h *Handler) origins() []*limit.Origin {
	if !h.settings.AdaptiveLimit {
		return []*limit.Origin{h.fixed}
	}
	var origins []*limit.Origin
	for _, name := range h.plan.Upstreams() {
		origins = append(origins, h.app.upstreams[name])
	}
	return origins
}

func (b backend) runtime() *runtime {
	b.app.start()
	return b.app.runtime
}

func (b backend) Purge(r purge.Request) (purge.Result, error) { return b.runtime().purge(r, nil) }
func (b backend) Purges() uint64                              { return b.runtime().purges.Load() }
func (b backend) AddIDs(known redis.IDs) error                { return b.runtime().addIDs(known) }
func (b backend) NormalizedURIs(u *url.URL) []string          { return b.runtime().normalizedURIs(u) }
func (b backend) Node() *admin.Node                           { return &b.runtime().figures.Node }

func (b backend) LastReason(host, uri string) (outcome.Reason, bool) {
	return b.runtime().notes.Get(host, uri)
}
