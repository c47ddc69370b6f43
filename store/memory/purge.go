package memory

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// maxKeysPerURL bounds the work of looking at one URL. Extras in the key can
// give a URL any number of them.
const maxKeysPerURL = 100

// Purge implements store.Store.
func (s *Store) Purge(purges []store.Purge) error {
	s.purging.Lock()
	floor := s.log.NextFloor()
	if floor > s.sweeper.reached.Load() {
		// Purges outran the background sweep. Entries that it has not seen
		// would become misses.
		s.sweep()
	}
	s.log.Append(purges)
	s.purging.Unlock()

	broad := floor > 0
	for _, p := range purges {
		if p.Match == store.MatchURI && p.Host != "" {
			entries, _ := s.entriesOf(p.Host, p.Value)
			s.dropPurged(entries)
		} else if !p.Soft {
			broad = true
		}
	}
	if broad {
		s.sweeper.schedule(s.sweep)
	}
	return nil
}

// Invalidate implements store.Store.
func (s *Store) Invalidate(host, uri string) {
	if s.Holds(host, uri) {
		_ = s.Purge([]store.Purge{{Match: store.MatchURI, Host: host, Value: uri}}) // never fails
	}
}

// Holds reports whether a response for the URL is stored or being fetched.
func (s *Store) Holds(host, uri string) bool {
	entries, more := s.entriesOf(host, uri)
	return more || slices.ContainsFunc(entries, func(e *store.Entry) bool { return e.Kind != store.Marker })
}

// BeginFetch tells Invalidate that a key is being fetched, until EndFetch. It
// must come before the fetch takes its Position.
func (s *Store) BeginFetch(key *store.Key) { s.urls.countFetch(s.urls.hash(key), 1) }

// EndFetch undoes BeginFetch. It must come after the fetch's Put.
func (s *Store) EndFetch(key *store.Key) { s.urls.countFetch(s.urls.hash(key), -1) }

// PurgedSince reports whether a hard purge since a position matches.
func (s *Store) PurgedSince(p store.Position, key *store.Key, tags string) bool {
	purged, _ := s.log.Since(p.Local, key, tags)
	return purged
}

// Admits reports whether an entry read earlier has still not been purged.
func (s *Store) Admits(e *store.Entry) bool { return s.log.Admits(e) }

// sweep compares every entry with the log. Purges are final without it: it
// frees their memory, and lets the log forget them at no cost to other entries.
func (s *Store) sweep() {
	head := s.log.Head()
	for sl := range s.pages.Values() {
		s.dropPurged(sl.entries())
	}
	for sl := range s.negatives.Values() {
		s.dropPurged(sl.entries())
	}
	s.sweeper.reached.Store(head)
}

func (s *Store) dropPurged(entries []*store.Entry) {
	for _, e := range entries {
		if !s.log.Admits(e) {
			s.Delete(e)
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
	if w.again = w.running; w.running || w.stopped {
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
