package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/disk"
	"github.com/breakwater-cache/breakwater/store/memory"
	"github.com/breakwater-cache/breakwater/store/redis"
)

const hottestCount = 10

// Stats is the answer to GET /cache/stats. Counts are since Caddy started.
type Stats struct {
	Time time.Time `json:"time"`
	Traffic
	Purges  uint64         `json:"purges"`
	Caches  []CacheStats   `json:"caches"`
	Stores  []StoreStats   `json:"stores"`
	Origins []limit.Status `json:"origins"`
	Hottest []HotPage      `json:"hottest"`
}

// Traffic is what one cache block did, or all of them.
type Traffic struct {
	Requests    uint64            `json:"requests"`
	Outcomes    map[string]uint64 `json:"outcomes"`
	Fetches     uint64            `json:"origin_fetches"`
	FetchErrors uint64            `json:"origin_errors"`
	Waiting     int64             `json:"waiting"`
	Queued      int64             `json:"queued"`
	Saved       Saved             `json:"saved"`
	Reasons     []Reason          `json:"reasons"` // the commonest first
}

// Saved is the requests that each defence kept from the origin.
type Saved struct {
	Fresh    uint64 `json:"fresh"`
	Lock     uint64 `json:"lock"`
	Stale    uint64 `json:"stale"`
	Negative uint64 `json:"negative"`
	Bloom    uint64 `json:"bloom"`
}

// Total is the sum over all defences.
func (s Saved) Total() uint64 { return s.Fresh + s.Lock + s.Stale + s.Negative + s.Bloom }

// Reason is why a response was not stored.
type Reason struct {
	Name    string `json:"name"`
	Count   uint64 `json:"count,omitempty"`
	Meaning string `json:"meaning"`
	Remedy  string `json:"remedy,omitempty"`
}

func describe(r outcome.Reason) Reason {
	return Reason{Name: r.String(), Meaning: r.Meaning(), Remedy: r.Remedy()}
}

// CacheStats is the traffic of the blocks with one name.
type CacheStats struct {
	Name  string `json:"name"`
	Route string `json:"route,omitempty"`
	Traffic
	Bloom []ids.Status `json:"bloom,omitempty"`
}

// StoreStats is the state of one store.
type StoreStats struct {
	memory.Usage
	InFlightBytes int64         `json:"in_flight_bytes"`
	Disk          *disk.Usage   `json:"disk,omitempty"`
	Redis         *redis.Health `json:"redis,omitempty"`
}

// HotPage is a page with its hits since it was last fetched.
type HotPage struct {
	URL  string `json:"url"`
	Hits uint64 `json:"hits"`
	Size int64  `json:"size"`
	TTL  int64  `json:"ttl"`
}

func statsOf(b Backend) Stats {
	s := Stats{Time: time.Now(), Purges: b.Purges(), Hottest: []HotPage{}}
	blocks := b.Blocks()
	groups := byName(blocks)
	s.Origins = originsOf(blocks)
	s.Traffic = trafficOf(groups...)
	for _, group := range groups {
		c := CacheStats{Name: group[0].Name, Route: group[0].Route, Traffic: trafficOf(group)}
		for _, f := range group[0].Filters {
			c.Bloom = append(c.Bloom, f.Loader.Status())
		}
		s.Caches = append(s.Caches, c)
	}
	for _, st := range b.Stores() {
		s.Stores = append(s.Stores, st.stats())
		for _, e := range st.Memory.Hottest(hottestCount) {
			s.Hottest = append(s.Hottest, HotPage{urlOf(&e.Key), e.Hits.Load(), e.Length, seconds(e.Remaining(s.Time))})
		}
	}
	slices.SortStableFunc(s.Hottest, func(a, b HotPage) int { return cmp.Compare(b.Hits, a.Hits) })
	s.Hottest = s.Hottest[:min(len(s.Hottest), hottestCount)]
	return s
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

// byName groups the blocks that share their counters.
func byName(blocks []Block) (groups [][]Block) {
	index := map[string]int{}
	for _, b := range blocks {
		if _, seen := index[b.Name]; !seen {
			index[b.Name], groups = len(groups), append(groups, nil)
		}
		groups[index[b.Name]] = append(groups[index[b.Name]], b)
	}
	return groups
}

// originsOf returns the state of each limit of these blocks, once.
func originsOf(blocks []Block) []limit.Status {
	statuses, seen := []limit.Status{}, map[*limit.Origin]bool{}
	for _, b := range blocks {
		for _, origin := range b.Origins {
			if !seen[origin] {
				seen[origin], statuses = true, append(statuses, origin.Status())
			}
		}
	}
	return statuses
}

func trafficOf(groups ...[]Block) Traffic {
	t := Traffic{Outcomes: map[string]uint64{}, Reasons: []Reason{}}
	var reasons [outcome.ReasonCount]uint64
	for _, group := range groups {
		c := group[0].Counters
		for status := range outcome.StatusCount {
			n := c.Requests[status].Load()
			t.Outcomes[status.String()] += n
			t.Requests += n
		}
		for r := range reasons {
			reasons[r] += c.Reasons[r].Load()
		}
		t.Fetches += c.Fetches.Load()
		t.FetchErrors += c.FetchErrors.Load()
		t.Waiting += c.Waiting.Load()
		t.Queued += c.Queued.Load()
		t.Saved.Lock += c.Collapsed.Load()
		t.Saved.Negative += c.NegativeHits.Load()
	}
	hits := t.Outcomes[outcome.Hit.String()]
	t.Saved.Fresh = hits - min(hits, t.Saved.Lock+t.Saved.Negative)
	t.Saved.Stale = t.Outcomes[outcome.Stale.String()] + t.Outcomes[outcome.Updating.String()]
	t.Saved.Bloom = reasons[outcome.Pattern] + reasons[outcome.UnknownID]
	for r, n := range reasons {
		if reason := describe(outcome.Reason(r)); n > 0 && outcome.Reason(r).Uncached() {
			reason.Count = n
			t.Reasons = append(t.Reasons, reason)
		}
	}
	slices.SortStableFunc(t.Reasons, func(a, b Reason) int { return cmp.Compare(b.Count, a.Count) })
	return t
}

func urlOf(key *store.Key) string {
	if key.Site.Secure {
		return "https://" + key.Host + store.EscapeURI(key.URI)
	}
	return "http://" + key.Host + store.EscapeURI(key.URI)
}

func seconds(d time.Duration) int64 { return int64(d.Round(time.Second) / time.Second) }
