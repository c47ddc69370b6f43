package memory

import (
	"math/bits"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// A key's place is the number of its shard in the URL index, followed by the high
// bits of its hash.
var shardBits = bits.TrailingZeros(shards)

func placeOf(shard, key uint64) uint64 { return shard<<(64-shardBits) | key>>shardBits }

// Walk visits the entries of one key after another, slices apart, until visit returns
// false. It begins at a place that an earlier walk returned, or at 0. A key keeps its
// place, so walks that follow on from each other meet none twice.
func (s *Store) Walk(from uint64, visit func([]*store.Entry) bool) (next uint64, more bool) {
	var entries []*store.Entry
	var keys []uint64
	for shard, now := from>>(64-shardBits), time.Now(); shard < shards; shard++ {
		keys = s.userURLs.appendKeys(s.urls.appendKeys(keys[:0], shard, from), shard, from)
		slices.Sort(keys)
		for _, key := range keys {
			if more {
				return placeOf(shard, key), true
			}
			entries = entries[:0]
			for _, c := range s.caches() {
				if found, ok := c.GetEntryQuietly(key); ok {
					entries = append(entries, found.Value.entries()...)
				}
			}
			more = !visit(slices.DeleteFunc(entries, func(e *store.Entry) bool { return !s.isLive(e, now) }))
		}
	}
	return 0, false
}

// appendKeys adds the keys of a shard whose places are not before from.
func (x *urlIndex) appendKeys(keys []uint64, number, from uint64) []uint64 {
	shard := x.lock(number)
	defer shard.Unlock()
	keys = slices.Grow(keys, len(shard.first))
	add := func(key uint64) {
		if placeOf(number, key) >= from {
			keys = append(keys, key)
		}
	}
	for _, link := range shard.first {
		add(link.key)
	}
	for _, others := range shard.others {
		for key := range others {
			add(key)
		}
	}
	return keys
}

func (s *Store) isLive(e *store.Entry, now time.Time) bool {
	return e.Retention(now) > 0 && !s.log.CheckPurges(e)
}

// Each visits every response in no order, until visit returns false. It reports
// whether it came to the end. It is quicker than Walk, but cannot be resumed.
func (s *Store) Each(visit func(*store.Entry) bool) bool {
	now := time.Now()
	for _, c := range s.caches() {
		for sl := range c.Values() {
			for _, e := range sl.entries() {
				if !e.Slice && e.Kind != store.HitForMiss && s.isLive(e, now) && !visit(e) {
					return false
				}
			}
		}
	}
	return true
}
