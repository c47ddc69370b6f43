package scenario

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestLifetimes(t *testing.T) {
	const notStored = ""
	noCache := "Cache-Control: no-cache, must-revalidate, max-age=0"
	for _, scenario := range []struct {
		options string
		reply   rig.Step
		want    string
	}{
		{"", rig.Reply(200), notStored},
		{"", rig.Reply(404), notStored},
		{"", rig.Reply(302, aMinute), "60 max-age"},
		{"ttl 1h", rig.Reply(200), "3600 ttl"},
		{"ttl 1h", rig.Reply(308), "3600 ttl"},
		{"ttl 1h", rig.Reply(302), notStored},
		{"ttl 1h", rig.Reply(500), notStored},
		{"ttl 1h", rig.Reply(410), "60 negative_ttl"},
		{"ttl 30s", rig.Reply(404), "30 negative_ttl"},
		{"ttl 1h; negative_ttl off", rig.Reply(404), notStored},
		{"negative_ttl 5m", rig.Reply(404), "300 negative_ttl"},
		{"negative_ttl 5m", rig.Reply(404, noCache), notStored},
		{"negative_ttl 5m force", rig.Reply(404, noCache, "Cache-Control: no-store, private"), "300 negative_ttl"},
		{"negative_ttl 5m force", rig.Reply(404, "Set-Cookie: a=1"), notStored},
		{"ttl 302 2m; ttl 3xx 5m", rig.Reply(302), "120 ttl"},
		{"ttl 302 2m; ttl 3xx 5m", rig.Reply(307), "300 ttl"},
		{"ttl 1h; ttl 301 0", rig.Reply(301), notStored},
		{"ttl 5xx 30s", rig.Reply(503), "30 ttl"},
		{"ttl 1h", rig.Reply(200, "Cache-Control: max-age=60, s-maxage=90"), "90 s-maxage"},
		{"ttl 1h", rig.Reply(200, aMinute, "X-Accel-Expires: 30"), "30 X-Accel-Expires"},
		{"ttl 1h", rig.Reply(200, "Expires: 0"), notStored},
		{"ttl 1h; ignore_headers Expires", rig.Reply(200, "Expires: 0"), "3600 ttl"},
		{"ttl 1h; ignore_headers cache-control", rig.Reply(200, noCache), "3600 ttl"},
		{"heuristic 1h", rig.Reply(200, "Last-Modified: Sat, 01 Jan 2000 00:00:00 GMT"), "3600 heuristic"},
	} {
		t.Run(scenario.options, func(t *testing.T) {
			c := rig.Proxy(t, scenario.options+"; jitter off", scenario.reply)
			c.Get("/").Has("X-Accel-Expires:")
			got := notStored
			if in := c.Inspect("/"); len(in.Variants) > 0 {
				got = fmt.Sprint(in.Variants[0].Lifetime, " ", in.Variants[0].Source)
				assert.Contains(t, c.Get("/").CacheStatus(), "hit")
			} else {
				assert.Contains(t, c.Get("/").Has("X-Accel-Expires:").CacheStatus(), "detail=")
			}
			assert.Equal(t, scenario.want, got)
		})
	}
}

func TestOriginsLifetimeBeatsTTL(t *testing.T) {
	c := rig.Proxy(t, "ttl 1s", rig.Reply(200, aMinute))
	c.Get("/").Is(200, "v1")
	servers.Until(t, "the page is two seconds old", func() bool { return c.Get("/").Is(200, "v1", "hit").Header.Get("Age") >= "2" })
	assert.Equal(t, 1, c.Origin.Count())
}

func TestCreatedPageReplacesItsNegativeEntry(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", rig.Reply(404), rig.Reply(201), rig.Reply(200))
	c.Get("/new").Is(404, "v1", "stored")
	c.Get("/new").Is(404, "v1", "hit")
	c.Send("PUT", "/new", "text").Is(201, "")
	c.Get("/new").Is(200, "v3")

	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; negative_ttl 50ms")))
	c.Origin.Script(rig.Reply(404), rig.Reply(200))
	c.Get("/later").Is(404, "v1")
	c.AwaitBody("/later", "v2").Is(200, "")
}

func TestClientCannotBypassTheCacheByDefault(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m")
	c.Get("/").Is(200, "v1")
	for _, line := range []string{"Cache-Control: no-cache", "Cache-Control: max-age=0", "Cache-Control: no-store", "Pragma: no-cache"} {
		c.Get("/", line).Is(200, "v1", "hit")
	}
}

func TestHonorClient(t *testing.T) {
	c := rig.Proxy(t, "honor_client on", rig.Reply(200, aMinute, "Age: 30"))
	c.Get("/", "Cache-Control: only-if-cached").Is(504, "", "detail=client")
	c.Get("/").Is(200, "v1")
	c.Get("/", "Cache-Control: only-if-cached, max-age=50, min-fresh=5").Is(200, "v1", "hit")
	for i, line := range []string{"Cache-Control: no-cache", "Pragma: no-cache", "Cache-Control: max-age=10", "Cache-Control: min-fresh=40"} {
		c.Get("/", line).Is(200, fmt.Sprint("v", i+2), "fwd=request; stored")
	}
	c.Get("/", "Cache-Control: no-store").Is(200, "v6", "detail=client")
	c.Get("/").Is(200, "v5", "hit")

	c.Origin.Script(rig.Reply(200, arrivedStale("max-age=1")...))
	c.Get("/old").Is(200, "v1")
	c.Get("/old", "Cache-Control: max-stale=60").Is(200, "v1", "ttl=-")
}

func TestHotTTL(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; hot_ttl 1h 3; jitter off")
	for path, hits := range map[string]int{"/hot": 3, "/cold": 0} {
		for range 1 + hits {
			c.Get(path).Is(200, "v1")
		}
	}
	c.Purge(`{"all": true, "soft": true}`)
	for path, lifetime := range map[string]int64{"/hot": 3600, "/cold": 60} {
		c.Get(path)
		servers.Until(t, "it is refreshed", func() bool { return c.Inspect(path).Variants[0].Fresh })
		assert.Equal(t, lifetime, c.Inspect(path).Variants[0].Lifetime)
	}
}

func TestJitterSpreadsPagesStoredTogether(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h")
	perSecond := map[int]int{}
	for i := range 2000 {
		c.Get(fmt.Sprint("/", i))
		var ttl int
		_, err := fmt.Sscanf(c.Get(fmt.Sprint("/", i)).CacheStatus(), "Breakwater; hit; ttl=%d", &ttl)
		require.NoError(t, err)
		require.InDelta(t, 3780, ttl, 185)
		perSecond[ttl]++
	}
	assert.LessOrEqual(t, slices.Max(slices.Collect(maps.Values(perSecond))), 25)
}
