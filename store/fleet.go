package store

import "context"

// Fleet is what the nodes that share a cache do together: they take turns to
// fetch, and hear each other's purges.
type Fleet interface {
	// Join starts to pass the fleet's purges to this node. It is called once,
	// before any other method.
	Join(Node)

	// Available reports whether the fleet is answering. It does not block.
	Available() bool

	// Head is the last record that this node has seen of the fleet's purge
	// log. It does not block.
	Head() (epoch, seq uint64)

	// Lock waits until it has the lease on a claim's key, or until another
	// node has stored an entry that satisfies the claim. It returns neither if
	// the key's entries must be validated for each request.
	Lock(ctx context.Context, claim Claim) (Lease, *Entry, error)

	// Purge applies purges on every node, including this one. After
	// ErrUnavailable, the other nodes get them when the fleet is back.
	Purge(purges []Purge) error

	// Invalidate purges one URL on every node. It leaves no record if no node
	// holds or is fetching that URL.
	Invalidate(host, uri string)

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
	// PurgeSeq is the number of this node's latest purge.
	PurgeSeq() uint64
	// Holds reports whether this node may have, or is fetching, a response for a URL.
	Holds(host, uri string) bool
	// Account counts the bodies that are on their way to and from the fleet.
	Account() *Account
}
