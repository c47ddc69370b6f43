package scenario

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/history"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// witness counts what the clients and the origin see for each host, apart from the cache.
type witness struct {
	mu                       sync.Mutex
	requests, origin, failed map[string]uint64
	outcomes                 map[string]map[string]uint64
	collapsed                uint64
}

func newWitness() *witness {
	return &witness{requests: map[string]uint64{}, origin: map[string]uint64{}, failed: map[string]uint64{}, outcomes: map[string]map[string]uint64{}}
}

// sees counts responses by the word in X-Cache. The host "" stands for all.
func (v *witness) sees(host string, responses ...*rig.Response) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, r := range responses {
		for _, host := range []string{host, ""} {
			if v.outcomes[host] == nil {
				v.outcomes[host] = map[string]uint64{}
			}
			v.requests[host]++
			v.outcomes[host][r.Header.Get("X-Cache")]++
		}
		if strings.Contains(r.CacheStatus(), "collapsed") {
			v.collapsed++
		}
	}
}

// serves counts the origin's requests, and whether they fail.
func (v *witness) serves(fails bool, step rig.Step) rig.Step {
	return func(w http.ResponseWriter, r *http.Request, version string) {
		v.mu.Lock()
		for _, host := range []string{r.Host, ""} {
			v.origin[host]++
			if fails {
				v.failed[host]++
			}
		}
		v.mu.Unlock()
		step(w, r, version)
	}
}

func (v *witness) agreesWith(t *testing.T, host string, load admin.Load) {
	t.Helper()
	v.mu.Lock()
	defer v.mu.Unlock()
	load.Latency = nil
	assert.Equal(t, admin.Load{
		Requests: v.requests[host], OriginRequests: v.origin[host], OriginErrors: v.failed[host], Kept: v.requests[host] - v.origin[host],
	}, load, "host %q", host)
}

func metric(c *rig.Caddy, name string) (sum uint64) {
	for _, match := range regexp.MustCompile(`(?m)^caddy_cache_`+name+`(?:\{.*\})? (\d+)$`).FindAllStringSubmatch(c.Admin.Get("/metrics").Body, -1) {
		n, _ := strconv.ParseUint(match[1], 10, 64)
		sum += n
	}
	return sum
}

func historyOf(c *rig.Caddy, query string) (view history.View) {
	c.Ask("/cache/history"+query, "", &view)
	return view
}

func awaitEvent(t *testing.T, c *rig.Caddy, kind history.Kind, ongoing bool) (found history.Event) {
	t.Helper()
	servers.Until(t, fmt.Sprint("the history has ", kind, "; ongoing: ", ongoing), func() bool {
		return slices.ContainsFunc(historyOf(c, "").Events, func(e history.Event) bool {
			found = e
			return e.Kind == kind && e.Ongoing == ongoing
		})
	})
	return found
}

func TestFiguresAgreeWithTheOriginAndTheClients(t *testing.T) {
	const a, b = "a.test", "b.test"
	site := "http://a.test:PORT, http://b.test:PORT { header >X-Cache {http.cache.status}; " +
		"cache { ttl 1h; lock_age 1m; lock_timeout 2m; origin_concurrency 2; queue_timeout 50ms; purge { allow 127.0.0.1 }; bloom /post/* { id {path.1}; pattern ^1$ } }; " +
		"reverse_proxy ORIGIN { transport http { keepalive off } } }" // or Go would retry by itself
	v := newWitness()
	ok := v.serves(false, rig.Reply(200))
	c := rig.Start(t, site, ok)
	send := func(host, method, path string, lines ...string) *rig.Response {
		r := c.Send(method, path, "", append(lines, "Host: "+host)...)
		v.sees(host, r)
		return r
	}
	isFresh := func(path string) bool {
		var in admin.Inspection
		c.Ask("/cache/entry?url="+a+path, "", &in)
		return len(in.Variants) > 0 && in.Variants[0].Fresh
	}

	// Each page expires, and its stale copy is served while it is refreshed.
	for i := range 10 {
		send(a, "GET", fmt.Sprint("/", i)).Is(200, "v1")
	}
	c.Purge(`{"all": true, "soft": true}`)
	for i := range 10 {
		send(a, "GET", fmt.Sprint("/", i)).Is(200, "v1", "updating")
		servers.Until(t, "the page is refreshed", func() bool { return isFresh(fmt.Sprint("/", i)) })
	}
	assert.Zero(t, c.Stats().Kept, "the origin has had every request")
	assert.Zero(t, c.Stats().Saved)

	for range 5 {
		send(a, "GET", "/0").Is(200, "v2", "hit")
	}
	gate := rig.NewGate()
	c.Origin.Script(v.serves(false, gate.Then(rig.Reply(200))))
	crowd := c.Crowd(8, "/cold", "Host: "+b)
	c.AwaitWaiters(8)
	gate.Open()
	v.sees(b, crowd.Wait()...)

	c.Origin.Script(v.serves(false, rig.Reply(404)), ok)
	send(b, "GET", "/absent").Is(404, "")
	send(b, "GET", "/absent").Is(404, "", "hit")
	send(b, "GET", "/post/x").Is(404, "", "pattern")
	send(b, "GET", "/cold", "Cookie: theme=dark").Is(200, "", "credentials")
	send(b, "HEAD", "/head").Is(200, "")
	send(b, "POST", "/form").Is(200, "")
	send(b, "PURGE", "/cold").Is(200, "", "purge")

	c.Origin.Script(v.serves(true, rig.Reply(500)), v.serves(true, rig.Drop), v.serves(true, rig.Reply(429)), v.serves(true, rig.Reply(503)))
	send(b, "POST", "/form").Is(500, "")
	r := c.Send("POST", "/form", "", "Host: "+b).Is(502, "")
	r.Header.Set("X-Cache", "BYPASS") // Caddy's own error has no deferred headers
	v.sees(b, r)
	send(b, "GET", "/limited").Is(429, "")
	send(b, "GET", "/broken").Is(503, "")

	// Two requests fill the origin, so the next are shed.
	gate, sent := rig.NewGate(), c.Origin.Count()
	c.Origin.Script(v.serves(false, gate.Then(rig.Reply(200))))
	servers.Until(t, "the origin is idle", func() bool { return c.Stats().Origins[0].InFlight == 0 })
	crowd = c.Crowd(2, "/slow#", "Host: "+a)
	c.Origin.AwaitCount(sent + 2)
	for i := range 3 {
		send(a, "GET", fmt.Sprint("/shed", i)).Is(503, "", "overloaded")
	}
	gate.Open()
	v.sees(a, crowd.Wait()...)
	require.NoError(t, c.Reload(site))

	s := c.Stats()
	require.EqualValues(t, c.Origin.Count(), v.origin[""])
	v.agreesWith(t, "", s.Load)
	v.agreesWith(t, "", s.Caches[0].Load)
	require.Len(t, s.Sites, 2)
	for _, site := range s.Sites {
		v.agreesWith(t, site.Host, site.Load)
		var alone admin.Stats
		c.Ask("/cache/stats?site="+site.Host, "", &alone)
		v.agreesWith(t, site.Host, alone.Load)
		for word, n := range alone.Outcomes {
			assert.Equal(t, v.outcomes[site.Host][word], n, "%s of %s", word, site.Host)
		}
	}
	assert.Equal(t, admin.Saved{Fresh: 5, Lock: v.collapsed, Negative: 1, Bloom: 1, Shed: 3}, s.Saved)
	assert.EqualValues(t, 5+7+1+1+3+1, s.Kept, "those and the PURGE")
	assert.EqualValues(t, 2, s.Purges)
	origin := s.Origins[0]
	assert.Equal(t, []uint64{v.origin[""], v.failed[""], 3}, []uint64{origin.Requests, origin.Errors, origin.Shed})
	assert.Equal(t, "127.0.0.1", origin.Clients[0].Name)
	assert.Positive(t, origin.Latency.P95)
	for name, want := range map[string]uint64{"requests_total": v.requests[""], "origin_requests_total": v.origin[""], "origin_errors_total": v.failed[""]} {
		assert.Equal(t, want, metric(c, name), name)
	}

	var view history.View
	servers.Until(t, "the history has caught up", func() bool {
		view = historyOf(c, "")
		return len(view.Seconds) > 0 && view.Seconds[len(view.Seconds)-1].Time > s.Time.Unix()
	})
	for _, points := range [][]history.Point{view.Seconds, view.Minutes} {
		var sum history.Counts
		for _, p := range points {
			sum.Requests, sum.Hits, sum.Stale, sum.Rejected = sum.Requests+p.Requests, sum.Hits+p.Hits, sum.Stale+p.Stale, sum.Rejected+p.Rejected
			sum.OriginRequests, sum.OriginErrors = sum.OriginRequests+p.OriginRequests, sum.OriginErrors+p.OriginErrors
		}
		all := v.outcomes[""]
		assert.Equal(t, history.Counts{
			Requests: v.requests[""], Hits: all["HIT"], Stale: all["STALE"] + all["UPDATING"], Rejected: all["REJECTED"],
			OriginRequests: v.origin[""], OriginErrors: v.failed[""],
		}, sum)
	}
	assert.Equal(t, "everything (soft)", awaitEvent(t, c, history.Purge, false).Detail)
	awaitEvent(t, c, history.Reload, false)
}

func TestTimedOutFetchCountsAsFailed(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", rig.Reply(200), rig.Hang)
	c.Get("/")
	c.AwaitStored("/")
	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; fetch_timeout 100ms")))
	c.Purge(`{"all": true, "soft": true}`)
	c.Get("/").Is(200, "v1")
	servers.Until(t, "the refresh has failed", func() bool { return c.Stats().OriginErrors == 1 })
	assert.EqualValues(t, 2, c.Stats().OriginRequests)
}

func TestNestedCachesCountARequestOnce(t *testing.T) {
	c := rig.Start(t, "cache { ttl 1h }; handle /inner/* { cache { ttl 2h }; reverse_proxy ORIGIN }; handle { reverse_proxy ORIGIN }")
	for _, path := range []string{"/inner/a", "/outer"} {
		c.Get(path)
		c.Get(path).Is(200, "v1", "hit")
		c.Send("POST", path, "")
	}
	s := c.Stats()
	assert.EqualValues(t, 6, s.Requests)
	assert.EqualValues(t, c.Origin.Count(), s.OriginRequests)
	assert.EqualValues(t, c.Origin.Count(), s.Origins[0].Requests)
}

func TestSlicesCountAsOriginRequests(t *testing.T) {
	d := &download{kind: withRanges, size: 12 * mib}
	c := rig.Proxy(t, "ttl 1h; disk DIR/cache", d.serve)
	for _, from := range []int64{0, 10 * mib, 5 * mib} {
		c.Get("/", byteRange(from, 100)).Is(206, "")
	}
	servers.Until(t, "the counts agree", func() bool { return c.Stats().OriginRequests == uint64(c.Origin.Count()) })
	assert.GreaterOrEqual(t, c.Origin.Count(), 2)
}

func TestHistoryMarksOutagesAndOverloads(t *testing.T) {
	redis := servers.StartRedis(t)
	c := rig.Proxy(t, "ttl 1h; origin_concurrency 1; queue_timeout 100ms; store redis "+redis.URL(), rig.Reply(503))
	c.AwaitRedis(true)
	for range 3 {
		c.Send("POST", "/", "").Is(503, "")
	}
	redis.Kill()
	c.Get("/cold")
	awaitEvent(t, c, history.OriginDown, true)
	assert.NotEmpty(t, awaitEvent(t, c, history.RedisDown, true).Detail)
	redis.Start()

	gate, n := rig.NewGate(), 0
	c.Origin.Script(gate.Then(rig.Reply(200)))
	held := c.Crowd(1, "/held")
	servers.Until(t, "the origin is full", func() bool { return c.Origin.Active() == 1 })
	servers.Until(t, "the origin is overloaded", func() bool {
		n++
		c.Get(fmt.Sprint("/", n)).Is(503, "")
		return c.Stats().Origins[0].Overloaded
	})
	assert.Equal(t, c.Stats().Origins[0].Name, awaitEvent(t, c, history.Overload, true).Subject)
	gate.Open()
	held.Wait()
	for _, kind := range []history.Kind{history.OriginDown, history.RedisDown} {
		ended := awaitEvent(t, c, kind, false)
		assert.Greater(t, ended.End, ended.Time)
	}
	assert.Empty(t, historyOf(c, "?step=minute").Seconds)
	assert.Empty(t, historyOf(c, fmt.Sprint("?since=", time.Now().Unix()+60)).Seconds)
}

func TestSitesAreNarrowedAndSorted(t *testing.T) {
	c := rig.Start(t, "http://*.test:PORT { cache { ttl 1h }; reverse_proxy ORIGIN }; http://quiet.example:PORT { cache; reverse_proxy ORIGIN }")
	for i := range 4 {
		c.Get("/", "Host: BUSY.test:80")
		c.Get(fmt.Sprint("/", i/2), "Host: xn--fiq228c.test")
	}
	c.Get("/", "Host: busy.test:80")
	hosts := func(query string) (hosts []string) {
		var s admin.Stats
		c.Ask("/cache/stats?"+query, "", &s)
		for _, site := range s.Sites {
			hosts = append(hosts, site.Host)
		}
		for _, hot := range s.Hottest {
			assert.Contains(t, hot.URL, s.Site)
		}
		return hosts
	}
	assert.Equal(t, []string{"busy.test", "xn--fiq228c.test", "quiet.example"}, hosts(""))
	assert.Equal(t, []string{"xn--fiq228c.test"}, hosts("top=1&sort=origin_requests"))
	assert.Equal(t, []string{"quiet.example"}, hosts("match=Quiet"))
	assert.Equal(t, []string{"busy.test"}, hosts("site=https://Busy.test:443/"))
	assert.Equal(t, []string{"xn--fiq228c.test"}, hosts("site=%E4%B8%AD%E6%96%87.test"))
	for query, message := range map[string]string{
		"stats?site=typo.test": "no site has the host", "stats?top=0": "top must be", "stats?sort=x": "sort must be", "history?step=day": "step must be",
		"uncached?limit=1001": "limit must be", "entries?after=x": "after must be", "entries?prefix=blog": "start a path with /",
	} {
		r := c.Admin.Get("/cache/" + query)
		assert.Contains(t, []int{400, 404}, r.Status, query)
		assert.Contains(t, r.Body, message)
	}
}

func TestHottestPageKeepsItsPlace(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", rig.Reply(200, "Vary: Accept-Language"))
	for range 4 {
		c.Get("/%E4%B8%AD", "Accept-Language: de")
		c.Get("/%E4%B8%AD", "Accept-Language: zh")
		c.Get("/other")
	}
	c.Purge(`{"urls": ["/中"], "soft": true}`)
	c.Get("/%E4%B8%AD", "Accept-Language: de").Is(200, "v1", "updating")
	servers.Until(t, "the page is refreshed", func() bool {
		return slices.ContainsFunc(c.Inspect("/中").Variants, func(v admin.Variant) bool { return v.Fresh })
	})
	hottest := c.Stats().Hottest
	require.Len(t, hottest, 2)
	assert.Equal(t, admin.Address{URL: "http://127.0.0.1/%E4%B8%AD", Display: "http://127.0.0.1/中"}, hottest[0].Address)
	assert.EqualValues(t, 7, hottest[0].Hits)
	assert.Equal(t, 2, hottest[0].Variants)
}

func TestStatsShowABloomSourceThatFailed(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Write("ids", "1\n")
	c.Run(rig.ProxySite("name blog; bloom /post/* { id {path.1}; source file DIR/ids }"))
	servers.Until(t, "the ids have loaded", func() bool { return c.Stats().Bloom[0].Loaded })
	c.Write("ids", "")
	c.Admin.Send("POST", "/cache/bloom", `{"action": "reload"}`).Is(502, "")
	guard := c.Stats().Bloom[0]
	assert.Equal(t, "blog", guard.Cache)
	assert.NotEmpty(t, guard.Error)
}
