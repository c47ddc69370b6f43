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
	first  *store.Entry
	all    *[]*store.Entry // nil if first is the only one
	host   *host           // nil unless the entries are pages
	weight uint32
}

func slotOf(entries []*store.Entry) slot {
	weight := int64(slotOverhead)
	for _, e := range entries {
		weight += int64(e.Weight())
	}
	sl := slot{first: entries[0], weight: uint32(min(weight, math.MaxUint32))}
	if len(entries) > 1 {
		sl.all = new(slices.Clone(entries))
	}
	return sl
}

func (sl slot) entries() []*store.Entry {
	if sl.all == nil {
		return []*store.Entry{sl.first}
	}
	return *sl.all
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
