package tiered

import (
	"slices"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/memory"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// Purge removes or expires all that matches, in every tier and on every node,
// including what fetches under way will bring. Its cost does not depend on how much
// that is. After an error, the purge has still taken effect on this node.
//
// Purges of users that come by themselves may be as many as visitors like. They
// never cost a shared entry.
func (c *Cache) Purge(purges []store.Purge) error {
	if c.fleet != nil {
		return c.fleet.Purge(purges)
	}
	return c.memory.Purge(purges)
}

// Invalidate is Purge for one URL that a write has changed. It leaves no record in
// the log of a node that neither holds nor is fetching that URL. A flood of writes
// to one URL is paced.
func (c *Cache) Invalidate(host, uri string) {
	purge := func(soft bool) {
		if c.fleet != nil {
			c.fleet.Invalidate(host, uri, soft)
		} else if c.holds(host, uri) {
			_ = c.memory.Purge([]store.Purge{{Match: store.MatchURI, Host: host, Value: uri, Soft: soft}}) // it takes effect in any case
		}
	}
	writes.pace(writes.hash(c, host, uri), c.memory.Holds(host, uri), purge)
}

// PurgeSeq is the number of this node's latest purge.
func (c *Cache) PurgeSeq() uint64 { return c.log.Head() }

// Purged reports whether a hard purge has removed an entry. If a soft purge
// matches, the entry is stale afterwards.
func (c *Cache) Purged(e *store.Entry) bool { return c.log.CheckPurges(e) }

// Doubts reports whether the node may have missed a purge of an entry. Such an
// entry is stale, and may stand in only for an origin that fails.
func (c *Cache) Doubts(e *store.Entry) bool { return c.log.Doubts(e) }

// PurgedSince reports whether a hard purge numbered after seq matches a response,
// or may have been missed.
func (c *Cache) PurgedSince(seq uint64, key *store.Key, tags string) bool {
	purged, _ := c.log.Since(seq, key, tags)
	return purged || c.log.DoubtsSince(seq)
}

// URLIndex is a tier that can tell, without I/O, whether it may hold a URL. If a
// tier is not one, every invalidation takes a record in the purge log.
type URLIndex interface {
	Holds(host, uri string) bool
}

// holds reports whether this node may have a response for a URL.
func (c *Cache) holds(host, uri string) bool {
	return c.memory.Holds(host, uri) || slices.ContainsFunc(c.lower, func(tier *lowerTier) bool {
		index, indexed := tier.Tier.(URLIndex)
		return !tier.isFleet && (!indexed || index.Holds(host, uri))
	})
}

// node is the cache as its fleet sees it.
type node struct {
	*memory.Store
	cache *Cache
}

// Holds implements store.Node.
func (n node) Holds(host, uri string) bool { return n.cache.holds(host, uri) }

// Hear implements store.Node.
func (n node) Hear(purges []store.Purge, cursor string) error {
	return n.Purge(purgelog.WithCursor(purges, cursor))
}

// Cursor implements store.Node.
func (n node) Cursor() string { return n.cache.log.Cursor() }

// HearOfUsers implements store.Node.
func (n node) HearOfUsers(purges []store.Purge, cursor string) error {
	return n.Purge(purgelog.WithUsersCursor(purges, cursor))
}

// UsersCursor implements store.Node.
func (n node) UsersCursor() string { return n.cache.log.UsersCursor() }

// Doubt implements store.Node.
func (n node) Doubt() {
	_ = n.Purge(purgelog.Doubt()) // it takes effect in any case
}
