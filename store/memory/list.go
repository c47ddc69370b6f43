package memory

import (
	"math/bits"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// placeBits is how much of a URL's hash picks its shard.
var placeBits = bits.TrailingZeros(shards)

// Walk visits the entries of one URL after another, slices apart, until visit returns
// false. It begins at a place that an earlier walk returned, or at 0. A URL keeps its
// place, so walks that follow on from each other meet none twice.
func (s *Store) Walk(from uint64, visit func([]*store.Entry) bool) (next uint64, more bool) {
	var entries []*store.Entry
	for shard, now := from>>(64-placeBits), time.Now(); shard < shards; shard++ {
		for _, place := range s.urls.places(shard, from) {
			if more {
				return place, true
			}
			entries = s.appendEntries(entries[:0], bits.RotateLeft64(place, placeBits))
			more = !visit(slices.DeleteFunc(entries, func(e *store.Entry) bool { return !s.isLive(e, now) }))
		}
	}
	return 0, false
}

// places returns, in order, the places of a shard's URLs from a place on. A place is
// the URL's hash, turned so that the shard comes first.
func (x *urlIndex) places(number, from uint64) []uint64 {
	shard := x.lock(number)
	places := make([]uint64, 0, len(shard.first))
	add := func(url uint64) {
		if place := bits.RotateLeft64(url, -placeBits); place >= from {
			places = append(places, place)
		}
	}
	for url := range shard.first {
		add(url)
	}
	for url := range shard.others {
		add(url)
	}
	shard.Unlock()
	slices.Sort(places)
	return slices.Compact(places)
}

func (s *Store) appendEntries(entries []*store.Entry, url uint64) []*store.Entry {
	keys, _ := s.urls.lookUp(url, maxListedKeys)
	for _, key := range keys {
		for _, c := range s.caches() {
			if found, ok := c.GetEntryQuietly(key); ok {
				entries = append(entries, found.Value.entries()...)
			}
		}
	}
	return entries
}

// maxListedKeys bounds what a walk shows of one URL, since extras in the key can give
// it any number of keys.
const maxListedKeys = 1000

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
