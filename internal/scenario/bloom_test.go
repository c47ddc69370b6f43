package scenario

import (
	"fmt"
	"net/http"
	"os"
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
