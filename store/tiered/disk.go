package tiered

import (
	"context"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// diskWait is the longest that PutSlice waits for the disk.
const diskWait = 5 * time.Second

// Disk is a tier that also keeps the entries that are too large for the others.
type Disk interface {
	store.Tier
	URLIndex
	// MaxBody is the size of the largest body that it takes, or 0 while it is off.
	MaxBody() int64
	// Secret is a key for users' digests that lasts as long as its entries.
	Secret() *[32]byte
}

// MaxDiskBody is the size of the largest body that may be stored in DiskOnly
// entries. It is 0 if there is no disk, or while the disk is turned off.
func (c *Cache) MaxDiskBody() int64 {
	if c.disk == nil {
		return 0
	}
	return c.disk.MaxBody()
}

// PutSlice is Put, but a Get finds the entry on return even if it is DiskOnly. For
// such an entry it waits for the disk, and fails if that is off, full or too slow.
// Without a disk, it does nothing with one.
func (c *Cache) PutSlice(ctx context.Context, e *store.Entry) error {
	if !e.DiskOnly || c.disk == nil {
		return c.Put(e)
	}
	// An invalidation during the write must find that the node holds the URL.
	c.memory.Expect(&e.Key)
	defer c.memory.StopExpecting(&e.Key)
	if c.Purged(e) {
		return store.ErrPurged
	}
	ctx, cancel := context.WithTimeout(ctx, diskWait)
	defer cancel()
	err := c.disk.Put(ctx, e)
	for _, tier := range c.lower {
		tier.keepHot(e)
	}
	return err
}

// fromDisk returns the entry on disk that a query selects, or nil.
func (c *Cache) fromDisk(ctx context.Context, q store.Query) *store.Entry {
	for _, tier := range c.lower {
		if !tier.isDisk {
			continue
		}
		if e, _, _ := tier.Get(ctx, q); e != nil { // a tier that fails has no entry
			return c.promote(e, tier, q.Selector)
		}
	}
	return nil
}

// toucher is a Disk that wants to hear of the hits that memory keeps from it.
type toucher interface {
	Disk
	Touch(*store.Entry)
}

// minFileSize is about the least that an entry takes on a disk.
const minFileSize = 4 << 10

// keepHot counts an entry that was written to the tier. Each time that a twentieth
// or so of a disk has been written, it tells the disk which entries memory is
// serving, so that a scan does not evict the hottest of all.
func (t *lowerTier) keepHot(written *store.Entry) {
	disk, ok := t.Tier.(toucher)
	if !ok {
		return
	}
	_, body := written.Compact()
	total, step := t.written.Add(body.Size()+minFileSize), disk.MaxBody()/5
	if step == 0 || total < step {
		return
	}
	first := t.written.CompareAndSwap(total, 0)
	if first {
		t.cache.memory.EachHit(disk.Touch)
	}
}
