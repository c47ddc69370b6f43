package tiered

import (
	"slices"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/memory"
)

// Purge removes or expires all that matches, in every tier and on every node,
// including what fetches under way will bring. Its cost does not depend on how much
// that is. After an error, the purge has still taken effect on this node.
func (c *Cache) Purge(purges []store.Purge) error {
	if c.fleet != nil {
		return c.fleet.Purge(purges)
	}
	return c.memory.Purge(purges)
}

// Invalidate is Purge for one URL. It leaves no record if nobody holds or is
// fetching that URL.
func (c *Cache) Invalidate(host, uri string) {
	if c.fleet != nil {
		c.fleet.Invalidate(host, uri)
	} else if c.holds(host, uri) {
		_ = c.memory.Purge(store.PurgeOfURL(host, uri)) // it takes effect in any case
	}
}

// PurgeSeq is the number of this node's latest purge.
func (c *Cache) PurgeSeq() uint64 { return c.log.Head() }

// Purged reports whether a hard purge has removed an entry. If a soft purge
// matches, the entry is stale afterwards.
func (c *Cache) Purged(e *store.Entry) bool { return c.log.CheckPurges(e) }

// PurgedSince reports whether a hard purge numbered after seq matches a response.
func (c *Cache) PurgedSince(seq uint64, key *store.Key, tags string) bool {
	purged, _ := c.log.Since(seq, key, tags)
	return purged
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
