// Package ids knows which ids exist: from lists, from explicit adds and from
// what the origin has answered.
package ids

import (
	"sync"
	"sync/atomic"

	"github.com/bits-and-blooms/bloom/v3"
)

// recent is a Bloom filter of at least the last capacity ids added. It never
// fills up: a full generation pushes out the one before. Lookups take no lock.
type recent struct {
	capacity int
	bits     uint
	hashes   uint

	generations atomic.Pointer[[2]generation] // newer, older
	mu          sync.Mutex
	count       int // in the newer generation
}

// generation is the bits of one filter. The library's own filter cannot be read
// while it is written, so this one has atomic words.
type generation []atomic.Uint64

// recentShare is a generation's error rate as a share of the configured one. It
// is small because a lookup tries four generations as well as the sources.
const recentShare = 0.1

func newRecent(capacity int, errorRate float64) *recent {
	r := &recent{capacity: capacity}
	r.bits, r.hashes = bloom.EstimateParameters(uint(capacity), errorRate*recentShare)
	return r
}

func (r *recent) has(id string) bool {
	generations := r.generations.Load()
	if generations == nil {
		return false
	}
	locations := bloom.Locations([]byte(id), r.hashes)
	return r.holds(generations[0], locations) || r.holds(generations[1], locations)
}

func (r *recent) holds(g generation, locations []uint64) bool {
	for _, location := range locations {
		bit := location % uint64(r.bits)
		if g == nil || g[bit/64].Load()&(1<<(bit%64)) == 0 {
			return false
		}
	}
	return true
}

func (r *recent) add(id string) {
	locations := bloom.Locations([]byte(id), r.hashes)
	r.mu.Lock()
	defer r.mu.Unlock()
	generations := r.generations.Load()
	if generations != nil && r.holds(generations[0], locations) {
		return
	}
	if generations == nil || r.count >= r.capacity {
		next := [2]generation{make(generation, r.bits/64+1)}
		if generations != nil {
			next[1] = generations[0]
		}
		generations, r.count = &next, 0
		r.generations.Store(generations)
	}
	for _, location := range locations {
		bit := location % uint64(r.bits)
		generations[0][bit/64].Or(1 << (bit % 64))
	}
	r.count++
}

// Set is the ids that a guard has been told of or has learned. It outlives
// configurations.
type Set struct {
	// They are kept apart, so that visitors cannot push out added ids.
	added, learned *recent
}

// Listed is the ids of a guard's sources. It outlives configurations with the
// same sources.
type Listed struct{ atomic.Pointer[listing] }

// listing is the result of one load. It never changes once it is built.
type listing struct {
	filter *bloom.BloomFilter
	items  int // the lines or URLs that gave an id
	count  int // the ids; one item can give several
}

// NewSet returns an empty set.
func NewSet(capacity int, errorRate float64) *Set {
	return &Set{added: newRecent(capacity, errorRate), learned: newRecent(capacity, errorRate)}
}

// Has reports whether an id may be in the set.
func (s *Set) Has(id string) bool { return s.learned.has(id) || s.added.has(id) }

// Add records an id that somebody has said exists.
func (s *Set) Add(id string) { s.added.add(id) }

// Learn records an id that the origin has served.
func (s *Set) Learn(id string) { s.learned.add(id) }
