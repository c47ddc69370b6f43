package ids

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// requester returns the nth client asking for a URI.
func requester(n int, uri string) Requester {
	u, _ := url.Parse(uri)
	address := netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
	return Requester{netip.PrefixFrom(address, 32), traffic.ShapeOf("GET", u)}
}

func borrow(a *Allowance, who Requester) error {
	return a.Borrow(context.Background(), who, time.Minute, func() bool { return false })
}

func TestOneClientWithOneShapeGetsTheBurstAndThenTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, who := NewAllowance(5), requester(1, "/a")
		for range burst {
			require.NoError(t, borrow(a, who))
		}
		results := make(chan error, 10)
		for range 10 {
			go func() { results <- borrow(a, who) }()
		}
		synctest.Wait()
		require.Empty(t, results, "while tokens are only on loan, others wait")
		a.Settle(who, Undecided)
		require.NoError(t, <-results)
		for range burst {
			a.Settle(who, Missed)
		}
		for range 9 {
			require.ErrorIs(t, <-results, ErrSpent)
		}
		time.Sleep(time.Second)
		for range 5 {
			require.NoError(t, borrow(a, who))
			a.Settle(who, Missed)
		}
		assert.ErrorIs(t, borrow(a, who), ErrSpent)
	})
}

func TestWaitersLeaveWithoutATokenAndBlockNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, who := NewAllowance(5), requester(1, "/a")
		for range burst {
			require.NoError(t, borrow(a, who))
		}
		require.ErrorIs(t, borrow(a, who), context.DeadlineExceeded)
		var learned atomic.Bool
		result := make(chan error)
		go func() { result <- a.Borrow(t.Context(), who, time.Minute, learned.Load) }()
		synctest.Wait()

		visitor := requester(2, "/b")
		require.NoError(t, borrow(a, visitor))
		learned.Store(true)
		a.Settle(visitor, Found)
		require.ErrorIs(t, <-result, ErrKnown)
		assert.Equal(t, burst, a.lent)
	})
}

// tally counts the requests of one kind in a simulation.
type tally struct{ sent, passed atomic.Int64 }

func (c *tally) share() float64 { return float64(c.passed.Load()) / float64(c.sent.Load()) }

// simulation is five minutes of 50 absent ids a second, beside visitors, on an
// origin that answers in 80 ms.
type simulation struct {
	flood tally
	// assets are scripts that strangers ask for, 40 at once. The others are new
	// posts, asked for by strangers and by readers who were served a page before.
	assets, strangers, readers tally
}

const simulatedSeconds = 300

func (s *simulation) run(addresses int, uri func(*rand.Rand) string) {
	a, random := NewAllowance(5), rand.New(rand.NewPCG(1, 2))
	var requests sync.WaitGroup
	send := func(count *tally, who Requester, result Result) {
		count.sent.Add(1)
		requests.Go(func() {
			if err := borrow(a, who); err == nil {
				count.passed.Add(1)
				time.Sleep(80 * time.Millisecond)
				a.Settle(who, result)
			}
		})
	}
	visitors := 1 << 30
	visitor := func(uri string) Requester {
		visitors++
		return requester(visitors, uri)
	}
	for tick := range 50 * simulatedSeconds {
		send(&s.flood, requester(random.IntN(addresses), uri(random)), Missed)
		if tick%100 == 99 {
			browser := visitor("/wp-includes/js/a.js?ver=1")
			for range 40 {
				send(&s.assets, browser, Found)
			}
			send(&s.strangers, visitor("/new-post/"), Found)
			reader := visitor("/new-post/")
			a.Credit(reader.Client)
			send(&s.readers, reader, Found)
		}
		time.Sleep(20 * time.Millisecond)
	}
	requests.Wait()
}

func TestVisitorsGetThroughFloods(t *testing.T) {
	slugs := func(r *rand.Rand) string { return fmt.Sprintf("/%x/", r.Uint32()) }
	anyShape := func(r *rand.Rand) string {
		return fmt.Sprintf([]string{"/a.%x", "/%x/a", "/a?%x=1"}[r.IntN(3)], r.Uint32())
	}
	for _, flood := range []struct {
		name      string
		addresses int
		uri       func(*rand.Rand) string
		burst     int
		strangers float64 // the least share of them that get a new post
	}{
		{"slugs from one address", 1, slugs, 50, 1},
		{"slugs from 2,000 addresses", 2000, slugs, 80, 0.6},
		{"slugs from ever new addresses", 1 << 30, slugs, 80, 0},
		{"any shape from one address", 1, anyShape, 80, 1},
		{"any shape from 2,000 addresses", 2000, anyShape, 110, 0.9},
		{"any shape from ever new addresses", 1 << 30, anyShape, 110, 0.9},
	} {
		t.Run(flood.name, func(t *testing.T) {
			var s simulation
			synctest.Test(t, func(*testing.T) { s.run(flood.addresses, flood.uri) })
			t.Logf("%d of the flood passed, %.3f of assets, %.3f of strangers, %.3f of readers",
				s.flood.passed.Load(), s.assets.share(), s.strangers.share(), s.readers.share())
			// A sketch's collisions can raise a few of the flood by a rank or two.
			assert.InDelta(t, flood.burst+5*simulatedSeconds, s.flood.passed.Load(), 25)
			assert.GreaterOrEqual(t, s.assets.share(), 0.99)
			assert.GreaterOrEqual(t, s.strangers.share(), flood.strangers)
			assert.EqualValues(t, 1, s.readers.share())
		})
	}
}

func TestFloodOfProvenClientsKeepsToTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, passed := NewAllowance(5), 0
		for i := range 5000 { // each client first finds a real page in its shape
			who := requester(i, fmt.Sprint("/a.", i))
			a.Credit(who.Client)
			for _, result := range []Result{Found, Missed} {
				if err := borrow(a, who); err == nil {
					a.Settle(who, result)
					passed += map[Result]int{Missed: 1}[result]
				}
			}
			time.Sleep(20 * time.Millisecond)
		}
		assert.LessOrEqual(t, passed, 170+5*100)
	})
}

func TestAMillionClientsAndShapesTakeNoMoreMemory(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		before, a, reader := heap(), NewAllowance(5), requester(1<<30, "/new-post/")
		a.Credit(reader.Client)
		who := requester(0, "/")
		for i := range 1_000_000 {
			who.Client, who.Shape = netip.PrefixFrom(who.Client.Addr().Next(), 32), traffic.Shape(fmt.Sprint(i))
			if err := borrow(a, who); err == nil {
				a.Settle(who, Missed)
			}
		}
		assert.Less(t, heap()-before, 1<<20)
		assert.NoError(t, borrow(a, reader))
	})
}
