package memory

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// maxKeysPerURL bounds the work of looking at one URL. Extras in the key can
// give a URL any number of them.
const maxKeysPerURL = 100

// Purge adds purges to the log, and frees the memory of what they match. It fails
// only if the log's journal does.
func (s *Store) Purge(purges []store.Purge) error {
	s.purging.Lock()
	// If the log is about to forget purges that the background sweep has not
	// compared the entries with, those entries would turn into misses.
	floor := s.log.NextFloor()
	if floor > s.sweeper.reached.Load() {
		s.sweep()
	} else if s.log.NextUsersFloor(len(purges)) > s.userSweeper.reached.Load() {
		s.sweepUsers()
	}
	err := s.log.Append(purges)
	s.purging.Unlock()

	broad, ofUsers := floor > 0 && !purgelog.OnlyOfUsers(purges), false
	for _, p := range purges {
		switch {
		case p.Match == store.MatchUser:
			ofUsers = true
		case p.Match == store.MatchURI && p.Host != "" && !store.IsAlias(p.Value):
			entries, _ := s.entriesOf(p.Host, p.Value)
			s.dropPurged(entries)
			broad = broad || !p.Soft && s.urls.hasSlices(p.Host, p.Value)
			ofUsers = ofUsers || len(entries) >= maxKeysPerURL
		case !p.Soft:
			broad = true
		}
	}
	if broad {
		s.sweeper.schedule(s.sweep)
	} else if ofUsers && s.userBytes.Load() > 0 {
		s.userSweeper.schedule(s.sweepUsers)
	}
	return err
}

// PurgeSeq is the number of the latest purge.
func (s *Store) PurgeSeq() uint64 { return s.log.Head() }

// Holds reports whether a response for the URL is stored or being fetched.
func (s *Store) Holds(host, uri string) bool {
	entries, more := s.entriesOf(host, uri)
	return more || s.urls.hasSlices(host, uri) ||
		slices.ContainsFunc(entries, func(e *store.Entry) bool { return e.Kind != store.HitForMiss })
}

// Expect makes Holds true of a key's URL while a response for it is on its way.
// A fetch must call it before it takes its position in the purge log.
func (s *Store) Expect(key *store.Key) { s.urls.countFetch(hashURL(key), 1) }

// StopExpecting undoes Expect. It must come after the response has been stored.
func (s *Store) StopExpecting(key *store.Key) { s.urls.countFetch(hashURL(key), -1) }

// entriesOf returns the entries of at most maxKeysPerURL shared keys of a URL and as many
// users' keys, slices apart. If more is true there may be others, because the URL has
// more keys or is being fetched or written.
func (s *Store) entriesOf(host, uri string) (entries []*store.Entry, more bool) {
	url := hashURL(&store.Key{Host: host, URI: uri})
	shared, fetching := s.urls.lookUp(url, maxKeysPerURL)
	users, _ := s.userURLs.lookUp(url, maxKeysPerURL)
	more = fetching || max(len(shared), len(users)) == maxKeysPerURL
	for _, hash := range append(shared, users...) {
		held := len(entries)
		for _, c := range s.caches() {
			if found, ok := c.GetEntryQuietly(hash); ok {
				entries = append(entries, found.Value.entries()...)
			}
		}
		more = more || len(entries) == held
	}
	return entries, more
}

// sweep compares every entry with the log. Purges are final without it: it
// frees their memory, and lets the log forget them at no cost to other entries.
func (s *Store) sweep() {
	head := s.log.Head()
	s.sweepThrough(s.pages, s.reserved, s.negatives)
	s.sweepUsers()
	s.sweeper.reached.Store(head)
}

func (s *Store) sweepUsers() {
	head := s.log.Head()
	s.sweepThrough(s.userPages, s.userNegatives)
	s.userSweeper.reached.Store(head)
}

func (s *Store) sweepThrough(caches ...*cache) {
	for _, c := range caches {
		for sl := range c.Values() {
			entries := sl.entries()
			s.dropPurged(entries)
			if tiny, isTiny := sl.held.(*store.Tiny); isTiny {
				tiny.Learn(entries[0])
			}
		}
	}
}

func (s *Store) dropPurged(entries []*store.Entry) {
	for _, e := range entries {
		purged := s.log.CheckPurges(e)
		if purged {
			s.remove(e)
		}
	}
}

// sweeper runs sweeps in the background, with rests that keep them to a
// twentieth of one core.
type sweeper struct {
	reached atomic.Uint64 // the log's head when the last sweep began

	mu      sync.Mutex
	running bool
	again   bool
	stopped bool
	rest    time.Duration
}

func (w *sweeper) schedule(sweep func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.again = w.running
	if w.running || w.stopped {
		return
	}
	w.running = true
	time.AfterFunc(max(w.rest, 100*time.Millisecond), func() {
		start := time.Now()
		sweep()
		w.mu.Lock()
		again := w.again
		w.running, w.rest = false, 20*time.Since(start)
		w.mu.Unlock()
		if again {
			w.schedule(sweep)
		}
	})
}

func (w *sweeper) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
}
