package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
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
	links []*servers.Link // from each node to Redis
	redis *servers.Redis

	version [soakPages]atomic.Int64
	// The oldest version that each node may serve. That of its own purges always
	// holds. That of the fleet's gives way while the origin fails, since the node
	// may only know that it has missed some purge.
	ownFloor, fleetFloor [3][soakPages]atomic.Int64
	failing              atomic.Bool

	// Only the goroutine that purges uses these.
	sent    [soakPages]int64    // the latest version whose purge Redis has taken
	pending [3][soakPages]int64 // and the latest that each node has promised to send

	whole, failed, purges, postponed, stoodIn atomic.Int64
	faults                                    map[string]int
	deck                                      []string // the faults still to come in this round
}

const (
	soakOptions = "ttl 2s; max_size 8MB; max_object_size 400KB; lock_age 1s; fetch_timeout 5s; disk DIR/disk { max_size 64MB }; " +
		"credentials per_user; post /p/*; graphql /graphql; ignore_query signature { forward }; bloom /p/* { pattern ^/p/[0-9]+$; probe 1000 }"
	soakGlobal = "servers { listener_wrappers { batch_writes; tls } }"
)

func (s *soak) site(node int) string { return fleetSite("redis://"+s.links[node].Address, soakOptions) }

// Pages differ by their number: some are private, some vary, some are large.
func isPrivate(page int) bool { return page%10 == 0 }
func isVaried(page int) bool  { return page%10 == 1 }

func (s *soak) origin(w http.ResponseWriter, r *http.Request, _ string) {
	if r.URL.Path == "/graphql" {
		rig.Body(200, fmt.Sprintf(`{"data":{"me":%q}}`, r.Header.Get("Cookie")), "Content-Type: application/json", "Connection: close")(w, r, "")
		return
	}
	page, _ := strconv.Atoi(r.URL.Path[3:])
	who := r.Header.Get("Cookie") // with no cache headers, as WordPress does it
	w.Header().Set("Connection", "close")
	if isPrivate(page) {
		w.Header().Set("Cache-Control", "private")
	} else if isVaried(page) {
		w.Header().Set("Vary", "X-Team")
	} else if page%3 != 0 {
		w.Header().Set("Cache-Control", "max-age=3600") // so that expiry hides no lost purge
	}
	if isPrivate(page) || isVaried(page) {
		who += r.Header.Get("X-Team")
	}
	if page%4 == 0 {
		w.Header().Set("No-Vary-Search", `params=("ref")`)
	}
	sent, _ := io.ReadAll(r.Body) // a short body shows as another visitor's page
	who += string(sent)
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
	<-time.After(rand.N(12 * time.Millisecond))
	if s.failing.Load() && fault == 1 {
		rig.Drop(w, r, "")
	}
	rig.More(body[len(body)/2:])(w, r, "")
}

var originFailed = regexp.MustCompile(`detail=(origin-error|incomplete|lock-timeout|overloaded)`)

func (s *soak) visit(random *rand.Rand) {
	node, page := random.IntN(3), min(random.IntN(soakPages), random.IntN(soakPages))
	team, who := fmt.Sprint("team", random.IntN(3)), ""
	lines := []string{"X-Team: " + team, "Accept-Encoding: " + []string{"", "gzip", "br", "zstd"}[random.IntN(4)]}
	if random.IntN(8) == 0 {
		who = fmt.Sprint("session=", random.IntN(1<<random.IntN(20))) // some come back, and most do not
		lines = append(lines, "Cookie: "+who)
	}
	if random.IntN(20) == 0 {
		s.askGraphQL(node, random, who, lines)
		return
	}
	if isPrivate(page) || isVaried(page) {
		who += team
	}
	method, path, sent := "GET", fmt.Sprint("/p/", page), ""
	if random.IntN(10) == 0 {
		method, sent = []string{"POST", "QUERY"}[random.IntN(2)], fmt.Sprint("body", random.IntN(2))
		who += sent
	}
	if random.IntN(10) == 0 {
		path += fmt.Sprint("?signature=", random.Uint32())
	} else if page%4 == 0 && random.IntN(3) == 0 {
		path += fmt.Sprint("?ref=", random.Uint32())
	}
	patience := servers.Patience
	if random.IntN(10) == 0 {
		patience = time.Duration(random.IntN(15)) * time.Millisecond
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	own, least, start := s.ownFloor[node][page].Load(), s.fleetFloor[node][page].Load(), time.Now()
	r := s.nodes[node].Do(ctx, method, path, sent, lines...)
	if r.Err != nil || r.Status >= 500 {
		assert.Less(s.t, time.Since(start), servers.Patience, "a request hung")
		s.failed.Add(1)
		if errors.Is(r.Err, syscall.ECONNREFUSED) {
			<-time.After(50 * time.Millisecond) // the node is restarting
		}
		return
	}
	s.whole.Add(1)
	var sum uint32
	var gotPage int
	var version int64
	var gotWho string
	body := r.Plain()
	_, err := fmt.Sscanf(body, "%08x%d %d %s", &sum, &gotPage, &version, &gotWho)
	if version < least && originFailed.MatchString(r.CacheStatus()) {
		s.stoodIn.Add(1)
		least = 0
	}
	least = max(least, own)
	if err != nil || sum != crc32.ChecksumIEEE([]byte(body[8:])) || gotPage != page || gotWho != "["+who+"]" || version < least {
		s.t.Errorf("page %d for [%s], at least version %d: got %d %.60q of %d bytes (%s)", page, who, least, r.Status, body, len(body), r.CacheStatus())
	}
}

// askGraphQL sends a query or a mutation, which drops the user's entries.
func (s *soak) askGraphQL(node int, random *rand.Rand, who string, lines []string) {
	body := fmt.Sprintf(`{"query":"%s { me }"}`, []string{"query", "query", "mutation"}[random.IntN(3)])
	r := s.nodes[node].Send("POST", "/graphql", body, append(lines, "Content-Type: application/json")...)
	if r.Err == nil && r.Status == http.StatusOK {
		assert.Equal(s.t, fmt.Sprintf(`{"data":{"me":%q}}`, who), r.Plain())
	}
}

// purge changes a page, and purges it on one node.
func (s *soak) purge(random *rand.Rand) {
	node, page := random.IntN(3), min(random.IntN(soakPages), random.IntN(soakPages))
	version := s.version[page].Add(1)
	request := fmt.Sprintf([]string{`{"urls": ["/p/%d"]}`, `{"tags": ["t%d"]}`, `{"prefixes": ["/p/%d"]}`}[random.IntN(3)], page)
	r := s.nodes[node].Admin.Send("POST", "/cache/purge", request)
	if r.Status != 200 || r.Err != nil {
		return
	}
	s.ownFloor[node][page].Store(version)
	s.purges.Add(1)
	if strings.Contains(r.Body, "pending") {
		s.pending[node][page] = version
		s.postponed.Add(1)
	} else {
		s.sent[page] = version
	}
}

// raiseFloor holds a node to all the purges that Redis has taken, if it is in touch
// with Redis. A purge is the barrier, since the log is applied in order.
func (s *soak) raiseFloor(node int) {
	admin := s.nodes[node].Admin
	if !strings.Contains(admin.Get("/cache/stats").Body, `"pending_purges":0`) {
		return
	}
	for page, version := range s.pending[node] {
		s.sent[page] = max(s.sent[page], version)
	}
	r := admin.Send("POST", "/cache/purge", `{"tags": ["barrier"]}`)
	if r.Status != 200 || r.Err != nil || strings.Contains(r.Body, "pending") {
		return
	}
	for page, version := range s.sent {
		s.fleetFloor[node][page].Store(version)
	}
}

// restart kills a node and starts it again. Node 0 is spared, so that its leaks add up.
func (s *soak) restart(node int) {
	c := s.nodes[node]
	c.Process.Kill()
	c.Spawn(s.site(node))
}

// disturb causes one fault. They come in rounds, so that a short run has them all.
func (s *soak) disturb(random *rand.Rand) {
	node := random.IntN(3)
	link := s.links[node]
	pause := func() { <-time.After(time.Duration(200+random.IntN(1000)) * time.Millisecond) }
	do := func(args ...any) func() { return func() { s.redis.Do(args...) } }
	fail, heal := func() { s.failing.Store(true) }, func() { s.failing.Store(false) }
	evict, flush := do("DEL", "breakwater:{log}"), do("FLUSHALL")
	faults := map[string][]func(){
		"origin fails":             {fail, pause, heal},
		"Redis freezes":            {s.redis.Freeze, pause, pause, s.redis.Thaw},
		"Redis restarts":           {link.Cut, pause, s.redis.Kill, func() { s.redis.Start() }, link.Mend},
		"Redis is flushed":         {flush},
		"log is evicted":           {evict},
		"reload":                   {func() { assert.NoError(s.t, s.nodes[node].Reload(s.site(node))) }},
		"restart":                  {func() { s.restart(1 + node%2) }},
		"link is cut":              {link.Cut, pause, link.Mend},
		"link falls silent":        {link.Silence, pause, pause, evict, link.Mend},
		"cut, and a flush":         {link.Cut, pause, flush, link.Mend},
		"cut, and a restart":       {s.links[1].Cut, pause, func() { s.restart(1) }, s.links[1].Mend},
		"cut, eviction and errors": {link.Cut, pause, evict, fail, link.Mend, pause, heal},
	}
	if len(s.deck) == 0 {
		s.deck = slices.Sorted(maps.Keys(faults))
		random.Shuffle(len(s.deck), reflect.Swapper(s.deck))
	}
	name := s.deck[0]
	s.deck = s.deck[1:]
	s.faults[name]++
	for _, step := range faults[name] {
		step()
	}
	pause()
}

func (s *soak) run(seed uint64, d time.Duration) {
	var workers sync.WaitGroup
	deadline := time.Now().Add(d)
	pausing := func(random *rand.Rand) {
		s.purge(random)
		s.raiseFloor(random.IntN(3))
		<-time.After(10 * time.Millisecond)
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
	s := &soak{t: t, redis: servers.StartRedis(t, "maxmemory 6mb", "maxmemory-policy allkeys-lru"), faults: map[string]int{}}
	origin := rig.NewOrigin(t)
	origin.Script(s.origin)
	for node := range 3 {
		s.links = append(s.links, servers.NewLink(t, s.redis.Address(), 0))
		c := newNode(t, origin)
		c.Global = soakGlobal
		s.nodes = append(s.nodes, c.Spawn(s.site(node)))
		s.nodes[node].AwaitRedis(true)
	}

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
	t.Logf("%d whole responses, %d cancelled or failed, %d purges (%d pending), %d doubted pages in place of errors",
		s.whole.Load(), s.failed.Load(), s.purges.Load(), s.postponed.Load(), s.stoodIn.Load())
	t.Log("faults:", s.faults)
	require.Greater(t, s.whole.Load(), s.failed.Load())
}
