// Package stats counts what a cache block does, cheaply enough for the hit path.
package stats

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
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

	FetchSeconds    prometheus.Histogram
	LockWaitSeconds prometheus.Histogram
	Cookies         Tally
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

const (
	tallySize       = 64
	tallyNameLength = 64
)

// Tally counts the commonest of any number of names in fixed memory, by the
// Misra-Gries method: counts are lower bounds.
type Tally struct {
	mu     sync.Mutex
	counts map[string]*uint64
}

// Count is a name and how often it was seen.
type Count struct {
	Name  string `json:"name"`
	Count uint64 `json:"count"`
}

// Add counts a name once.
func (t *Tally) Add(name string) {
	name = name[:min(len(name), tallyNameLength)]
	t.mu.Lock()
	defer t.mu.Unlock()
	switch count := t.counts[name]; {
	case count != nil:
		*count++
	case t.counts == nil:
		t.counts = map[string]*uint64{strings.Clone(name): new(uint64(1))}
	case len(t.counts) < tallySize:
		t.counts[strings.Clone(name)] = new(uint64(1))
	default:
		maps.DeleteFunc(t.counts, func(_ string, count *uint64) bool {
			*count--
			return *count == 0
		})
	}
}

// Top returns the n commonest names.
func (t *Tally) Top(n int) []Count {
	t.mu.Lock()
	defer t.mu.Unlock()
	var counts []Count
	for name, count := range t.counts {
		counts = append(counts, Count{name, *count})
	}
	slices.SortFunc(counts, func(a, b Count) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name)) })
	return counts[:min(n, len(counts))]
}
