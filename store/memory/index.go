package memory

import (
	"hash/maphash"
	"sync"
)

const shards = 128

// urlIndex finds the slots of a URL across scopes, schemes and classes of
// visitor, and counts the fetches of it that are under way.
type urlIndex struct {
	seed   maphash.Seed
	shards [shards]urlShard
}

type urlShard struct {
	sync.Mutex
	first    map[uint64]*slot
	fetching map[uint64]int
}

func newURLIndex() *urlIndex {
	x := &urlIndex{seed: maphash.MakeSeed()}
	for i := range x.shards {
		x.shards[i].first = map[uint64]*slot{}
		x.shards[i].fetching = map[uint64]int{}
	}
	return x
}

func (x *urlIndex) hash(host, uri string) uint64 {
	return maphash.Comparable(x.seed, [2]string{host, uri})
}

func (x *urlIndex) lock(url uint64) *urlShard {
	shard := &x.shards[url%shards]
	shard.Lock()
	return shard
}

func (x *urlIndex) link(sl *slot) {
	shard := x.lock(sl.url)
	defer shard.Unlock()
	if sl.next = shard.first[sl.url]; sl.next != nil {
		sl.next.previous = sl
	}
	shard.first[sl.url] = sl
}

func (x *urlIndex) unlink(sl *slot) {
	shard := x.lock(sl.url)
	defer shard.Unlock()
	if sl.next != nil {
		sl.next.previous = sl.previous
	}
	switch {
	case sl.previous != nil:
		sl.previous.next = sl.next
	case shard.first[sl.url] != sl:
	case sl.next != nil:
		shard.first[sl.url] = sl.next
	default:
		delete(shard.first, sl.url)
	}
	sl.previous, sl.next = nil, nil
}

func (x *urlIndex) countFetch(url uint64, delta int) {
	shard := x.lock(url)
	defer shard.Unlock()
	if shard.fetching[url] += delta; shard.fetching[url] == 0 {
		delete(shard.fetching, url)
	}
}

// lookUp returns at most limit of a URL's slots, and whether it is being fetched.
func (x *urlIndex) lookUp(url uint64, limit int) (slots []*slot, fetching bool) {
	shard := x.lock(url)
	defer shard.Unlock()
	for sl := shard.first[url]; sl != nil && len(slots) < limit; sl = sl.next {
		slots = append(slots, sl)
	}
	return slots, shard.fetching[url] > 0
}
