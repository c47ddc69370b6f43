// Package memory is the store that lives in the process: the default, and the
// first tier of every other.
package memory

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/breakwater-cache/breakwater/store"
)

// Store holds entries within a budget of bytes, and evicts by W-TinyLFU.
type Store struct {
	maxSize int64
	// Negative entries and markers have a budget of their own, so that a
	// flood of 404s cannot evict a page.
	pages, negatives *otter.Cache[string, *slot]
	urls             *urlIndex
	writers          [shards]sync.Mutex // by URL; one write spans both caches
	evictions        atomic.Uint64

	log     *store.Log
	purging sync.Mutex
	sweeper sweeper
}

// slot is the variants of one key. Its entries never change: a write replaces
// the slot.
type slot struct {
	entries []*store.Entry
	one     [1]*store.Entry // backs entries for most keys, which saves a cache miss
	vary    string

	url            uint64
	previous, next *slot // of the same URL; the index owns them
}

// slotOverhead is the slot, otter's node and sketch, and their places in two
// tables that grow by doubling.
const slotOverhead = 384

// New returns a store that holds at most maxSize bytes.
func New(maxSize int64) *Store {
	s := &Store{maxSize: maxSize, urls: newURLIndex(), log: store.NewLog(0)}
	s.pages = s.newCache(pageBudget(maxSize))
	s.negatives = s.newCache(maxSize - pageBudget(maxSize))
	return s
}

func pageBudget(maxSize int64) int64 { return maxSize - maxSize/10 }

func (s *Store) newCache(size int64) *otter.Cache[string, *slot] {
	return otter.Must(&otter.Options[string, *slot]{
		MaximumWeight: uint64(max(size, 1)),
		Weigher: func(_ string, sl *slot) uint32 {
			weight := slotOverhead
			for _, e := range sl.entries {
				weight += e.Weight()
			}
			return uint32(min(int64(weight), math.MaxUint32))
		},
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[string, *slot]) time.Duration {
			return e.Value.retention(time.Now())
		}),
		OnAtomicDeletion: func(e otter.DeletionEvent[string, *slot]) {
			s.urls.unlink(e.Value)
			if e.Cause == otter.CauseOverflow {
				s.evictions.Add(uint64(len(e.Value.entries)))
			}
		},
	})
}

// retention is never zero, which otter would take for "unchanged".
func (sl *slot) retention(now time.Time) time.Duration {
	longest := time.Nanosecond
	for _, e := range sl.entries {
		longest = max(longest, e.Retention(now))
	}
	return longest
}

// Get implements store.Store.
func (s *Store) Get(_ context.Context, key *store.Key, selector store.Selector) (*store.Entry, string) {
	return s.Lookup(key.ID, selector, time.Now())
}

// Lookup is Get for the hit path. It takes no lock, unless there has been a
// purge since the entry was last read.
func (s *Store) Lookup(id string, selector store.Selector, now time.Time) (e *store.Entry, vary string) {
	e, vary = s.find(s.pages, id, selector, now)
	if e != nil {
		return e, vary
	}
	e, negativeVary := s.find(s.negatives, id, selector, now)
	if vary == "" {
		vary = negativeVary
	}
	return e, vary
}

func (s *Store) find(cache *otter.Cache[string, *slot], id string, selector store.Selector, now time.Time) (*store.Entry, string) {
	sl, ok := cache.GetIfPresent(id)
	if !ok {
		return nil, ""
	}
	var variant store.Variant
	if sl.vary != "" {
		variant = selector(sl.vary)
	}
	for _, e := range sl.entries {
		if e.Variant != variant {
			continue
		}
		if !s.log.Admits(e) {
			s.Delete(e)
			break
		}
		if e.Remaining(now) <= 0 {
			if e.Retention(now) <= 0 {
				break
			}
			if e.MarkRead(now) {
				cache.SetExpiresAfter(id, sl.retention(now))
			}
		}
		return e, sl.vary
	}
	return nil, sl.vary
}

// Position implements store.Store.
func (s *Store) Position() store.Position { return store.Position{Local: s.log.Head()} }

// Lock implements store.Store. Within one process the caller's own lock is
// enough, so it only looks again: a fetch may have finished since the miss.
func (s *Store) Lock(_ context.Context, claim store.Claim) (store.Lease, *store.Entry, error) {
	now := time.Now()
	if e, _ := s.Lookup(claim.Key.ID, claim.Selector, now); claim.Settles(e, now) {
		return nil, e, nil
	}
	return func() {}, nil, nil
}

// Put implements store.Store. The entry replaces its variant in both budgets,
// and all variants that vary by other fields. A marker replaces no page: it
// speaks for a whole key, but came from one variant.
func (s *Store) Put(e *store.Entry) error {
	if !s.log.Admits(e) {
		return store.ErrPurged
	}
	id, now := e.Key.ID, time.Now()
	defer s.lockKey(&e.Key).Unlock()
	home, other := s.cacheFor(e), s.negatives
	if home == s.negatives {
		other = s.pages
	}
	siblings, strangers := entriesIn(home, id), entriesIn(other, id)
	if slices.Contains(siblings, e) {
		return nil
	}
	if e.Kind == store.Marker {
		strangers = nil
	}
	replaced := func(old *store.Entry) bool { return old.Vary != e.Vary || old.Variant == e.Variant }
	newer := func(old *store.Entry) bool { return replaced(old) && old.Began.After(e.Began) }
	if slices.ContainsFunc(siblings, newer) || slices.ContainsFunc(strangers, newer) {
		return store.ErrSuperseded
	}
	siblings = without(siblings, func(old *store.Entry) bool {
		return replaced(old) || old.Retention(now) <= 0 || !s.log.Admits(old)
	})
	if len(siblings) >= store.MaxVariants {
		stale := slices.IndexFunc(siblings, func(old *store.Entry) bool { return old.Remaining(now) <= 0 })
		if stale < 0 {
			return store.ErrVariants
		}
		siblings = slices.Delete(siblings, stale, stale+1)
	}
	s.write(home, id, append(siblings, e))
	if slices.ContainsFunc(strangers, replaced) {
		s.write(other, id, without(strangers, replaced))
	}
	return nil
}

// Delete implements store.Store.
func (s *Store) Delete(e *store.Entry) {
	s.rewrite(e, func(old *store.Entry) bool { return old.ID == e.ID })
}

// Reweigh counts a body that an entry has gained since it was put.
func (s *Store) Reweigh(e *store.Entry) {
	s.rewrite(e, func(*store.Entry) bool { return false })
}

// rewrite writes e's slot again, less the entries to drop, if e is in it.
func (s *Store) rewrite(e *store.Entry, drop func(*store.Entry) bool) {
	defer s.lockKey(&e.Key).Unlock()
	cache := s.cacheFor(e)
	entries := entriesIn(cache, e.Key.ID)
	if slices.ContainsFunc(entries, func(old *store.Entry) bool { return old.ID == e.ID }) {
		s.write(cache, e.Key.ID, without(entries, drop))
	}
}

func (s *Store) write(cache *otter.Cache[string, *slot], id string, entries []*store.Entry) {
	if len(entries) == 0 {
		cache.Invalidate(id)
		return
	}
	first := entries[0]
	sl := &slot{entries: entries, vary: first.Vary, url: s.urls.hash(first.Key.Host, first.Key.URI)}
	if len(entries) == 1 {
		sl.one[0] = first
		sl.entries = sl.one[:]
	}
	s.urls.link(sl)
	cache.Set(id, sl)
}

func (s *Store) lockKey(key *store.Key) *sync.Mutex {
	mu := &s.writers[s.urls.hash(key.Host, key.URI)%shards]
	mu.Lock()
	return mu
}

func (s *Store) cacheFor(e *store.Entry) *otter.Cache[string, *slot] {
	if e.Kind == store.Page {
		return s.pages
	}
	return s.negatives
}

func entriesIn(cache *otter.Cache[string, *slot], id string) []*store.Entry {
	if found, ok := cache.GetEntryQuietly(id); ok {
		return found.Value.entries
	}
	return nil
}

func without(entries []*store.Entry, drop func(*store.Entry) bool) []*store.Entry {
	return slices.DeleteFunc(slices.Clone(entries), drop)
}

// Available implements store.Store.
func (s *Store) Available() bool { return true }

// Close implements store.Store.
func (s *Store) Close() {
	s.sweeper.stop()
	s.pages.StopAllGoroutines()
	s.negatives.StopAllGoroutines()
}

var _ store.Store = (*Store)(nil)
