// Package stats counts what a cache block does, cheaply enough for the hit path.
package stats

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// Counters are one cache block's. They outlive configurations.
type Counters struct {
	Requests     [outcome.StatusCount]atomic.Uint64
	BodyBytes    atomic.Uint64 // served without a fetch of their own
	NegativeHits atomic.Uint64
	Collapsed    atomic.Uint64
	Reasons      [outcome.ReasonCount]atomic.Uint64

	Fetches     atomic.Uint64
	FetchErrors atomic.Uint64
	Refreshes   atomic.Uint64 // fetches in the background
	Takeovers   atomic.Uint64
	Waiting     atomic.Int64 // requests waiting for a fetch now
	Queued      atomic.Int64 // requests waiting for their turn at the origin now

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

// Count records one response.
func (c *Counters) Count(o *outcome.Outcome) {
	c.Requests[o.Status].Add(1)
	if o.Reason != outcome.None {
		c.Reasons[o.Reason].Add(1)
	}
	if o.Collapsed {
		c.Collapsed.Add(1)
	}
}

// Notes remembers why URLs were last not stored. It keeps no text and has a
// fixed size: a URL's note lasts until another URL takes its place.
type Notes struct {
	slots [1 << 14]atomic.Uint64 // a hash, with the reason in its low byte
}

var noteSeed = maphash.MakeSeed()

func (n *Notes) slot(host, uri string) (*atomic.Uint64, uint64) {
	hash := maphash.Comparable(noteSeed, [2]string{host, uri})
	return &n.slots[hash%uint64(len(n.slots))], hash &^ 0xff
}

// Set notes a reason for a URL.
func (n *Notes) Set(host, uri string, reason outcome.Reason) {
	slot, hash := n.slot(host, uri)
	slot.Store(hash | uint64(reason))
}

// Get returns a URL's reason, or None.
func (n *Notes) Get(host, uri string) outcome.Reason {
	slot, hash := n.slot(host, uri)
	if note := slot.Load(); note&^0xff == hash {
		return outcome.Reason(note & 0xff)
	}
	return outcome.None
}
