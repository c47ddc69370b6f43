// Package stats counts what the cache does, for each block, site and origin,
// cheaply enough for the hit path.
package stats

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

// Counters are one cache block's. They outlive configurations.
type Counters struct {
	Tally
	UsualSite Shortcut
	BodyBytes Adder // served without a fetch of their own

	Refreshes atomic.Uint64 // fetches in the background
	Takeovers atomic.Uint64
	Waiting   atomic.Int64 // requests waiting for a fetch now
	Queued    atomic.Int64 // requests waiting for their turn at the origin now

	FetchSeconds    prometheus.Histogram
	LockWaitSeconds prometheus.Histogram
}

var latencyBuckets = []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 5, 15, 60}

// New returns zeroed counters for the block with this name.
func New(name string) *Counters {
	histogram := func(metric, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: metric, Help: help, Buckets: latencyBuckets, ConstLabels: prometheus.Labels{"cache": name},
		})
	}
	return &Counters{
		FetchSeconds:    histogram("caddy_cache_origin_fetch_seconds", "Time until the origin's headers arrived."),
		LockWaitSeconds: histogram("caddy_cache_lock_wait_seconds", "Time that requests waited for another's fetch."),
	}
}
