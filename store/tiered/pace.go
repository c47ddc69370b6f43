package tiered

import (
	"hash/maphash"
	"maps"
	"sync"
	"time"
)

const (
	// writeBurst is how many writes to a stored URL remove it at once. The
	// allowance grows back by one in each writeInterval.
	writeBurst    = 100
	writeInterval = time.Second
	maxPacedURLs  = 1 << 16
)

// writes paces the invalidations of all caches, so that one bound holds for the process.
var writes = pacer{seed: maphash.MakeSeed(), spent: map[uint64]time.Time{}, floods: map[uint64]bool{}}

// pacer keeps a flood of writes from keeping a page uncached. Many applications
// answer 200 to anybody's POST, so a write need not have changed anything.
//
// While a URL is flooded it is expired once in each writeInterval, and so served
// during its refreshes. It is removed when the flood ends.
type pacer struct {
	seed maphash.Seed

	mu     sync.Mutex
	spent  map[uint64]time.Time // by URL: when its allowance will be whole again
	floods map[uint64]bool      // by URL: whether a write has come since the last purge
}

func (p *pacer) hash(c *Cache, host, uri string) uint64 {
	type url struct {
		cache     *Cache
		host, uri string
	}
	return maphash.Comparable(p.seed, url{c, host, uri})
}

// pace calls purge for a write, now or later. A write to a URL that is not held
// costs no fetch, so it uses none of the allowance.
func (p *pacer) pace(url uint64, held bool, purge func(soft bool)) {
	p.mu.Lock()
	_, flooded := p.floods[url]
	begins := false
	if flooded {
		p.floods[url] = true
	} else if held {
		begins = p.spend(url, time.Now())
	}
	p.mu.Unlock()
	if !flooded {
		purge(begins)
	}
	if begins {
		time.AfterFunc(writeInterval, func() { p.tick(url, purge) })
	}
}

// spend counts a write, and reports whether it begins a flood.
func (p *pacer) spend(url uint64, now time.Time) (begins bool) {
	debt := max(p.spent[url].Sub(now), 0)
	if debt > (writeBurst-1)*writeInterval && len(p.floods) < maxPacedURLs {
		p.floods[url] = false
		return true
	}
	if len(p.spent) >= maxPacedURLs {
		// Those with the largest debts stay, so that writes to other URLs do not clear them.
		maps.DeleteFunc(p.spent, func(_ uint64, whole time.Time) bool { return whole.Sub(now) < writeBurst/2*writeInterval })
		if len(p.spent) > maxPacedURLs/2 {
			clear(p.spent)
		}
	}
	p.spent[url] = now.Add(debt + writeInterval)
	return false
}

func (p *pacer) tick(url uint64, purge func(soft bool)) {
	p.mu.Lock()
	goesOn := p.floods[url]
	p.floods[url] = false
	if !goesOn {
		delete(p.floods, url)
	}
	p.mu.Unlock()
	purge(goesOn)
	if goesOn {
		time.AfterFunc(writeInterval, func() { p.tick(url, purge) })
	}
}
