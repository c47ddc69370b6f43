package memory

import (
	"math"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/breakwater-cache/breakwater/store"
)

// cache is keyed by a hash of the key's ID. That saves a hit an allocation, and
// the collector a pointer to follow. If two IDs collide, one replaces the other.
type cache = otter.Cache[uint64, slot]

// slot is the variants of one key. It never changes: a write replaces it.
type slot struct {
	held   any   // a *store.Entry, a *store.Tiny, or a *[]*store.Entry for several
	host   *host // nil unless the entries are shared pages
	weight uint32
}

// growAfter is the number of hits after which a tiny entry is kept at its full size,
// since each hit on a store.Tiny has to make an entry.
const growAfter = 64

func slotOf(entries []*store.Entry) slot {
	first := entries[0]
	if len(entries) == 1 && staysTiny(first, time.Now()) {
		if tiny := first.Shrink(); tiny != nil {
			return slot{held: tiny, weight: uint32(slotOverhead + tiny.Weight())}
		}
	}
	weight := int64(slotOverhead)
	for _, e := range entries {
		weight += int64(e.Weight())
	}
	sl := slot{held: first, weight: uint32(min(weight, math.MaxUint32))}
	if len(entries) > 1 {
		sl.held = new(slices.Clone(entries))
	}
	return sl
}

// staysTiny reports whether an entry is neither popular nor soon to be refreshed.
func staysTiny(e *store.Entry, now time.Time) bool {
	return e.Hits.Load() < growAfter && e.Remaining(now) > e.RefreshAhead
}

// first is the first of entries.
func (sl slot) first() *store.Entry {
	switch held := sl.held.(type) {
	case *store.Tiny:
		return held.Entry()
	case *[]*store.Entry:
		return (*held)[0]
	}
	return sl.held.(*store.Entry)
}

// entries returns a new copy each time if the slot has a store.Tiny.
func (sl slot) entries() []*store.Entry { return sl.entriesAfter(sl.first()) }

// entriesAfter is entries for a caller that has the first.
func (sl slot) entriesAfter(first *store.Entry) []*store.Entry {
	if all, ok := sl.held.(*[]*store.Entry); ok {
		return *all
	}
	return []*store.Entry{first}
}

// counted is the entries whose bodies a store.Account must know of.
func (sl slot) counted() []*store.Entry {
	if _, isTiny := sl.held.(*store.Tiny); isTiny {
		return nil
	}
	return sl.entries()
}

// slotOverhead is the memory that a slot costs besides its entries: otter's node
// and counters, and its place in otter's table and in the URL index.
const slotOverhead = 320

// retention is how long the slot is worth keeping. It is never zero, which otter
// would take to mean "keep the old deadline".
func (sl slot) retention(now time.Time) time.Duration {
	longest := time.Nanosecond
	for _, e := range sl.entries() {
		longest = max(longest, e.Retention(now))
	}
	return longest
}
