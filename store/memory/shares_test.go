package memory

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

var pageBody = strings.Repeat("x", 10_000)

// visit requests a page of a host in a site block, stores it after a miss, and
// reports whether it was a hit.
func (s tested) visit(block, host string, page int) bool {
	id := fmt.Sprint(block, " ", host, " ", page)
	if e, _ := s.Lookup([]byte(id), nil, time.Now()); e != nil {
		return true
	}
	s.Put(s.page("/", pageBody, func(m *store.Meta) {
		m.Key = store.Key{ID: id, Host: host, URI: fmt.Sprint("/", page), Site: &store.Site{ID: block}}
	}))
	return false
}

// hits visits a host's first pages, and counts the hits.
func (s tested) hits(block, host string, pages int) (n int) {
	for page := range pages {
		hit := s.visit(block, host, page)
		if hit {
			n++
		}
	}
	return n
}

// settle lets otter's evictions and the balancing that they cause finish.
func (s tested) settle() {
	for range 3 {
		s.pages.CleanUp()
		s.balance()
	}
}

// flood makes more popular pages than the store can hold.
func (s tested) flood(block string) {
	for range 4 {
		s.hits(block, "large", 1500)
	}
	s.settle()
}

func TestSitesWithinTheirShareKeepTheirPages(t *testing.T) {
	for name, blockOf := range map[string]func(string) string{
		"site blocks": func(host string) string { return host }, "hosts of one block": func(string) string { return "block" },
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, 10e6)
			smallSites := func() (hits int) {
				for i := range 49 {
					hits += s.hits(blockOf(fmt.Sprint(i)), fmt.Sprint(i), 10)
				}
				return hits
			}
			smallSites()
			smallSites()
			s.flood(blockOf("large"))
			assert.Equal(t, 490, smallSites())
			assert.InDelta(t, 8.8e6, s.Usage().Bytes, 0.2e6)
		})
	}
}

func TestInventedHostsNeitherDiluteNorGrowWithoutBound(t *testing.T) {
	s := open(t, 10e6)
	// That is under a quarter, since the flood may count both by its name and among
	// the hosts that are past the limit.
	const pages = 170
	for range 2 {
		s.hits("block", "real", pages)
	}
	for i := range 5000 {
		s.visit("block", fmt.Sprint("invented", i), 0)
	}
	s.flood("block")
	assert.Equal(t, pages, s.hits("block", "real", pages))
	assert.LessOrEqual(t, s.shares.hosts, 10_000_000/bytesPerHost+1)
	assert.LessOrEqual(t, s.Usage().Bytes, pageBudget(10e6))
}

func TestReservedPagesYieldWhenTheShareShrinks(t *testing.T) {
	s := open(t, 10e6)
	s.hits("early", "early", 350)
	s.flood("large")
	require.Equal(t, 350, s.hits("early", "early", 350))
	for i := range 8 {
		s.hits(fmt.Sprint(i), "", 1)
	}
	s.flood("large")
	assert.Less(t, s.reservedBytes.Load(), int64(1.2e6))
	assert.Positive(t, s.reservedBytes.Load())
}

func TestReservedPagesAreReplacedAndPurged(t *testing.T) {
	s := open(t, 10e6)
	for i := range 100 {
		require.NoError(t, s.Put(s.page(fmt.Sprint("/", i), "old")))
	}
	s.flood("large")
	require.Positive(t, s.reservedBytes.Load())
	for i := range 100 {
		uri, e := fmt.Sprint("/", i), s.page(fmt.Sprint("/", i), "new")
		if i%2 == 0 {
			require.NoError(t, s.Put(e))
			require.Equal(t, "new", storetest.Read(t, s, uri, ""))
			s.remove(e)
		} else {
			require.True(t, s.Holds("example.com", uri))
			require.NoError(t, s.Purge(store.PurgeOfURL("example.com", uri)))
		}
		require.Empty(t, storetest.Read(t, s, uri, ""))
	}
	assert.Zero(t, s.reservedBytes.Load())
	assert.Equal(t, 1, s.shares.hosts)
}

func TestLoneSiteGetsAllTheMemoryAndTheHitRatioOfPlainOtter(t *testing.T) {
	const requests = 40_000
	s := open(t, 10e6)
	s.visit("block", "host", 0)
	s.settle() // so that its usage is the weight of one page
	plain := otter.Must(&otter.Options[int, bool]{
		MaximumWeight: uint64(pageBudget(10e6)),
		Weigher:       func(int, bool) uint32 { return uint32(s.Usage().Bytes) },
		Executor:      func(run func()) { run() },
	})
	pages, hits, plainHits := make([]int, requests), 0, 0
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 10, 50_000)
	for i := range pages {
		pages[i] = int(zipf.Uint64())
		if _, hit := plain.GetIfPresent(pages[i]); hit {
			plainHits++
		} else {
			plain.Set(pages[i], true)
		}
	}
	for _, page := range pages {
		hit := s.visit("block", "host", page)
		if hit {
			hits++
		}
	}
	s.settle()
	assert.Greater(t, hits, plainHits*95/100)
	assert.InDelta(t, pageBudget(10e6), s.Usage().Bytes, 20e3)
	assert.Zero(t, s.reservedBytes.Load())
}

func TestCountsBalanceAfterConcurrentUse(t *testing.T) {
	s := open(t, 2e6)
	var running sync.WaitGroup
	for worker := range 4 {
		running.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			for range 3000 {
				host := random.IntN(6)
				s.visit(fmt.Sprint(host%2), fmt.Sprint(host), random.IntN(1+host*host*host*3))
			}
		})
	}
	running.Wait()
	s.settle()
	assert.LessOrEqual(t, s.Usage().Bytes, pageBudget(2e6))
	require.NoError(t, s.Purge([]store.Purge{{Match: store.MatchAll}}))
	s.sweep()
	s.settle()
	assert.Equal(t, [2]int64{}, [2]int64{s.pageBytes.Load(), s.reservedBytes.Load()})
	assert.Empty(t, s.shares.sites)
}

func TestSizeFollowsResizeAndMemoryInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, 10e6)
		s.hits("", "", 500)
		s.Resize(20e6)
		require.Equal(t, 500, s.hits("", "", 1500))
		s.Account().Add(10e6)
		synctest.Wait()
		assert.InDelta(t, 6e6, s.Usage().Bytes, 0.4e6)
		s.Account().Add(-10e6)
		s.Resize(5e6)
		assert.InDelta(t, 4.5e6, s.Usage().Bytes, 20e3)
	})
}
