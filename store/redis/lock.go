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
	l := &lease{
		store: s,
		claim: claim,
		key:   s.keysOf(claim.Key)[1] + ":l" + fieldOf(claim.Variant),
		token: idText(rand.Uint64()),
	}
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
	store      *Store
	claim      store.Claim
	key, token string
	held       bool
	left       time.Duration // how long another node's lease lasts

	mu       sync.Mutex
	renewal  *time.Timer
	released bool
}

// try runs lockScript, and returns the rest of its reply in the form of readScript's.
func (l *lease) try(ctx context.Context, keys []string, args []any) ([]any, error) {
	reply, err := lockScript.Run(ctx, l.store.client, append(keys[:3:3], l.key), append(args, l.token, milliseconds(l.claim.Age))...).Slice()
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
		_ = l.store.call(0, func(ctx context.Context) error {
			return renewScript.Run(ctx, l.store.client, []string{l.key}, l.token, milliseconds(left)).Err()
		})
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
	// If this fails, the lease expires.
	_ = l.store.call(0, func(ctx context.Context) error {
		return releaseScript.Run(ctx, l.store.client, []string{l.key}, l.releaseArgs()...).Err()
	})
}

func (l *lease) releaseArgs() []any { return []any{l.token, l.store.channel(), eventWake + l.key} }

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
