package tiered

import (
	"context"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// ticket implements store.Ticket.
type ticket struct {
	cache    *Cache
	key      store.Key
	position store.Position

	mu          sync.Mutex
	lease       store.Lease
	stopWaiting context.CancelFunc // ends a Lock that is under way
	memoryOnly  bool
	ended       bool
}

// Begin registers a fetch of a key, so that every purge and invalidation from now
// on covers what the fetch brings. It does not block.
func (c *Cache) Begin(key *store.Key) store.Ticket {
	t := &ticket{cache: c, key: *key}
	c.memory.Expect(key)
	local := c.log.Head()
	if c.fleet != nil {
		t.position = c.fleet.Head()
	}
	t.position.Local = local
	return t
}

func (t *ticket) Position() store.Position { return t.position }

func (t *ticket) Lock(ctx context.Context, claim store.Claim) (*store.Entry, error) {
	claim.Key = &t.key
	// Another fetch may have finished since the caller's miss.
	now := time.Now()
	e, vary := t.cache.Lookup([]byte(t.key.ID), claim.Selector, now)
	if e == nil {
		e = t.cache.fromDisk(ctx, store.Query{Key: &t.key, Selector: claim.Selector, Vary: vary})
	}
	if claim.SatisfiedBy(e, now) {
		return e, nil
	}
	if t.cache.fleet == nil {
		return nil, nil
	}
	return t.lockFleet(ctx, claim)
}

func (t *ticket) lockFleet(ctx context.Context, claim store.Claim) (*store.Entry, error) {
	c := t.cache
	ctx, cancel := context.WithTimeout(ctx, max(claim.Timeout, time.Millisecond))
	defer cancel()
	t.mu.Lock()
	t.stopWaiting = cancel
	ended := t.ended
	t.mu.Unlock()
	if ended {
		return nil, context.Canceled
	}
	// The second try is for an entry that was purged while it was being read.
	for range 2 {
		lease, found, err := c.fleet.Lock(ctx, claim)
		if found == nil {
			t.keep(lease)
			return nil, err
		}
		if e := c.promote(found, c.fleetTier(), claim.Selector); claim.SatisfiedBy(e, time.Now()) {
			return e, nil
		}
		claim.Replaces = found
	}
	return nil, store.ErrPurged
}

// keep holds a lease until the ticket ends, or gives it up if that has happened.
func (t *ticket) keep(lease store.Lease) {
	t.mu.Lock()
	t.lease = lease
	ended := t.ended
	t.mu.Unlock()
	if ended {
		_ = t.cache.commit(&t.key, nil, nil, lease, false) // only storing can fail
	}
}

func (t *ticket) MemoryOnly() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.memoryOnly = true
}

func (t *ticket) Commit(put, outdated *store.Entry) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return nil
	}
	t.ended = true
	if t.stopWaiting != nil {
		t.stopWaiting()
	}
	defer t.cache.memory.StopExpecting(&t.key)
	return t.cache.commit(&t.key, put, outdated, t.lease, t.memoryOnly)
}

func (t *ticket) Abort() {
	_ = t.Commit(nil, nil) // only storing can fail
}

// fleetTier returns the tier that the fleet shares, or nil.
func (c *Cache) fleetTier() *lowerTier {
	for _, tier := range c.lower {
		if tier.isFleet {
			return tier
		}
	}
	return nil
}
