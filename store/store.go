// Package store defines what the cache keeps and the interface of the places
// that keep it. The implementations are in its subpackages.
package store

import (
	"context"
	"errors"
	"time"
)

// MaxVariants is the most variants that one key holds.
const MaxVariants = 32

// Reasons for which Put declines an entry.
var (
	ErrPurged     = errors.New("purged since its fetch began")
	ErrSuperseded = errors.New("a newer entry is stored")
	ErrVariants   = errors.New("too many variants")
)

// ErrUnavailable means that the store's shared tier did not answer. The
// operation has still taken effect on this node.
var ErrUnavailable = errors.New("the shared store is unavailable")

// Store keeps entries. Every method is safe for concurrent use, also after Close.
type Store interface {
	// Get returns the entry that a request selects, fresh or not, or nil. It
	// also returns the Vary fields that the key's entries have.
	Get(ctx context.Context, key *Key, selector Selector) (e *Entry, vary string)

	// Position is the point in the history of purges at which a fetch that
	// begins now begins.
	Position() Position

	// Lock waits for the right to fetch a key. If an entry that makes the
	// fetch needless turns up first, it returns that instead. With an error,
	// the caller may fetch but is not the only one.
	Lock(ctx context.Context, claim Claim) (Lease, *Entry, error)

	// Put stores an entry, which may be evicted at any time after.
	Put(e *Entry) error

	// Delete removes an entry, unless a newer one has replaced it.
	Delete(e *Entry)

	// Purge removes or expires all that matches, including what fetches under
	// way will bring. Its cost does not depend on how much that is.
	Purge(purges []Purge) error

	// Invalidate is Purge for one URL, at no lasting cost when nobody holds
	// or is fetching that URL.
	Invalidate(host, uri string)

	// Available reports whether every tier is answering.
	Available() bool

	Close()
}

// Key names a resource as one class of visitors sees it.
type Key struct {
	ID   string // equal IDs share entries; the rest is for purges
	Host string // lower case, without a port
	URI  string // path and query, percent-decoded
	Site *Site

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
	Local      uint64
	Epoch, Seq uint64
}

// Claim asks for the right to fetch.
type Claim struct {
	Key      *Key
	Variant  Variant // as far as it is known
	Selector Selector
	Replaces *Entry        // the entry to be refreshed, if any
	Age      time.Duration // how long the lease outlasts the fetch's last progress
	Idle     func() time.Duration
}

// Settles reports whether e makes the claim's fetch needless.
func (c *Claim) Settles(e *Entry, now time.Time) bool {
	return e != nil && e.Remaining(now) > 0 && (c.Replaces == nil || e.ID != c.Replaces.ID && e.Began.After(c.Replaces.Began))
}

// Lease is the right to fetch a key. Calling it puts the entry, unless that is
// nil, and gives the right up.
type Lease func(*Entry)

// BareLease is a lease that keeps nobody out.
func BareLease(s Store) Lease {
	return func(e *Entry) {
		if e != nil {
			_ = s.Put(e) // a fetch has no use for the reason
		}
	}
}
