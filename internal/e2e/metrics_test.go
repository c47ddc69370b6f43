package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var sampleLine = regexp.MustCompile(`(?m)^(caddy_cache_\w+?)(?:_bucket|_sum|_count)?(?:\{.*\})? (\S+)$`)

// scrape sums each of the cache's metrics over its labels.
func scrape(c *rig.Caddy) map[string]float64 {
	sums := map[string]float64{}
	for _, match := range sampleLine.FindAllStringSubmatch(c.Admin.Get("/metrics").Is(200, "").Body, -1) {
		value, _ := strconv.ParseFloat(match[2], 64)
		sums[match[1]] += value
	}
	return sums
}

// overloadMetrics move only in an overload, which TestOverloadShows makes.
var overloadMetrics = []string{
	"caddy_cache_origin_limit", "caddy_cache_origin_overloaded", "caddy_cache_origin_overloads_total", "caddy_cache_origin_shed_total",
}

func TestEveryMetricMovesAlsoAfterAReload(t *testing.T) {
	redis := servers.StartRedis(t)
	site := fleetSite(redis.URL(), "max_size 200KB; lock_age 100ms; origin_concurrency 2; bloom /post/* { id {path.1}; pattern ^1$ }")
	c := rig.Start(t, site)
	var docs []byte
	for _, page := range []string{"monitoring", "overload"} {
		text, err := os.ReadFile("../../docs/" + page + ".md")
		require.NoError(t, err)
		docs = append(docs, text...)
	}
	for round := range 2 {
		c.AwaitRedis(true)
		before, moved := scrape(c), map[string]bool{"caddy_cache_memory_max_bytes": true} // a setting
		look := func() {
			for name, value := range scrape(c) {
				moved[name] = moved[name] || value != before[name]
			}
		}
		path := func(name string) string { return fmt.Sprint("/", round, "/", name) }

		gate := rig.NewGate()
		c.Origin.Script(gate.Then(rig.Reply(200)))
		crowd := c.Crowd(5, path("stalled"))
		servers.Until(t, "takeovers queue", func() bool { return c.Stats().Queued > 0 })
		look()
		gate.Open()
		crowd.Are(200, "")
		gate = rig.NewGate()
		c.Origin.Script(rig.Flushed(rig.Reply(200), gate.Then(rig.More("."))))
		crowd = c.Crowd(1, path("streaming"))
		servers.Until(t, "a body is in flight", func() bool { return c.Stats().Stores[0].InFlightBytes > 0 })
		look()
		gate.Open()
		crowd.Wait()

		c.Origin.Script(rig.Reply(404), rig.Reply(500))
		for _, p := range []string{path("absent"), path("absent"), "/post/x", path("broken")} {
			c.Get(p)
		}
		c.Origin.Script(rig.Body(200, strings.Repeat("x", 50_000)))
		c.Purge(`{"all": true, "soft": true}`)
		c.AwaitBody(path("streaming"), strings.Repeat("x", 50_000))
		look()
		c.Crowd(10, path("large#")).Are(200, "")
		redis.Kill()
		c.Get(path("cold"))
		c.Purge(`{"tags": ["t"]}`)
		c.AwaitRedis(false)
		look()
		redis.Start()

		assert.Len(t, moved, 31)
		for name, didMove := range moved {
			assert.True(t, didMove || slices.Contains(overloadMetrics, name), name)
			assert.True(t, strings.Contains(string(docs), "`"+strings.TrimPrefix(name, "caddy_cache_")+"`"), "%s is not in the docs", name)
		}
		require.NoError(t, c.Reload(site))
	}
}
