// Package memory is the store that lives in the process: the default, and the
// first tier of every other.
package memory

import (
	"context"
	"hash/maphash"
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
	pages, negatives *cache
	seed             maphash.Seed
	urls             *urlIndex
	writers          [128]sync.Mutex // by URL; one write spans both caches
	evictions        atomic.Uint64
	pageBytes        atomic.Int64 // otter takes a lock to tell its own count

	log     *store.Log
	purging sync.Mutex
	sweeper sweeper
}

// New returns a store that holds at most maxSize bytes.
func New(maxSize int64) *Store {
	s := &Store{maxSize: maxSize, seed: maphash.MakeSeed(), urls: newURLIndex(), log: store.NewLog(0)}
	s.pages = s.newCache(pageBudget(maxSize))
	s.negatives = s.newCache(maxSize - pageBudget(maxSize))
	return s
}

func pageBudget(maxSize int64) int64 { return maxSize - maxSize/10 }

func (s *Store) newCache(size int64) *cache {
	return otter.Must(&otter.Options[uint64, slot]{
		MaximumWeight: uint64(max(size, 1)),
		Weigher:       func(_ uint64, sl slot) uint32 { return sl.weight },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[uint64, slot]) time.Duration {
			return e.Value.retention(time.Now())
		}),
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, slot]) {
			s.leave(e.Key, e.Value)
			if e.Cause == otter.CauseOverflow {
				s.evictions.Add(uint64(len(e.Value.entries())))
			}
		},
	})
}

// Get implements store.Store.
func (s *Store) Get(_ context.Context, key *store.Key, selector store.Selector) (*store.Entry, string) {
	return s.Lookup([]byte(key.ID), selector, time.Now())
}

// Lookup is Get for the hit path. It takes no lock, unless there has been a
// purge since the entry was last read.
func (s *Store) Lookup(id []byte, selector store.Selector, now time.Time) (e *store.Entry, vary string) {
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

func (s *Store) find(c *cache, id []byte, selector store.Selector, now time.Time) (*store.Entry, string) {
	hash := maphash.Bytes(s.seed, id)
	sl, ok := c.GetIfPresent(hash)
	if !ok || sl.first.Key.ID != string(id) {
		return nil, ""
	}
	vary, variant := sl.first.Vary, store.Variant{}
	if vary != "" {
		variant = selector(vary)
	}
	for _, e := range sl.entries() {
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
				c.SetExpiresAfter(hash, sl.retention(now))
			}
		}
		return e, vary
	}
	return nil, vary
}

// Position implements store.Store.
func (s *Store) Position() store.Position { return store.Position{Local: s.log.Head()} }

// Lock implements store.Store. Within one process the caller's own lock is
// enough, so it only looks again: a fetch may have finished since the miss.
func (s *Store) Lock(_ context.Context, claim store.Claim) (store.Lease, *store.Entry, error) {
	now := time.Now()
	if e, _ := s.Lookup([]byte(claim.Key.ID), claim.Selector, now); claim.Settles(e, now) {
		return nil, e, nil
	}
	return store.BareLease(s), nil, nil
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
	siblings, strangers := s.entriesIn(home, id), s.entriesIn(other, id)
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
	home := s.cacheFor(e)
	entries := s.entriesIn(home, e.Key.ID)
	if slices.ContainsFunc(entries, func(old *store.Entry) bool { return old.ID == e.ID }) {
		s.write(home, e.Key.ID, without(entries, drop))
	}
}

func (s *Store) write(c *cache, id string, entries []*store.Entry) {
	hash := maphash.String(s.seed, id)
	if len(entries) == 0 {
		c.Invalidate(hash)
		return
	}
	sl := slotOf(entries)
	s.enter(hash, sl)
	c.Set(hash, sl)
}

// enter accounts for a slot, until otter lets go of it and calls leave.
func (s *Store) enter(hash uint64, sl slot) {
	if s.urls.link(s.urls.hash(&sl.first.Key), hash); sl.first.Kind == store.Page {
		s.pageBytes.Add(int64(sl.weight))
	}
}

func (s *Store) leave(hash uint64, sl slot) {
	if s.urls.unlink(s.urls.hash(&sl.first.Key), hash); sl.first.Kind == store.Page {
		s.pageBytes.Add(-int64(sl.weight))
	}
}

func (s *Store) lockKey(key *store.Key) *sync.Mutex {
	mu := &s.writers[s.urls.hash(key)%uint64(len(s.writers))]
	mu.Lock()
	return mu
}

func (s *Store) cacheFor(e *store.Entry) *cache {
	if e.Kind == store.Page {
		return s.pages
	}
	return s.negatives
}

func (s *Store) entriesIn(c *cache, id string) []*store.Entry {
	if found, ok := c.GetEntryQuietly(maphash.String(s.seed, id)); ok && found.Value.first.Key.ID == id {
		return found.Value.entries()
	}
	return nil
}

// entriesOf returns the entries of at most maxKeysPerURL keys of a URL. With
// more set, there may be others: it has more keys, or is being fetched or written.
func (s *Store) entriesOf(host, uri string) (entries []*store.Entry, more bool) {
	hashes, fetching := s.urls.lookUp(s.urls.hash(&store.Key{Host: host, URI: uri}), maxKeysPerURL)
	more = fetching || len(hashes) == maxKeysPerURL
	for _, hash := range hashes {
		held := len(entries)
		for _, c := range [...]*cache{s.pages, s.negatives} {
			if found, ok := c.GetEntryQuietly(hash); ok {
				entries = append(entries, found.Value.entries()...)
			}
		}
		more = more || len(entries) == held
	}
	return entries, more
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
