// Package slice keeps a large body as aligned slices, each an entry of its own,
// under a head entry that has only the response's header.
//
// A Run cuts one response from the origin into slices, at the pace of its readers.
// A Reader takes each byte from a run or from the store, and starts a run for what
// neither has. All the bytes that one reader gets are of one version of the body.
package slice

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// Size is the length of every slice but a body's last. Stored slices depend on it.
const Size = 1 << 20

// The reasons for which a body cannot be read.
var (
	// ErrGone means that the head was of no more use, and has been dropped.
	ErrGone = errors.New("the body has changed at the origin, or is no longer whole")
	// ErrOutOfReach means that only the origin can give this range quickly.
	ErrOutOfReach = errors.New("the range has not arrived yet")
)

// Store keeps the slices of one cache block.
type Store struct {
	Cache    *tiered.Cache
	Settings *config.Settings
}

// DiskOnly reports whether only a disk may keep a body of this length. One of
// unknown length is sliced only after it has outgrown max_object_size.
func (s Store) DiskOnly(length int64) bool { return length < 0 || length > s.Settings.MaxObjectSize }

// renewalBits are the low bits of a head's ID. The others name the version of its
// body, and last for as long as the origin confirms that version.
const renewalBits = 20

// RenewedID returns the ID for a head that takes over the slices of an older one.
func RenewedID(old *store.Entry) uint64 { return old.ID ^ (1 + rand.Uint64N(1<<renewalBits-1)) }

func versionOf(head *store.Entry) uint64 { return head.ID >> renewalBits }

// keyOf is the key of the slice that has an offset. It has the head's host and
// URI, so the purges that cover the head cover the slice.
func keyOf(head *store.Entry, offset int64) *store.Key {
	key := head.Key
	key.ID = fmt.Sprintf("\x00slice %x %x %d %s", versionOf(head), head.Variant, offset/Size, key.ID)
	return &key
}

func noVariant(string) store.Variant { return store.Variant{} }

func alignDown(offset int64) int64 { return offset - offset%Size }
func alignUp(offset int64) int64   { return alignDown(offset + Size - 1) }

// get returns the slice that has an offset, or nil. Only a head can be stale, so
// the slice's own freshness does not count.
func (s Store) get(ctx context.Context, head *store.Entry, offset int64) *store.Entry {
	e, _ := s.Cache.Get(ctx, keyOf(head, offset), noVariant)
	return e
}

// diskLife is long, because a head can be renewed again and again without its
// slices being written. The disk evicts those that nobody reads.
const diskLife = 365 * 24 * time.Hour

func (s Store) newSlice(head *store.Entry, p *piece, at store.Position) *store.Entry {
	now := time.Now()
	m := store.Meta{
		Slice: true, DiskOnly: s.DiskOnly(head.Length), Key: *keyOf(head, p.start), Status: head.Status, Tags: head.Tags,
		Length: int64(len(p.data)), Began: now, Received: now, Position: at, Keep: diskLife, Inactive: s.Settings.Inactive,
		Freshness: rules.Freshness{Remaining: max(head.Remaining(now), time.Minute)},
	}
	if m.DiskOnly {
		m.Freshness.Remaining = diskLife
	}
	return store.NewEntry(m, coding.Identity, p.data)
}

// drop removes a head, or the one that has renewed it. If the body has changed at
// the origin, the other nodes and variants have to hear of it too.
func (s Store) drop(head *store.Entry, changed bool) {
	current, _ := s.Cache.Get(context.Background(), &head.Key, func(string) store.Variant { return head.Variant })
	if current == nil || versionOf(current) != versionOf(head) {
		return
	}
	if changed {
		s.Cache.Invalidate(head.Key.Host, head.Key.URI)
	}
	s.Cache.Delete(current)
}

// putWhole stores the head of a body that cannot be resumed, once all its slices
// are on this node's disk. No other node could use it, so Redis does not get it.
func (s Store) putWhole(head *store.Entry, length int64) {
	m := head.Meta
	m.Length, m.ID = length, RenewedID(head)
	ticket := s.Cache.Begin(&m.Key)
	ticket.MemoryOnly()
	err := ticket.Commit(store.NewEntry(m, coding.Identity, nil), nil)
	if err == nil {
		m.DiskOnly = true
		_ = s.Cache.PutSlice(context.Background(), store.NewEntry(m, coding.Identity, nil)) // a lost write only costs a miss
	}
}
