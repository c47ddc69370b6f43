package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestWhatSharesAnEntry(t *testing.T) {
	for _, scenario := range []struct {
		options, first, second string // a path, then header lines after bars
		same                   bool
	}{
		{"", "/?a=1&b=2", "/?b=2&a=1", false},
		{"", "/a%62", "/ab", false},
		{"", "/?utm_source=x", "/", false},
		{"", "/|Host: a.test", "/|Host: b.test", false},
		{"", "/|Host: A.test", "/|Host: a.test", true},
		{"", "/|X-Forwarded-Host: evil.test", "/", false},
		{"sort_query on", "/?a=1&b=2", "/?b=2&a=1", true},
		{"sort_query on", "/?a=1&a=2", "/?a=2&a=1", false},
		{"ignore_query tracking", "/", "/?utm_source=x&gclid=1", true},
		{"ignore_query tracking", "/?ref=x", "/", false},
		{"ignore_query *id", "/?p=1", "/?sid=1&p=1&uid=2", true},
		{"key_headers X-Device", "/|X-Device: a", "/|X-Device: b", false},
		{"key_headers x-dev*", "/|X-Device: a", "/|X-Device: b", false},
		{"key_headers CF-IPCountry", "/|CF-IPCountry: de", "/|CF-IPCountry: fr", false},
		{"ignore_request_headers *; key_headers X-Device", "/|X-Device: a|X-Other: 1", "/|X-Device: a", true},
		{"ignore_request_headers *; key_headers X-Device", "/|X-Device: a", "/|X-Device: b", false},
		{"ignore_request_headers *", "/|X-Forwarded-Host: evil.test", "/", false},
		{"ignore_request_headers x-my-*", "/|X-My-Id: 1", "/|X-My-Id: 2", true},
		{"ignore_request_headers X-Session-Trace", "/|X-Session-Trace: 1", "/|X-Session-Trace: 2", true},
		{"ignore_request_headers off", "/|Referer: a", "/|Referer: b", false},
		{"", "/|Forwarded: for=1.1.1.1;proto=https", `/|Forwarded: for="[::1]";proto=https`, true},
		{"", "/|Accept: application/json", "/|Accept: application/json, text/plain, */*", true},
		{"", "/|Accept: text/html", "/|Accept: text/html, application/json", false},
		{"", "/|Accept: application/vnd.a.v1+json", "/|Accept: application/vnd.a.v2+json", false},
		{"preset wordpress; ignore_query off", "/", "/?utm_source=x", false},
		{"preset wordpress; ignore_query off; ignore_query x", "/", "/?x=1", true},
		{"preset drupal", "/|Cookie: OptanonConsent=1", "/", true},
		{"ignore_cookies consent", "/|Cookie: CookieConsent=1", "/", true},
		{"preset wordpress; bypass off", "/cart", "/cart", true},
		{"key_cookies lang", "/|Cookie: lang=de", "/|Cookie: lang=en", false},
		{"key_cookies l* t", "/|Cookie: lang=de; t=1", "/|Cookie: t=1; _ga=1; lang=de", true},
		{"key_extra {header.A} {header.B}", "/|A: xy", "/|A: x|B: y", false},
		{"ignore_cookies theme", "/|Cookie: theme=dark; _ga=1", "/", true},
		{"ignore_cookies *", "/|Cookie: anything=1", "/", true},
	} {
		t.Run(scenario.options+" "+scenario.first, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m; "+scenario.options)
			for _, request := range []string{scenario.first, scenario.second, scenario.first, scenario.second} {
				parts := strings.Split(request, "|")
				c.Get(parts[0], parts[1:]...).Is(200, "")
			}
			assert.Equal(t, map[bool]int{true: 1, false: 2}[scenario.same], c.Origin.Count())
		})
	}
}

func TestRewrittenURLsKeepTheirOwnEntries(t *testing.T) {
	c := rig.Start(t, `handle_path /a/* { cache { ttl 1m; name one }; respond a }; handle_path /b/* { cache { ttl 1m; name one }; respond b }
		handle { rewrite /index.php; `+rig.ProxySite("ttl 1m")+" }")
	for _, status := range []string{"stored", "hit"} {
		c.Get("/a/x").Is(200, "a", status)
		c.Get("/b/x").Is(200, "b", status)
		c.Get("/one").Is(200, "v1", status)
		c.Get("/two").Is(200, "v2", status)
	}
}

func TestBlocksWithOneNameShareEntries(t *testing.T) {
	c := rig.Start(t, ":PORT, :PORT2 { "+rig.ProxySite("ttl 1m; name blog")+" }")
	c.Get("/", "Host: a.test").Is(200, "v1", "stored")
	rig.NewClient(t, fmt.Sprint("http://127.0.0.1:", c.Port2)).Get("/", "Host: a.test").Is(200, "v1", "hit")
}

func TestBypass(t *testing.T) {
	c := rig.Start(t, "@preview query preview=1; rewrite /account/* /index.php; "+
		rig.ProxySite("ttl 1m; bypass @preview; bypass /account/*; bypass header X-Debug *; ignore_cookies *; bypass_cookies admin*"), rig.Reply(200, public))
	c.Get("/").Is(200, "v1", "stored")
	for range 2 {
		c.Get("/?preview=1").Is(200, "", "fwd=bypass; detail=bypass")
		c.Get("/account/me").Is(200, "", "fwd=bypass; detail=bypass")
		c.Get("/", "X-Debug: 1").Is(200, "", "fwd=bypass; detail=bypass")
		c.Get("/", "Cookie: admin_id=1").Is(200, "", "fwd=bypass; detail=bypass-cookie")
	}
	c.Get("/").Is(200, "v1", "hit")
	assert.Equal(t, 9, c.Origin.Count())
}

func TestVary(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Echo("Referer Accept-Language", "Vary: Referer", "Vary: accept-language, Accept-Encoding, Cookie"))
	c.Get("/", "Referer: 1", "Accept-Language: en, de").Is(200, "<1|en, de>", "fwd=uri-miss")
	c.Get("/", "Referer: 2", "Accept-Language: en, de").Is(200, "<2|en, de>", "fwd=vary-miss")
	c.Get("/", "Referer: 1", "Accept-Language: de, en").Is(200, "<1|de, en>", "fwd=vary-miss")
	c.Get("/").Is(200, "<|>", "fwd=vary-miss")
	c.Get("/", "Referer: 1", "Accept-Language: EN ,de", "Accept-Encoding: br", "Cookie: _ga=1").Is(200, "<1|en, de>", "hit")
	assert.Len(t, c.Inspect("/").Variants, 4)
}

func gzipIfAsked(lines ...string) rig.Step {
	return func(w http.ResponseWriter, r *http.Request, _ string) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			rig.Body(200, page, lines...)(w, r, "")
			return
		}
		rig.Body(200, string(coding.Encode(coding.Gzip, []byte(page))), append(lines, "Content-Encoding: gzip")...)(w, r, "")
	}
}

func TestOneFetchServesEveryEncoding(t *testing.T) {
	for name, reply := range map[string]rig.Step{"plain origin": rig.Body(200, page, html, `ETag: "1"`), "gzip origin": gzipIfAsked(html, `ETag: "1"`)} {
		for _, encode := range []string{"", "encode; "} {
			t.Run(encode+name, func(t *testing.T) {
				c := rig.Start(t, encode+rig.ProxySite("ttl 1m"), reply)
				tags := map[string]string{}
				for accept, want := range map[string]string{
					"gzip, deflate, br, zstd": "br", "gzip, deflate": "gzip", "br;q=0.5, zstd": "zstd", "*": "br", "": "", "gzip;q=0, identity": "",
				} {
					r := c.Get("/", "Accept-Encoding: "+accept).Is(200, page).Has("Content-Encoding: "+want, "Vary: Accept-Encoding")
					r.Has(fmt.Sprint("Content-Length: ", len(r.Body)))
					tags[r.Header.Get("Etag")] = want
					c.Get("/", "Accept-Encoding: "+accept, "If-None-Match: "+r.Header.Get("Etag")).Is(304, "").Has("Etag: " + r.Header.Get("Etag"))
				}
				assert.Len(t, tags, 4, "a tag for each encoding")
				assert.Equal(t, 1, c.Origin.Count())
			})
		}
	}
}

func TestWhatIsCompressed(t *testing.T) {
	for _, scenario := range []struct {
		options string
		reply   rig.Step
		want    string
	}{
		{"", rig.Body(200, page[:511], html), ""},
		{"", rig.Body(200, page[:512], html), "br"},
		{"", rig.Body(200, page, "Content-Type: image/png"), ""},
		{"", rig.Body(200, page, html, "Cache-Control: no-transform"), ""},
		{"", gzipIfAsked(html, "Cache-Control: no-transform"), "gzip"},
		{"", gzipIfAsked(html, private), "gzip"},
		{"", rig.Body(200, page, html, "Content-Encoding: other"), "other"},
		{"compress zstd gzip", rig.Body(200, page, html), "zstd"},
		{"compress off", rig.Body(200, page, html), ""},
		{"compress off", gzipIfAsked(html), "gzip"},
	} {
		t.Run(scenario.options+" "+scenario.want, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m; "+scenario.options, scenario.reply)
			for range 2 {
				c.Get("/", "Accept-Encoding: gzip, br, zstd").Is(200, "").Has("Content-Encoding: " + scenario.want)
			}
			if scenario.want != "other" {
				assert.Contains(t, c.Get("/plain").Has("Content-Encoding:").Body, "<html>All work")
			}
		})
	}
}

func TestCorruptGzipIsNotStored(t *testing.T) {
	cut := coding.Encode(coding.Gzip, []byte(page))
	c := rig.Proxy(t, "ttl 1m", rig.Body(200, string(cut[:len(cut)-9]), html, "Content-Encoding: gzip"), rig.Reply(200))
	assert.Error(t, c.Get("/").Err)
	c.AwaitBody("/", "v2")
}

func TestPastTheLimitsARequestIsServedUncached(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Echo("X-A", "Vary: X-A"))
	c.Get("/?"+strings.Repeat("a", 8200)).Is(200, "<>", "detail=key-too-long")
	for i := range 32 {
		c.Get("/", fmt.Sprint("X-A: ", i)).Is(200, "", "stored")
	}
	c.Get("/", "X-A: one more").Is(200, "<one more>", "stored")
	c.Get("/", "X-A: 1").Is(200, "<1>", "hit")
	c.Origin.Script(rig.Reply(200, "X-Big: "+strings.Repeat("a", 66000)))
	assert.Len(t, c.Get("/big").Is(200, "v1", "detail=headers-too-large").Header.Get("X-Big"), 66000)
}

func TestIgnoreQueryKeepsWhatARewriteAdded(t *testing.T) {
	c := rig.Start(t, "rewrite /index.php?q={path}&{query}; "+rig.ProxySite("ttl 1m; ignore_query *"))
	c.Get("/about?x=1").Is(200, "v1")
	c.AwaitStored("/about")
	assert.Equal(t, "/index.php?q=%2Fabout", c.Origin.Last().RequestURI)
	c.Get("/about").Is(200, "v2", "hit")
}

func TestMisspeltKeyExtraStopsTheLoad(t *testing.T) {
	c := rig.Start(t, "map {host} {zone} { default a }; "+rig.ProxySite("key_extra {zone}"))
	assert.ErrorContains(t, c.Reload(rig.ProxySite("key_extra {remote_ip}")), "{remote_ip} is not a placeholder")
	assert.ErrorContains(t, c.Reload(rig.ProxySite("key_extra {headers.X-Tenant}")), "key_extra: {headers.X-Tenant} is not a placeholder")
	assert.ErrorContains(t, c.Reload(rig.ProxySite("key_extra {http.request.cookies.a}")), "is not a placeholder")
	assert.ErrorContains(t, c.Reload(rig.ProxySite("bloom { id {pth.1} }")), "bloom id: {pth.1} is not a placeholder")
	assert.NoError(t, c.Reload("map {host} {my.tier} { default a }; "+rig.ProxySite("key_extra {my.tier} {header.A} {cookie.a} {query.a} {labels.0} {client_ip} {tls_client_subject} {re.a.1} {file.base} {env.A}")))
}
