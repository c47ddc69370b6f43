package memory

import (
	"sync"
	"sync/atomic"
)

const (
	// A store tracks one host for each bytesPerHost of its size, up to maxHosts.
	// The further hosts of a site count as one.
	bytesPerHost = 16 << 10
	maxHosts     = 4096
	otherHosts   = 0 // the name under which those are counted
)

// shares knows how much of the store each site uses, and how much it is owed.
//
// Site blocks that have pages get equal shares, and a block's share is divided
// equally among its hosts. Anybody can invent a host, so the hosts that have never
// had a hit count as one between them.
type shares struct {
	mu        sync.Mutex
	sites     map[string]*site
	hosts     int
	hostLimit int
	reserving map[*host]struct{} // the hosts that have reserved slots
}

// site is a site block that has pages.
type site struct {
	id      string
	hosts   map[uint64]*host // by a hash of the name
	visited atomic.Int32     // how many of the hosts have had a hit
}

// host is a host name that has pages.
type host struct {
	visited atomic.Bool // one of its pages has been hit

	site     *site
	name     uint64
	bytes    int64
	reserved map[uint64]int // counts its slots in the reserved cache by hash
}

func (h *host) markVisited() {
	already := h.visited.Swap(true)
	if !already {
		h.site.visited.Add(1)
	}
}

func (x *shares) resize(maxSize int64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.hostLimit = int(min(maxSize/bytesPerHost, maxHosts))
}

// add counts a slot towards its host, which it looks up by name unless the slot
// already has one.
func (x *shares) add(sl slot, siteID string, name uint64) *host {
	x.mu.Lock()
	defer x.mu.Unlock()
	h := sl.host
	if h == nil {
		h = x.hostNamed(siteID, name)
	}
	h.bytes += int64(sl.weight)
	return h
}

func (x *shares) hostNamed(siteID string, name uint64) *host {
	st := x.sites[siteID]
	if st == nil {
		st = &site{id: siteID, hosts: map[uint64]*host{}}
		x.sites[siteID] = st
	}
	if st.hosts[name] == nil && x.hosts >= x.hostLimit {
		name = otherHosts
	}
	if st.hosts[name] == nil {
		st.hosts[name] = &host{site: st, name: name}
		x.hosts++
	}
	return st.hosts[name]
}

// remove undoes add, and forgets a host or site that has no pages left.
func (x *shares) remove(sl slot) {
	x.mu.Lock()
	defer x.mu.Unlock()
	h := sl.host
	h.bytes -= int64(sl.weight)
	if h.bytes > 0 {
		return
	}
	// Marking the host first stops a late hit from counting it again.
	h.markVisited()
	h.site.visited.Add(-1)
	delete(h.site.hosts, h.name)
	x.hosts--
	if len(h.site.hosts) == 0 {
		delete(x.sites, h.site.id)
	}
}

// shareOf is the part of total that a host is owed. A host that is alone is owed
// nothing, since it competes only with itself.
func (x *shares) shareOf(h *host, total int64) int64 {
	if x.hosts == 1 {
		return 0
	}
	ofSite, visited := total/int64(len(x.sites)), int64(max(h.site.visited.Load(), 0))
	unvisited := int64(len(h.site.hosts)) - visited
	switch {
	case unvisited <= 0 || visited == 0:
		return ofSite / int64(len(h.site.hosts))
	case h.visited.Load():
		return ofSite / (visited + 1)
	}
	// Beside even a single real host, invented ones get at most a quarter.
	return ofSite / max(visited+1, 4) / unvisited
}

// reserve records a slot as reserved, if its host is within its share of total.
func (x *shares) reserve(hash uint64, h *host, total int64) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	if h.bytes > x.shareOf(h, total) {
		return false
	}
	if h.reserved == nil {
		h.reserved = map[uint64]int{}
		x.reserving[h] = struct{}{}
	}
	h.reserved[hash]++
	return true
}

func (x *shares) unreserve(hash uint64, h *host) {
	x.mu.Lock()
	defer x.mu.Unlock()
	h.reserved[hash]--
	if h.reserved[hash] == 0 {
		delete(h.reserved, hash)
	}
	if len(h.reserved) == 0 {
		h.reserved = nil
		delete(x.reserving, h)
	}
}

// overdrawn lists the hosts that have reserved slots but are over their share.
func (x *shares) overdrawn(total int64) (hosts []*host) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for h := range x.reserving {
		if h.bytes > x.shareOf(h, total) {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

// sampleExcess picks a few of a host's reserved slots at random, or none if the
// host is within its share.
func (x *shares) sampleExcess(h *host, total int64) (hashes []uint64) {
	const sampleSize = 8
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(h.reserved) == 0 || h.bytes <= x.shareOf(h, total) {
		return nil
	}
	for hash := range h.reserved {
		hashes = append(hashes, hash)
		if len(hashes) == sampleSize {
			break
		}
	}
	return hashes
}
