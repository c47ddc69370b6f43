package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// marks waits until the chart marks events of these kinds.
func (b *browser) marks(kinds ...string) {
	b.t.Helper()
	for _, kind := range kinds {
		b.await(fmt.Sprintf(`!!document.querySelector("#chart [data-kind=%s]")`, kind))
	}
}

// isCutOff requires that the page names the trouble, and shows no figure as live.
func (b *browser) isCutOff(label, cause string) {
	b.t.Helper()
	b.reads("#link", label)
	b.sees("#trouble", label, cause)
	assert.Equal(b.t, "– – – – –", b.text(".tile b, .tile small"))
	assert.Equal(b.t, "0.5", b.evaluate(`getComputedStyle(document.querySelector("#sites-card")).opacity`))
}

// leavesGapAt waits until the chart has traffic on both sides of the last event of a
// kind, and none across it.
func (b *browser) leavesGapAt(kind string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`{
		const mark = [...document.querySelectorAll("#chart [data-kind=%s] rect")].at(-1)?.getBBox();
		const x = mark && (mark.width ? mark.x + mark.width / 2 : mark.x - 1);
		const runs = [...document.querySelectorAll("#chart .run")].map((run) => run.getBBox());
		runs.some((run) => run.x + run.width < x) && runs.some((run) => run.x > x) && !runs.some((run) => run.x < x && x < run.x + run.width);
	}`, kind))
}

func TestDashboardSaysWhyItIsNotLive(t *testing.T) {
	site := rig.ProxySite("ttl 1h")
	b, c := watch(t, site, rig.Reply(200))
	c.visit(10, "/")
	c.Purge(`{"urls": ["example.com/old"]}`)
	require.NoError(t, c.Reload(rig.ProxySite("ttl 2h")))
	b.reads("#kept", "90%")

	c.Process.Freeze()
	b.isCutOff("Caddy is frozen", "no answer from Caddy within 3s")
	c.Process.Thaw()
	b.reads("#trouble", "")

	// Caddy keeps the history, so a new tab has all of it.
	b.open(c.dashboard.URL("/?range=10m"))
	b.reads("#kept", "90%")
	b.marks("start", "purge", "reload", "pause")
	b.sees("#events", "Caddy frozen for", "Config reloaded", "example.com/old")
	b.leavesGapAt("pause")

	require.NoError(t, c.Reload("respond ok"))
	b.isCutOff("Caddy has no cache", "add cache to a site")

	require.NoError(t, c.LoadJSON(fmt.Sprintf(`{"admin": {"listen": %q, "origins": ["elsewhere.test"], "config": {"persist": false}}}`, c.AdminAddress())))
	b.isCutOff("Caddy answers with an error", "host not allowed")

	c.Process.Kill()
	b.isCutOff("Caddy has stopped", "connection refused")
	b.purge("urls", "example.com/")
	b.sees("#purged", "Not purged", "connection refused")
	// The gap grows while Caddy is away.
	b.await(`[...document.querySelectorAll("#chart .gaps rect")].at(-1).getBoundingClientRect().right > document.querySelector("#chart").getBoundingClientRect().right - 1`)
	c.Spawn(site)
	c.visit(2, "/")
	b.reads("#request-total", "2 since start")
	b.sees("#purged", "Caddy answers again")
	b.leavesGapAt("start")

	c.server.Kill()
	b.isCutOff("Dashboard has stopped", "Caddy may be fine")
}

func TestDashboardForgetsFailuresAtARestart(t *testing.T) {
	site := rig.ProxySite("ttl 1h")
	b, c := watch(t, site, byPath)
	for range 6 {
		c.Send("POST", "/broken", "a=1").Is(500, "")
	}
	b.sees("#problems", "The origin is failing")
	c.Process.Kill()
	c.Spawn(site)
	c.visit(1, "/")
	b.reads("#request-total", "1 since start")
	assert.Empty(t, b.text("#problems"))
}

func TestDashboardShowsFaultsUntilTheyEnd(t *testing.T) {
	redis := servers.StartRedis(t)
	b, c := watch(t, rig.ProxySite("ttl 1h; store redis "+redis.URL()+"; disk DIR/disk { max_size 32MB }; bloom /item/* { source file DIR/ids.txt }"), rig.Reply(200))
	b.sees("#problems", "A Bloom source", "ids.txt", "caddy cache bloom reload")
	c.Write("ids.txt", "/item/1\n")
	c.Ask("/cache/bloom", `{"action": "reload"}`, new(any))
	c.AwaitRedis(true)
	c.visit(1, "/")
	b.sees("#stores", "Disk of 32 MB", "1 stored", "Redis Up")
	b.reads("#problems", "")

	redis.Kill()
	b.sees("#problems", "Redis is down")
	b.purge("urls", "example.com/")
	b.sees("#purged", "Redis is unavailable")
	b.marks("redis_down")
	redis.Start()
	b.reads("#problems", "")
	b.await("!" + textOf("#purged") + `.includes("Redis is unavailable")`)
	b.sees("#purged", "Purged at least 1")
	b.sees("#events", "Redis down for")

	// A file where its directory was keeps the tier from making that again.
	directory := filepath.Join(c.Dir, "disk")
	for n := 0; os.WriteFile(directory, nil, 0o600) != nil; n++ {
		require.NoError(t, os.Rename(directory, fmt.Sprint(directory, n)))
	}
	c.visit(1, "/next")
	b.sees("#problems", "The disk takes no entries", directory)
	b.sees("#stores", "Disk Off")
	b.marks("disk_down")

	c.Origin.Stop()
	n := 0
	servers.Until(t, "the origin is seen to be down", func() bool {
		n++
		c.Get(fmt.Sprint("/cold/", n))
		return b.evaluate(`new Promise((done) => setTimeout(() => done(!!document.querySelector("#chart [data-kind=origin_down]")), 100))`) == true
	})
	b.sees("#problems", "The origin "+c.Origin.Address+" is down")
	b.sees("#origins", "Down", "Limit None")
	b.sees("#events", "Origin down")
	b.await(`[...document.querySelectorAll("#chart .errors")].some((line) => line.getTotalLength() > 0)`)
}

func TestDashboardShowsAnOverload(t *testing.T) {
	b, c := watch(t, rig.ProxySite("ttl 1m; origin_concurrency 2; queue_timeout 1s"), workers(2, 200*time.Millisecond))
	b.sees("#origins", "In flight 0 Limit 2 Queued 0")
	floodSearch(t, c.Caddy, 40)
	b.sees("#problems", "is overloaded")
	b.sees("#origins", "Overloaded", "Being held back", "127.0.0.9", "GET / ?s")
	b.await(`/Latency [\d.]+ m?s In flight \d+ Limit 2 Queued [1-9]/.test(` + textOf("#origins") + ")")
	b.marks("overload")
	b.await(`[...document.querySelectorAll("#chart .latency")].some((columns) => columns.getBBox().height > 0)`)
}
