package memory

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/breakwater-cache/breakwater/store"
)

// Put implements store.Tier. The entry replaces the same variant, whether page or
// negative, and all variants that vary by other fields. A hit-for-miss entry
// replaces no page, because it covers a whole key but came from only one variant.
func (s *Store) Put(_ context.Context, e *store.Entry) error {
	purged := s.log.CheckPurges(e)
	if purged {
		return store.ErrPurged
	}
	if e.DiskOnly {
		return s.giveWayTo(e)
	}
	err := s.put(e)
	if s.unbalanced() {
		s.balance() // here, so that writers cannot outrun the background work
	}
	return err
}

// giveWayTo removes what a DiskOnly entry replaces, which would otherwise hide it.
func (s *Store) giveWayTo(e *store.Entry) error {
	defer s.lockKey(&e.Key).Unlock()
	replaced := func(old *store.Entry) bool { return old.Vary != e.Vary || old.Variant == e.Variant }
	for _, c := range s.cachesOf(&e.Key) {
		entries := s.entriesIn(c, e.Key.ID)
		if slices.ContainsFunc(entries, func(old *store.Entry) bool { return replaced(old) && old.Began.After(e.Began) }) {
			return store.ErrSuperseded
		}
		if slices.ContainsFunc(entries, replaced) {
			s.write(c, e.Key.ID, without(entries, replaced))
		}
	}
	return nil
}

func (s *Store) put(e *store.Entry) error {
	id, now := e.Key.ID, time.Now()
	defer s.lockKey(&e.Key).Unlock()
	both := s.cachesOf(&e.Key)
	home, other := both[0], both[1]
	if e.Kind != store.Page {
		home, other = other, home
	}
	siblings, otherKind := s.entriesIn(home, id), s.entriesIn(other, id)
	if slices.Contains(siblings, e) {
		return nil
	}
	if e.Kind == store.HitForMiss {
		otherKind = nil
	}
	replaced := func(old *store.Entry) bool { return old.Vary != e.Vary || old.Variant == e.Variant }
	newer := func(old *store.Entry) bool { return replaced(old) && old.Began.After(e.Began) }
	if slices.ContainsFunc(siblings, newer) || slices.ContainsFunc(otherKind, newer) {
		return store.ErrSuperseded
	}
	for _, old := range siblings {
		if old.Variant == e.Variant && old.ID != e.ID {
			e.EarlierHits.Store(old.EarlierHits.Load() + old.Hits.Load())
		}
	}
	siblings = without(siblings, func(old *store.Entry) bool {
		return replaced(old) || old.Retention(now) <= 0 || s.log.CheckPurges(old)
	})
	if len(siblings) >= store.MaxVariants {
		victim := leastUsed(siblings, now)
		siblings = slices.DeleteFunc(siblings, func(old *store.Entry) bool { return old == victim })
		s.evictions.Add(1)
	}
	s.write(home, id, append(siblings, e))
	if slices.ContainsFunc(otherKind, replaced) {
		s.write(other, id, without(otherKind, replaced))
	}
	return nil
}

// leastUsed prefers a stale entry, then the one with fewest hits, then the oldest.
func leastUsed(entries []*store.Entry, now time.Time) *store.Entry {
	freshness := func(e *store.Entry) time.Duration { return min(max(e.Remaining(now), 0), 1) }
	return slices.MinFunc(entries, func(a, b *store.Entry) int {
		return cmp.Or(cmp.Compare(freshness(a), freshness(b)), cmp.Compare(a.Hits.Load(), b.Hits.Load()), a.Received.Compare(b.Received))
	})
}

// Delete implements store.Tier. It never fails.
func (s *Store) Delete(_ context.Context, e *store.Entry) error {
	s.remove(e)
	return nil
}

func (s *Store) remove(e *store.Entry) {
	s.rewrite(e, func(old *store.Entry) bool { return old.ID == e.ID })
}

// Reweigh counts what an entry has gained since it was stored.
func (s *Store) Reweigh(e *store.Entry) {
	s.rewrite(e, func(*store.Entry) bool { return false })
}

// rewrite stores e's slot again without the entries that drop picks. It does
// nothing if e is no longer stored.
func (s *Store) rewrite(e *store.Entry, drop func(*store.Entry) bool) {
	defer s.lockKey(&e.Key).Unlock()
	home := s.cacheFor(e)
	entries := s.entriesIn(home, e.Key.ID)
	if slices.ContainsFunc(entries, func(old *store.Entry) bool { return old.ID == e.ID }) {
		s.write(home, e.Key.ID, without(entries, drop))
	}
}

// write replaces a key's slot in one of its caches. The key must be locked.
func (s *Store) write(c *cache, id string, entries []*store.Entry) {
	hash := maphash.String(s.seed, id)
	var sl slot
	if len(entries) == 0 {
		c.Invalidate(hash)
	} else {
		sl = s.enter(hash, slotOf(entries))
		c.Set(hash, sl)
	}
	if c != s.pages || s.reservedBytes.Load() == 0 {
		return
	}
	// The old slot may be in reserved. So may the new one, if it was evicted at once.
	s.reserved.ComputeIfPresent(hash, func(found slot) (slot, otter.ComputeOp) {
		if found == sl {
			return found, otter.CancelOp
		}
		return found, otter.InvalidateOp
	})
}

// enter accounts for a slot that is about to go into a cache, and returns the slot
// with its host. Otter calls leave when it lets go of the slot.
func (s *Store) enter(hash uint64, sl slot) slot {
	first := sl.first()
	if url := hashURL(&first.Key); first.Slice {
		s.urls.countSlice(url, 1)
		s.slices.Add(1)
	} else {
		s.indexOf(&first.Key).link(url, hash)
	}
	for _, e := range sl.counted() {
		s.account.Stored(e)
	}
	if first.Key.User != "" {
		s.userBytes.Add(int64(sl.weight))
	} else if first.Kind == store.Page {
		s.pageBytes.Add(int64(sl.weight))
		sl.host = s.shares.add(sl, first.Key.Site.ID, maphash.String(s.seed, first.Key.Host))
	} else {
		s.negativeBytes.Add(int64(sl.weight))
	}
	return sl
}

func (s *Store) leave(hash uint64, sl slot, evicted bool) {
	first := sl.first()
	if url := hashURL(&first.Key); first.Slice {
		s.urls.countSlice(url, -1)
		s.slices.Add(-1)
	} else {
		s.indexOf(&first.Key).unlink(url, hash)
	}
	for _, e := range sl.counted() {
		s.account.Removed(e)
	}
	if first.Key.User != "" {
		s.userBytes.Add(-int64(sl.weight))
	} else if first.Kind == store.Page {
		s.pageBytes.Add(-int64(sl.weight))
		s.shares.remove(sl)
	} else {
		s.negativeBytes.Add(-int64(sl.weight))
	}
	if evicted {
		s.evictions.Add(uint64(len(sl.entriesAfter(first))))
	}
}

func (s *Store) lockKey(key *store.Key) *sync.Mutex {
	mu := &s.writers[hashURL(key)%uint64(len(s.writers))]
	mu.Lock()
	return mu
}

// cachesOf returns the cache for a key's pages, and the one for its other entries.
func (s *Store) cachesOf(key *store.Key) [2]*cache {
	if key.User != "" {
		return [...]*cache{s.userPages, s.userNegatives}
	}
	return [...]*cache{s.pages, s.negatives}
}

func (s *Store) cacheFor(e *store.Entry) *cache {
	if e.Kind == store.Page {
		return s.cachesOf(&e.Key)[0]
	}
	return s.cachesOf(&e.Key)[1]
}

func (s *Store) indexOf(key *store.Key) *urlIndex {
	if key.User != "" {
		return s.userURLs
	}
	return s.urls
}

// entriesIn returns a key's entries without counting as a read.
func (s *Store) entriesIn(c *cache, id string) []*store.Entry {
	if sl, ok := s.slotIn(c, id); ok {
		if entries := sl.entries(); entries[0].Key.ID == id {
			return entries
		}
	}
	return nil
}

// slotIn returns the slot with a key's hash. For pages, it looks in reserved too.
func (s *Store) slotIn(c *cache, id string) (slot, bool) {
	hash := maphash.String(s.seed, id)
	found, ok := c.GetEntryQuietly(hash)
	if !ok && c == s.pages {
		found, ok = s.reserved.GetEntryQuietly(hash)
	}
	return found.Value, ok
}

func without(entries []*store.Entry, drop func(*store.Entry) bool) []*store.Entry {
	return slices.DeleteFunc(slices.Clone(entries), drop)
}
