package e2e

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var soakFor = flag.Duration("soak", 0, "how long the soak test runs")

const soakPages = 200

// soak is three nodes in front of an origin whose every body says what it is.
type soak struct {
	t     *testing.T
	nodes []*rig.Caddy
	redis *servers.Redis
	site  string

	version [soakPages]atomic.Int64
	floor   [3][soakPages]atomic.Int64 // the oldest version that each node may serve
	failing atomic.Bool

	whole, failed, purges atomic.Int64
}

// Pages differ by their number: some are private, some vary, some are large.
func isPrivate(page int) bool { return page%10 == 0 }
func isVaried(page int) bool  { return page%10 == 1 }

func (s *soak) origin(w http.ResponseWriter, r *http.Request, _ string) {
	page, _ := strconv.Atoi(r.URL.Path[3:])
	who := r.Header.Get("Cookie") // with no cache headers, as WordPress does it
	if w.Header().Set("Connection", "close"); isPrivate(page) {
		w.Header().Set("Cache-Control", "private")
	} else if isVaried(page) {
		w.Header().Set("Vary", "X-Team")
	}
	if isPrivate(page) || isVaried(page) {
		who += r.Header.Get("X-Team")
	}
	text := fmt.Sprintf("%d %d [%s] ", page, s.version[page].Load(), who)
	text += strings.Repeat(text, []int{1, 100, 3000, 20_000}[page%7%4])
	body := fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) + text
	rig.SetFields(w.Header(), []string{"Content-Type: text/plain", fmt.Sprint("Cache-Tag: t", page)})
	if page%2 == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	fault := rand.IntN(3)
	if s.failing.Load() && fault == 0 {
		w.Header().Del("Content-Length")
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	rig.Flushed(rig.More(body[:len(body)/2]))(w, r, "")
	if <-time.After(rand.N(12 * time.Millisecond)); s.failing.Load() && fault == 1 {
		rig.Drop(w, r, "")
	}
	rig.More(body[len(body)/2:])(w, r, "")
}

func (s *soak) visit(random *rand.Rand) {
	node, page := random.IntN(3), min(random.IntN(soakPages), random.IntN(soakPages))
	team, who := fmt.Sprint("team", random.IntN(3)), ""
	lines := []string{"X-Team: " + team, "Accept-Encoding: " + []string{"", "gzip", "br", "zstd"}[random.IntN(4)]}
	if random.IntN(8) == 0 {
		who = fmt.Sprint("session=", random.Uint32())
		lines = append(lines, "Cookie: "+who)
	}
	if isPrivate(page) || isVaried(page) {
		who += team
	}
	patience := servers.Patience
	if random.IntN(10) == 0 {
		patience = time.Duration(random.IntN(15)) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	least, start := s.floor[node][page].Load(), time.Now()
	r := s.nodes[node].Do(ctx, "GET", fmt.Sprint("/p/", page), "", lines...)
	if r.Err != nil || r.Status >= 500 {
		assert.Less(s.t, time.Since(start), servers.Patience, "a request hung")
		s.failed.Add(1)
		return
	}
	s.whole.Add(1)
	var sum uint32
	var gotPage int
	var version int64
	var gotWho string
	body := r.Plain()
	_, err := fmt.Sscanf(body, "%08x%d %d %s", &sum, &gotPage, &version, &gotWho)
	if err != nil || sum != crc32.ChecksumIEEE([]byte(body[8:])) || gotPage != page || gotWho != "["+who+"]" || version < least {
		s.t.Errorf("page %d for [%s], at least version %d: got %d %.60q of %d bytes (%s)", page, who, least, r.Status, body, len(body), r.CacheStatus())
	}
}

// purge raises the floor of each node that is known to have heard.
func (s *soak) purge(random *rand.Rand) {
	first, page := random.IntN(3), min(random.IntN(soakPages), random.IntN(soakPages))
	version := s.version[page].Add(1)
	request := fmt.Sprintf([]string{`{"urls": ["/p/%d"]}`, `{"tags": ["t%d"]}`, `{"prefixes": ["/p/%d"]}`}[random.IntN(3)], page)
	for i := range 3 {
		node := (first + i) % 3
		r := s.nodes[node].Admin.Send("POST", "/cache/purge", request)
		pending := strings.Contains(r.Body, "pending")
		if r.Status != 200 || pending && i > 0 {
			return
		}
		s.floor[node][page].Store(version)
		if s.purges.Add(1); pending {
			return
		}
		request = `{"tags": ["barrier"]}` // the log is applied in order
	}
}

func (s *soak) disturb(random *rand.Rand) {
	lasting := time.Duration(200+random.IntN(2500)) * time.Millisecond
	switch random.IntN(4) {
	case 0:
		s.failing.Store(true)
		defer s.failing.Store(false)
	case 1:
		s.redis.Freeze()
		defer s.redis.Thaw()
	case 2:
		assert.NoError(s.t, s.nodes[random.IntN(3)].Reload(s.site))
	}
	<-time.After(lasting)
}

func (s *soak) run(seed uint64, d time.Duration) {
	var workers sync.WaitGroup
	deadline := time.Now().Add(d)
	pausing := func(random *rand.Rand) {
		s.purge(random)
		<-time.After(30 * time.Millisecond)
	}
	for i, work := range append(slices.Repeat([]func(*rand.Rand){s.visit}, 16), pausing, s.disturb) {
		workers.Go(func() {
			for random := rand.New(rand.NewPCG(seed, uint64(i))); time.Now().Before(deadline) && !s.t.Failed(); {
				work(random)
			}
		})
	}
	workers.Wait()
}

// atRest returns a node's goroutines and live heap once its fetches have ended.
func (s *soak) atRest(node *rig.Caddy) (goroutines, heap float64) {
	node.Transport.CloseIdleConnections()
	node.AwaitRedis(true)
	servers.Until(s.t, "the node is idle", func() bool {
		dump := node.Admin.Get("/debug/pprof/goroutine?debug=1").Body
		return node.Stats().Stores[0].InFlightBytes == 0 && !strings.Contains(dump, "breakwater.(") && !strings.Contains(dump, "internal/spool")
	})
	node.Admin.Get("/debug/pprof/heap?gc=1")
	node.Admin.Get("/debug/pprof/heap?gc=1")
	metrics := node.Admin.Get("/metrics").Body
	goroutines, _ = strconv.ParseFloat(find(s.t, `\ngo_goroutines (\S+)`, metrics), 64)
	heap, _ = strconv.ParseFloat(find(s.t, `\ngo_memstats_heap_alloc_bytes (\S+)`, metrics), 64)
	return goroutines, heap
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("give -soak to run it")
	}
	const options = "ttl 2s; max_size 8MB; max_object_size 400KB; lock_age 1s; fetch_timeout 5s"
	s := &soak{t: t, redis: servers.StartRedis(t, "maxmemory 6mb", "maxmemory-policy allkeys-lru")}
	s.site = fleetSite(s.redis.URL(), options)
	_, s.nodes = startFleet(t, 3, s.redis.URL(), options, s.origin)

	s.run(1, *soakFor/5)
	var goroutines, heap [3]float64
	for i, node := range s.nodes {
		goroutines[i], heap[i] = s.atRest(node)
	}
	s.run(2, *soakFor*4/5)
	for i, node := range s.nodes {
		goroutinesNow, heapNow := s.atRest(node)
		t.Logf("node %d: goroutines %.0f then %.0f, heap %.0f then %.0f MB, %v", i, goroutines[i], goroutinesNow, heap[i]/1e6, heapNow/1e6, node.Stats().Outcomes)
		assert.LessOrEqual(t, goroutinesNow, goroutines[i]+10)
		assert.Less(t, heapNow, heap[i]+12e6, "more than max_size and the purge log explain")
	}
	t.Logf("%d whole responses, %d cancelled or failed, %d purges", s.whole.Load(), s.failed.Load(), s.purges.Load())
	require.Greater(t, s.whole.Load(), s.failed.Load())
}
