package scenario

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// posts is an origin that has /post/0 to /post/9999.
func posts(w http.ResponseWriter, r *http.Request, version string) {
	if id, err := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/post/")); err == nil && id >= 10_000 {
		w.WriteHeader(404)
	}
	fmt.Fprint(w, version)
}

func postsSite(options string) string {
	return rig.ProxySite("ttl 1h; bloom /post/* { id {path.1}; " + options + " }")
}

// guarded starts a site whose list has posts 1 to 3.
func guarded(t *testing.T, options string) *rig.Caddy {
	t.Helper()
	c := rig.New(t, rig.NewOrigin(t))
	c.Origin.Script(posts)
	c.Write("ids", "1\n2\n3\n")
	c.Run(postsSite("source file DIR/ids; " + options))
	awaitIDs(t, c, 3)
	return c
}

func awaitIDs(t *testing.T, c *rig.Caddy, n int) {
	t.Helper()
	servers.Until(t, fmt.Sprint(n, " ids have loaded"), func() bool { return c.Stats().Caches[0].Bloom[0].IDs == n })
}

// flood asks for absent posts until the allowance is spent.
func flood(t *testing.T, c *rig.Caddy) {
	for id := 100_000; c.Get(fmt.Sprint("/post/", id)).Status != 429; id++ {
		require.Less(t, id, 101_000)
	}
}

func TestFloodReachesTheOriginAtTheProbeRate(t *testing.T) {
	c, start := guarded(t, ""), time.Now()
	for round := range 20 {
		crowd := c.Crowd(50, fmt.Sprintf("/post/%d0000#?junk=#", round+1), fmt.Sprint("Cookie: junk=", round))
		c.Get("/post/2").Is(200, "v1")
		crowd.Wait()
	}
	assert.LessOrEqual(t, c.Origin.Count(), 1+50+1+int(5*time.Since(start).Seconds()))
	flood(t, c)
	c.Get("/post/1").Is(200, "v1", "stored")
	c.Get("/about").Is(200, "v1")
}

func TestRefusals(t *testing.T) {
	c := guarded(t, "pattern ^[0-9]+$; probe 0.001")
	c.Get("/post/x").Is(404, "").Has("Cache-Status: Breakwater; detail=pattern", "Cache-Control: no-store")
	flood(t, c)
	c.Get("/post/777777").Is(429, "").Has("Cache-Status: Breakwater; detail=unknown-id", "Cache-Control: no-store", "Retry-After: 5")
	c.Get("/post/100000").Is(404, "v1", "hit")

	require.NoError(t, c.Reload(postsSite("source file DIR/ids; probe 0")+`; handle_errors { respond "sorry" }`))
	c.Get("/post/4").Is(404, "sorry", "detail=unknown-id")
	require.NoError(t, c.Reload(postsSite("source file DIR/ids; probe 0; reject 410")))
	c.Get("/post/4").Is(410, "")
}

func TestHangingUpDoesNotGetATokenBack(t *testing.T) {
	c, gate := guarded(t, "probe 0.001"), rig.NewGate()
	c.Origin.Script(gate.Then(posts))
	crowd := c.Crowd(80, "/post/10000#")
	c.Origin.AwaitCount(50)
	crowd.Cancel()
	c.AwaitWaiters(0)
	gate.Open()
	c.Get("/post/999999").Is(429, "")
	assert.Equal(t, 50, c.Origin.Count())
}

func TestCrawlerOnAColdSiteIsNeverRefused(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1h; bloom", gate.Then(posts))
	crawler := c.Crowd(300, "/post/#")
	c.Origin.AwaitCount(50)
	gate.Open()
	crawler.Are(200, "v1")
}

func TestLearnedIDsSurviveReloads(t *testing.T) {
	c := guarded(t, "probe 0.001")
	c.Get("/post/500").Is(200, "v1", "stored") // newer than the list
	flood(t, c)
	require.NoError(t, c.Reload(postsSite("source file DIR/ids; probe 0.001; capacity 5000")))
	c.Ask("/cache/bloom", `{"action": "reload"}`, new(any))
	c.Purge(`{"all": true}`)
	c.Get("/post/501").Is(429, "")
	c.Get("/post/500").Is(200, "v2")
}

func TestFloodReloadsTheSourceEarly(t *testing.T) {
	c := guarded(t, "probe 0.001")
	c.Write("ids", "1\n2\n3\n4\n")
	flood(t, c)
	c.AwaitBody("/post/4", "v1")
}

func TestAddedPurgedAndCreatedIDsPass(t *testing.T) {
	c := guarded(t, "probe 0")
	for _, id := range []string{"4", "5", "6", "7"} {
		c.Get("/post/"+id).Is(404, "", "unknown-id")
	}
	c.Ask("/cache/bloom", `{"ids": ["4", "https://a.test/post/5"]}`, new(any))
	c.Purge(`{"urls": ["/post/6"]}`)
	c.Origin.Script(rig.Reply(201, "Location: /post/7"), posts)
	c.Send("POST", "/new", "text").Is(201, "")
	for _, id := range []string{"4", "5", "6", "7"} {
		c.Get("/post/"+id).Is(200, "v1")
	}
	var result admin.BloomResult
	c.Ask("/cache/bloom", `{"action": "test", "ids": ["4", "8"]}`, &result)
	assert.Equal(t, map[string]bool{"4": true, "8": false}, result.Known)
}

func TestPathsStandForTheirIDs(t *testing.T) {
	c := guarded(t, "probe 0")
	c.Write("ids", "/post/4\n/post/5?a=b\n")
	c.Ask("/cache/bloom", `{"action": "reload"}`, new(any))
	awaitIDs(t, c, 2)
	c.Ask("/cache/bloom", `{"ids": ["/post/6"]}`, new(any))
	for _, id := range []string{"4", "5", "6"} {
		c.Get("/post/"+id).Is(200, "v1")
	}
	c.Get("/post/7").Is(404, "", "unknown-id")
}

func TestListOfIDsWithoutAnIDLineRefusesNothing(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Write("ids", "1\n2\n")
	c.Run(rig.ProxySite("ttl 1m; bloom { source file DIR/ids; probe 0 }"))
	c.AwaitLog("it lists no paths")
	c.Get("/post/1").Is(200, "v1")
}

func TestMissingOrEmptySourceIsNoOutage(t *testing.T) {
	c := rig.Start(t, postsSite("source file DIR/ids; probe 0; refresh 20ms"), posts)
	c.AwaitLog("no such file")
	c.Get("/post/9").Is(200, "v1")
	require.NoError(t, os.Rename(c.Write("new", "1\n"), c.Dir+"/ids"))
	awaitIDs(t, c, 1)
	c.Write("ids", "\n")
	c.AwaitLog("it is empty")
	c.Get("/post/1").Is(200, "v1")
	c.Get("/post/8").Is(404, "", "unknown-id")
}

func TestSitemapOfTheGuardedSiteItself(t *testing.T) {
	c := rig.Start(t, ":PORT { root DIR; try_files {path} /index.html; cache { ttl 1ms; bloom { source sitemap http://127.0.0.1:PORT/sitemap.xml; probe 0 } }; file_server }")
	c.Write("index.html", "page")
	c.Write("posts.xml", "<urlset><url><loc>https://a.test/%E6%96%87%E7%AB%A0/</loc></url><url><loc>https://a.test/缓存</loc></url></urlset>")
	c.Write("sitemap.xml", "<sitemapindex><sitemap><loc>"+c.URL("/posts.xml")+"</loc></sitemap></sitemapindex>")
	awaitIDs(t, c, 2)
	c.Get("/文章/").Is(200, "page")
	c.Get("/%e7%bc%93%e5%ad%98").Is(200, "page")
	c.Get("/other").Is(404, "", "unknown-id")
	c.Purge(`{"all": true}`)
	c.Ask("/cache/bloom", `{"action": "reload"}`, new(any))
}

func TestIDFromTheQuery(t *testing.T) {
	c := rig.Proxy(t, `ttl 1h; bloom { id {query.p}; pattern ^\d+$ }`)
	c.Get("/").Is(200, "v1")
	c.Get("/?p=1").Is(200, "v2")
	c.Send("HEAD", "/?p=x", "").Is(404, "", "pattern")
}

func TestBlocksWithOneNameKeepTheirOwnLists(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	site := func(host string) string {
		return "http://" + host + ":PORT { " + rig.ProxySite("name blogs; bloom { probe 0; source file "+c.Write(host, "/"+host)+" }") + " }; "
	}
	c.Run(site("a.test")+site("b.test")).Ask("/cache/bloom", `{"action": "reload"}`, new(any))
	c.Get("/a.test", "Host: a.test").Is(200, "v1")
	c.Get("/b.test", "Host: b.test").Is(200, "v1")
}

const ownSitemap = "source sitemap http://127.0.0.1:PORT/sitemap.xml"

// ownSite is rig.ProxySite for options that name the site's own port.
func ownSite(options string) string { return ":PORT { " + rig.ProxySite(options) + " }" }

// sitemapThen answers /sitemap.xml with posts 1 and 2, and leaves other paths to step.
func sitemapThen(step rig.Step) rig.Step {
	return func(w http.ResponseWriter, r *http.Request, version string) {
		if r.URL.Path != "/sitemap.xml" {
			step(w, r, version)
			return
		}
		fmt.Fprint(w, "<urlset><url><loc>http://a.test/post/1</loc></url><url><loc>http://a.test/post/2</loc></url></urlset>")
	}
}

func TestReloadThatAddsTheSitesOwnSitemap(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", sitemapThen(posts))
	for range 10 { // Caddy starts its apps in a random order
		require.NoError(t, c.Reload("abort"))
		require.NoError(t, c.Reload(ownSite("bloom { "+ownSitemap+" }")))
		awaitIDs(t, c, 2)
	}
	assert.NotContains(t, c.Log(), "could not load")
}

func TestOwnSitemapIsTriedAgainAfterAReloadThatKeepsIt(t *testing.T) {
	c := rig.Start(t, ownSite("name blog; bloom { "+ownSitemap+" }"), sitemapThen(posts))
	awaitIDs(t, c, 2)
	c.Origin.Script(rig.Reply(503), rig.Body(200, "http://a.test/post/3"))
	require.NoError(t, c.Reload(ownSite("name blog; bloom { capacity 99; "+ownSitemap+" }")))
	awaitIDs(t, c, 1)
	assert.Empty(t, c.Stats().Caches[0].Bloom[0].Error)
}

func TestNoGuardRefusesTheDownloadOfASource(t *testing.T) {
	for name, guards := range map[string]string{
		"its own pattern": "bloom { pattern ^/post/; " + ownSitemap + " }",
		"another guard":   "bloom /post/* { " + ownSitemap + " }; bloom { source file DIR/pages; probe 0 }",
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.New(t, rig.NewOrigin(t))
			c.Origin.Script(sitemapThen(posts))
			c.Write("pages", "/about")
			c.Run(ownSite(guards))
			c.Ask("/cache/bloom", `{"action": "reload"}`, new(any))
			c.Ask("/cache/bloom", `{"action": "reload"}`, new(any))
			awaitIDs(t, c, 2)
			c.Get("/other.xml").Is(404, "")
		})
	}
}

// blog is an origin on which paths with "junk" in them do not exist.
func blog(w http.ResponseWriter, r *http.Request, version string) {
	if strings.Contains(r.URL.Path, "junk") {
		w.WriteHeader(404)
	}
	fmt.Fprint(w, version)
}

func TestOthersGetThroughAFloodFromOneAddress(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; bloom { probe 0.001 }", blog)
	c.Crowd(200, "/junk#/").Wait()
	assert.Equal(t, 50, c.Origin.Count())
	c.Crowd(60, "/assets/#.js?ver=1").Are(200, "v1") // even at the flood's address
	visitor := c.From("127.0.0.2")
	visitor.Get("/junk.ico").Is(404, "v1")
	visitor.Get("/new-post/").Is(200, "v1")
	c.Get("/newer-post/").Is(429, "")
}

func TestReadersGetThroughAFloodThatVariesAddressAndShape(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Origin.Script(blog)
	c.Write("ids", "/listed/")
	c.Run(rig.ProxySite("ttl 1h; bloom { source file DIR/ids; probe 0.001 }"))
	awaitIDs(t, c, 1)
	reader := c.From("127.0.0.2")
	reader.Get("/listed/").Is(200, "v1")
	for i := range 200 {
		c.From(fmt.Sprint("127.0.1.", i+1)).Get(fmt.Sprint("/junk.", i))
	}
	assert.Equal(t, 1+110, c.Origin.Count())
	reader.Get("/new-post/").Is(200, "v1")
	reader.Get("/assets/a.css").Is(200, "v1")
	c.From("127.0.0.3").Get("/assets/b.css").Is(200, "v1") // its shape has found a page
}

// absentIDs returns what `caddy cache check` says about the guard.
func absentIDs(t *testing.T, c *rig.Caddy) admin.Finding {
	t.Helper()
	var report admin.Report
	c.Ask("/cache/check", "", &report)
	findings := report.Sites[0].Findings
	i := slices.IndexFunc(findings, func(f admin.Finding) bool { return f.Topic == "absent ids" })
	require.NotEqual(t, -1, i)
	return findings[i]
}

func TestRedisBloomKeyThatCannotBeAskedIsReported(t *testing.T) {
	for name, test := range map[string]struct {
		program    string
		command    []any
		cause, fix string
	}{
		"denied":     {"redis-server", []any{"ACL", "SETUSER", "default", "resetkeys", "~breakwater:*"}, "may not read", "~posts"},
		"no module":  {"redis-server", []any{"SET", "posts", "x"}, "no BF.EXISTS", "Bloom module"},
		"missing":    {"kvrocks", []any{"BF.ADD", "other", "1"}, "does not exist", "BF.ADD"},
		"wrong type": {"kvrocks", []any{"SADD", "posts", "1"}, "holds a set", "BF.ADD"},
	} {
		t.Run(name, func(t *testing.T) {
			redis := servers.NewRedis(t, test.program).Start()
			if name == "no module" && redis.Says("bf.exists", "COMMAND", "INFO", "bf.exists") {
				t.Skip("this Redis has Bloom filters built in")
			}
			redis.Do(test.command...)
			c := rig.Proxy(t, "store redis "+redis.URL()+"; bloom { source redisbloom posts; probe 0 }")
			c.AwaitLog(test.cause) // before any request
			problems := c.Stats().Caches[0].Bloom[0].Redis
			require.Len(t, problems, 1)
			assert.Contains(t, problems[0].Fix, test.fix)
			finding := absentIDs(t, c)
			assert.False(t, finding.OK)
			assert.Contains(t, finding.Detail, test.cause)
			assert.Contains(t, finding.Fix, test.fix)
			c.Crowd(10, "/post/#").Are(200, "v1")
			assert.Equal(t, 1, strings.Count(c.Log(), "every id passes"))
			assert.Zero(t, c.Stats().Stores[0].Redis.Errors)
		})
	}
}

func TestRedisBloomKeyThatIsMendedGuardsAgain(t *testing.T) {
	kvrocks := servers.NewRedis(t, "kvrocks").Start()
	c := rig.Proxy(t, "store redis "+kvrocks.URL()+"; bloom { source redisbloom posts; probe 0 }")
	c.AwaitLog("does not exist")
	kvrocks.Do("BF.ADD", "posts", "/1")
	assert.True(t, absentIDs(t, c).OK)
	assert.Empty(t, c.Stats().Caches[0].Bloom[0].Redis)
	c.AwaitLog("works again")
	c.Get("/2").Is(404, "", "unknown-id")
	kvrocks.Kill()
	assert.Contains(t, absentIDs(t, c).Detail, "Redis is unavailable")
}
