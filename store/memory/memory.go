// Package memory is the tier that lives in the process. It is the first tier of
// every cache.
package memory

import (
	"cmp"
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// Store holds entries within a budget of bytes, and evicts by W-TinyLFU.
type Store struct {
	pages *cache
	// reserved has the pages that W-TinyLFU evicted although their site was
	// within its fair share. Its bytes come out of the limit of pages.
	reserved *cache
	// Negative and hit-for-miss entries have a budget of their own, so that a
	// flood of 404s cannot evict a page.
	negatives *cache
	// Users' entries have only the room that shared pages leave, so that no number
	// of invented users can evict one. See wantedOthers.
	userPages, userNegatives *cache

	seed     maphash.Seed
	log      *purgelog.Log
	urls     *urlIndex
	userURLs *urlIndex       // apart, so that a URL's users do not hide its shared keys
	writers  [128]sync.Mutex // by URL, since one write can span several caches

	maxSize   atomic.Int64
	account   *store.Account
	shares    shares
	balancer  balancer
	evictions atomic.Uint64
	slices    atomic.Int64 // the slots that are slices, and so not pages
	loads     atomic.Int32 // the bodies that LoadLater is reading
	// These mirror otter's own counts, which cannot be read without a lock.
	pageBytes     atomic.Int64 // in pages and reserved together
	reservedBytes atomic.Int64
	negativeBytes atomic.Int64
	userBytes     atomic.Int64 // in userPages and userNegatives together

	purging              sync.Mutex
	sweeper, userSweeper sweeper
}

// New returns a store that holds at most maxSize bytes. All purges must reach the
// log through the store's Purge.
func New(maxSize int64, log *purgelog.Log) *Store {
	s := &Store{seed: maphash.MakeSeed(), urls: newURLIndex(), log: log}
	s.userURLs = newURLIndex()
	s.account = store.NewAccount(maxSize, s.balanceSoon)
	s.shares.sites, s.shares.reserving = map[string]*site{}, map[*host]struct{}{}
	s.pages = newCache(pageBudget(maxSize), func(hash uint64, sl slot, evicted bool) {
		if evicted {
			evicted = !s.reserve(hash, sl)
		}
		s.leave(hash, sl, evicted)
	})
	s.reserved = newCache(0, s.leaveReserved)
	s.negatives = newCache(maxSize-pageBudget(maxSize), s.leave)
	s.userPages, s.userNegatives = newCache(1, s.leave), newCache(1, s.leave)
	s.Resize(maxSize)
	return s
}

// newCache makes a cache of size bytes, or without a limit if size is 0. It calls
// onRemove just before a slot disappears, with the slot's bucket locked.
func newCache(size int64, onRemove func(hash uint64, sl slot, evicted bool)) *cache {
	options := &otter.Options[uint64, slot]{
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[uint64, slot]) time.Duration {
			return e.Value.retention(time.Now())
		}),
		OnAtomicDeletion: func(e otter.DeletionEvent[uint64, slot]) {
			onRemove(e.Key, e.Value, e.Cause == otter.CauseOverflow)
		},
	}
	if size > 0 {
		options.MaximumWeight = uint64(size)
		options.Weigher = func(_ uint64, sl slot) uint32 { return sl.weight }
	}
	return otter.Must(options)
}

// Account counts the memory that comes out of this store's budget.
func (s *Store) Account() *store.Account { return s.account }

// Get implements store.Tier. It never fails.
func (s *Store) Get(_ context.Context, q store.Query) (*store.Entry, string, error) {
	e, vary := s.Lookup([]byte(q.Key.ID), q.Selector, time.Now())
	return e, vary, nil
}

// Lookup is Get for the hit path. It takes no lock, unless there has been a
// purge since the entry was last read, or once when a tiny entry grows.
func (s *Store) Lookup(id []byte, selector store.Selector, now time.Time) (e *store.Entry, vary string) {
	hash := maphash.Bytes(s.seed, id)
	e, vary = s.find(s.pages, hash, id, selector, now)
	if e == nil && vary == "" && s.reservedBytes.Load() > 0 {
		e, vary = s.find(s.reserved, hash, id, selector, now)
	}
	if e != nil {
		return e, vary
	}
	others := []*cache{s.userPages, s.userNegatives, s.negatives}
	if s.userBytes.Load() == 0 {
		others = others[2:]
	}
	for _, c := range others {
		e, found := s.find(c, hash, id, selector, now)
		vary = cmp.Or(vary, found)
		if e != nil {
			return e, vary
		}
	}
	return nil, vary
}

// LookupUser is Lookup for a key that is known to be a user's, and is quicker.
func (s *Store) LookupUser(id []byte, selector store.Selector, now time.Time) (e *store.Entry, vary string) {
	e, vary = s.find(s.userPages, maphash.Bytes(s.seed, id), id, selector, now)
	if e == nil {
		return s.Lookup(id, selector, now)
	}
	return e, vary
}

func (s *Store) find(c *cache, hash uint64, id []byte, selector store.Selector, now time.Time) (*store.Entry, string) {
	sl, ok := c.GetIfPresent(hash)
	if !ok {
		return nil, ""
	}
	first := sl.first()
	if first.Key.ID != string(id) {
		return nil, ""
	}
	vary, variant := first.Vary, store.Variant{}
	if vary != "" {
		variant = selector(vary)
	}
	for _, e := range sl.entriesAfter(first) {
		if e.Variant != variant {
			continue
		}
		purged := s.log.CheckPurges(e)
		if purged {
			s.remove(e)
			break
		}
		if tiny, isTiny := sl.held.(*store.Tiny); isTiny {
			e = s.readTiny(tiny, e, now)
		}
		if e.Remaining(now) <= 0 {
			if e.Retention(now) <= 0 {
				break
			}
			extended := e.MarkRead(now)
			if extended {
				c.SetExpiresAfter(hash, max(sl.retention(now), e.Retention(now)))
			}
		}
		if sl.host != nil && !sl.host.visited.Load() {
			sl.host.markVisited()
		}
		return e, vary
	}
	return nil, vary
}

// readTiny returns the entry to use for a tiny one, of which e is a copy. That is the
// stored one if the entry has had to grow.
func (s *Store) readTiny(tiny *store.Tiny, e *store.Entry, now time.Time) *store.Entry {
	tiny.Learn(e)
	if staysTiny(e, now) {
		return e
	}
	e.Hits.Detach()
	defer s.lockKey(&e.Key).Unlock()
	home := s.cacheFor(e)
	sl, _ := s.slotIn(home, e.Key.ID)
	if sl.held == tiny {
		s.write(home, e.Key.ID, []*store.Entry{e})
	} else if grown, ok := sl.held.(*store.Entry); ok && grown.ID == e.ID {
		return grown
	}
	return e
}

// Close stops the store's background work. The store stays usable.
func (s *Store) Close() {
	s.sweeper.stop()
	s.userSweeper.stop()
	for _, c := range s.caches() {
		c.StopAllGoroutines()
	}
}

// caches lists pages before reserved. A slot moves only in that direction, so a
// search in this order cannot miss it.
func (s *Store) caches() [5]*cache {
	return [...]*cache{s.pages, s.reserved, s.negatives, s.userPages, s.userNegatives}
}

var _ store.Tier = (*Store)(nil)
