package stats

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

var hit = &outcome.Outcome{Status: outcome.Hit}

func TestNotesKeepTheLastReason(t *testing.T) {
	var notes Notes
	notes.Set("a.test", "/", outcome.Private)
	notes.Set("a.test", "/", outcome.NoStore)
	reason, _ := notes.Get("a.test", "/")
	assert.Equal(t, outcome.NoStore, reason)
	_, known := notes.Get("b.test", "/")
	assert.False(t, known)
	notes.Clear()
	_, known = notes.Get("a.test", "/")
	assert.False(t, known)
}

func TestAdderLosesNothing(t *testing.T) {
	var plain, striped Adder
	striped.stripes.Store(new([stripeCount]stripe))
	var adding sync.WaitGroup
	for range 8 {
		adding.Go(func() {
			for range 10_000 {
				plain.Add(3)
				striped.Add(3)
			}
		})
	}
	adding.Wait()
	assert.EqualValues(t, 240_000, plain.Load())
	assert.EqualValues(t, 240_000, striped.Load())
}

func TestLatencyFollowsTheOrigin(t *testing.T) {
	var tally Tally
	require.Nil(t, tally.Latency())
	now := time.Now()
	for i := range 100 {
		tally.Answered(http.StatusOK, false, time.Duration(i+1)*10*time.Millisecond, now)
	}
	assert.InEpsilon(t, .5, tally.Latency().Median, .1)
	assert.InEpsilon(t, .95, tally.Latency().P95, .1)
	tally.Answered(http.StatusOK, false, 20*time.Second, now.Add(5*time.Minute))
	assert.InEpsilon(t, 20, tally.Latency().Median, .1)
}

func ask(sites *Sites, host string, times int) {
	for range times {
		sites.Of(host).Count(hit, false)
	}
}

func TestInventedHostsPushOutNoSite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sites Sites
		sites.Name([]string{"named.test", "idle.test"})
		ask(&sites, "named.test", 1)
		ask(&sites, "early.test", 1)
		const flood = 3 * maxUnnamed
		for i := range flood {
			ask(&sites, fmt.Sprint(i, ".invented.test"), 1)
			if i%500 == 0 && i > maxUnnamed {
				ask(&sites, "late.test", 1)
			}
		}
		var total uint64
		for _, site := range sites.All() {
			total += site.Requests()
		}
		assert.EqualValues(t, flood+2+31, total, "the hosts that gave way count as others")
		assert.Len(t, sites.All(), maxUnnamed+3)
		for host, requests := range map[string]int{"named.test": 1, "idle.test": 0, "early.test": 1, "late.test": 31} {
			assert.EqualValues(t, requests, sites.Find(host).Requests(), host)
		}

		time.Sleep(idleFor)
		for i := range maxUnnamed {
			ask(&sites, fmt.Sprint(i, ".new.test"), 2)
		}
		assert.Nil(t, sites.Find("7.invented.test"), "an idle host gives way")
		assert.NotNil(t, sites.Find("idle.test"), "unless it is named")
	})
}

func TestSitesKeepTheirCountsAcrossConfigs(t *testing.T) {
	var sites Sites
	sites.Name([]string{"a.test", "unvisited.test"})
	ask(&sites, "a.test", 2)
	ask(&sites, "b.test", 3)
	sites.Name([]string{"b.test", "b.test"})
	assert.Len(t, sites.All(), 2)
	assert.EqualValues(t, 2, sites.Find("a.test").Requests())
	assert.EqualValues(t, 3, sites.Find("b.test").Requests())
}

func TestShortcutLeadsOnlyToItsOwnLivingSite(t *testing.T) {
	var sites Sites
	var shortcut Shortcut
	sites.Name([]string{"a.test"})
	assert.Same(t, sites.Find("a.test"), sites.OfHeader("A.test:80", &shortcut))
	assert.Same(t, sites.Of("b.test"), sites.OfHeader("b.test", &shortcut))
	sites.Name(nil)
	sites.OfHeader("A.test:80", &shortcut).Count(hit, false)
	assert.EqualValues(t, 1, sites.Find("a.test").Requests())
}

// BenchmarkCountHit is all the counting that a hit does, on every core at once.
func BenchmarkCountHit(b *testing.B) {
	for _, count := range []int{1, 5000} {
		b.Run(fmt.Sprint(count, " sites"), func(b *testing.B) {
			var sites Sites
			var total Tally
			hosts, blocks := make([]string, count), make([]*Counters, count)
			for i := range hosts {
				hosts[i], blocks[i] = fmt.Sprintf("site%d.example.com", i), New("bench")
			}
			sites.Name(hosts)
			b.ReportAllocs()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i = (i + 7919) % count {
					for _, tally := range [...]*Tally{&blocks[i].Tally, sites.OfHeader(hosts[i], &blocks[i].UsualSite), &total} {
						tally.Count(hit, false)
					}
					blocks[i].BodyBytes.Add(1000)
				}
			})
		})
	}
}
