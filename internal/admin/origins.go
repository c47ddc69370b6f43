package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/breakwater-cache/breakwater/internal/limit"
)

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
