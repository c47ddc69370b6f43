package limit

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Cap bounds some of a cache block's requests, whichever origins they go to. A
// request takes its place under the Cap and at the origin at the same moment, so
// it never holds one while it waits for the other.
type Cap struct {
	size   int64
	used   atomic.Int64
	queued atomic.Int64

	mu      sync.Mutex // taken after an origin's lock, never before
	origins []*Origin  // those whose queues wait for it, in the order of their turns
}

// NewCap returns a cap of n requests, each of which counts until its headers arrive.
func NewCap(n int) *Cap { return &Cap{size: int64(n)} }

// Queued is the number of requests under the cap that are waiting to be sent.
func (c *Cap) Queued() int {
	if c == nil {
		return 0
	}
	return int(c.queued.Load())
}

func (c *Cap) hasRoom() bool { return c == nil || c.used.Load() < c.size }

func (c *Cap) take() bool {
	if c == nil {
		return true
	}
	for used := c.used.Load(); used < c.size; used = c.used.Load() {
		swapped := c.used.CompareAndSwap(used, used+1)
		if swapped {
			return true
		}
	}
	return false
}

func (c *Cap) free() { c.used.Add(-1) }

// offer lets the origins that wait for the cap take turns at a free place.
func (c *Cap) offer() {
	c.mu.Lock()
	origins := slices.Clone(c.origins)
	if len(origins) > 1 {
		c.origins = append(c.origins[1:], origins[0])
	}
	c.mu.Unlock()
	for _, o := range origins {
		if c.hasRoom() {
			o.capFreed()
		}
	}
}

func (c *Cap) addQueued(n int64) {
	if c != nil {
		c.queued.Add(n)
	}
}

// watch sets whether an origin is told of free places.
func (c *Cap) watch(o *Origin, on bool) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if on {
		c.origins = append(c.origins, o)
	} else {
		c.origins = slices.DeleteFunc(c.origins, func(other *Origin) bool { return other == o })
	}
}
