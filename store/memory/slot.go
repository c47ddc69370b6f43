package memory

import (
	"math"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/breakwater-cache/breakwater/store"
)

// cache is keyed by a hash of the ID, which spares a hit an allocation and the
// collector a pointer. IDs that collide take each other's place.
type cache = otter.Cache[uint64, slot]

// slot is the variants of one key. It never changes: a write replaces it.
type slot struct {
	first  *store.Entry
	all    *[]*store.Entry // nil if first is the only one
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

// slotOverhead is otter's node and sketch, a place in two tables that grow by
// doubling, and a share of the map that a URL with two keys has.
const slotOverhead = 304

// retention is never zero, which otter would take for "unchanged".
func (sl slot) retention(now time.Time) time.Duration {
	longest := time.Nanosecond
	for _, e := range sl.entries() {
		longest = max(longest, e.Retention(now))
	}
	return longest
}
