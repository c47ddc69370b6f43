// Package tiered joins the memory tier, any further tiers and a fleet into one
// cache. It reads the tiers in order and copies what it finds to the earlier ones.
// It writes to memory at once, and to the other tiers in the background.
package tiered

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/memory"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// Options say what a cache is made of.
type Options struct {
	MaxSize int64 // of the memory tier
	// Tiers come after memory, in the order in which they are read. A tier
	// other than the fleet's must return each entry with the Position that it
	// was stored with, so that the cache can compare it with later purges.
	Tiers []store.Tier
	// Fleet is nil for a node on its own. If it keeps entries, the same value
	// must be among the Tiers.
	Fleet store.Fleet
	// Log is this node's purge log, or nil for a new one. A tier that survives
	// restarts needs a log from purgelog.Restore.
	Log *purgelog.Log
}

// Cache is the store that the handler uses. Its methods are safe for concurrent
// use, also after Close.
type Cache struct {
	memory *memory.Store
	log    *purgelog.Log
	lower  []*lowerTier
	disk   Disk // nil unless one of the lower tiers is a Disk
	fleet  store.Fleet
	loads  singleflight.Group
	secret *[32]byte // for a node on its own
}

// New returns a cache, and joins its fleet in the background.
func New(options Options) *Cache {
	c := &Cache{log: options.Log, fleet: options.Fleet}
	if c.log == nil {
		c.log = purgelog.New(0)
	}
	c.secret = store.NewSecret()
	c.memory = memory.New(options.MaxSize, c.log)
	for _, tier := range options.Tiers {
		c.lower = append(c.lower, newLowerTier(c, tier, options.MaxSize))
		if disk, ok := tier.(Disk); ok {
			c.disk, c.secret = disk, disk.Secret()
		}
	}
	if c.fleet != nil {
		c.fleet.Join(node{c.memory, c})
	} else if c.log.Cursor() != "" { // the node has left a fleet, and may not have heard its last purges
		purges := append(purgelog.Doubt(), store.PurgeOfUser("")...)
		_ = c.memory.Purge(purgelog.WithUsersCursor(purgelog.WithCursor(purges, ""), "")) // it takes effect in any case
	}
	return c
}

// Memory returns the first tier.
func (c *Cache) Memory() *memory.Store { return c.memory }

// Secret is the key of the digests in Key.User. The pointer changes only when the
// key does. It is nil while the node has yet to learn its fleet's.
func (c *Cache) Secret() *[32]byte {
	if c.fleet != nil {
		return c.fleet.Secret()
	}
	return c.secret
}

// Account counts the memory that comes out of the first tier's size.
func (c *Cache) Account() *store.Account { return c.memory.Account() }

// Resize changes the size of the memory tier, and keeps the entries that fit.
func (c *Cache) Resize(maxSize int64) {
	c.memory.Resize(maxSize)
	for _, tier := range c.lower {
		tier.queue.resize(maxSize)
	}
}

// Available reports whether the fleet, if there is one, is answering. It never
// blocks, so it is false until the first contact. Get waits for that.
func (c *Cache) Available() bool { return c.fleet == nil || c.fleet.Available() }

// Lookup returns the entry in memory that a request selects, fresh or not, or nil.
// It also returns the Vary fields that the key's entries have.
func (c *Cache) Lookup(id []byte, sel store.Selector, now time.Time) (e *store.Entry, vary string) {
	return c.memory.Lookup(id, sel, now)
}

// Get is Lookup through all tiers. A tier that fails is skipped. Concurrent
// requests for one variant share a read.
func (c *Cache) Get(ctx context.Context, key *store.Key, sel store.Selector) (e *store.Entry, vary string) {
	return c.GetOrLease(ctx, key, sel, 0)
}

// GetOrLease is Get for a request that is likely to fetch after a miss, with a Claim
// of this Age. It saves that fetch's Lock a round trip. An age of 0 makes it Get.
func (c *Cache) GetOrLease(ctx context.Context, key *store.Key, sel store.Selector, age time.Duration) (e *store.Entry, vary string) {
	e, vary = c.Lookup([]byte(key.ID), sel, time.Now())
	if e != nil || len(c.lower) == 0 {
		return e, vary
	}
	// The second try is for a request that shared the read of another variant,
	// because neither request knew the key's Vary fields yet.
	for range 2 {
		variant := sel(vary)
		shared, _, _ := c.loads.Do(key.ID+string(variant[:]), func() (any, error) {
			return c.load(context.WithoutCancel(ctx), store.Query{Key: key, Selector: sel, Vary: vary, LeaseAge: age}), nil
		})
		result := shared.(loaded)
		e, vary = result.entry, result.vary
		if e != nil && e.Variant == sel(e.Vary) && !c.Purged(e) {
			return e, vary
		}
		if vary == "" || sel(vary) == result.variant {
			break
		}
	}
	return nil, vary
}

// loaded is the result of a read of the lower tiers.
type loaded struct {
	entry   *store.Entry
	vary    string
	variant store.Variant // the one that was looked for
}

func (c *Cache) load(ctx context.Context, q store.Query) loaded {
	var found, stale *store.Entry
	var staleTier *lowerTier
	for i := 0; i < len(c.lower) && found == nil; i++ {
		e, vary, err := c.lower[i].Get(ctx, q)
		if err != nil {
			continue
		}
		if vary != "" || e != nil && e.Kind != store.HitForMiss {
			q.Vary = vary
		}
		switch {
		case e == nil:
		case stale == nil && e.Remaining(time.Now()) <= 0: // another node may have refreshed it
			stale, staleTier, q.LeaseAge = e, c.lower[i], 0
		default:
			found = c.promote(e, c.lower[i], q.Selector)
		}
	}
	if found == nil && stale != nil {
		found = c.promote(stale, staleTier, q.Selector)
	}
	return loaded{found, q.Vary, q.Selector(q.Vary)}
}

// promote copies an entry to the tiers before the one that it came from. It returns
// the entry to use: e, a newer one from memory, or nil if e has been purged or deleted.
func (c *Cache) promote(e *store.Entry, from *lowerTier, sel store.Selector) *store.Entry {
	if from != nil && from.queue.deleting(e.ID) {
		return nil
	}
	err := c.memory.Put(context.Background(), e)
	if errors.Is(err, store.ErrSuperseded) {
		newer, _ := c.Lookup([]byte(e.Key.ID), sel, time.Now())
		return newer
	} else if err != nil {
		return nil
	}
	for _, tier := range c.lower {
		if tier == from {
			break
		}
		tier.write(&e.Key, e, nil, nil)
	}
	return e
}

// Put stores an entry in memory now, and in the other tiers in the background. It
// fails with store.ErrPurged or store.ErrSuperseded.
func (c *Cache) Put(e *store.Entry) error { return c.commit(&e.Key, e, nil, nil, false) }

// Delete removes an entry from memory now, and from the other tiers in the
// background. It leaves a newer entry alone.
func (c *Cache) Delete(e *store.Entry) {
	_ = c.commit(&e.Key, nil, e, nil, false) // only storing can fail
}

// commit is the one path by which entries are stored and deleted.
func (c *Cache) commit(key *store.Key, put, outdated *store.Entry, lease store.Lease, memoryOnly bool) (err error) {
	if outdated != nil {
		_ = c.memory.Delete(context.Background(), outdated) // it never fails
	}
	if put != nil {
		err = c.memory.Put(context.Background(), put)
	}
	if err != nil || memoryOnly {
		put = nil
	}
	for _, tier := range c.lower {
		if tier.isFleet {
			tier.write(key, put, outdated, lease)
			lease = nil
		} else {
			tier.write(key, put, outdated, nil)
		}
	}
	if lease != nil { // the fleet keeps no entries, so it has no queue
		go lease.Release(nil)
	}
	return err
}

// Flush waits until the lower tiers have had all the writes made so far, or until
// ctx ends.
func (c *Cache) Flush(ctx context.Context) {
	for _, tier := range c.lower {
		tier.queue.flush(ctx)
	}
}

// closeWait is how long Close lets queued writes go on.
const closeWait = time.Second

// Close stops the background work and leaves the fleet. The caller closes the
// other tiers afterwards.
func (c *Cache) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	c.Flush(ctx)
	for _, tier := range c.lower {
		tier.close()
	}
	if c.fleet != nil {
		c.fleet.Close()
	}
	c.memory.Close()
}
