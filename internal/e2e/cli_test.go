package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// cache runs `caddy cache` against c, and requires it to succeed or to fail.
func cache(t *testing.T, c *rig.Caddy, succeeds bool, args ...string) string {
	t.Helper()
	cmd := rig.Command(append([]string{"cache", "--address", c.AdminAddress()}, args...)...)
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	require.Equal(t, succeeds, cmd.Run() == nil, "%v: %s%s", args, &stdout, &stderr)
	if !succeeds {
		return stdout.String() + stderr.String()
	}
	return stdout.String()
}

func byPath(w http.ResponseWriter, r *http.Request, version string) {
	switch r.URL.Path {
	case "/cart":
		rig.Reply(200, "Set-Cookie: id=1")(w, r, version)
	case "/broken":
		rig.Reply(500)(w, r, version)
	default:
		rig.Reply(200, "Surrogate-Key: posts \u009b2J", "Vary: Accept-Language, X-Custom")(w, r, version)
	}
}

func TestStatsInspectAndPurge(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; jitter off", byPath)
	for _, path := range []string{"/a", "/a", "/a", "/cart"} {
		c.Get(path, "Accept-Language: de", "X-Custom: hunter2")
	}
	assert.Regexp(t, `(?s)Requests +4.*HIT +2 +50.0%.*Origin requests +2.*set-cookie.*2 +http://127.0.0.1/a`, cache(t, c, true, "stats"))
	var stats struct{ Requests int }
	require.NoError(t, json.Unmarshal([]byte(cache(t, c, true, "stats", "--json")), &stats))
	assert.Equal(t, 4, stats.Requests)

	stored := cache(t, c, true, "inspect", c.URL("/a"))
	assert.Regexp(t, `(?s)Accept-Language: "de", X-Custom hidden.*fresh for.*1h0m0s, from ttl.*posts.*Tier +memory`, stored)
	assert.NotContains(t, stored, "\u009b", "a tag stays text")
	assert.Contains(t, cache(t, c, true, "inspect", c.URL("/cart")), "looks like a session")
	assert.Contains(t, cache(t, c, false, "inspect", "/a"), "has no host")

	for _, args := range [][]string{{c.URL("/a")}, {"--prefix", "/"}, {"--tag", "posts"}, {"--host", "127.0.0.1"}, {"--all"}} {
		c.Get("/a")
		assert.Regexp(t, `^Purged\. [12] entr(y|ies) matched\.\n$`, cache(t, c, true, append([]string{"purge"}, args...)...))
		assert.Empty(t, c.Inspect("/a").Variants, args)
	}
	c.Get("/a")
	cache(t, c, true, "purge", "--soft", "/a")
	assert.Contains(t, cache(t, c, true, "inspect", c.URL("/a")), "stale for")
	assert.Contains(t, cache(t, c, false, "purge"), "give what to purge")
	assert.Contains(t, cache(t, c, false, "purge", "about/"), "start a path with /")
	assert.Contains(t, cache(t, c, false, "purge", "/*.css"), "is a pattern")
	assert.Contains(t, cache(t, c, false, "bloom", "add", "1"), "no `bloom` block")
	assert.Contains(t, cache(t, c, false, "nonsense"), "unknown command")
}

func TestSitesUncachedAndList(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", byPath)
	for _, path := range []string{"/%E4%B8%AD%E6%96%87%1B%E2%80%AE", "/b", "/b", "/b"} {
		c.Get(path, "Host: a.test")
	}
	c.Get("/cart", "Host: b.test")
	c.Get("/b", "Host: a.test", "Cookie: theme=hunter2")
	assert.Regexp(t, `a\.test +5 +3 +0 +40\.0% +credentials\n +b\.test +1 +1 +0 +0\.0% +set-cookie`, cache(t, c, true, "stats"))
	assert.Regexp(t, `^b\.test\n\nRequests +1\n`, cache(t, c, true, "stats", "--site", "b.test"))
	assert.Contains(t, cache(t, c, false, "stats", "--site", "c.test"), "no site has the host")

	assert.Regexp(t, `^http://a.test/b\n  1 request to the origin.*\n.*cookie theme.*\n.*\n  -> \w+_cookies theme\n$`, cache(t, c, true, "uncached", "--site", "a.test"))
	assert.Contains(t, cache(t, c, true, "uncached", "--limit", "1"), "1 more")
	assert.Regexp(t, `(?s)fresh for.*1 request missed it.*cookie theme`, cache(t, c, true, "inspect", "a.test/b"))

	assert.Regexp(t, `200 +2 B +fresh for \S+ +0 +memory +http://a.test/中文%1B%E2%80%AE`, cache(t, c, true, "list", "a.test/中"))
	_, next, _ := strings.Cut(cache(t, c, true, "list", "--limit", "1"), "--after ")
	assert.Equal(t, 1, strings.Count(cache(t, c, true, "list", "--after", strings.TrimSpace(next)), "http://"))
	assert.Contains(t, cache(t, c, true, "list", "--json"), `\u009b2J`, "a tag stays text in JSON too")

	assert.Equal(t, "Nothing stored matched, though the purge has been recorded.\n", cache(t, c, true, "purge", "--tag", "psots"))
	assert.Regexp(t, `^Expired\. 2 entries.*\nNothing stored matched psots\.\n$`, cache(t, c, true, "purge", "--soft", "--tag", "posts", "psots"))
}

func TestCommandsFindCaddy(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	assert.Contains(t, cache(t, c, false, "stats"), "is it running?")
	c.Spawn("respond ok")
	assert.Contains(t, cache(t, c, false, "stats"), "has no cache")
	c.Global = "cache { ttl 1m }"
	require.NoError(t, c.Reload("respond ok"))
	assert.Contains(t, cache(t, c, false, "check"), "has no cache")
	require.NoError(t, c.Reload("cache; respond ok"))
	output, err := rig.Command("cache", "stats", "--config", c.Dir+"/Caddyfile").Output()
	require.NoError(t, err)
	assert.Contains(t, string(output), "Requests")
}

func TestBloomCommands(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Write("ids", "1\n")
	c.Run(rig.ProxySite("name blog; bloom /post/* { id {path.1}; source file DIR/ids }"))
	c.Write("ids", "1\n2\n")
	assert.Contains(t, cache(t, c, true, "bloom", "reload"), "Ids loaded: 2")
	cache(t, c, true, "bloom", "add", "--name", "blog", "3")
	assert.Regexp(t, `2 +may exist\n3 +may exist\n4 +unknown`, cache(t, c, true, "bloom", "test", "2", "3", "4"))
	assert.Contains(t, cache(t, c, false, "bloom", "add", "--name", "shop", "3"), "these do: blog")
	c.Write("ids", "")
	assert.Contains(t, cache(t, c, false, "bloom", "reload"), "kept the old ids")
}

func TestCheckGivesTheLineForEachGap(t *testing.T) {
	c := rig.Start(t, "@bots header User-Agent *bot*; respond @bots plain; "+
		rig.ProxySite("jitter off; lock off; use_stale off; degraded_concurrency 1000; store redis redis://"+servers.Loopback(servers.Port())))
	c.Origin.Script(rig.Body(200, "the same for all", "Cache-Control: max-age=60"))
	c.Get("/")
	c.Get("/", "Cookie: theme=dark; a}b=1; bare-secret")
	report := cache(t, c, true, "check")
	for _, fix := range []string{
		"ttl 1m", "jitter 10%", "negative_ttl 1m", "bloom", "lock on", "use_stale updating", "store redis redis+sentinel://",
		"degraded_concurrency 32", "cache (inside that block", "ignore_cookies theme\n",
	} {
		assert.Contains(t, report, "-> "+fix)
	}
	assert.NotContains(t, report, "bare-secret")
	cache(t, c, false, "check", "--strict")

	require.NoError(t, c.Reload(rig.ProxySite("name sound; ttl 1m; bloom; origin_concurrency 64")))
	assert.Regexp(t, `(?s)tip +writes.*-> servers \{\n.* batch_writes\n.*Gaps: 0`, cache(t, c, true, "check", "--strict"))

	var sites []string
	for i := range 50 {
		sites = append(sites, fmt.Sprintf("http://%d.test:PORT { cache; reverse_proxy ORIGIN }", i))
	}
	require.NoError(t, c.Reload(strings.Join(sites, "; ")))
	report = cache(t, c, true, "check")
	assert.Contains(t, report, "and 45 more")
	assert.Equal(t, 1, strings.Count(report, "-> ttl 1m"))
}

func TestWarm(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", byPath)
	list := c.Write("urls", "\ufeff/a\r\n\r\n  /b \r\n"+c.URL("/a")+"\r\n/cart\r\n")
	assert.Contains(t, cache(t, c, false, "warm", list), "or paths with --base")
	assert.Regexp(t, `(?s)URLs +3\nStored +2\nAlready cached +0\nNot cacheable +1.*set-cookie.*/cart`, cache(t, c, true, "warm", "--base", c.Base, "--concurrency", "1", list))
	assert.Equal(t, 1, c.Origin.Peak())

	sitemap := c.Write("sitemap.xml", "<urlset><url><loc>"+c.URL("/a")+"</loc></url><url><loc>"+c.URL("/broken")+"</loc></url></urlset>")
	assert.Regexp(t, `(?s)"already_cached": 1.*"status 500".*1 of 2 URLs failed`, cache(t, c, false, "warm", "--json", sitemap))

	cache(t, c, true, "warm", "--base", c.Base, c.Write("spaces", "/a b?q=中 文&r=%2B\n"))
	c.Get("/a%20b?q=%E4%B8%AD%20%E6%96%87&r=%2B", "Accept: text/html").Is(200, "", "hit")

	c.Origin.Script(rig.Body(200, "http://other.test/\n"))
	assert.Contains(t, cache(t, c, false, "warm", c.URL("/list")), "on another host")
}

func TestValidateNamesTheLineAndTheFix(t *testing.T) {
	config := servers.Write(t, servers.Dir(t), "Caddyfile", ":8080 {\n\tcache {\n\t\tproxy_cache_lock on\n\t}\n}\n")
	output, err := rig.Command("validate", "--config", config).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "write `lock`, at "+config+":3")
}
