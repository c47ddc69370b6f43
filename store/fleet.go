package store

import (
	"context"
	"errors"
)

// ErrNotSaved comes with ErrUnavailable if a purge that waits for the fleet could
// not be written to disk, and so would not survive a restart.
var ErrNotSaved = errors.New("the pending purge could not be saved")

// Fleet is what the nodes that share a cache do together: they take turns to
// fetch, and hear each other's purges.
type Fleet interface {
	// Join starts to pass the fleet's purges to this node. It is called once,
	// before any other method. If the node has entries from an earlier run, it
	// returns once they have met the purges made since, or are in doubt.
	Join(Node)

	// Available reports whether the fleet is answering. It does not block.
	Available() bool

	// Head is the last records that this node has seen of the fleet's purge
	// logs, without a Local. It does not block.
	Head() Position

	// Secret is the fleet's key for the digests in Key.User, or nil until the node
	// has learnt it. The pointer changes only when the key does. Like a read, it
	// waits a moment for the first contact.
	Secret() *[32]byte

	// Lock waits until it has the lease on a claim's key, or until another
	// node has stored an entry that satisfies the claim. It returns neither if
	// the key's entries must be validated for each request.
	Lock(ctx context.Context, claim Claim) (Lease, *Entry, error)

	// Purge applies purges on every node, including this one. After
	// ErrUnavailable, the other nodes get them when the fleet is back, even if
	// this one restarts meanwhile.
	Purge(purges []Purge) error

	// Invalidate purges one URL on every node, because of a write that any
	// visitor may have sent. No number of them purges anything else.
	Invalidate(host, uri string, soft bool)

	// InvalidateLater is Invalidate in the background. Until that is done,
	// this node uses none of the fleet's entries.
	InvalidateLater(host, uri string)

	Close()
}

// Lease is one node's right to fetch a key for the fleet.
type Lease interface {
	// Release gives up the lease. If e is not nil, the same round trip first
	// stores it in the fleet's tier, so that the waiting nodes find it.
	Release(e *Entry)
}

// Node is this process's side of the cache, as its fleet sees it.
type Node interface {
	// Purge applies purges on this node only.
	Purge(purges []Purge) error
	// Hear is Purge for what the node has read in the fleet's log, up to cursor.
	Hear(purges []Purge, cursor string) error
	// Cursor is the last one given to Hear, or "". It lasts as long as the
	// node's entries do.
	Cursor() string
	// HearOfUsers and UsersCursor are the same for the fleet's log of users' purges.
	HearOfUsers(purges []Purge, cursor string) error
	UsersCursor() string
	// Doubt tells the node that it may have missed a purge. It must revalidate
	// what any of its tiers holds, and use that meanwhile only if the origin fails.
	Doubt()
	// PurgeSeq is the number of this node's latest purge.
	PurgeSeq() uint64
	// Holds reports whether this node may have, or is fetching, a response for a URL.
	Holds(host, uri string) bool
	// Account counts the bodies that are on their way to and from the fleet.
	Account() *Account
	// MaxSize is the size of the node's memory tier.
	MaxSize() int64
}
