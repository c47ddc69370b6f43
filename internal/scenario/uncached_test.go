package scenario

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func uncachedOf(c *rig.Caddy) (u admin.Uncached) {
	c.Ask("/cache/uncached", "", &u)
	return u
}

// Each line that `uncached` gives is put in the config, and must then bring hits.
func TestTheLineThatUncachedGivesMendsThePage(t *testing.T) {
	const secret = "hunter2"
	for _, tc := range []struct {
		reason, names, fix, options string
		step                        rig.Step
		method, path, body, field   string
		requests                    int
	}{
		{reason: "credentials", names: "cookie theme", fix: "ignore_cookies theme", options: "ttl 1h", field: "Cookie: _ga=1; theme=" + secret},
		{reason: "credentials", names: "cookie PHPSESSID", fix: "credentials per_user", options: "ttl 1h", field: "Cookie: theme=1; PHPSESSID=" + secret},
		{reason: "credentials", names: "header Authorization", fix: "credentials per_user", options: "ttl 1h", field: "Authorization: Bearer " + secret},
		{reason: "set-cookie", names: "cookie visit", fix: "ignore_headers Set-Cookie", options: "ttl 1h", step: rig.Reply(200, "Set-Cookie: visit="+secret)},
		{reason: "private", names: "header Cache-Control", fix: "ignore_headers Cache-Control Expires", options: "ttl 1h", step: rig.Reply(200, "Cache-Control: private")},
		{reason: "already-stale", names: "header Expires", fix: "ignore_headers Cache-Control Expires", options: "ttl 1h", step: rig.Reply(200, "Expires: 0")},
		{reason: "always-revalidated", names: "header Cache-Control", fix: "ignore_headers Cache-Control Expires", options: "ttl 1h",
			step: rig.Reply(200, "Cache-Control: no-cache", `ETag: "a"`)},
		{reason: "credentials", names: "i, j", fix: "ignore_cookies a b c d e f g h i j", options: "ttl 1h", field: "Cookie: a=1; b=1; c=1; d=1; e=1; f=1; g=1; h=1; i=1; j=1"},
		{reason: "no-lifetime", fix: "ttl 1m", options: "lock on"},
		{reason: "no-lifetime", fix: "ttl 302 1m", options: "ttl 1h", step: rig.Reply(302, "Location: /there")},
		{reason: "no-lifetime", fix: "negative_ttl 1m", options: "lock on", step: rig.Reply(404)},
		{reason: "header-differs", names: "header X-Flavour", fix: "ignore_request_headers X-Flavour", options: "ttl 1h", field: "X-Flavour: " + secret + "#", requests: 35},
		{reason: "query-differs", fix: "ignore_query _", options: "ttl 1h", path: "?page=1&_=#", requests: 25},
		{reason: "method", fix: "graphql /graphql", options: "ttl 1h", method: "POST", path: "graphql", body: `{"query": "{a}"}`, field: "Content-Type: application/json",
			step: rig.Body(200, `{"data": {"a": 1}}`, "Content-Type: application/json")},
	} {
		t.Run(tc.fix, func(t *testing.T) {
			c := rig.Proxy(t, tc.options)
			if tc.step != nil {
				c.Origin.Script(tc.step)
			}
			n := 0
			ask := func() *rig.Response {
				n++
				numbered := strings.NewReplacer("#", fmt.Sprint(n)).Replace
				return c.Send(cmp.Or(tc.method, "GET"), "/"+numbered(tc.path), tc.body, numbered(cmp.Or(tc.field, "Accept: */*")))
			}
			for range cmp.Or(tc.requests, 3) {
				ask()
			}
			servers.Until(t, "the page is listed", func() bool { return uncachedOf(c).Total == 1 && uncachedOf(c).Pages[0].OriginRequests >= 3 })
			page := uncachedOf(c).Pages[0]
			assert.Equal(t, tc.reason, page.Reason)
			assert.Contains(t, page.Meaning, tc.names)
			require.Equal(t, tc.fix, page.Fix)
			for _, view := range []string{"uncached", "stats", "entries", "check", "history", "entry?url=127.0.0.1/"} {
				assert.NotContains(t, c.Admin.Get("/cache/"+view).Is(200, "").Body, secret, view)
			}

			require.NoError(t, c.Reload(rig.ProxySite(tc.options+"; "+page.Fix)))
			assert.Nil(t, c.Inspect("/").NotStored, "the old reason has gone")
			servers.Until(t, "the page is a hit", func() bool { return strings.Contains(ask().CacheStatus(), "; hit") })
			assert.Empty(t, uncachedOf(c).Pages)
		})
	}
}

func TestUncachedCountsEveryRequestThatReachesTheOrigin(t *testing.T) {
	const requests = 40
	validated := func(control string) rig.Step {
		return func(w http.ResponseWriter, r *http.Request, version string) {
			status := http.StatusOK
			if r.Header.Get("If-None-Match") != "" {
				status = http.StatusNotModified
			}
			rig.Reply(status, "Cache-Control: "+control, `ETag: "a"`)(w, r, version)
		}
	}
	for name, tc := range map[string]struct {
		reason, says string
		step         rig.Step
		hasFix       bool
		unlisted     uint64
	}{
		"302":       {reason: "no-lifetime", says: "does not cover status 302", step: rig.Reply(302, "Location: /there"), hasFix: true},
		"403":       {reason: "no-lifetime", says: "does not cover status 403", step: rig.Reply(403)},
		"session":   {reason: "set-cookie", says: "looks like a session", step: rig.Reply(200, "Set-Cookie: PHPSESSID=1")},
		"private":   {reason: "private", says: "Cache-Control", step: rig.Reply(200, "Cache-Control: private"), hasFix: true},
		"no-cache":  {reason: "always-revalidated", says: "Cache-Control", step: validated("no-cache"), hasFix: true},
		"max-age=0": {reason: "always-revalidated", says: "Cache-Control", step: validated("max-age=0"), hasFix: true},
		// The first request is an ordinary miss.
		"vary": {reason: "vary-differs", says: "header User-Agent,", step: rig.Reply(200, "Vary: Accept-Encoding, User-Agent"), unlisted: 1},
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1h; hot_ttl 2h", tc.step)
			c.Get("/")
			if tc.unlisted > 0 {
				c.AwaitStored("/")
			}
			for i := range requests - 1 {
				c.Get("/", fmt.Sprint("User-Agent: agent", i))
			}
			require.Equal(t, requests, c.Origin.Count())
			servers.Until(t, "the row has every request", func() bool {
				u := uncachedOf(c)
				return u.Total == 1 && u.Pages[0].OriginRequests == requests-tc.unlisted
			})
			page := uncachedOf(c).Pages[0]
			assert.Equal(t, tc.reason, page.Reason)
			assert.Contains(t, page.Meaning+page.Remedy, tc.says)
			assert.Equal(t, tc.hasFix, page.Fix != "", page.Fix)
			assert.Empty(t, c.Stats().Hottest)
		})
	}
}

func TestCacheInHandleErrorsCountsNoRequestTwice(t *testing.T) {
	c := rig.Start(t, `route /cached { cache { ttl 1m }; error 503 }; error /bare 503; handle_errors { cache { ttl 1m }; respond sorry }`)
	c.Get("/cached").Is(503, "sorry")
	assert.EqualValues(t, 1, c.Stats().Requests)
	c.Get("/bare").Is(503, "sorry")
	assert.EqualValues(t, 2, c.Stats().Requests)
}

func TestUncachedPutsTheCostliestFirstAndHidesSecrets(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", rig.Reply(200, "Cache-Control: no-store"))
	c.Get("/reset?access_token=hunter2&page=1")
	c.Get("/bare", "Cookie: aHVudGVyMg==")
	for i := range 3 {
		c.Get("/%E6%90%9C%1B?q=" + fmt.Sprint(i))
	}
	servers.Until(t, "the search costs most", func() bool {
		c.Get("/%E6%90%9C%1B?q=0")
		u := uncachedOf(c)
		return u.Total == 3 && u.Pages[0].ManyQueries
	})
	var shown []string
	for _, page := range uncachedOf(c).Pages {
		shown = append(shown, page.Display)
		assert.Empty(t, page.Cookies)
	}
	assert.ElementsMatch(t, []string{"http://127.0.0.1/搜%1B?q=…", "http://127.0.0.1/reset?access_token=hidden&page=1", "http://127.0.0.1/bare"}, shown)
}

func TestInspectIsCurrent(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", rig.Reply(200, "Set-Cookie: visit=1"), rig.Reply(200))
	c.Get("/")
	servers.Until(t, "the cookie is named", func() bool {
		reason := c.Inspect("/").NotStored
		return reason != nil && reason.Meaning == "The response sets the cookie visit."
	})

	servers.Until(t, "the mended page is a hit", func() bool { return strings.Contains(c.Get("/").CacheStatus(), "; hit") })
	servers.Until(t, "it has left the list", func() bool { return uncachedOf(c).Total == 0 })
	assert.Empty(t, c.Inspect("/").MissedBy)
	c.Get("/", "Cookie: theme=dark")
	c.Get("/", "Cookie: theme=light; font=big")
	in := c.Inspect("/")
	assert.True(t, in.Variants[0].Fresh)
	require.Len(t, in.MissedBy, 1)
	assert.EqualValues(t, 2, in.MissedBy[0].Count)
	assert.Equal(t, []string{"theme", "font"}, in.MissedBy[0].Cookies)
	assert.Equal(t, "key_cookies theme font", in.MissedBy[0].Fix, "their pages differed from the anonymous one")

	c.Purge(`{"all": true}`)
	assert.Nil(t, c.Inspect("/").NotStored, "it was stored, and nothing has been declined since")

	c.Get("/")
	c.AwaitStored("/")
	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; key_cookies theme")))
	assert.Empty(t, c.Inspect("/").Variants, "the new config cannot serve the old entry")
}

func TestCheckGroupsSitesAndKnowsWebSockets(t *testing.T) {
	var config []string
	for i := range 6 {
		config = append(config, fmt.Sprintf("http://%d.test:PORT { cache { ttl %dm; bloom }; "+
			"@ws { header Connection *Upgrade*; header Upgrade websocket }; reverse_proxy @ws ORIGIN; reverse_proxy ORIGIN }", i, 1+i/5))
	}
	c := rig.Start(t, strings.Join(config, "; "))
	var full, grouped admin.Report
	c.Ask("/cache/check", "", &full)
	c.Ask("/cache/check?grouped=true", "", &grouped)
	assert.Zero(t, full.Gaps, full.Groups)
	assert.Equal(t, full.Groups, grouped.Groups)
	assert.Empty(t, grouped.Sites)
	require.Len(t, full.Groups, 2)
	require.Len(t, full.Sites, 6)
	for _, site := range full.Sites {
		i := slices.IndexFunc(full.Groups, func(g admin.Group) bool { return slices.Contains(g.Sites, site.Place) })
		assert.Equal(t, full.Groups[i].Findings, site.Findings)
	}

	require.NoError(t, c.Reload("cache { ttl 1m; bloom; key_headers Authorization; ignore_query X-Amz-* { forward } }; "+
		"@plain header !Upgrade; respond @plain ok; reverse_proxy ORIGIN"))
	report := c.Admin.Get("/cache/check?grouped=true").Body
	assert.Regexp(t, `"gaps":2.*"guarded","ok":false.*checks no signature.*X-Amz-\*.*"credentials per_user".*"suggestion":true.*batch_writes`, report)

	c.Global = "servers { listener_wrappers { batch_writes; tls } }"
	require.NoError(t, c.Reload(rig.ProxySite("ttl 1m")))
	assert.NotContains(t, c.Admin.Get("/cache/check").Is(200, "").Body, "batch_writes")
}

func TestTraceSpanHasTheOutcome(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Env = []string{"OTEL_TRACES_EXPORTER=console", "OTEL_BSP_SCHEDULE_DELAY=10"}
	c.Spawn("tracing; " + rig.ProxySite("name blog; ttl 1h"))
	c.Get("/")
	c.Get("/").Is(200, "v1", "hit")
	c.Send(http.MethodPost, "/", "")
	for key, value := range map[string]string{"name": "blog", "status": "HIT", "forward": "uri-miss", "reason": "method"} {
		attribute := fmt.Sprintf(`{"Key":"cache.%s","Value":{"Type":"STRING","Value":%q}}`, key, value)
		servers.Until(t, "a span has "+attribute, func() bool { return strings.Contains(c.Process.Output(), attribute) })
	}
}
