// Package collector fits Go's collector to the size of the caches.
//
// By default the heap may grow by as much as is live before the next collection. That
// would double the memory of a full cache, so the margin is cut as the caches fill, but
// never below what the rest of the process would have had without them. A small heap is
// collected needlessly often, so it borrows some of the room that the caches do not use.
package collector

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	defaultPercent = 100
	// minPercent bounds what collections cost, whatever the caches report.
	minPercent = 20
	// goalPercent is the size that the caches and the garbage may reach together, in
	// percent of the caches' limits. The runtime's own overhead comes on top.
	goalPercent = 120
)

// Cache is memory that stays live.
type Cache interface {
	Footprint() int64
	MaxSize() int64
}

var steering struct {
	sync.Mutex
	caches  map[Cache]struct{}
	percent int  // what the runtime was last told
	waiting bool // for the end of a collection
}

// Add counts a cache until Remove. It does nothing if the user has tuned the collector.
func Add(c Cache) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	steering.Lock()
	defer steering.Unlock()
	if steering.caches == nil {
		steering.caches, steering.percent = map[Cache]struct{}{}, defaultPercent
	}
	steering.caches[c] = struct{}{}
	steer()
}

// Remove undoes Add.
func Remove(c Cache) {
	steering.Lock()
	defer steering.Unlock()
	delete(steering.caches, c)
	steer()
}

// steer sets the margin, and has itself called after the next collection.
func steer() {
	samples := []metrics.Sample{{Name: "/gc/gogc:percent"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	if samples[0].Value.Uint64() != uint64(steering.percent) {
		return // something else in the process has set it
	}
	var footprint, maxSize int64
	for c := range steering.caches {
		footprint, maxSize = footprint+c.Footprint(), maxSize+c.MaxSize()
	}
	live := int64(samples[1].Value.Uint64() + samples[2].Value.Uint64())
	if percent := percentFor(live, footprint, maxSize); percent != steering.percent {
		steering.percent = percent
		debug.SetGCPercent(percent)
	}
	if steering.waiting || len(steering.caches) == 0 {
		return
	}
	steering.waiting = true
	// An object with a pointer is never batched with others, so it dies in the next cycle.
	runtime.AddCleanup(new(*byte), func(struct{}) {
		steering.Lock()
		defer steering.Unlock()
		steering.waiting = false
		steer()
	}, struct{}{})
}

const (
	// minMargin keeps a small heap from being collected all the time.
	minMargin = 8 << 20
	// maxBorrowed is the margin past which a small heap gains little. It is also at most
	// a quarter of the caches' size, since they may fill before it can be cut again.
	maxBorrowed = 24 << 20
)

// percentFor is the GOGC for a heap of which the caches have footprint bytes. It moves
// in steps, because each change stops the world for a moment.
func percentFor(live, footprint, maxSize int64) int {
	const step = 2
	if live == 0 { // there has been no collection yet
		return defaultPercent
	}
	least := min(max(live-footprint, minMargin), live)
	most := max(live, min(maxBorrowed, maxSize/4))
	margin := min(max(maxSize/100*goalPercent-footprint, least), most)
	return max(int(margin*100/live)/step*step, minPercent)
}
