package scenario

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

var taggedPaths = []string{"/g", "/g/1", "/g/1?page=2", "/caf%C3%A9"}

func taggedByPath(w http.ResponseWriter, r *http.Request, version string) {
	rig.Reply(200, "Surrogate-Key: "+r.URL.EscapedPath()+", all", "Cache-Tags: node:"+fmt.Sprint(len(r.RequestURI)), "X-Magento-Tags: FPC,cat_p_"+fmt.Sprint(len(r.RequestURI)))(w, r, version)
}

// purgedBy fills the cache, and returns the paths that are gone after purge.
func purgedBy(c *rig.Caddy, purge func()) (gone []string) {
	for _, path := range taggedPaths {
		c.Get(path).Has("Surrogate-Key:", "Cache-Tags:", "X-Magento-Tags:")
	}
	purge()
	for _, path := range taggedPaths {
		if strings.Contains(c.Get(path).Has("Surrogate-Key:").CacheStatus(), "uri-miss") {
			gone = append(gone, path)
		}
	}
	return gone
}

func TestPurgeThroughTheAdminAPI(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; ignore_query tracking", taggedByPath)
	for body, want := range map[string][]string{
		`{"urls": ["https://127.0.0.1/g"]}`:               {"/g"},
		`{"urls": ["/g/1?page=2&utm_source=x", "/café"]}`: taggedPaths[2:],
		`{"urls": ["other.test/g"]}`:                      nil,
		`{"prefixes": ["127.0.0.1:1/g/"]}`:                taggedPaths[1:3],
		`{"prefixes": ["/g/1?"]}`:                         taggedPaths[2:3],
		`{"tags": ["/g"]}`:                                {"/g"},
		`{"tags": ["node:4", "/caf%C3%A9"]}`:              {"/g/1", "/caf%C3%A9"},
		`{"regexps": ["^/g/\\d$", "é$"]}`:                 {"/g/1", "/caf%C3%A9"},
		`{"regexps": ["^127\\.0\\.0\\.1/g$"]}`:            {"/g"},
		`{"regexps": ["^https?://127.0.0.1/caf%C3"]}`:     taggedPaths[3:],
		`{"regexps": ["(?i)^(HTTP|HTTPS)://[^/]+/g$"]}`:   {"/g"},
		`{"regexps": ["[?&]page="]}`:                      taggedPaths[2:3],
		`{"regexps": ["^other.test/"]}`:                   nil,
		`{"hosts": ["other.test"]}`:                       nil,
		`{"hosts": ["127.0.0.1"]}`:                        taggedPaths,
		"\ufeff{\"all\": true,\r\n \"urls\": []}\r\n":     taggedPaths,
	} {
		assert.Equal(t, want, purgedBy(c, func() { c.Purge(body) }), body)
	}
	for body, cause := range map[string]string{
		`{}`: "nothing to purge", `{"url": ["/"]}`: "unknown field", `{"urls": ["/a/*"]}`: "is a pattern", `{"tags": ["a b"]}`: "not a tag",
		`{"hosts": ["/x"]}`: "not a host", `{"prefixes": [""]}`: "not a URL", `{"all": true`: "JSON",
		`{"tags": [` + strings.Repeat(`"a",`, 10_000) + `"a"]}`: "too many",
		`{"regexps": ["(?=a)"]}`:                                "not RE2", `{"regexps": [""]}`: "empty", `{"regexps": ["a{1000}b{1000}c"]}`: "2000 instructions",
		`{"regexps": ["` + strings.Repeat("a", 1025) + `"]}`: "limit is 1024", `{"regexps": [` + strings.Repeat(`"a",`, 100) + `"a"]}`: "at most 100",
	} {
		assert.Contains(t, c.Admin.Send("POST", "/cache/purge", body).Is(400, "").Body, cause)
	}
	c.Admin.Get("/cache/purge").Is(405, "")
	c.Send("POST", "/g", "x").Has("Surrogate-Key:")
}

func TestPurgeProtocols(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; purge { allow 127.0.0.1; path /purge }", taggedByPath)
	send := func(request string) *rig.Response { return sendLines(c.Client, request) }
	const fosBan = "BAN /\nX-Host: .*\nX-Content-Type: .*\n"
	for request, want := range map[string][]string{
		"PURGE /g":                           {"/g"},
		"PURGE /g/*":                         taggedPaths[1:3],
		"PURGE /g/.*\nX-Purge-Method: regex": taggedPaths[1:3],
		"PURGE /.*\nX-Purge-Method: regex":   taggedPaths,
		"PURGE /g\nX-Purge-Method: default":  {"/g"},
		"PURGE /\nX-Purge-Method: tags\nX-Cache-Tags-Pattern: /g|node:4": taggedPaths[:2],
		"GET /purge/g/1?page=2":                   taggedPaths[2:3],
		"GET /purge/*":                            taggedPaths,
		"PURGE /\nSurrogate-Key: /g, node:4":      taggedPaths[:2],
		"PURGE /\nxkey: /g node:4":                taggedPaths[:2],
		"BAN /\nCache-Tags: node:2|node:4":        taggedPaths[:2],
		"BAN /\nPurge-Cache-Tags: .*":             taggedPaths,
		"PURGE /(g|caf.)$\nX-Purge-Method: regex": {"/g", "/caf%C3%A9"},
		"PURGE /g/%5Cd\nX-Purge-Method: regex":    taggedPaths[1:3],
		"PURGE /g\nCache-Control: no-cache\nX-Forwarded-Proto: https\nX-Purge-Token: a\nX-Api-Key: a\nX-Datadog-Tags: a": {"/g"},
		// Nginx Helper
		"PURGE /purgeall":   taggedPaths,
		"PURGE /g/purgeall": taggedPaths[1:3],
		// Magento
		"PURGE /\nX-Magento-Tags-Pattern: ((^|,)cat_p_2(,|$))|((^|,)cat_p_4(,|$))": taggedPaths[:2],
		"PURGE /\nX-Magento-Tags-Pattern: ((^|,)cat_p_1(,|$))":                     nil,
		"PURGE /\nX-Magento-Tags-Pattern: .*":                                      taggedPaths,
		// API Platform, now and in older releases
		"BAN /\nApiPlatform-Ban-Regex: (/g|node\\:4)($|\\,)":                        taggedPaths[:2],
		"BAN /\nApiPlatform-Ban-Regex: ((^|\\,)/g($|\\,))|((^|\\,)node\\:4($|\\,))": taggedPaths[:2],
		// FOSHttpCache
		fosBan + "X-Url: .*\nX-Cache-Tags: (^|,)(node\\:2|node\\:4)(,|$)": taggedPaths[:2],
		fosBan + "X-Url: .*\nX-Cache-Tags: (node\\:2|node\\:4)(,.+)?$":    taggedPaths[:2],
		fosBan + "X-Url: ^/g/":                            taggedPaths[1:3],
		fosBan + "X-Url: .*":                              taggedPaths,
		"PURGEKEYS /\nxkey-purge: /g node:4":              taggedPaths[:2],
		"PURGE /\nxkey-purge: /g\nxkey-softpurge: node:4": taggedPaths[:2],
		"PURGETAGS /\nX-Cache-Tags: /g,node:4,a[1]":       taggedPaths[:2],
		"PURGE /\nClear-Cache: true":                      taggedPaths,
		"PURGE /purge/g":                                  {"/g"},
		// Drupal's varnish_purge
		"BAN /tags\nCache-Tags: node:2 node:4": taggedPaths[:2],
		"BAN /g/*":                             taggedPaths[1:3],
		"BAN /*/1":                             {"/g/1"},
		"BAN /.*":                              taggedPaths,
		"BAN /g":                               {"/g"},
	} {
		assert.Equal(t, want, purgedBy(c, func() { send(request).Is(200, "") }), request)
	}
	for _, request := range []string{
		"PURGE /*.css", "PURGE /g/.*", "PURGE /(a|b.*\nX-Purge-Method: regex", "PURGE /\nX-Purge-Method: tags",
		"PURGE /\nX-Purge-Method: magic", "BAN /", "BAN /\nCache-Tags: node:\\d+", "BAN /\nApiPlatform-Ban-Regex: /g(/1|/2)", "PURGE /\nxkey: ,",
		"BAN /tags", "PURGEKEYS /g", "PURGE /g\nX-Url: /g/1", "PURGE /g\nX-Pool: a", "PURGE /g\nX-Key: a", "PURGE /g\nX-Acquia-Purge-Tags: a", "PURGE /g\nX-Ban-Url: a",
		"PURGE /g\nX-Invalidate-Pattern: a", "PURGE /g\nX-LiteSpeed-Tag: a", "PURGE /g\nSurrogate-Keys: a", "GET /purge/g\nX-VC-Purge-Method: regex",
	} {
		assert.Empty(t, purgedBy(c, func() { assert.Contains(t, send(request).Is(400, "").Body, `"error"`) }), request)
	}
	send("PURGE /g\nSoft-Purge: 1").Is(200, "")
	c.Get("/g").Is(200, "", "detail=updating")
	send("PURGEKEYS /\nxkey-softpurge: node:4").Is(200, "")
	c.Get("/g/1").Is(200, "", "detail=updating")
}

func TestWhoMayPurge(t *testing.T) {
	t.Setenv("PURGE_TOKEN", "s3cret")
	c := rig.Proxy(t, "ttl 1h; purge { allow 127.0.0.2/32; token {env.PURGE_TOKEN}; path /purge }")
	c.Get("/").Is(200, "v1")
	c.Send("PURGE", "/", "", "X-Forwarded-For: 127.0.0.2").Is(403, "")
	c.Send("PURGE", "/", "", "Authorization: Bearer wrong").Is(403, "")
	c.Get("/purge/").Is(403, "")
	c.Get("/").Is(200, "v1", "hit")
	c.Send("PURGE", "/", "", "Authorization: Bearer s3cret").Is(200, "")
	c.Get("/").Is(200, "v2")
	c.From("127.0.0.2").Send("PURGE", "/", "").Is(200, "")
	c.Get("/").Is(200, "v3")
	c.Get("/purged").Is(200, "v1")
}

func TestPurgeOverASitesPortReachesThatSiteOnly(t *testing.T) {
	site := " { " + rig.ProxySite("ttl 1h; purge { allow 127.0.0.1 }") + " }; "
	c := rig.Start(t, "http://a.test:PORT"+site+"http://b.test:PORT"+site+":PORT2"+site, taggedByPath)
	other := rig.NewClient(t, fmt.Sprint("http://127.0.0.1:", c.Port2))
	for _, lines := range [][]string{{"Surrogate-Key: all"}, {"Cache-Tags: .*"}, nil} {
		c.Get("/", "Host: a.test")
		c.Get("/", "Host: b.test")
		other.Get("/", "Host: a.test")
		c.Send("PURGE", "/", "", append(lines, "Host: a.test")...).Is(200, "")
		other.Send("PURGE", "/", "", "Host: b.test").Is(200, "")
		c.Get("/", "Host: a.test").Is(200, "", "uri-miss")
		c.Get("/", "Host: b.test").Is(200, "", "hit")
		other.Get("/", "Host: a.test").Is(200, "", "hit")
	}
}

func TestPurgeOverHTTPReachesHTTPSInEveryEncoding(t *testing.T) {
	c := rig.Start(t, "(site) { "+rig.ProxySite("ttl 1h; purge { allow 127.0.0.1 }")+" }; http://localhost:PORT { import site }; https://localhost:PORT2 { TLS; import site }",
		rig.Body(200, page, html), rig.Body(200, page+"new", html))
	secure := rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port2))
	secure.Get("/", "Accept-Encoding: gzip").Is(200, page)
	secure.Get("/").Is(200, page, "hit")
	c.Send("PURGE", "/", "", "Host: localhost").Is(200, "")
	secure.Get("/").Is(200, page+"new")
	secure.Get("/", "Accept-Encoding: gzip").Is(200, page+"new")
}

func TestPurgedPageIsNotServedStale(t *testing.T) {
	c := expired(t, "ttl 20ms", "Surrogate-Key: a")
	c.Purge(`{"tags": ["a"]}`)
	c.Origin.Stop()
	c.Get("/").Is(502, "")
}

func TestFetchUnderWayCannotUndoAPurge(t *testing.T) {
	for name, purge := range map[string]func(*rig.Caddy){
		"url":   func(c *rig.Caddy) { c.Purge(`{"urls": ["/"]}`) },
		"tag":   func(c *rig.Caddy) { c.Purge(`{"tags": ["a"]}`) },
		"write": func(c *rig.Caddy) { c.Send("PUT", "/", "x").Is(200, "") },
	} {
		t.Run(name+" before the headers", func(t *testing.T) {
			gate := rig.NewGate()
			c := rig.Proxy(t, "ttl 1h", gate.Then(rig.Body(200, "old", "Cache-Tag: a")), rig.Body(200, "new", "Cache-Tag: a"))
			early := c.Crowd(1, "/")
			c.Origin.AwaitCount(1)
			purge(c)
			late := c.Crowd(5, "/")
			if name == "tag" { // nobody knows the tags yet, so they wait
				c.AwaitWaiters(6)
			} else {
				late.Wait()
			}
			gate.Open()
			early.Are(200, "old", "detail=purged")
			late.Are(200, "new")
			c.Get("/").Is(200, "new", "hit")
		})
		t.Run(name+" during the body", func(t *testing.T) {
			gate := rig.NewGate()
			c := rig.Proxy(t, "ttl 1h", rig.Flushed(rig.Body(200, "old", "Cache-Tag: a"), gate.Then(rig.More("."))), rig.Body(200, "new"))
			early := open(t, c.Client, "/")
			purge(c)
			c.Get("/").Is(200, "new")
			gate.Open()
			_, err := io.ReadAll(early.Body)
			require.NoError(t, err)
			c.Get("/").Is(200, "new", "hit")
		})
	}
}

func TestOnWrite(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; purge { on_write { path /admin/*; not cache_field form action=beat } }")
	write := func(path, form string, reply rig.Step) {
		c.Origin.Script(func(w http.ResponseWriter, r *http.Request, version string) {
			body, _ := io.ReadAll(r.Body)
			assert.Equal(t, form, string(body), "the matcher leaves the body whole")
			reply(w, r, version)
		}, rig.Reply(200))
		c.Send("POST", path, form, "Content-Type: application/x-www-form-urlencoded")
	}
	c.Get("/").Is(200, "v1")
	write("/comment", "a=1", rig.Reply(200))
	write("/admin/edit", "a=1", rig.Reply(403))
	write("/admin/edit", "a=1", rig.Reply(302, "Location: /wp-login.php?to=x"))
	write("/admin/edit", "a=1&action=beat", rig.Reply(200))
	c.Get("/admin/edit")
	c.Get("/").Is(200, "v1", "hit")

	write("/admin/edit", "action=save", rig.Reply(302, "Location: /admin/"))
	c.Get("/").Is(200, "v2")
	for range 20 {
		write("/admin/edit", "action=save", rig.Reply(200))
	}
	c.AwaitBody("/", "v3")
}
