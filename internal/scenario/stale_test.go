package scenario

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// expired stores v1 and returns once it is stale.
func expired(t *testing.T, options string, lines ...string) *rig.Caddy {
	t.Helper()
	c := rig.Proxy(t, options, rig.Reply(200, lines...))
	c.Get("/").Is(200, "v1", "stored")
	c.AwaitExpiry("/")
	return c
}

// arrivedStale are header lines with which a response is stored, but already stale.
func arrivedStale(directives string) []string {
	return []string{"Cache-Control: " + directives, "Age: 2", `ETag: "1"`}
}

func garbage(w http.ResponseWriter, _ *http.Request, _ string) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	fmt.Fprint(conn, "this is not HTTP\r\n\r\n")
	conn.Close()
}

func TestStaleWhileRevalidateOutlivesItsClient(t *testing.T) {
	c, gate := expired(t, "", "Cache-Control: max-age=1, stale-while-revalidate=30"), rig.NewGate()
	c.Origin.Script(gate.Then(rig.Reply(200, aMinute)))
	c.Get("/", "Connection: close").Is(200, "v1", "hit; ttl=-", "detail=updating")
	c.Crowd(50, "/").Are(200, "v1", "detail=updating")
	gate.Open()
	c.AwaitBody("/", "v2")
	assert.Equal(t, 2, c.Origin.Count())
	assert.EqualValues(t, 1, c.Stats().Outcomes["STALE"], "only the request that began the refresh")
}

func TestStaleThroughEveryKindOfFailure(t *testing.T) {
	for name, fail := range map[string]func(*rig.Origin){
		"503":     func(o *rig.Origin) { o.Script(rig.Reply(503)) },
		"refused": (*rig.Origin).Stop,
		"hangs":   func(o *rig.Origin) { o.Script(rig.Hang) },
		"drops":   func(o *rig.Origin) { o.Script(rig.Drop) },
		"garbage": func(o *rig.Origin) { o.Script(garbage) },
	} {
		for _, background := range []string{"on", "off"} {
			t.Run(name+" with background_update "+background, func(t *testing.T) {
				c := expired(t, "ttl 20ms; max_stale 10m; fetch_timeout 200ms; background_update "+background)
				fail(c.Origin)
				for range 3 {
					c.Get("/").Is(200, "v1", "ttl=-").Has("Content-Length: 2")
				}
			})
		}
	}
}

func TestWhoGetsStaleOnWhat(t *testing.T) {
	const stalePage = 0
	for _, scenario := range []struct {
		options, directives string
		failure             rig.Step
		status              int // that the client gets instead of v1
	}{
		{"", "max-age=1", rig.Drop, stalePage},
		{"", "max-age=1", rig.Reply(500), 500},
		{"", "max-age=1, stale-if-error=60", rig.Reply(500), stalePage},
		{"", "max-age=1, stale-if-error=1", rig.Reply(500), 500},
		{"", "s-maxage=1", rig.Drop, 502},
		{"", "s-maxage=1, stale-if-error=60", rig.Drop, stalePage},
		{"use_stale error", "s-maxage=1", rig.Drop, stalePage},
		{"use_stale error", "max-age=1", garbage, 502},
		{"use_stale invalid_header", "max-age=1", garbage, stalePage},
		{"use_stale error", "max-age=1, must-revalidate", rig.Drop, 502},
		{"use_stale error", "max-age=1, proxy-revalidate, stale-if-error=60", rig.Drop, 502},
		{"use_stale error", "no-cache", rig.Drop, 502},
		{"use_stale off", "max-age=1, stale-if-error=60", rig.Drop, 502},
		{"max_stale_on_error 500ms", "max-age=1", rig.Drop, 502},
		{"use_stale http_502", "max-age=1", rig.Reply(502), stalePage},
		{"use_stale http_502", "max-age=1", rig.Drop, 502},
		{"use_stale http_503 http_504", "max-age=1", rig.Reply(504), stalePage},
		{"use_stale http_403", "max-age=1", rig.Reply(403), stalePage},
		{"use_stale http_404", "max-age=1", rig.Reply(404), stalePage},
		{"use_stale http_429", "max-age=1", rig.Reply(429), stalePage},
		{"use_stale http_429", "max-age=1", rig.Reply(404), 404},
	} {
		t.Run(scenario.options+" "+scenario.directives, func(t *testing.T) {
			c := expired(t, scenario.options, arrivedStale(scenario.directives)...)
			c.Origin.Script(scenario.failure)
			if scenario.status == stalePage {
				c.Get("/").Is(200, "v1", "fwd=stale", "detail=origin-error")
			} else {
				c.Get("/").Is(scenario.status, "")
			}
		})
	}
}

func TestUpdatingEndsAtMaxStale(t *testing.T) {
	c := expired(t, "use_stale updating; max_stale 500ms", arrivedStale("max-age=1")...)
	c.Get("/").Is(200, "v2", "fwd=stale")
	require.NoError(t, c.Reload(rig.ProxySite("use_stale updating; max_stale forever")))
	c.Get("/").Is(200, "v2", "detail=updating")
}

func TestWithoutBackgroundUpdateOnlyTheFirstWaits(t *testing.T) {
	c, gate := expired(t, "ttl 20ms; background_update off"), rig.NewGate()
	c.Origin.Script(gate.Then(rig.Reply(200)))
	first := c.Crowd(1, "/")
	c.AwaitWaiters(1)
	c.Crowd(20, "/").Are(200, "v1", "detail=updating")
	gate.Open()
	first.Are(200, "v2", "fwd=stale; stored")
}

func TestFailedRefreshBacksOff(t *testing.T) {
	c := expired(t, "ttl 20ms")
	c.Origin.Script(rig.Reply(500))
	start := time.Now()
	for range 200 {
		c.Get("/").Is(200, "v1")
	}
	assert.LessOrEqual(t, c.Origin.Count()-1, 1+int(time.Since(start)/time.Second))
	c.Origin.Script(rig.Body(200, "well again"))
	c.AwaitBody("/", "well again")
}

func TestHungRefreshIsTakenOver(t *testing.T) {
	c := expired(t, "ttl 20ms; max_stale 10m; lock_age 50ms")
	c.Origin.Script(rig.Hang, rig.Body(200, "new"))
	c.AwaitBody("/", "new")
}

func TestRefreshThatFindsThePageGoneRemovesIt(t *testing.T) {
	for name, scenario := range map[string]struct {
		status int
		lines  []string
	}{"404": {404, nil}, "410 no-store": {410, []string{"Cache-Control: no-store"}}, "302": {302, []string{"Location: /x"}}, "private": {200, []string{private}}} {
		t.Run(name, func(t *testing.T) {
			c := expired(t, "ttl 20ms")
			c.Origin.Script(rig.Body(scenario.status, "gone", scenario.lines...))
			c.AwaitBody("/", "gone").Is(scenario.status, "")
			c.Origin.Stop()
			assert.NotEqual(t, "v1", c.Get("/").Body)
		})
	}
}

func TestServerErrorNeverReplacesAPage(t *testing.T) {
	c := expired(t, "", arrivedStale("max-age=1")...)
	c.Origin.Script(rig.Reply(500, aMinute), rig.Drop)
	c.Get("/").Is(500, "v2", "detail=origin-error")
	c.Get("/").Is(200, "v1")
}

func TestNegativeEntryIsNeverServedStale(t *testing.T) {
	c := rig.Proxy(t, "ttl 20ms; use_stale updating error", rig.Reply(404), rig.Drop)
	c.Get("/").Is(404, "v1", "stored")
	c.AwaitExpiry("/")
	c.Get("/").Is(502, "")
}

func TestSoftPurgeServesStaleWhileOneFetchRuns(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "", rig.Reply(200, aMinute), gate.Then(rig.Reply(200, aMinute)))
	c.Get("/").Is(200, "v1")
	c.Purge(`{"urls": ["/"], "soft": true}`)
	c.Crowd(50, "/").Are(200, "v1", "detail=updating")
	gate.Open()
	c.AwaitBody("/", "v2")
	assert.Equal(t, 2, c.Origin.Count())
}

func TestInactiveDropsWhatNobodyReads(t *testing.T) {
	c := expired(t, "ttl 20ms; max_stale forever; inactive 100ms")
	servers.Until(t, "the entry is dropped", func() bool { return len(c.Inspect("/").Variants) == 0 })
	c.Get("/").Is(200, "v2", "fwd=uri-miss")
}

func TestHotPageRefreshesBeforeItExpires(t *testing.T) {
	// The first fetch is slow, so the refresh starts with three quarters of the life left.
	c := rig.Proxy(t, "", func(w http.ResponseWriter, r *http.Request, version string) {
		<-time.After(800 * time.Millisecond)
		rig.Reply(200, "Cache-Control: max-age=2")(w, r, version)
	}, rig.Reply(200, aMinute))
	c.Get("/").Is(200, "v1")
	c.AwaitBody("/", "v2")
	s := c.Stats()
	assert.Equal(t, s.Requests-1, s.Outcomes["HIT"], "nobody waited, and nothing was stale")
	assert.EqualValues(t, 2, s.Fetches)
}

func TestEarlyRefreshOff(t *testing.T) {
	c := rig.Proxy(t, "ttl 300ms; early_refresh off; use_stale off")
	c.Get("/").Is(200, "v1")
	c.AwaitBody("/", "v2").Is(200, "v2", "fwd=uri-miss")
}

func TestBriefPageIsStaleForOneLifetimeOrDuringItsRefresh(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, "ttl 100ms; jitter off; lock_age 1m", rig.Reply(200), gate.Then(rig.Reply(200)))
		c.Get("/live.m3u8").Is(200, "v1")
		servers.Until(t, "it has been stale for over a lifetime", func() bool { return c.Inspect("/live.m3u8").Variants[0].Age >= 1 })
		first := c.Crowd(1, "/live.m3u8")
		c.Origin.AwaitCount(2)
		c.Get("/live.m3u8").Is(200, "v1", "detail=updating")
		gate.Open()
		first.Are(200, "v2")
	})
}

func TestHealthChecksAreNotCachedByTTL(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, `header Cache-Control "max-age=60"; `+rig.ProxySite("ttl 1m"))
		for _, path := range []string{"/healthz", "/health", "/up", "/api/v2/status", "/metrics", "/actuator/health/liveness", "/app/readyz"} {
			c.Origin.Script(rig.Reply(200), rig.Reply(503))
			c.Get(path).Is(200, "v1", "detail=health-check")
			c.Get(path).Is(503, "v2")
		}
		c.Origin.Script(rig.Reply(200))
		c.Get("/category/health").Is(200, "v1", "stored")
	})
}
