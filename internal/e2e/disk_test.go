package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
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

var (
	kills    = flag.Int("kills", 3, "how often TestDiskSurvivesKills kills Caddy")
	killSeed = flag.Uint64("kill-seed", 1, "the seed of TestDiskSurvivesKills")
)

// respawn kills a Caddy and starts it again.
func respawn(t *testing.T, c *rig.Caddy, site string) {
	c.Process.Kill()
	require.NotContains(t, c.Log(), "starts empty")
	c.Spawn(site)
}

const (
	purgedPages = 200
	purgeGroups = 20
	// durableAfter is how long before a kill a page must have been stored to survive it.
	durableAfter = 2 * time.Second
)

// killWorld is what the origin has said, and what has been purged since.
type killWorld struct {
	t *testing.T
	c *rig.Caddy

	versions, purgedUpTo [purgedPages]atomic.Int64
	reads, hits, purges  atomic.Int64
	lasting              map[string]time.Time // the pages that are never purged, and when they were stored
}

// versioned is a body that shows whether it is whole. Some are sent from their files.
func versioned(page int, version int64) string {
	return strings.Repeat(fmt.Sprintf("%d %d\n", page, version), 1+page*page%7*5000)
}

func pagePath(page int) string { return fmt.Sprintf("/g%d/%d", page%purgeGroups, page) }

func (w *killWorld) answer(rw http.ResponseWriter, r *http.Request, version string) {
	var group, page int
	if _, err := fmt.Sscanf(r.URL.Path, "/g%d/%d", &group, &page); err != nil || r.Method != http.MethodGet {
		rig.Body(200, r.URL.Path)(rw, r, version)
		return
	}
	rig.Body(200, versioned(page, w.versions[page].Add(1)), fmt.Sprint("Surrogate-Key: t", group))(rw, r, version)
}

func (w *killWorld) read(page int) {
	purgedUpTo := w.purgedUpTo[page].Load()
	r := w.c.Get(pagePath(page))
	if r.Err != nil { // it was killed
		return
	}
	var version int64
	_, _ = fmt.Sscanf(r.Body, "%d %d", new(int), &version) // the comparison reports any fault
	assert.True(w.t, r.Body == versioned(page, version), "page %d is torn: %d, %s", page, r.Status, r.CacheStatus())
	assert.Greater(w.t, version, purgedUpTo, "page %d came back: %s", page, r.CacheStatus())
	w.reads.Add(1)
	if strings.Contains(r.CacheStatus(), "hit") {
		w.hits.Add(1)
	}
}

func (w *killWorld) purge(random *rand.Rand) {
	page, kind := random.IntN(purgedPages), random.IntN(10)
	covered := map[int]int64{page: w.versions[page].Load()}
	for other := page % purgeGroups; kind < 2 && other < purgedPages; other += purgeGroups {
		covered[other] = w.versions[other].Load()
	}
	var r *rig.Response
	switch {
	case kind == 0:
		r = w.c.Admin.Send("POST", "/cache/purge", fmt.Sprintf(`{"tags": ["t%d"]}`, page%purgeGroups))
	case kind == 1:
		r = w.c.Admin.Send("POST", "/cache/purge", fmt.Sprintf(`{"prefixes": ["/g%d/"]}`, page%purgeGroups))
	case kind < 6:
		r = w.c.Admin.Send("POST", "/cache/purge", fmt.Sprintf(`{"urls": [%q]}`, pagePath(page)))
	default:
		r = w.c.Send("POST", pagePath(page), "")
	}
	if r.Err != nil {
		return
	}
	assert.Equal(w.t, 200, r.Status, r.Body)
	w.purges.Add(1)
	for page, version := range covered {
		w.purgedUpTo[page].Store(version)
	}
}

// runUntilKilled returns the time of the kill.
func (w *killWorld) runUntilKilled(round int, random *rand.Rand) time.Time {
	lasts := time.Duration(random.IntN(500)) * time.Millisecond
	if round%4 == 0 {
		lasts += durableAfter
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	repeat := func(job func(*rand.Rand)) {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() {
			for ctx.Err() == nil {
				job(own)
			}
		})
	}
	for range 3 {
		repeat(func(r *rand.Rand) { w.read(r.IntN(purgedPages)) })
	}
	repeat(w.purge)
	pace := time.NewTicker(20 * time.Millisecond)
	defer pace.Stop()
	repeat(func(r *rand.Rand) {
		if path := fmt.Sprint("/lasting/", r.Uint64()); strings.Contains(w.c.Get(path).CacheStatus(), "stored") {
			w.lasting[path] = time.Now()
		}
		<-pace.C
	})
	<-time.After(lasts)
	killed := time.Now()
	w.c.Process.Kill()
	cancel()
	running.Wait()
	return killed
}

func TestDiskSurvivesKills(t *testing.T) {
	site := rig.ProxySite("ttl 1d; max_size 4MB; disk DIR/disk")
	w := &killWorld{t: t, c: rig.New(t, rig.NewOrigin(t)), lasting: map[string]time.Time{}}
	w.c.Origin.Script(w.answer)
	w.c.Spawn(site)
	random, survivors := rand.New(rand.NewPCG(*killSeed, 0)), 0
	for round := 0; round < *kills && !t.Failed(); round++ {
		killed := w.runUntilKilled(round, random)
		respawn(t, w.c, site)
		for path, stored := range w.lasting {
			if killed.Sub(stored) > durableAfter {
				w.c.Get(path).Is(200, path, "hit")
				survivors++
			}
		}
		clear(w.lasting)
		for page := range purgedPages {
			w.read(page)
		}
	}
	t.Logf("%d kills: %d reads, of which %d hits; %d purges; %d pages checked for survival", *kills, w.reads.Load(), w.hits.Load(), w.purges.Load(), survivors)
	assert.NotZero(t, w.hits.Load())
}

func TestSecondCaddyCannotTakeTheDirectory(t *testing.T) {
	first := rig.New(t, rig.NewOrigin(t)).Spawn(rig.ProxySite("disk DIR/disk"))
	second := rig.New(t, first.Origin)
	config := second.Write("Caddyfile", second.Caddyfile(rig.ProxySite("disk "+first.Dir+"/disk")))
	output, err := rig.Command("validate", "--config", config).CombinedOutput()
	require.NoError(t, err, string(output))
	refusal := servers.Start(t, rig.Command("run", "--config", config)).Wait() + second.Log()
	assert.Contains(t, refusal, first.Dir+"/disk is in use by another Caddy")
}

func TestDiskHearsOfWhatTheFleetDidMeanwhile(t *testing.T) {
	const options = "disk DIR/disk"
	redis := servers.StartRedis(t)
	origin, nodes := startFleet(t, 2, redis.URL(), options, rig.Reply(200, `Etag: "a"`))
	node, other, site := nodes[0], nodes[1], fleetSite(redis.URL(), options)
	other.Purge(`{"all": true}`) // an older purge must cost no later entry
	servers.Until(t, "the purge has been heard", func() bool {
		node.Get("/sign").Is(200, "")
		other.Purge(`{"urls": ["/sign"]}`)
		return origin.Count() > 1
	})
	for _, path := range []string{"/purged", "/written", "/confirmed", "/kept"} {
		node.Get(path).Is(200, "v1")
		awaitInRedis(t, node, path)
		servers.Until(t, path+" is on disk", func() bool { return strings.Contains(fmt.Sprint(node.Inspect(path).Variants), "disk") })
	}
	node.Admin.Send("POST", "/stop", "")
	node.Process.Wait()

	other.Purge(`{"urls": ["/purged"]}`)
	other.Send("POST", "/written", "").Is(200, "v2")
	keys, err := redis.Do("KEYS", "breakwater:{*").StringSlice()
	require.NoError(t, err)
	for _, key := range keys { // as if Redis had evicted the pages
		if !strings.Contains(key, "{log}") {
			require.NoError(t, redis.Do("DEL", key).Err())
		}
	}
	respawn(t, node, site)
	node.Get("/kept").Is(200, "v1", "hit")
	node.Get("/purged").Is(200, "v2")
	assert.Empty(t, origin.Last().Header.Get("If-None-Match"))
	node.Get("/written").Is(200, "v3")

	node.Process.Kill()
	other.Purge(`{"urls": ["/kept"]}`)
	require.NoError(t, redis.Do("FLUSHALL").Err())
	respawn(t, node, site)
	node.Get("/kept").Is(200, "v2")
	origin.Script(rig.Reply(http.StatusNotModified, `Etag: "a"`))
	node.Get("/confirmed").Is(200, "v1", "fwd-status=304")
}

func TestPurgeThatRedisNeverHeardStaysOnDisk(t *testing.T) {
	const options = "disk DIR/disk"
	redis := servers.StartRedis(t)
	origin, nodes := startFleet(t, 1, redis.URL(), options)
	node := nodes[0]
	for _, path := range []string{"/purged", "/kept"} {
		node.Get(path).Is(200, "v1")
		servers.Until(t, path+" is on disk", func() bool { return strings.Contains(fmt.Sprint(node.Inspect(path).Variants), "disk") })
	}
	redis.Kill()
	node.Purge(`{"urls": ["/purged"]}`)
	origin.Script(rig.Reply(http.StatusBadGateway))
	respawn(t, node, fleetSite(redis.URL(), options))
	node.Get("/purged").Is(502, "")
	node.Get("/kept").Is(200, "v1", "fwd-status=502")
}
