package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const (
	css     = "Content-Type: text/css"
	browser = "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
)

func TestNothingFetchedWithCredentialsIsShared(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m")
		for i, lines := range [][]string{{public}, {"Cache-Control: s-maxage=31536000"}, {"Cache-Control: public, max-age=0", `ETag: "1"`}} {
			path := fmt.Sprint("/", i)
			c.Origin.Script(rig.Echo("Cookie Authorization", lines...))
			c.Get(path, "Cookie: session=a").Is(200, "<session=a|>", "detail=credentials")
			c.Get(path, "Authorization: a").Is(200, "<|a>", "detail=credentials")
			c.Get(path, "Cookie: theme=dark").Is(200, "<theme=dark|>")
			c.Get(path, "Authorization: b").Is(200, "<|b>")
			assert.Empty(t, c.Inspect(path).Variants)
		}
		c.Origin.Stop()
		c.Get("/2", "Cookie: theme=dark", browser).Is(502, "")
	})
}

func TestCredentialsShared(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m; credentials shared; bypass_cookies admin", rig.Echo("Cookie"))
		c.Get("/", "Cookie: _ga=1; session=a").Is(200, "<session=a>", "stored")
		c.Get("/", "Authorization: b").Is(200, "<session=a>", "hit")
		c.Get("/").Is(200, "<>", "stored")
		c.Get("/", "Cookie: admin=1").Is(200, "<admin=1>", "detail=bypass-cookie")

		c.Origin.Script(rig.Echo("Authorization", "Vary: Authorization"))
		for _, status := range []string{"stored", "hit"} {
			c.Get("/varied", "Authorization: secret-a").Is(200, "<secret-a>", status)
			c.Get("/varied", "Authorization: secret-b").Is(200, "<secret-b>", status)
		}
		assert.NotContains(t, fmt.Sprint(c.Inspect("/varied")), "secret")
		c.Origin.Script(rig.Reply(200, private))
		c.Get("/own", "Authorization: a").Is(200, "v1", "detail=private")
	})
}

func TestTokensAndNoncesAreNotReplayed(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, `handle /dated-here/* { header Cache-Control max-age=60; reverse_proxy ORIGIN }; `+rig.ProxySite("ttl 1m"))
		for i, line := range []string{"X-Auth-Token: t", "X-CSRF-Token: t", "Session-Id: s", "Content-Security-Policy: script-src 'nonce-a'"} {
			c.Origin.Script(rig.Reply(200, line))
			for _, path := range []string{fmt.Sprint("/", i), fmt.Sprint("/dated-here/", i)} {
				c.Get(path).Is(200, "v1", "detail=personal").Has(line)
				c.Get(path).Is(200, "v2")
			}
		}
		c.Origin.Script(rig.Reply(200, public, "X-Auth-Token: t", "X-Next-Page-Token: 2"))
		c.Get("/dated").Is(200, "v1", "stored").Has("X-Auth-Token: t")
		c.Get("/dated").Is(200, "v1", "hit").Has("X-Auth-Token:", "X-Next-Page-Token: 2")
	})
}

// members asks for a path at once, each with a session of its own.
func members(c *rig.Caddy, n int, path string) (crowds []*rig.Crowd) {
	for i := range n {
		crowds = append(crowds, c.Crowd(1, path, fmt.Sprint("Cookie: session=", i)))
	}
	return crowds
}

func TestMembersShareAPublicAsset(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, "lock_age 1m", gate.Then(rig.Echo("Cookie", css, public)))
		together := members(c, 50, "/site.css")
		c.AwaitWaiters(49)
		gate.Open()
		for i, member := range together {
			assert.Contains(t, []string{"<>", fmt.Sprint("<session=", i, ">")}, member.Wait()[0].Is(200, "").Body)
		}
		assert.Equal(t, 2, c.Origin.Count())
		c.Get("/site.css", "Authorization: a").Is(200, "", "detail=credentials")

		before := c.Origin.Count()
		for i := range 50 {
			c.Get("/styles", fmt.Sprint("Cookie: session=", i)).Is(200, "")
		}
		assert.Equal(t, 3, c.Origin.Count()-before, "a URL that does not look like an asset takes one more")
	})
}

func TestMembersKeepTheirOwnAssets(t *testing.T) {
	behindLogin := func(w http.ResponseWriter, r *http.Request, _ string) {
		if r.Header.Get("Cookie") == "" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		rig.Echo("Cookie", css, public)(w, r, "")
	}
	for name, scenario := range map[string]struct {
		origin    rig.Step
		anonymous int
	}{
		"behind a login":     {behindLogin, 1},
		"varied by Cookie":   {rig.Echo("Cookie", css, public, "Vary: Cookie"), 0},
		"with only a ttl":    {rig.Echo("Cookie", css), 0},
		"stale on arrival":   {rig.Echo("Cookie", css, "Cache-Control: public, max-age=0", `ETag: "1"`), 0},
		"that are documents": {rig.Echo("Cookie", html, public), 0},
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m", scenario.origin)
			visit := func() {
				for i, member := range members(c, 10, "/a.css") {
					member.Are(200, fmt.Sprint("<session=", i, ">"))
				}
			}
			visit()
			visit()
			assert.Equal(t, 20+scenario.anonymous, c.Origin.Count())
			c.Get("/a.css")
			visit()
		})
	}
}

func TestStrayCookieGetsTheAnonymousPageWhenTheOriginIsDown(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m; bypass_cookies admin", rig.Reply(200, html), rig.Body(503, "down", "Set-Cookie: a=1"))
		c.Get("/", browser).Is(200, "v1", "stored")
		c.Get("/", browser, "Cookie: theme=dark").Is(200, "v1", "fwd-status=503", "detail=origin-error").Has("Set-Cookie:")
		c.Get("/", browser, "Cookie: theme=dark", "Sec-Fetch-Mode: cors").Is(503, "down")
		c.Get("/", browser, "Cookie: admin=1").Is(503, "down")
		c.Get("/", browser, "Authorization: a").Is(503, "down")
		c.Origin.Stop()
		c.Get("/", browser, "Cookie: theme=dark").Is(200, "v1")
	})
}

func TestThirdPartyCookiesGetHits(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Echo("Cookie"))
	c.Get("/").Is(200, "<>", "stored")
	for name := range strings.FieldsSeq("__cf_bm cf_clearance __gads __gpi __eoi _gat _gat_UA-1 _gcl_au _ttp _uetsid __hstc __stripe_mid _ym_uid _hjSessionUser_1 mp_a_mixpanel") {
		c.Get("/", "Cookie: "+name+"=1").Is(200, "<>", "hit")
	}
	for name := range strings.FieldsSeq("_gateway_session _ga_session _hjelp AWSALB __cflb optimizelyEndUserId OptanonConsent") {
		c.Get("/", "Cookie: "+name+"=1").Is(200, "<"+name+"=1>")
	}
}

// fixes returns the lines that `check` advises on a topic.
func fixes(c *rig.Caddy, topic string) (lines []string) {
	var report admin.Report
	c.Ask("/cache/check", "", &report)
	for _, f := range report.Sites[0].Findings {
		if f.Topic == topic && f.Fix != "" {
			lines = append(lines, f.Fix)
		}
	}
	return lines
}

func TestCheckAdvisesOnlyCookiesThatMadeNoDifference(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m", func(w http.ResponseWriter, r *http.Request, _ string) {
			currency, _ := r.Cookie("currency")
			rig.Body(200, page+currency.String(), html)(w, r, "")
		})
		c.Get("/uncompared", "Cookie: unseen=1")
		c.Get("/", "Accept-Encoding: br").Is(200, page, "stored")
		for _, cookie := range []string{"PHPSESSID=1", "connect.sid=1", "x=" + noise(40), "currency=eur", "theme=dark; PHPSESSID=1"} {
			c.Get("/", "Cookie: "+cookie)
		}
		servers.Until(t, "there is advice", func() bool { return fixes(c, "cookies") != nil })
		assert.Equal(t, []string{"ignore_cookies theme"}, fixes(c, "cookies"))
	})
}

func TestMemberWhoseAssetWasPrivateKeepsIt(t *testing.T) {
	const png = "Content-Type: image/png"
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, png, private), rig.Reply(200, png, public), rig.Reply(200, png, private))
	c.Get("/avatar.png", "Cookie: session=1").Is(200, "v1")
	c.Get("/avatar.png").Is(200, "v2", "stored")
	c.Get("/avatar.png", "Cookie: session=1").Is(200, "v3")
}

func TestIdentityUnderAnInertPrefixIsACredential(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m")
	for _, header := range []string{"CloudFront-Viewer-Cert-Subject: a", "Sec-Username: a"} {
		c.Get("/", header).Is(200, "", "detail=credentials")
	}
	c.Origin.Script(rig.Reply(200, "X-Cart-Id: 7"))
	c.Get("/").Is(200, "", "detail=personal")
}
