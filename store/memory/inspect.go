package memory

import (
	"cmp"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// Usage is how full a store is.
type Usage struct {
	MaxBytes      int64  `json:"max_bytes"`
	Bytes         int64  `json:"bytes"`
	NegativeBytes int64  `json:"negative_bytes"` // the part of Bytes in negative and hit-for-miss entries
	UserBytes     int64  `json:"user_bytes"`     // the part of Bytes in entries of single users
	HeldBytes     int64  `json:"held_bytes"`     // in bodies that clients are reading, whether stored or evicted
	Pages         int    `json:"pages"`
	Negatives     int    `json:"negatives"`
	Evictions     uint64 `json:"evictions"`
}

// Usage counts keys and bytes, in constant time.
func (s *Store) Usage() Usage {
	negative := int64(s.negatives.WeightedSize() + s.userNegatives.WeightedSize())
	return Usage{
		MaxBytes:      s.maxSize.Load(),
		Bytes:         int64(s.pages.WeightedSize()+s.userPages.WeightedSize()) + s.reservedBytes.Load() + negative,
		NegativeBytes: negative,
		Pages:         max(0, s.pages.EstimatedSize()+s.reserved.EstimatedSize()+s.userPages.EstimatedSize()-int(s.slices.Load())),
		UserBytes:     s.userBytes.Load(),
		HeldBytes:     s.account.Held(),
		Negatives:     s.negatives.EstimatedSize() + s.userNegatives.EstimatedSize(),
		Evictions:     s.evictions.Load(),
	}
}

// Entries returns what is held for a URL, without counting as a read.
func (s *Store) Entries(host, uri string) []*store.Entry {
	now := time.Now()
	entries, _ := s.entriesOf(host, uri)
	return slices.DeleteFunc(entries, func(e *store.Entry) bool {
		return e.Key.Host != host || e.Key.URI != uri || e.Retention(now) <= 0 || s.log.CheckPurges(e)
	})
}

// EachHit visits the pages that have been hit and have their bodies in memory.
func (s *Store) EachHit(visit func(*store.Entry)) {
	for _, c := range [...]*cache{s.pages, s.reserved, s.userPages} {
		for sl := range c.Values() {
			for _, e := range sl.entries() {
				if e.InMemory() && e.Hits.Load() > 0 {
					visit(e)
				}
			}
		}
	}
}

// hotSample is how many recently read pages Hottest looks at. It holds the
// eviction lock meanwhile.
const hotSample = 2000

// Hottest returns up to n of the pages with most hits.
func (s *Store) Hottest(n int) []*store.Entry {
	type counted struct {
		entry *store.Entry
		hits  uint64
	}
	var sample []counted
	for _, c := range [...]*cache{s.pages, s.reserved} {
		enough := len(sample) + hotSample
		for found := range c.Hottest() {
			for _, e := range found.Value.entries() {
				if !e.Slice {
					sample = append(sample, counted{e, e.Hits.Load() + e.EarlierHits.Load()})
				}
			}
			if len(sample) >= enough {
				break
			}
		}
	}
	slices.SortFunc(sample, func(a, b counted) int { return cmp.Compare(b.hits, a.hits) })
	var hottest []*store.Entry
	for _, c := range sample {
		if len(hottest) < n && c.hits > 0 && !s.log.CheckPurges(c.entry) {
			hottest = append(hottest, c.entry)
		}
	}
	return hottest
}
