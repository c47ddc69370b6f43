package memory

import (
	"hash/maphash"
	"sync"

	"github.com/breakwater-cache/breakwater/store"
)

// There are few shards, so that the roots of their maps stay in the processor's cache.
const shards = 16

// urlIndex finds the keys of a URL across scopes, schemes and classes of
// visitor, and counts the fetches of it that are under way. It holds hashes, so
// the collector has next to nothing to scan.
type urlIndex struct {
	shards [shards]urlShard
}

type urlShard struct {
	sync.Mutex
	first    map[uint64]link
	others   map[uint64]map[uint64]int // for the URLs with several keys: links by key
	fetching map[uint64]int
	slices   map[uint64]int // only counted, since a URL can have thousands
}

// link counts a key's slots. A key has two while one replaces the other, or if
// it has both pages and negative entries.
type link struct {
	key   uint64
	slots int
}

func newURLIndex() *urlIndex {
	x := new(urlIndex)
	for i := range x.shards {
		x.shards[i].first = map[uint64]link{}
		x.shards[i].others = map[uint64]map[uint64]int{}
		x.shards[i].fetching = map[uint64]int{}
		x.shards[i].slices = map[uint64]int{}
	}
	return x
}

var urlSeed = maphash.MakeSeed()

func hashURL(key *store.Key) uint64 {
	return maphash.Comparable(urlSeed, [2]string{key.Host, key.URI})
}

func (x *urlIndex) lock(url uint64) *urlShard {
	shard := &x.shards[url%shards]
	shard.Lock()
	return shard
}

func (x *urlIndex) link(url, key uint64) {
	shard := x.lock(url)
	defer shard.Unlock()
	switch first, others := shard.first[url], shard.others[url]; {
	case others[key] > 0:
		others[key]++
	case first.slots == 0 || first.key == key:
		shard.first[url] = link{key, first.slots + 1}
	case others == nil:
		shard.others[url] = map[uint64]int{key: 1}
	default:
		others[key] = 1
	}
}

func (x *urlIndex) unlink(url, key uint64) {
	shard := x.lock(url)
	defer shard.Unlock()
	switch first, others := shard.first[url], shard.others[url]; {
	case others[key] > 1:
		others[key]--
	case others[key] == 1:
		delete(others, key)
		if len(others) == 0 {
			delete(shard.others, url)
		}
	case first.slots > 1:
		shard.first[url] = link{key, first.slots - 1}
	default:
		delete(shard.first, url)
	}
}

func (x *urlIndex) countFetch(url uint64, delta int) {
	shard := x.lock(url)
	defer shard.Unlock()
	shard.fetching[url] += delta
	if shard.fetching[url] == 0 {
		delete(shard.fetching, url)
	}
}

func (x *urlIndex) countSlice(url uint64, delta int) {
	shard := x.lock(url)
	defer shard.Unlock()
	shard.slices[url] += delta
	if shard.slices[url] == 0 {
		delete(shard.slices, url)
	}
}

func (x *urlIndex) hasSlices(host, uri string) bool {
	url := hashURL(&store.Key{Host: host, URI: uri})
	shard := x.lock(url)
	defer shard.Unlock()
	return shard.slices[url] > 0
}

// lookUp returns at most limit of a URL's keys, and whether it is being fetched.
func (x *urlIndex) lookUp(url uint64, limit int) (keys []uint64, fetching bool) {
	shard := x.lock(url)
	defer shard.Unlock()
	if first, ok := shard.first[url]; ok {
		keys = append(keys, first.key)
	}
	for key := range shard.others[url] {
		keys = append(keys, key)
		if len(keys) == limit {
			break
		}
	}
	return keys, shard.fetching[url] > 0
}
