package fetch

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxBackgroundFetches bounds the takeovers of a refresh that nobody waits for.
const maxBackgroundFetches = 3

// Table has the flights of a store's keys. It makes it one fetch per key in this
// process.
//
// Locks are taken in this order: a fetch's, a shard's, a flight's.
type Table struct {
	shards [64]shard
}

type shard struct {
	mu      sync.Mutex
	flights map[string]*Flight
}

var tableSeed = maphash.MakeSeed()

func (t *Table) shard(id string) *shard {
	return &t.shards[maphash.String(tableSeed, id)%uint64(len(t.shards))]
}

// Flight is a held lock: a fetch, those that took over from it, and the clients
// that wait for whichever answers first.
type Flight struct {
	shard *shard // nil for a fetch that takes no lock
	id    string
	retry *Flight // where its waiters went after a failure; guarded by the shard's lock

	answered chan struct{}
	winner   atomic.Pointer[Fetch]
	present  atomic.Int32 // clients that wait for the response or are reading it
	pending  atomic.Int32 // those of them that may still need the body's first byte

	mu      sync.Mutex
	fetches []*Fetch // oldest first
}

// Intent is what a request wants of its key's flight.
type Intent struct {
	// Probe is set if the request has to go to the origin as it is. If it gets the
	// lock, the fetch stays reserved until its response has shown whether one is
	// worth making.
	Probe bool
	// LockAge is the time without progress after which a fetch has stalled.
	LockAge time.Duration
	// PurgeSeq is the number of the latest purge.
	PurgeSeq uint64
	// Purged reports whether a purge after seq covers the key or these tags.
	Purged func(seq uint64, tags string) bool
}

// Join seats a client in a key's flight. If a fetch is needed, the seat has one
// reserved, which the client must start or drop.
func (t *Table) Join(id string, intent Intent) Seat {
	s := t.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	seat := s.flightFor(id, intent).seat()
	seat.Own, _ = seat.flight.reserve(intent, false)
	return seat
}

// Retry moves a client from a failed flight to the one that tries once more. All
// its waiters get the same one, however soon that is over.
func (s *Seat) Retry(intent Intent) {
	failed := s.flight
	s.Leave()
	failed.shard.mu.Lock()
	defer failed.shard.mu.Unlock()
	if failed.retry == nil {
		failed.retry = failed.shard.flightFor(failed.id, intent)
	}
	*s = failed.retry.seat()
	s.Own, _ = s.flight.reserve(intent, false)
}

// Reserve is Join for a refresh that nobody waits for. It returns nil if no
// fetch is needed.
func (t *Table) Reserve(id string, intent Intent) *Fetch {
	s := t.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	f, _ := s.flightFor(id, intent).reserve(intent, true)
	return f
}

// Held reports whether a key is being fetched.
func (t *Table) Held(id string) bool {
	s := t.shard(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flights[id] != nil
}

// Alone seats a client in a flight that nobody else can join.
func Alone(purgeSeq uint64) Seat {
	seat := (&Flight{answered: make(chan struct{})}).seat()
	seat.Own, _ = seat.flight.reserve(Intent{PurgeSeq: purgeSeq}, false)
	return seat
}

func (s *shard) flightFor(id string, intent Intent) *Flight {
	fl := s.flights[id]
	if fl == nil || fl.unjoinable(intent) {
		if s.flights == nil {
			s.flights = map[string]*Flight{}
		}
		fl = &Flight{shard: s, id: id, answered: make(chan struct{})}
		s.flights[id] = fl
	}
	return fl
}

// unjoinable reports whether a new request would gain nothing from a flight: it
// is over, its body has stalled, or a purge has overtaken it.
func (fl *Flight) unjoinable(intent Intent) bool {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if w := fl.winner.Load(); w != nil {
		return isClosed(w.settled) || w.Idle() >= intent.LockAge || intent.Purged(w.purgeSeq, w.answer.Meta.Tags)
	}
	return intent.Purged(fl.fetches[len(fl.fetches)-1].purgeSeq, "")
}

// reserve adds a fetch to the flight if it needs one. If not, it says how long
// it will be until the flight could have stalled.
func (fl *Flight) reserve(intent Intent, background bool) (*Fetch, time.Duration) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if fl.winner.Load() != nil {
		return nil, intent.LockAge
	}
	idle, takeover := intent.LockAge, false
	for _, other := range fl.fetches {
		// A request that can be shared as it is need not wait for a probe.
		if intent.Probe || !other.probing {
			idle, takeover = min(idle, other.Idle()), true
		}
	}
	if idle < intent.LockAge {
		return nil, intent.LockAge - idle
	}
	if takeover && background && len(fl.fetches) >= maxBackgroundFetches {
		return nil, intent.LockAge
	}
	f := newFetch(fl, intent.PurgeSeq)
	f.takeover, f.probing = takeover, intent.Probe
	fl.fetches = append(fl.fetches, f)
	return f, 0
}

// IsTakeover reports whether the fetch was reserved because another had stalled.
func (f *Fetch) IsTakeover() bool { return f.takeover }

// EndProbe reports whether the fetch that a probe reserved is still needed. It
// is not if another request has begun one meanwhile.
func (f *Fetch) EndProbe() (needed bool) {
	fl := f.flight
	fl.mu.Lock()
	defer fl.mu.Unlock()
	needed = fl.winner.Load() == nil && !slices.ContainsFunc(fl.fetches, func(other *Fetch) bool { return !other.probing })
	f.probing = !needed
	f.progress.Store(notWaiting)
	return needed
}

// offer makes a fetch's answer its flight's, if it is the first. A fetch that
// came to nothing leaves the flight instead, if another may yet serve the waiters.
func (fl *Flight) offer(f *Fetch, reachedOrigin bool) {
	fl.mu.Lock()
	i := slices.Index(fl.fetches, f)
	empty := !reachedOrigin && !f.answer.Adopted || f.answer.Share == LookAgain
	switch {
	case fl.winner.Load() != nil:
	case empty && len(fl.fetches) > 1, f.answer.Failure != 0 && i < len(fl.fetches)-1:
		fl.fetches = slices.Delete(slices.Clone(fl.fetches), i, i+1)
	default:
		fl.winner.Store(f)
		close(fl.answered)
		for _, other := range fl.fetches {
			if other != f {
				go other.reviewNow()
			}
		}
	}
	fl.mu.Unlock()
	fl.unlockIfWon(f)
}

// unlockIfWon lets the next request for the key start a flight of its own, once
// the winner has brought the store up to date.
func (fl *Flight) unlockIfWon(f *Fetch) {
	if fl.shard == nil || fl.winner.Load() != f || !isClosed(f.settled) {
		return
	}
	fl.shard.mu.Lock()
	defer fl.shard.mu.Unlock()
	if fl.shard.flights[fl.id] == fl {
		delete(fl.shard.flights, fl.id)
	}
}

// servedByOther reports whether another fetch has made f needless.
func (fl *Flight) servedByOther(f *Fetch) bool {
	w := fl.winner.Load()
	return w != nil && w != f && w.answer.Failure == 0
}

func (fl *Flight) reviewAll() {
	fl.mu.Lock()
	fetches := fl.fetches // its elements never change
	fl.mu.Unlock()
	for _, f := range fetches {
		f.reviewNow()
	}
}

// HoldsLock is false of a fetch from Alone.
func (f *Fetch) HoldsLock() bool { return f.flight.shard != nil }
