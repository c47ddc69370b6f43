package spool

import (
	"sync"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// tinyBody is the size up to which a body is kept however much slow clients
	// hold. Relaying it instead would take about as much memory.
	tinyBody = 64 << 10
	// ordinaryBody is the size up to which a body may go over the limits by a
	// margin, so that large downloads cannot keep ordinary pages out.
	ordinaryBody = 1 << 20
)

// Budget bounds the bytes that all bodies in flight hold together. One site can
// take all of it but the room for one body of the largest size.
type Budget struct {
	account *store.Account // may be nil
	limit   atomic.Int64
	used    atomic.Int64

	mu       sync.Mutex
	arriving int64            // the part of used that is in kept, unfinished bodies
	sites    map[string]int64 // used by site, without the sites that use nothing
}

// NewBudget returns a budget whose bytes come out of a cache's size. It has no room
// until SetLimit or AtLeast is called.
func NewBudget(account *store.Account) *Budget { return &Budget{account: account} }

// SetLimit sets the budget to n bytes.
func (b *Budget) SetLimit(n int64) { b.limit.Store(n) }

// AtLeast raises the budget to n bytes, if it is less.
func (b *Budget) AtLeast(n int64) { b.limit.Store(max(n, b.limit.Load())) }

// Used is the bytes held now.
func (b *Budget) Used() int64 { return b.used.Load() }

// pressure is the bytes that count against the limit. They include evicted bodies
// that clients are still reading.
func (b *Budget) pressure() int64 {
	if b.account == nil {
		return b.Used()
	}
	return b.account.Outside()
}

func (b *Budget) fits(n int64) bool { return b.pressure()+n <= b.limit.Load() }
func (b *Budget) exhausted() bool   { return !b.fits(0) }
func (b *Budget) ample() bool       { return b.fits(b.limit.Load() / 2) }

// reserve takes n more bytes for a kept body, which will then have total.
func (b *Budget) reserve(opts *Options, n, total int64) bool {
	// A body that no client could be sent from memory is not worth keeping.
	if !b.account.CanHold(total) {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	limit := b.limit.Load()
	siteLimit, used, siteUsed := max(limit-opts.Limit, opts.Limit), b.pressure(), b.sites[opts.Site]
	if total <= ordinaryBody {
		limit, siteLimit = limit+limit/4, siteLimit+limit/8
	}
	if total <= tinyBody {
		used, siteUsed = b.arriving, 0
	}
	if used+n > limit || siteUsed+n > siteLimit {
		return false
	}
	b.count(opts.Site, n, 0)
	return true
}

// move changes a site's counts of arriving bytes and of those held for readers,
// whatever the limits are.
func (b *Budget) move(site string, arriving, heldForReaders int64) {
	if arriving == 0 && heldForReaders == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count(site, arriving, heldForReaders)
}

func (b *Budget) count(site string, arriving, heldForReaders int64) {
	if b.sites == nil {
		b.sites = map[string]int64{}
	}
	n := arriving + heldForReaders
	b.arriving += arriving
	b.sites[site] += n
	if b.sites[site] == 0 {
		delete(b.sites, site)
	}
	b.used.Add(n)
	b.account.Add(n)
}
