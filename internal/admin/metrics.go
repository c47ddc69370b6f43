package admin

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// Collector reads the cache's counters when Prometheus asks, so that a request
// pays for one atomic add and no label lookup.
type Collector struct{ Backend Backend }

// Describe implements prometheus.Collector. Describing nothing lets the names of
// the blocks be unknown until the config has started.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c Collector) Collect(metrics chan<- prometheus.Metric) {
	blocks := c.Backend.Blocks()
	var origins []limit.Status
	for _, origin := range originsOf(blocks) {
		origins = append(origins, origin.Status())
	}
	collectOrigins(metrics, origins)
	for _, b := range distinct(blocks) {
		collectBlock(emitter{metrics, prometheus.Labels{"cache": b.Name}}, b.Counters)
	}
	for i, s := range c.Backend.Stores() {
		collectStore(emitter{metrics, prometheus.Labels{"store": strconv.Itoa(i)}}, s.stats())
	}
	emitter{metrics, nil}.count("purges_total", "Purges asked of this node.", c.Backend.Purges())
}

func collectBlock(e emitter, c *stats.Counters) {
	for status := range outcome.StatusCount {
		e.with("outcome", status.String()).count("requests_total", "Requests by what the cache did.", c.Outcome(status))
	}
	for reason := range outcome.ReasonCount {
		n := c.Reason(reason)
		if n > 0 {
			e.with("reason", reason.String()).count("reasons_total", "Responses by the detail in Cache-Status.", n)
		}
		if reason == outcome.Pattern || reason == outcome.UnknownID {
			e.with("reason", reason.String()).count("refusals_total", "Requests that a Bloom guard refused.", n)
		}
	}
	e.count("collapsed_total", "Requests served by another's fetch.", c.Figure(stats.Collapsed))
	e.count("negative_hits_total", "Hits on a stored 404 or other error.", c.Figure(stats.NegativeHits))
	e.count("served_bytes_total", "Body bytes served without a fetch of their own.", c.BodyBytes.Load())
	e.count("lock_takeovers_total", "Fetches started because another had stalled.", c.Takeovers.Load())
	e.count("origin_requests_total", "All requests to the origin.", c.Figure(stats.OriginRequests))
	e.count("origin_fetches_total", "Requests to the origin, apart from those that passed the cache.", c.Figure(stats.Fetches))
	e.count("origin_errors_total", "Requests to the origin that failed, or got 5xx or 429.", c.Figure(stats.OriginErrors))
	e.count("background_refreshes_total", "Fetches that no client waited for.", c.Refreshes.Load())
	e.gauge("lock_waiters", "Requests waiting for a fetch, their own or another's.", c.Waiting.Load())
	e.gauge("queue_depth", "Fetches waiting for their turn at the origin.", c.Queued.Load())
	c.FetchSeconds.Collect(e.metrics)
	c.LockWaitSeconds.Collect(e.metrics)
}

func collectStore(e emitter, s StoreStats) {
	e.gauge("memory_bytes", "Bytes in the memory tier.", s.Bytes)
	e.gauge("memory_max_bytes", "max_size.", s.MaxBytes)
	e.gauge("in_flight_bytes", "Bytes of bodies being fetched.", s.InFlightBytes)
	e.gauge("entries", "Keys in the memory tier.", int64(s.Pages+s.Negatives))
	e.count("evictions_total", "Entries evicted for lack of room.", s.Evictions)
	if s.Disk != nil {
		collectDisk(e, s.Disk)
	}
	if s.Redis == nil {
		return
	}
	var open int64
	if !s.Redis.Up {
		open = 1
	}
	e.gauge("redis_breaker_open", "1 while Redis is not used.", open)
	e.gauge("redis_pending_purges", "Purges that wait for Redis to return.", int64(s.Redis.PendingPurges))
	e.count("redis_calls_total", "Redis calls made for requests.", s.Redis.Calls)
	e.count("redis_errors_total", "Those that failed.", s.Redis.Errors)
}

type emitter struct {
	metrics chan<- prometheus.Metric
	labels  prometheus.Labels
}

func (e emitter) with(label, value string) emitter {
	return emitter{e.metrics, prometheus.Labels{"cache": e.labels["cache"], label: value}}
}

func (e emitter) count(name, help string, n uint64) {
	e.emit(prometheus.CounterValue, name, help, float64(n))
}

func (e emitter) gauge(name, help string, n int64) {
	e.emit(prometheus.GaugeValue, name, help, float64(n))
}

func (e emitter) emit(kind prometheus.ValueType, name, help string, value float64) {
	description := prometheus.NewDesc("caddy_cache_"+name, help, nil, e.labels)
	metric, err := prometheus.NewConstMetric(description, kind, value)
	if err != nil {
		metric = prometheus.NewInvalidMetric(description, err)
	}
	e.metrics <- metric
}
