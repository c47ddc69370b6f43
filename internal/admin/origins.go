package admin

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// OriginStats is the state of an origin's limit, and its traffic.
type OriginStats struct {
	limit.Status
	Requests uint64         `json:"requests"`
	Errors   uint64         `json:"errors"`
	Down     bool           `json:"down"`
	Latency  *stats.Latency `json:"latency,omitempty"`
}

// originsOf returns each limit of these blocks, once.
func originsOf(blocks []*Block) (origins []*limit.Origin) {
	seen := map[*limit.Origin]bool{}
	for _, b := range blocks {
		for _, origin := range b.Origins {
			if !seen[origin] {
				seen[origin], origins = true, append(origins, origin)
			}
		}
	}
	return origins
}

// originStatsOf describes the origins of these blocks, those that are worst off first.
func originStatsOf(blocks []*Block, node *Node) []OriginStats {
	var described []*OriginStats
	for _, origin := range originsOf(blocks) {
		t := node.Origins.Of(origin)
		described = append(described, &OriginStats{origin.Status(), t.Figure(stats.OriginRequests), t.Figure(stats.OriginErrors), t.Down(), t.Latency()})
	}
	slices.SortStableFunc(described, func(a, b *OriginStats) int {
		return cmp.Or(cmp.Compare(b.urgency(), a.urgency()), cmp.Compare(b.Shed, a.Shed), cmp.Compare(b.Requests, a.Requests))
	})
	origins := make([]OriginStats, len(described))
	for i, o := range described {
		origins[i] = *o
	}
	return origins
}

func (o *OriginStats) urgency() int {
	if o.Overloaded || o.Down {
		return 1 + o.Queued
	}
	return 0
}

// collectOrigins emits the state of the origins' limits. Origins with one name are
// added up, since Prometheus refuses a series that comes twice. Who was shed is left
// out: visitors choose that text.
func collectOrigins(metrics chan<- prometheus.Metric, origins []limit.Status) {
	sums := map[string]limit.Status{}
	for _, o := range origins {
		sum := sums[o.Name]
		sum.Limit += o.Limit
		sum.InFlight += o.InFlight
		sum.Queued += o.Queued
		sum.Shed += o.Shed
		sum.Overloads += o.Overloads
		sum.Overloaded = sum.Overloaded || o.Overloaded
		sums[o.Name] = sum
	}
	for name, o := range sums {
		e := emitter{metrics, prometheus.Labels{"origin": name}}
		var overloaded int64
		if o.Overloaded {
			overloaded = 1
		}
		e.gauge("origin_limit", "Requests that may be at the origin at once; 0 while there is no limit.", int64(o.Limit))
		e.gauge("origin_in_flight", "Requests at the origin.", int64(o.InFlight))
		e.gauge("origin_queued", "Requests waiting for a place at the origin.", int64(o.Queued))
		e.gauge("origin_overloaded", "1 while the origin is overloaded.", overloaded)
		e.count("origin_overloads_total", "Overloads that have begun.", o.Overloads)
		e.count("origin_shed_total", "Requests that were given no place at the origin.", o.Shed)
	}
}
