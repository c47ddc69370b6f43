package admin

import (
	"cmp"
	"slices"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// Load is how much of some traffic reached the origin, and how that went.
type Load struct {
	Requests       uint64         `json:"requests"`
	OriginRequests uint64         `json:"origin_requests"`
	Kept           uint64         `json:"kept"`
	OriginErrors   uint64         `json:"origin_errors"`
	Latency        *stats.Latency `json:"latency,omitempty"`
}

// Traffic is what one cache block did, or one site, or the whole node.
type Traffic struct {
	Load
	Outcomes map[string]uint64 `json:"outcomes"`
	Fetches  uint64            `json:"origin_fetches"`
	Waiting  int64             `json:"waiting"`
	Queued   int64             `json:"queued"`
	Saved    Saved             `json:"saved"`
	Reasons  []Reason          `json:"reasons"` // the commonest first
}

// Saved is the requests that each defence kept from the origin.
type Saved struct {
	Fresh    uint64 `json:"fresh"`
	Lock     uint64 `json:"lock"`
	Stale    uint64 `json:"stale"`
	Negative uint64 `json:"negative"`
	Bloom    uint64 `json:"bloom"`
	Shed     uint64 `json:"shed"`
}

// Reason is why a response was not stored.
type Reason struct {
	Name  string `json:"name"`
	Count uint64 `json:"count,omitempty"`
	Advice
}

// Advice explains a reason, and says what would mend it.
type Advice struct {
	Meaning string   `json:"meaning"`
	Cookies []string `json:"cookies,omitempty"`
	Headers []string `json:"headers,omitempty"`
	Remedy  string   `json:"remedy,omitempty"`
	Fix     string   `json:"fix,omitempty"` // a line for the cache block
}

func describe(r outcome.Reason, count uint64) Reason {
	return Reason{r.String(), count, Advice{Meaning: r.Meaning(), Remedy: r.Remedy()}}
}

func describeRow(row *advice.Row) Reason {
	e := row.Explain(row.Page)
	return Reason{e.Name, row.Requests, Advice{e.Meaning, row.Cookies, row.Headers, e.Remedy, e.Fix}}
}

// less is a - b, or 0. Counters are read one by one, and a large body can take more
// origin requests than it has clients.
func less(a, b uint64) uint64 { return a - min(a, b) }

func loadOf(t *stats.Tally) Load {
	l := Load{Requests: t.Requests(), OriginRequests: t.Figure(stats.OriginRequests), OriginErrors: t.Figure(stats.OriginErrors), Latency: t.Latency()}
	l.Kept = less(l.Requests, l.OriginRequests)
	return l
}

// trafficOf describes a tally, with the requests that are waiting in these blocks.
func trafficOf(t *stats.Tally, blocks ...*Block) Traffic {
	traffic := Traffic{Load: loadOf(t), Outcomes: map[string]uint64{}, Fetches: t.Figure(stats.Fetches), Reasons: reasonsOf(t)}
	for status := range outcome.StatusCount {
		traffic.Outcomes[status.String()] = t.Outcome(status)
	}
	for _, b := range blocks {
		traffic.Waiting += b.Counters.Waiting.Load()
		traffic.Queued += b.Counters.Queued.Load()
	}
	// A request that began a refresh was answered by the cache, yet cost the origin.
	traffic.Saved = Saved{
		Fresh: less(t.Outcome(outcome.Hit), t.Figure(stats.CollapsedHits)+t.Figure(stats.NegativeHits)+t.Figure(stats.EarlyRefreshes)),
		Stale: less(t.Figure(stats.StaleAtOnce), t.Figure(stats.StaleRefreshes)),
		Lock:  t.Figure(stats.Collapsed), Negative: t.Figure(stats.NegativeHits), Shed: t.Figure(stats.Shed),
		Bloom: t.Reason(outcome.Pattern) + t.Reason(outcome.UnknownID),
	}
	return traffic
}

func reasonsOf(t *stats.Tally) []Reason {
	reasons := []Reason{}
	for r := range outcome.ReasonCount {
		if n := t.Reason(r); n > 0 && r.Uncached() {
			reasons = append(reasons, describe(r, n))
		}
	}
	slices.SortStableFunc(reasons, func(a, b Reason) int { return cmp.Compare(b.Count, a.Count) })
	return reasons
}
