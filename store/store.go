// Package store defines what the cache keeps, and the interfaces of the places
// that keep it. The implementations are in its subpackages, and package tiered
// joins them into one cache.
package store

import (
	"context"
	"errors"
	"time"
)

// MaxVariants is the most variants that one key holds. The least used one makes
// room for the next.
const MaxVariants = 32

// Reasons for which an entry is not stored.
var (
	ErrPurged     = errors.New("purged since its fetch began")
	ErrSuperseded = errors.New("a newer entry is stored")
)

// ErrUnavailable means that the fleet did not answer. The operation has still
// taken effect on this node.
var ErrUnavailable = errors.New("the shared store is unavailable")

// ErrNotDurable means that a purge has taken effect, but could not be written to the
// disk. What it removed may come back if the process ends before the disk recovers.
var ErrNotDurable = errors.New("the purge could not be written to disk")

// Tier is one place that keeps entries. Its methods are safe for concurrent use.
type Tier interface {
	// Get returns the entry that a query selects, fresh or not, or nil. It
	// also returns the Vary fields that the key's entries have.
	Get(ctx context.Context, q Query) (e *Entry, vary string, err error)

	// Put stores an entry, unless a newer one is there. The tier may evict it
	// at any time.
	Put(ctx context.Context, e *Entry) error

	// Delete removes an entry, unless a newer one has replaced it. The entry
	// may come without its body.
	Delete(ctx context.Context, e *Entry) error
}

// Query asks a tier for an entry.
type Query struct {
	Key      *Key
	Selector Selector
	// Vary is the fields that the key is known to vary by, if any. It can
	// save a remote tier a round trip.
	Vary string
	// LeaseAge, if it is set, says that a miss will lead to a fetch whose Claim has
	// this Age. A fleet can then take the lease in the same round trip.
	LeaseAge time.Duration
}

// Ticket is one fetch's claim on the store. Every ticket must end with Commit or
// Abort. Those may come from any goroutine, also while Lock runs, and never wait
// for I/O. Only the first of them has any effect.
type Ticket interface {
	// Position is where the purge logs stood when the fetch began. It belongs
	// in the Meta of the entry that the fetch makes.
	Position() Position

	// Lock waits for the fleet's lease on the key, and keeps it until the
	// ticket ends. If an entry turns up that makes the fetch needless, Lock
	// returns that instead. After an error the caller may fetch, but other
	// nodes may be fetching too. It may be called once.
	Lock(ctx context.Context, claim Claim) (found *Entry, err error)

	// MemoryOnly makes Commit store its entry in memory alone. It is for a
	// revalidated entry that is stale on arrival, since the copies in other
	// tiers are then just as good.
	MemoryOnly()

	// Commit deletes outdated, stores put and ends the ticket. Either entry may
	// be nil. Memory is up to date on return, and the other tiers follow in the
	// background. The error is ErrPurged or ErrSuperseded.
	Commit(put, outdated *Entry) error

	// Abort ends the ticket without changing the store.
	Abort()
}

// Key names a resource as one class of visitors sees it.
type Key struct {
	ID   string // keys with equal IDs share entries; the other fields are for purges
	Host string // lower case, without a port
	URI  string // path and query, percent-decoded
	Site *Site
	// User is empty for a shared entry, and otherwise a keyed digest of one user's
	// credentials, in 32 hex digits. ID must depend on it.
	User string

	Credentialed bool
}

// Site is where a key belongs.
type Site struct {
	ID     string // the same for all cache blocks of a site
	Name   string // of the cache block
	Secure bool
}

// Selector returns the variant that a request selects among responses that
// vary by these comma-separated fields.
type Selector func(fields string) Variant

// Variant is a digest of the request fields that a response varies by. It is
// zero for a response that does not vary.
type Variant [16]byte

// Position is a point in the purge logs of this node and of the fleet.
type Position struct {
	Local      uint64 // in this node's log
	Epoch, Seq uint64 // in the fleet's log
	// UsersEpoch and UsersSeq are in the fleet's log of users' purges. They count
	// only for a key that has a User.
	UsersEpoch, UsersSeq uint64
}

// Claim asks for the right to fetch.
type Claim struct {
	Key      *Key    // Ticket.Lock fills it in
	Variant  Variant // zero if the key's Vary fields are not known yet
	Selector Selector
	Replaces *Entry               // the entry to be refreshed, if any
	Age      time.Duration        // how long the lease outlasts the fetch's last progress
	Idle     func() time.Duration // the time since the fetch's last progress
	Timeout  time.Duration        // the longest wait for another node's fetch
}

// SatisfiedBy reports whether e, which may be nil, makes the fetch needless.
func (c *Claim) SatisfiedBy(e *Entry, now time.Time) bool {
	return e != nil && e.Remaining(now) > 0 && (c.Replaces == nil || e.ID != c.Replaces.ID && e.Began.After(c.Replaces.Began))
}
