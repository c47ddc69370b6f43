package scenario

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func serveFile(content string, lines ...string) rig.Step {
	return func(w http.ResponseWriter, r *http.Request, _ string) {
		rig.SetFields(w.Header(), lines)
		http.ServeContent(w, r, "a.bin", time.Time{}, strings.NewReader(content))
	}
}

func TestHeadThatMissesStaysAHead(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m")
		c.Send("HEAD", "/", "").Is(200, "", "detail=as-sent")
		assert.Equal(t, "HEAD", c.Origin.Last().Method)
		c.Get("/").Is(200, "v2", "stored")
		assert.Empty(t, c.Send("HEAD", "/", "").Is(200, "", "hit").Has("Content-Length: 2").Body)
		assert.Equal(t, 2, c.Origin.Count())
	})
}

func TestRangeOfAPrivateFileFetchesOnlyTheRange(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		body := noise(5000)
		c := s.proxy(t, "ttl 1m", serveFile(body, private))
		for n := range 2 {
			c.Get("/", "Range: bytes=10-19").Is(206, body[10:20], "detail=private")
			assert.Equal(t, "bytes=10-19", c.Origin.Last().Header.Get("Range"))
			assert.Equal(t, n+1, c.Origin.Count())
		}
	})
}

func TestCrowdOfAlteredRequestsCostsTwoFetches(t *testing.T) {
	body := noise(5000)
	for name, scenario := range map[string]struct {
		path, line string
		status     int
		want       string
	}{
		"ranges":     {"/", "Range: bytes=10-19", 206, body[10:20]},
		"conditions": {"/", `If-None-Match: "1"`, 304, ""},
		"campaigns":  {"/?utm_source=#", "Referer: a", 200, body},
	} {
		t.Run(name, func(t *testing.T) {
			inEachStore(t, func(t *testing.T, s storeUnderTest) {
				gate := rig.NewGate()
				c := s.proxy(t, "ttl 1m; lock_age 1m; ignore_query tracking", gate.Then(serveFile(body, `ETag: "1"`)))
				crowd := c.Crowd(30, scenario.path, scenario.line)
				c.AwaitWaiters(29)
				gate.Open()
				crowd.Are(scenario.status, scenario.want)
				c.Get("/").Is(200, body)
				assert.Equal(t, 2, c.Origin.Count())
			})
		})
	}
}

func TestProbeThatHangsUpHandsTheLockOn(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; lock_age 1m; ignore_query tracking", rig.Hang, rig.Reply(200))
	first := c.Crowd(1, "/?utm_source=a")
	c.Origin.AwaitCount(1)
	others := c.Crowd(20, "/?utm_source=#")
	c.AwaitWaiters(20)
	first.Cancel()
	others.Are(200, "")
	assert.Equal(t, 3, c.Origin.Count())
}

func TestPlainRequestDoesNotWaitForAProbe(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; lock_age 1m", rig.Hang, rig.Reply(200))
	c.Crowd(1, "/", "Range: bytes=0-")
	c.Origin.AwaitCount(1)
	c.Get("/").Is(200, "v2", "stored")
}

func TestAbandonedLongPollEnds(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m; fetch_timeout 1h", rig.Hang)
		for i, line := range []string{"Referer: a", "Cookie: session=1", `If-None-Match: "cursor"`} {
			poll := c.Crowd(1, "/poll", line)
			c.Origin.AwaitCount(i + 1)
			poll.Cancel()
			servers.Until(t, "the origin's request has ended", func() bool { return c.Origin.Active() == 0 })
		}
	})
}

func TestHeaderThatTheOperatorSetReachesTheOrigin(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, "request_header X-Original-URL {orig_uri}; "+rig.ProxySite("ttl 1m"), rig.Echo("X-Original-URL"))
		c.Get("/a").Is(200, "</a>", "stored")
		c.Get("/a").Is(200, "</a>", "hit")
	})
}

func TestRedirectsKeepTheirQuery(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m; ignore_query tracking; sort_query on", func(w http.ResponseWriter, r *http.Request, _ string) {
			switch {
			case r.URL.Path == "/old":
				http.Redirect(w, r, strings.Replace(r.RequestURI, "/old", "/new", 1), http.StatusMovedPermanently)
			case r.URL.RawQuery == "a=1&b=2":
				http.Redirect(w, r, "/list?b=2&a=1", http.StatusMovedPermanently)
			}
		})
		for range 2 {
			c.Get("/old?utm_source=a").Has("Location: /new?utm_source=a")
			c.AwaitStored("/old")
			c.Get("/old").Is(301, "", "hit").Has("Location: /new")
			c.Get("/list?a=1&b=2").Is(301, "")
			c.Get("/list?b=2&a=1").Is(200, "")
		}
	})
}

func TestPreconditionsAreForTheOrigin(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m", serveFile("old", `ETag: "1"`), serveFile("new", `ETag: "2"`))
		c.Get("/").Is(200, "old", "stored")
		c.Get("/", `If-Match: "2"`).Is(200, "new", "detail=precondition")
		c.Get("/", `If-Match: "1"`).Is(412, "")
		c.Get("/", "If-Unmodified-Since: "+lastYear).Is(200, "new")
		c.Get("/").Is(200, "old", "hit")
	})
}
