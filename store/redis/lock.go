package redis

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// Lock implements store.Fleet with a lease that expires unless its owner's
// fetch makes progress. Waiters are woken by pub/sub, or by the expiry.
func (s *Store) Lock(ctx context.Context, claim store.Claim) (store.Lease, *store.Entry, error) {
	if l := s.early.take(claim); l != nil {
		l.renewIn(claim.Age / 3)
		return l, nil, nil
	}
	l := s.newLease(claim)
	r := reading{Query: store.Query{Key: claim.Key, Selector: claim.Selector}}
	if claim.Replaces != nil {
		r.Vary, r.skip = claim.Replaces.Vary, claim.Replaces.ID
	}
	wake := s.wakeups.subscribe(l.key)
	defer s.wakeups.unsubscribe(l.key, wake)
	for {
		err := s.read(&r, l)
		satisfied := claim.SatisfiedBy(r.entry, time.Now())
		if l.held && (err != nil || satisfied) {
			go l.Release(nil)
		}
		switch {
		case err != nil:
			return nil, nil, store.ErrUnavailable
		case satisfied:
			return nil, r.entry, nil
		case l.held:
			l.renewIn(claim.Age / 3)
			return l, nil, nil
		}
		if r.entry != nil && r.entry.Freshness.Remaining <= 0 {
			// Each request has to validate such a page for itself.
			return nil, nil, nil
		}
		select {
		case <-wake:
		case <-time.After(l.left):
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
	}
}

// lease is a key's lease in Redis, which this node holds or is waiting for.
type lease struct {
	store        *Store
	claim        store.Claim
	keys         []string // of the entry
	key, token   string
	onlyIfAbsent bool // it is wanted only if Redis has nothing for the key
	held         bool
	left         time.Duration // how long another node's lease lasts

	mu       sync.Mutex
	renewal  *time.Timer
	released bool
}

func (s *Store) newLease(claim store.Claim) *lease {
	keys := s.keysOf(claim.Key)
	return &lease{store: s, claim: claim, keys: keys, key: keys[1] + ":l" + fieldOf(claim.Variant), token: idText(rand.Uint64())}
}

// try runs lockScript, and returns the rest of its reply in the form of readScript's.
func (l *lease) try(args []any) ([]any, error) {
	args = append(args, l.token, milliseconds(l.claim.Age), l.onlyIfAbsent)
	reply, err := list(l.store.run(lockScript, 0, append(l.keys, l.key), args...))
	if err != nil || len(reply) == 0 {
		return nil, err
	}
	left, _ := reply[0].(int64)
	l.held, l.left = left == 0, time.Duration(left+1)*time.Millisecond
	return reply[1:], nil
}

func (l *lease) renewIn(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.released {
		l.renewal = time.AfterFunc(d, l.renew)
	}
}

// renew makes the lease end Age after the fetch's last progress.
func (l *lease) renew() {
	if left := l.claim.Age - l.claim.Idle(); left > 0 {
		_, _ = l.store.run(renewScript, 0, []string{l.key}, l.token, milliseconds(left)) // if that fails, another node may fetch too
		l.renewIn(min(l.claim.Age/3, left/2+time.Millisecond))
	}
}

// Release implements store.Lease.
func (l *lease) Release(e *store.Entry) {
	l.mu.Lock()
	l.released = true
	if l.renewal != nil {
		l.renewal.Stop()
	}
	l.mu.Unlock()
	if e != nil {
		sent, _ := l.store.write(l.store.ctx, e, l) // the breaker has been told of a failure
		if sent {
			return
		}
	}
	_, _ = l.store.run(releaseScript, 0, []string{l.key}, l.releaseArgs()...) // if that fails, the lease expires
}

func (l *lease) releaseArgs() []any { return []any{l.token, l.store.channel(), eventWake + l.key} }

// earlyWait is how long a lease that came with a read waits for its fetch.
const earlyWait = 50 * time.Millisecond

// earlyLeases are the leases that reads have taken on a miss, which saves the fetch
// that follows a round trip. They are kept by the ID of their key.
type earlyLeases struct {
	mu     sync.Mutex
	leases map[string]*lease
}

// keep holds a lease for take, and releases it if no fetch comes.
func (e *earlyLeases) keep(l *lease) {
	id := l.claim.Key.ID
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.leases == nil {
		e.leases = map[string]*lease{}
	}
	e.leases[id] = l
	l.renewal = time.AfterFunc(min(earlyWait, l.claim.Age/3), func() {
		e.mu.Lock()
		if e.leases[id] == l {
			delete(e.leases, id)
		}
		e.mu.Unlock()
		l.Release(nil)
	})
}

// take returns the lease that a claim asks for, if a read has just taken it.
func (e *earlyLeases) take(claim store.Claim) *lease {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := e.leases[claim.Key.ID]
	if l == nil || claim.Variant != l.claim.Variant || claim.Age != l.claim.Age {
		return nil
	}
	if inTime := l.renewal.Stop(); !inTime {
		return nil
	}
	delete(e.leases, claim.Key.ID)
	l.claim = claim
	return l
}

// wakeups are this node's waiters for other nodes' leases.
type wakeups struct {
	mu      sync.Mutex
	waiters map[string]map[chan struct{}]struct{}
}

func (w *wakeups) subscribe(key string) chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters == nil {
		w.waiters = map[string]map[chan struct{}]struct{}{}
	}
	if w.waiters[key] == nil {
		w.waiters[key] = map[chan struct{}]struct{}{}
	}
	wake := make(chan struct{}, 1)
	w.waiters[key][wake] = struct{}{}
	return wake
}

func (w *wakeups) unsubscribe(key string, wake chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.waiters[key], wake)
	if len(w.waiters[key]) == 0 {
		delete(w.waiters, key)
	}
}

func (w *wakeups) wake(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for wake := range w.waiters[key] {
		signal(wake)
	}
}

// wakeAll is for when messages may have been lost.
func (w *wakeups) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiters := range w.waiters {
		for wake := range waiters {
			signal(wake)
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
