package breakwater_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestMain(m *testing.M) { rig.Main(m) }

const html = "Content-Type: text/html"

// page is text that is worth compressing.
var page = "<html>" + strings.Repeat("All work and no play makes a dull page. ", 200) + "</html>"

func TestMissThenHit(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; jitter off")
	c.Get("/").Is(200, "v1").Has("Cache-Status: Breakwater; fwd=uri-miss; stored", "Age:")
	hit := c.Get("/").Is(200, "v1", "Breakwater; hit; ttl=").Has("Via: 1.1 Caddy", "Server:", "Content-Length: 2")
	assert.NotEmpty(t, hit.Header.Get("Age"))
	assert.Equal(t, 1, c.Origin.Count())
}

func TestStatusReachesPlaceholderAndAccessLog(t *testing.T) {
	c := rig.Start(t, `log; header >X-Cache {http.cache.status}; header >X-Upstream {upstream_hostport}; `+rig.ProxySite("ttl 1m"))
	c.Get("/").Has("X-Cache: MISS", "X-Upstream: "+c.Origin.Address)
	c.Get("/").Has("X-Cache: HIT")
	c.Send("POST", "/", "x").Has("X-Cache: BYPASS", "Cache-Status: Breakwater; fwd=method; detail=method")
	for _, status := range []string{"MISS", "HIT", "BYPASS"} {
		c.AwaitLog(`"cache_status":"` + status + `"`)
	}
}

func TestOnlyDownstreamHeadersAreStored(t *testing.T) {
	c := rig.Start(t, `header X-Who {header.Referer}; header >X-Edit v x; `+rig.ProxySite("ttl 1m"), rig.Reply(200, "X-Edit: vv", "Cache-Status: Inner; hit"))
	c.Get("/", "Referer: a").Has("X-Who: a", "X-Edit: xx", "Cache-Status: Inner; hit, Breakwater; fwd=uri-miss; stored")
	c.Get("/", "Referer: b").Is(200, "v1", "Breakwater; hit").Has("X-Who: b", "X-Edit: xx")
}

// A background refresh must take the same way as the request that filled the cache.
func TestRefreshTakesTheSameRoute(t *testing.T) {
	const cache = "cache { ttl 1h }; "
	for name, scenario := range map[string]struct{ site, want string }{
		"site":        {cache + "handle /b/* { respond no }; handle /a/* { reverse_proxy ORIGIN }", "/a/7?q=1|"},
		"handle":      {"handle /a/* { " + cache + "rewrite /x{path}; reverse_proxy ORIGIN }; handle { respond no }", "/x/a/7?q=1|"},
		"handle_path": {"handle_path /a/* { " + cache + "reverse_proxy ORIGIN { header_up X-Seen {orig_uri} } }", "/7?q=1|/a/7?q=1"},
		"route":       {"route { " + cache + "uri strip_prefix /a; reverse_proxy ORIGIN { header_up X-Seen {path} } }", "/7?q=1|/7"},
		"fallthrough": {"handle /a/* { " + cache + " }; handle { respond no }; reverse_proxy ORIGIN", "/a/7?q=1|"},
		"regexp":      {`@id path_regexp id ^/a/(\d+); handle @id { ` + cache + "reverse_proxy ORIGIN { header_up X-Seen {re.id.1} } }", "/a/7?q=1|7"},
		"vars":        {"vars who me; " + cache + "reverse_proxy ORIGIN { header_up X-Seen {vars.who} }", "/a/7?q=1|me"},
		"lazy map":    {"map {path} {at} { /7 inner; default outer }; " + cache + "handle_path /a/* { reverse_proxy ORIGIN { header_up X-Seen {at} } }", "/7?q=1|inner"},
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, scenario.site, func(w http.ResponseWriter, r *http.Request, version string) {
				fmt.Fprint(w, version, r.RequestURI, "|", r.Header.Get("X-Seen"))
			})
			c.Get("/a/7?q=1").Is(200, "v1"+scenario.want, "stored")
			c.Purge(`{"all": true, "soft": true}`)
			c.Get("/a/7?q=1").Is(200, "v1"+scenario.want, "detail=updating")
			c.AwaitBody("/a/7?q=1", "v2"+scenario.want)
		})
	}
}

func TestFileServer(t *testing.T) {
	c := rig.Start(t, `root DIR/www; cache { ttl 1m }; file_server; handle_errors { respond "sorry: {err.status_code}" }`)
	c.Write("www/a.html", page)
	c.Get("/a.html").Is(200, page, "stored")
	c.Write("www/a.html", "changed")
	c.Get("/a.html").Is(200, page, "hit")
	c.Get("/b.html").Is(404, "sorry: 404", "stored")
	c.Write("www/b.html", "new")
	c.Get("/b.html").Is(404, "sorry: 404", "hit")
}

func TestHTTP2And3(t *testing.T) {
	c := rig.Start(t, "https://localhost:PORT { TLS; "+rig.ProxySite("ttl 1m")+" }", rig.Body(200, page, html))
	h2, h3 := rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port)), rig.NewClient(t, "https://"+servers.Loopback(c.Port))
	quic := &http3.Transport{DisableCompression: true, TLSClientConfig: &tls.Config{ServerName: "localhost", InsecureSkipVerify: true}}
	defer quic.Close()
	h3.RoundTripper, h3.Fields = quic, []string{fmt.Sprint("Host: localhost:", c.Port)}
	for proto, client := range map[int]*rig.Client{2: h2, 3: h3} {
		path := fmt.Sprint("/", proto)
		assert.Equal(t, proto, client.Get(path).Is(200, page, "stored").Proto)
		client.Get(path, "Accept-Encoding: br").Is(200, page, "hit").Has("Content-Encoding: br")
		c.Purge(`{"all": true, "soft": true}`)
		before := c.Origin.Count()
		client.Get(path).Is(200, page, "detail=updating")
		c.Origin.AwaitCount(before + 1)
	}
}

func TestUnhandledRequestIsNotStored(t *testing.T) {
	c := rig.Start(t, "cache { ttl 1m }")
	c.Get("/").Is(200, "", "detail=status")
	c.Get("/").Is(200, "", "detail=status")
}

func TestJSONConfigWithGlobalDefaults(t *testing.T) {
	c := rig.Proxy(t, "")
	require.NoError(t, c.LoadJSON(fmt.Sprintf(`{"admin": {"listen": %q, "config": {"persist": false}}, "logging": {"logs": {"default": {"level": "error"}}}, "apps": {
		"cache": {"ttl": "1h", "jitter": "off", "max_size": 1000000},
		"http": {"servers": {"s": {"listen": [%q], "routes": [
			{"match": [{"path": ["/short"]}], "handle": [{"handler": "cache", "ttl": 30000000000}]},
			{"handle": [{"handler": "cache"}]},
			{"match": [{"header": {"X-Bot": ["*"]}}], "handle": [{"handler": "static_response", "status_code": 403}]},
			{"handle": [{"handler": "reverse_proxy", "upstreams": [{"dial": %q}]}]}]}}}}}`,
		c.AdminAddress(), servers.Loopback(c.Port), c.Origin.Address)))
	for path, lifetime := range map[string]int64{"/short": 30, "/long": 3600} {
		c.Get(path).Has("Cache-Status: Breakwater; fwd=uri-miss; stored")
		assert.Equal(t, lifetime, c.Inspect(path).Variants[0].Lifetime)
		c.Get(path, "X-Bot: 1").Is(403, "", "detail=guarded")
	}
	assert.EqualValues(t, 1e6, c.Stats().Stores[0].MaxBytes)
}

func TestErrorRoutesAndTheLogGetWhatLaterHandlersLeft(t *testing.T) {
	c := rig.Start(t, `log; cache { ttl 1m }; handle /quiet { log_skip; respond ok }; handle { root DIR/www; error /gone "It was removed" 410; file_server }
		handle_errors 404 { rewrite /404.html; file_server }; handle_errors 410 { respond "{err.message}" }`)
	c.Write("www/404.html", "the site's own page")
	for _, status := range []string{"stored", "hit"} {
		c.Get("/quiet").Is(200, "ok", status)
		c.Get("/absent").Is(404, "the site's own page", status)
		c.Get("/gone").Is(410, "It was removed", status)
	}
	c.AwaitLog(`"uri":"/gone"`)
	assert.NotContains(t, c.Log(), "/quiet")
}
