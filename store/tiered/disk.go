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
	return c.disk.Put(ctx, e)
}
