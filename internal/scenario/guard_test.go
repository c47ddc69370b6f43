package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
)

const (
	cacheAll = "cache { ttl 1m; ttl 4xx 1m }; "
	office   = "@office remote_ip 127.0.0.2; @outside not remote_ip 127.0.0.2; "
	login    = "Authorization: Basic YTpi" // a:b
)

func basicAuth(t *testing.T) string {
	hash, err := bcrypt.GenerateFromPassword([]byte("b"), bcrypt.MinCost)
	require.NoError(t, err)
	return "basic_auth { a " + string(hash) + " }; "
}

func TestOutsiderNeverGetsWhatAnInsiderFetched(t *testing.T) {
	auth := rig.NewOrigin(t)
	auth.Script(func(w http.ResponseWriter, r *http.Request, _ string) {
		if r.Header.Get("X-Forwarded-For") != "127.0.0.2" {
			w.WriteHeader(403)
		}
	})
	const secret = "reverse_proxy ORIGIN"
	for name, site := range map[string]string{
		"basic_auth":              cacheAll + "handle /a/* { " + basicAuth(t) + secret + " }",
		"forward_auth":            cacheAll + "handle /a/* { forward_auth " + auth.Address + " { uri / }; " + secret + " }",
		"respond":                 cacheAll + "respond @outside 403; " + secret,
		"abort":                   cacheAll + "abort @outside; " + secret,
		"error":                   cacheAll + "error @outside 403; " + secret,
		"header":                  cacheAll + "@stranger not header X-Team red; respond @stranger 403; " + secret,
		"expression":              cacheAll + `@stranger expression {remote_host} != "127.0.0.2"; respond @stranger 403; ` + secret,
		"after handle_path":       cacheAll + "handle_path /a/* { @x { path /1; not remote_ip 127.0.0.2 }; respond @x 403; " + secret + " }",
		"upstream":                cacheAll + "route { reverse_proxy @office ORIGIN; respond public }",
		"root before":             "root DIR/public; route { root @office DIR/secret; " + cacheAll + "file_server }",
		"root after":              cacheAll + "handle { root @outside DIR/public; root @office DIR/secret; file_server }",
		"request header before":   "request_header @outside X-Hide 1; " + cacheAll + secret,
		"request header after":    cacheAll + "handle { request_header @outside X-Hide 1; " + secret + " }",
		"map":                     "map {remote_host} {side} { 127.0.0.2 secret; default public }; " + cacheAll + "file_server { root DIR/{side} }",
		"named route":             cacheAll + "invoke gate; " + secret,
		"cache in a named route":  "handle @office { invoke cached; " + secret + " }; handle { invoke cached; respond public }",
		"two blocks":              "handle @office { " + cacheAll + secret + " }; handle { " + cacheAll + "respond public }",
		"inner block has the key": cacheAll + "handle { cache { ttl 1m; key_headers X-Team }; reverse_proxy ORIGIN { header_up X-Need-Team 1 } }",
		"templates":               "root DIR/templates; " + cacheAll + "templates; file_server",
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, "&(gate) { "+office+"respond @outside 403 }; &(cached) { "+cacheAll+" }; :PORT { "+office+site+" }",
				func(w http.ResponseWriter, r *http.Request, _ string) {
					if r.Header.Get("X-Hide") == "" && (r.Header.Get("X-Need-Team") == "" || r.Header.Get("X-Team") != "") {
						rig.Body(200, "secret", public)(w, r, "")
					}
				})
			c.Write("secret/a/1", "secret")
			c.Write("public/a/1", "public")
			c.Write("templates/a/1/index.html", `{{if eq .RemoteIP "127.0.0.2"}}secret{{end}}`)
			path, insider := "/a/1", []string{"X-Team: red"}
			switch name {
			case "basic_auth":
				insider = append(insider, login)
			case "templates":
				path += "/"
			}
			for range 2 {
				c.From("127.0.0.2").Get(path, insider...).Is(200, "secret")
				assert.NotContains(t, c.Get(path).Body, "secret")
				assert.NotContains(t, c.Get(path, "Authorization: Basic YTp4").Body, "secret")
			}
		})
	}
}

func TestOnlyRequestsThatCanMeetAGuardPass(t *testing.T) {
	c := rig.Start(t, cacheAll+`@bots header User-Agent *bot*; handle_path /app/* { respond @bots 403; reverse_proxy ORIGIN }
		handle /blog/* { reverse_proxy ORIGIN }; handle { `+basicAuth(t)+"reverse_proxy ORIGIN }")
	c.Get("/blog/1").Is(200, "v1", "stored")
	c.Get("/app/1").Is(200, "v1", "stored")
	c.Get("/app/1", "User-Agent: a bot").Is(403, "").Has("Cache-Status: Breakwater; fwd=bypass; detail=guarded")
	c.Get("/app/1").Is(200, "v1", "hit")
	c.Get("/other", login).Is(200, "v1", "detail=guarded")
	assert.Equal(t, 1, strings.Count(c.Log(), "it authenticates the visitor"))
	assert.Contains(t, c.Log(), `"route":"path /app/* > header User-Agent"`)
	assert.Contains(t, c.Log(), "put `cache` inside that block")
}

func TestCacheAfterTheGuardTakesOver(t *testing.T) {
	c := rig.Start(t, office+cacheAll+"route /in/* { respond @outside 403; "+cacheAll+"reverse_proxy ORIGIN }")
	insider := c.From("127.0.0.2")
	insider.Get("/in/1").Has("Cache-Status: Breakwater; fwd=uri-miss; stored")
	insider.Get("/in/1").Is(200, "v1", "hit")
	c.Get("/in/1").Is(403, "", "detail=guarded")
}

func TestTrust(t *testing.T) {
	c := rig.Start(t, "cache { ttl 1m }; templates; reverse_proxy ORIGIN", rig.Body(200, "{{add 1 2}}", html))
	c.Get("/").Is(200, "3", "detail=guarded")
	require.NoError(t, c.Reload("cache { ttl 1m; trust temp* }; templates; reverse_proxy ORIGIN"))
	c.Get("/").Is(200, "3", "stored")
	require.NoError(t, c.Reload("cache { ttl 1m }; metrics"))
	c.Get("/m").Is(200, "", "detail=guarded")
	assert.Contains(t, c.Log(), "add `trust metrics`")
}

func TestTemplatesBeforeTheCacheGetPlainText(t *testing.T) {
	c := rig.Start(t, "templates; handle { "+rig.ProxySite("ttl 1m")+" }", rig.Body(200, "{{.RemoteIP}}"+page, html))
	c.Get("/", "Accept-Encoding: gzip").Is(200, "127.0.0.1"+page, "stored")
	c.From("127.0.0.2").Get("/", "Accept-Encoding: gzip").Is(200, "127.0.0.2"+page, "hit")
}

func TestRuleAddedByAReloadIsNotSkipped(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m")
	c.Get("/secret").Is(200, "v1")
	require.NoError(t, c.Reload("respond /secret 403; "+rig.ProxySite("ttl 1m")))
	c.Get("/secret").Is(403, "")
}

func TestTwoSitesAskedWithTheSameHost(t *testing.T) {
	c := rig.Start(t, ":PORT { "+cacheAll+"respond one }; :PORT2 { "+cacheAll+"respond two }")
	c.Get("/", "Host: same.test").Is(200, "one", "stored")
	rig.NewClient(t, fmt.Sprint("http://127.0.0.1:", c.Port2)).Get("/", "Host: same.test").Is(200, "two", "stored")
}

func TestScopeIsStable(t *testing.T) {
	const site = `http://a.test:PORT, http://127.0.0.1:PORT {
		@x { path /x/*; method GET HEAD; header A b; not query a=1 }; @y { path /x/*; method GET HEAD; header A b; not query a=2 }
		handle @x { cache; respond x }; handle @y { cache; respond y } }; `
	c := rig.New(t, rig.NewOrigin(t))
	scopes := func(config string) map[string]bool {
		defer c.RunHere(config).Stop()
		names := map[string]bool{}
		for _, cache := range c.Stats().Caches {
			if strings.Contains(cache.Name, "a.test") {
				names[cache.Name] = true
			}
		}
		return names
	}
	first := scopes(site)
	require.Len(t, first, 2, "the blocks differ only inside a not")
	for range 19 {
		require.Equal(t, first, scopes(site))
	}
	assert.Equal(t, first, scopes("http://a-much-longer-name.test:PORT { cache; respond z }; "+site))

	alone := scopes(strings.Replace(site, "handle @x { cache; respond x }; ", "", 1))
	require.Len(t, alone, 1)
	assert.Subset(t, first, alone, "a block keeps its scope when its neighbour goes")
}

func TestSiteDoesNotInheritTheScopeOfItsEqual(t *testing.T) {
	site := func(ip string) string {
		return "http://x.test:PORT { bind " + ip + "; " + cacheAll + "respond " + ip + " }; "
	}
	c := rig.New(t, rig.NewOrigin(t)).RunHere(site("127.0.0.2"))
	second := rig.NewClient(t, fmt.Sprint("http://127.0.0.2:", c.Port))
	second.Transport.DisableKeepAlives = true
	second.Get("/", "Host: x.test").Is(200, "127.0.0.2", "stored")
	require.NoError(t, c.Reload(site("127.0.0.1")+site("127.0.0.2")))
	c.Get("/", "Host: x.test").Is(200, "127.0.0.1", "stored")
	second.Get("/", "Host: x.test").Is(200, "127.0.0.2")
}

func TestOrdinaryRoutesAreNotGuards(t *testing.T) {
	c := rig.Start(t, `forward_auth /admin/* ORIGIN { uri /auth }; @edge header CF-Ray *; request_header @edge X-Real-IP {header.CF-Connecting-IP}
		@old vars_regexp {path} ^/old; `+cacheAll+`respond @old gone 410; reverse_proxy ORIGIN { header_up Host {upstream_hostport} }`)
	c.Get("/", "CF-Ray: 1", "CF-Connecting-IP: a").Is(200, "v1", "stored")
	c.Get("/", "CF-Ray: 2", "CF-Connecting-IP: b").Is(200, "v1", "hit")
}

func TestBrowseTemplateAndReplacedHostAreGuards(t *testing.T) {
	c := rig.Start(t, "root DIR; "+cacheAll+"file_server { browse DIR/list }")
	c.Write("list", "{{.RemoteIP}}")
	c.Get("/").Is(200, "127.0.0.1", "detail=guarded")
	require.NoError(t, c.Reload("request_header Host backend; "+rig.ProxySite("ttl 1m")))
	c.Get("/").Is(200, "v1", "detail=guarded")
	assert.Contains(t, c.Log(), "set it with header_up instead")
}

func TestCheckCountsOnlyGuardsThatCostAPage(t *testing.T) {
	c := rig.Start(t, cacheAll+`@bots header User-Agent *bot*; @staff header X-Staff 1; respond @bots 403
		handle /gone/* { handle @staff { error 410 } }
		route /mended/* { `+basicAuth(t)+`cache; reverse_proxy ORIGIN }
		route /partly/* { `+basicAuth(t)+`cache /partly/a; reverse_proxy ORIGIN }
		route /early/* { cache; reverse_proxy @staff ORIGIN; reverse_proxy ORIGIN }`)
	var report admin.Report
	c.Ask("/cache/check", "", &report)
	var gaps []string
	for _, f := range report.Sites[0].Findings {
		if f.Topic == "guarded" {
			gaps = append(gaps, f.Detail)
		}
	}
	assert.ElementsMatch(t, []string{
		"Not cached: path /partly/*, because it authenticates the visitor.",
		"Not cached: path /early/* > header X-Staff, because its matcher looks at the visitor.",
	}, gaps)
}
