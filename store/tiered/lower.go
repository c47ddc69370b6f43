package tiered

import (
	"context"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

// lowerTier is a tier after memory, with the writes that it has yet to get. Each
// has its own queue, so that a slow tier does not hold up the others.
type lowerTier struct {
	store.Tier
	cache   *Cache
	isFleet bool
	isDisk  bool
	queue   *queue
	written atomic.Int64    // bytes since keepHot last did its work
	ctx     context.Context // ends when the cache is closed
	cancel  context.CancelFunc
}

func newLowerTier(c *Cache, tier store.Tier, maxSize int64) *lowerTier {
	t := &lowerTier{Tier: tier, cache: c, isFleet: any(tier) == any(c.fleet)}
	_, t.isDisk = tier.(Disk)
	t.ctx, t.cancel = context.WithCancel(context.Background())
	workers := localWorkers
	if t.isFleet {
		workers = fleetWorkers
	}
	t.queue = newQueue(maxSize, workers)
	return t
}

// write queues a delete, a put and the release of a lease, in that order. Any of
// them may be nil. A put that does not fit is dropped, since it only costs a miss.
func (t *lowerTier) write(key *store.Key, put, outdated *store.Entry, lease store.Lease) {
	if outdated != nil {
		t.queueDelete(outdated)
	}
	if put != nil && (!put.DiskOnly || t.isDisk) {
		queued := t.queuePut(put, lease)
		if queued {
			return
		}
	}
	if lease == nil {
		return
	}
	queued := t.queue.add(key.ID, job{kind: releaseJob, run: func() { lease.Release(nil) }})
	if !queued { // the cache is closed, but the lease must stop renewing itself
		go lease.Release(nil)
	}
}

func (t *lowerTier) queuePut(e *store.Entry, lease store.Lease) (queued bool) {
	memory := t.cache.memory
	hold, room := memory.Account().Hold(e)
	if !room {
		return false
	}
	// Memory may evict the entry before this tier has it. An invalidation in
	// between must still find that the node holds the URL.
	isResponse := e.Kind != store.HitForMiss
	if isResponse {
		memory.Expect(&e.Key)
	}
	done := func() {
		hold.Release()
		if isResponse {
			memory.StopExpecting(&e.Key)
		}
	}
	queued = t.queue.add(e.Key.ID, job{kind: putJob, bytes: int64(e.Weight()), run: func() {
		defer done()
		t.put(e, lease)
	}})
	if !queued {
		done()
	}
	return queued
}

func (t *lowerTier) put(e *store.Entry, lease store.Lease) {
	if t.cache.Purged(e) {
		e = nil
	}
	if lease != nil {
		lease.Release(e)
	} else if e != nil {
		_ = t.Put(t.ctx, e) // a tier reports its own health, and a lost write only costs a miss
		t.keepHot(e)
	}
}

// queueDelete falls back on purging the URL, because a lost delete would bring an
// outdated page back.
func (t *lowerTier) queueDelete(outdated *store.Entry) {
	e := store.NewEntry(outdated.Meta, coding.Identity, nil) // so that the queue holds no body
	queued := t.queue.add(e.Key.ID, job{kind: deleteJob, id: e.ID, bytes: int64(e.Weight()), run: func() {
		err := t.Delete(t.ctx, e)
		if err != nil {
			t.purgeInstead(e)
		}
	}})
	if !queued {
		t.purgeInstead(e)
	}
}

func (t *lowerTier) purgeInstead(e *store.Entry) {
	switch {
	case e.Kind != store.Page: // the other kinds are short-lived, and reveal nothing
	case t.isFleet:
		t.cache.fleet.InvalidateLater(e.Key.Host, e.Key.URI)
	default:
		_ = t.cache.memory.Purge(store.PurgeOfURL(e.Key.Host, e.Key.URI)) // it takes effect in any case
	}
}

func (t *lowerTier) close() {
	t.queue.close()
	t.cancel()
}
