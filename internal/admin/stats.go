package admin

import (
	"cmp"
	"math"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/store/disk"
	"github.com/breakwater-cache/breakwater/store/memory"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// Stats is the answer to GET /cache/stats. Counts are since Started.
type Stats struct {
	Time    time.Time `json:"time"`
	Started time.Time `json:"started"`
	Site    string    `json:"site,omitempty"`
	Traffic
	Purges      uint64        `json:"purges"`
	SiteCount   int           `json:"site_count"`
	Sites       []*SiteStats  `json:"sites"`
	OriginCount int           `json:"origin_count"`
	Origins     []OriginStats `json:"origins"`
	Stores      []StoreStats  `json:"stores"`
	Bloom       []BloomStats  `json:"bloom"`
	Caches      []CacheStats  `json:"caches"`
	Hottest     []HotPage     `json:"hottest"`
}

// SiteStats is the traffic of one host.
type SiteStats struct {
	Host string `json:"host"`
	Load
	Hits   uint64 `json:"hits"`
	Reason string `json:"reason,omitempty"` // the commonest for which a response was not stored
}

// CacheStats is the traffic of the blocks with one name.
type CacheStats struct {
	Name  string `json:"name"`
	Route string `json:"route,omitempty"`
	Traffic
	Bloom []ids.Status `json:"bloom,omitempty"`
}

// BloomStats is the state of one Bloom guard's sources.
type BloomStats struct {
	Cache string `json:"cache"`
	Site  string `json:"site"`
	ids.Status
}

// Failing reports whether a source or a Redis key cannot be read.
func (s *BloomStats) Failing() bool { return s.Error != "" || len(s.Redis) > 0 }

// StoreStats is the state of one store.
type StoreStats struct {
	memory.Usage
	InFlightBytes int64         `json:"in_flight_bytes"`
	Disk          *disk.Usage   `json:"disk,omitempty"`
	Redis         *redis.Health `json:"redis,omitempty"`
}

func serveStats(b Backend, r *http.Request) (any, error) {
	q, node := queryOf(r), b.Node()
	host, tally := q.site(node)
	top := int(q.number("top", math.MaxInt32, 1, math.MaxInt32))
	order := q.choice("sort", "requests", "origin_requests", "origin_errors")
	if q.err != nil {
		return nil, q.err
	}
	all, stores := b.Blocks(), b.Stores()
	blocks := blocksOf(all, host)
	named, origins := distinct(blocks), originStatsOf(blocks, node)
	sites := sitesOf(node, host, strings.ToLower(q.Get("match")), order)
	s := Stats{
		Time: time.Now(), Started: node.Started, Site: host, Traffic: trafficOf(tally, named...), Purges: b.Purges(),
		SiteCount: len(sites), Sites: first(sites, top), OriginCount: len(origins), Origins: first(origins, top),
		Bloom: first(bloomOf(blocks), top), Caches: cachesOf(named, top), Hottest: hottest(stores, scopesOf(all), host),
	}
	for _, st := range stores {
		s.Stores = append(s.Stores, st.stats())
	}
	return s, nil
}

// first returns at most n items, and never nil.
func first[T any](items []T, n int) []T {
	if items == nil {
		return []T{}
	}
	return items[:min(len(items), n)]
}

// blocksOf returns the blocks that may serve a host, or all if that is "".
func blocksOf(blocks []*Block, host string) []*Block {
	if host == "" || host == stats.OtherHosts {
		return blocks
	}
	var naming, catching []*Block
	for _, b := range blocks {
		patterns := routes.HostsOf(strings.ToLower(b.Site))
		if len(patterns) == 0 {
			catching = append(catching, b)
		} else if slices.ContainsFunc(patterns, func(pattern string) bool { matched, _ := path.Match(pattern, host); return matched }) {
			naming = append(naming, b)
		}
	}
	if naming == nil {
		return catching
	}
	return naming
}

// distinct returns one of the blocks of each name, since those share their counters.
func distinct(blocks []*Block) (named []*Block) {
	seen := make(map[string]bool, len(blocks))
	for _, b := range blocks {
		if !seen[b.Name] {
			seen[b.Name], named = true, append(named, b)
		}
	}
	return named
}

func sitesOf(node *Node, host, match, order string) (sites []*SiteStats) {
	for _, site := range node.Sites.All() {
		if host != "" && site.Host != host || !strings.Contains(site.Host, match) {
			continue
		}
		s := &SiteStats{Host: site.Host, Load: loadOf(&site.Tally), Hits: site.Outcome(outcome.Hit)}
		var most uint64
		for r := range outcome.ReasonCount {
			if n := site.Reason(r); n > most && r.Uncached() {
				s.Reason, most = r.String(), n
			}
		}
		sites = append(sites, s)
	}
	weight := func(s *SiteStats) uint64 {
		switch order {
		case "origin_requests":
			return s.OriginRequests
		case "origin_errors":
			return s.OriginErrors
		}
		return s.Requests
	}
	slices.SortFunc(sites, func(a, b *SiteStats) int {
		if order := cmp.Or(cmp.Compare(weight(b), weight(a)), cmp.Compare(b.Requests, a.Requests)); order != 0 {
			return order
		}
		return strings.Compare(a.Host, b.Host)
	})
	return sites
}

// cachesOf describes the blocks in the config's order or, if there are more than n, the busiest.
func cachesOf(named []*Block, n int) []CacheStats {
	if len(named) > n {
		requests := make(map[*Block]uint64, len(named))
		for _, b := range named {
			requests[b] = b.Counters.Requests()
		}
		named = slices.SortedFunc(slices.Values(named), func(a, b *Block) int { return cmp.Compare(requests[b], requests[a]) })[:n]
	}
	caches := make([]CacheStats, len(named))
	for i, b := range named {
		caches[i] = CacheStats{Name: b.Name, Route: b.Route, Traffic: trafficOf(&b.Counters.Tally, b)}
		for _, f := range b.Filters {
			caches[i].Bloom = append(caches[i].Bloom, f.Loader.Status())
		}
	}
	return caches
}

// bloomOf lists the guards that have something to load, the failing ones first.
func bloomOf(blocks []*Block) []BloomStats {
	var failing, working []BloomStats
	seen := map[*ids.Loader]bool{}
	for _, b := range blocks {
		for _, f := range b.Filters {
			if seen[f.Loader] || len(f.Loader.Sources)+len(f.Loader.Redis) == 0 {
				continue
			}
			seen[f.Loader] = true
			if s := (BloomStats{b.Name, b.Site, f.Loader.Status()}); s.Failing() {
				failing = append(failing, s)
			} else {
				working = append(working, s)
			}
		}
	}
	return append(failing, working...)
}

func (s Store) stats() StoreStats {
	stats := StoreStats{Usage: s.Memory.Usage(), InFlightBytes: s.InFlight}
	if s.Disk != nil {
		stats.Disk = new(s.Disk.Usage())
	}
	if s.Redis != nil {
		stats.Redis = new(s.Redis.Health())
	}
	return stats
}

func seconds(d time.Duration) int64 { return int64(d.Round(time.Second) / time.Second) }
