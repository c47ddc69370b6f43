package breakwater

import (
	"slices"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// maxBackgroundFetches bounds the takeovers of a refresh that nobody waits for.
const maxBackgroundFetches = 3

// lockTable makes it one fetch per key in this process. Its lock may be taken
// while a fetch's is held, never the other way round.
type lockTable struct {
	mu      sync.Mutex
	flights map[string]*flight
}

// flight is a held lock: a fetch, those that took over from it, and the clients
// that wait for whichever answers first.
type flight struct {
	id       string
	fetches  []*fetch // oldest first
	answered chan struct{}
	winner   *fetch
	waiters  int  // who have not yet taken or declined the answer
	holding  bool // the waiters count in the winner's audience
}

func (q *request) lockID() string {
	if q.vary == "" {
		return q.key.ID
	}
	variant := q.variant(q.vary)
	return q.key.ID + "\x00" + string(variant[:])
}

// join makes a request a waiter of its key's flight, unless it only wants a
// refresh. It returns the fetch that the request has started, if one was needed.
func (l *lockTable) join(q *request, p purpose) (fl *flight, own *fetch) {
	id := q.lockID()
	l.mu.Lock()
	if fl = l.flights[id]; fl == nil || fl.useless(q) {
		fl = &flight{id: id, answered: make(chan struct{})}
		l.flights[id] = fl
	}
	if p != forRefresh {
		fl.waiters++
	}
	own, _ = fl.startIfStalled(q, p)
	l.mu.Unlock()
	if own != nil {
		own.launch(q)
	}
	return fl, own
}

// takeOver starts one more fetch if the flight has stalled for lock_age, or else
// says when it will have.
func (l *lockTable) takeOver(fl *flight, q *request) (own *fetch, wait time.Duration) {
	l.mu.Lock()
	own, wait = fl.startIfStalled(q, forClient)
	l.mu.Unlock()
	if own != nil {
		own.launch(q)
	}
	return own, wait
}

func (fl *flight) startIfStalled(q *request, p purpose) (*fetch, time.Duration) {
	age := q.h.settings.LockAge
	if len(fl.fetches) > 0 {
		idle := age
		for _, f := range fl.fetches {
			idle = min(idle, f.idle())
		}
		if idle < age {
			return nil, age - idle
		}
		if fl.winner != nil || p == forRefresh && len(fl.fetches) >= maxBackgroundFetches {
			return nil, age
		}
		q.h.counters.Takeovers.Add(1)
	}
	f := newFetch(q, p)
	f.flight, fl.fetches = fl, append(fl.fetches, f)
	return f, 0
}

// useless reports whether a new request would gain nothing from a flight: its
// body has stalled, or a purge has overtaken it.
func (fl *flight) useless(q *request) bool {
	if w := fl.winner; w != nil {
		return w.idle() >= q.h.settings.LockAge || q.h.store.PurgedSince(w.position.Local, &q.key, w.answer.meta.Tags)
	}
	return q.h.store.PurgedSince(fl.fetches[len(fl.fetches)-1].position.Local, &q.key, "")
}

// held reports whether a request's key is being fetched.
func (l *lockTable) held(q *request) bool {
	id := q.lockID()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.flights[id] != nil
}

// stepsAside takes a fetch that came to nothing out of the flight, if another
// may yet serve the waiters. It reports whether the fetch is out.
func (fl *flight) stepsAside(f *fetch) bool {
	i := slices.Index(fl.fetches, f)
	if i < 0 || fl.winner != nil {
		return i < 0
	}
	neverRan := f.verdict.reason == outcome.Overloaded && len(fl.fetches) > 1
	if replaced := f.verdict.failure != 0 && i < len(fl.fetches)-1; !neverRan && !replaced {
		return false
	}
	fl.fetches = slices.Delete(fl.fetches, i, i+1)
	return true
}

// overtaken reports whether another fetch has made f needless: f is older, or
// has not reached the origin yet.
func (fl *flight) overtaken(f *fetch) bool {
	if fl.winner == nil || fl.winner == f || fl.winner.answer.failure != 0 {
		return false
	}
	return f.progress.Load() == notWaiting || slices.Index(fl.fetches, f) < slices.Index(fl.fetches, fl.winner)
}

func (l *lockTable) overtaken(f *fetch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return f.flight.overtaken(f)
}

// offer makes a fetch's answer its flight's, if it is the first. It reports
// whether there are waiters to take it.
func (l *lockTable) offer(f *fetch) bool {
	fl := f.flight
	if fl == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if fl.winner != nil || fl.stepsAside(f) {
		return false
	}
	fl.winner, fl.holding = f, fl.waiters > 0
	close(fl.answered)
	for _, other := range fl.fetches {
		if fl.overtaken(other) {
			go other.dropIfUnwanted()
		}
	}
	return fl.holding
}

// release lets the next request for the key start a flight of its own. A fetch
// that lost to another releases nothing.
func (l *lockTable) release(f *fetch) {
	fl := f.flight
	if fl == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.flights[fl.id] == fl && (fl.winner == f || fl.winner == nil && !fl.stepsAside(f)) {
		delete(l.flights, fl.id)
	}
}

// leave ends a request's time as a waiter.
func (l *lockTable) leave(fl *flight) {
	l.mu.Lock()
	fl.waiters--
	last := fl.waiters == 0 && fl.holding
	fl.holding = fl.holding && !last
	l.mu.Unlock()
	if last {
		fl.winner.leave()
	}
}
