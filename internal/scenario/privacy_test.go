package scenario

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func newCookieEachTime(w http.ResponseWriter, r *http.Request, version string) {
	rig.Reply(200, public, "Set-Cookie: id="+version)(w, r, version)
}

func TestNobodyGetsAnothersCookie(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "lock_age 1m", gate.Then(newCookieEachTime))
	together := c.Crowd(10, "/")
	c.AwaitWaiters(10)
	gate.Open()
	cookies := map[string]bool{}
	for _, r := range append(together.Wait(), c.Get("/")) {
		cookies[r.Is(200, "", "detail=set-cookie").Header.Get("Set-Cookie")] = true
	}
	assert.Len(t, cookies, 11)
}

func TestIgnoredCookieGoesOnlyToItsOwnClient(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ignore_headers Set-Cookie; lock_age 1m", gate.Then(newCookieEachTime))
	first := c.Crowd(1, "/")
	c.AwaitWaiters(1)
	waiter := c.Crowd(1, "/")
	c.AwaitWaiters(2)
	gate.Open()
	first.Wait()[0].Is(200, "v1", "stored").Has("Set-Cookie: id=v1")
	waiter.Wait()[0].Is(200, "v1", "collapsed").Has("Set-Cookie:")
	c.Get("/").Is(200, "v1", "hit").Has("Set-Cookie:")
}

func TestCookieOnA304IsNotStoredEither(t *testing.T) {
	c := expired(t, "", arrivedStale("max-age=1")...)
	c.Origin.Script(rig.Reply(304, aMinute, "Set-Cookie: id=1"), rig.Reply(200))
	c.Get("/").Is(200, "v1", "detail=set-cookie").Has("Set-Cookie: id=1")
	c.Get("/").Is(200, "v3").Has("Set-Cookie:")
}

func TestGuestDoesNotWaitForAnEditor(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m", gate.Then(rig.Echo("Cookie")), rig.Echo("Cookie"))
	editor := c.Crowd(1, "/", "Cookie: session=editor")
	c.Origin.AwaitCount(1)
	c.Get("/").Is(200, "<>", "stored")
	gate.Open()
	editor.Are(200, "<session=editor>", "detail=credentials")
	c.Get("/").Is(200, "<>", "hit")
}

func TestCredentialedRequestsNeitherReadNorFillAnonymousEntries(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, aMinute))
	for i, line := range []string{
		"Authorization: Bearer x", "X-Api-Key: x", "X-Auth-Token: x", "Remote-User: x", "Private-Token: x", "Cf-Access-Jwt-Assertion: x",
		"Cookie: session=x", "Cookie: _ga=1; _app_session=x", "Cookie: nameless", `Cookie: odd"name=x`,
	} {
		path := fmt.Sprint("/", i)
		c.Get(path, line).Is(200, "v1", "detail=credentials")
		c.Get(path).Is(200, "v2", "stored")
		c.Get(path, line).Is(200, "v3", "detail=credentials")
		c.Get(path, "Cookie: _ga=1; _ga_X=2", "Sec-Fetch-User: ?1").Is(200, "v2", "hit")
	}
}

func TestClientCertificateIsACredential(t *testing.T) {
	c := rig.Start(t, "https://localhost:PORT { TLS { client_auth { mode request } }; "+rig.ProxySite("ttl 1m")+" }")
	guest, member := rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port)), rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port))
	certificate, err := tls.LoadX509KeyPair(filepath.Join(c.Dir, "cert.pem"), filepath.Join(c.Dir, "key.pem"))
	require.NoError(t, err)
	member.Transport.TLSClientConfig.Certificates = []tls.Certificate{certificate}
	member.Get("/").Is(200, "v1", "detail=credentials")
	guest.Get("/").Is(200, "v2", "stored")
}

func TestForwardAuthBeforeTheCacheIsACredential(t *testing.T) {
	auth := rig.NewOrigin(t)
	c := rig.Start(t, "forward_auth /members/* "+auth.Address+" { uri /check }; "+rig.ProxySite("ttl 1m"))
	c.Get("/members/a").Is(200, "v1", "detail=credentials")
	c.Get("/blog").Is(200, "v1", "stored")
}

func TestNeverShared(t *testing.T) {
	for line, detail := range map[string]string{
		private:                                 "private",
		`Cache-Control: private="X", max-age=9`: "private",
		"Cache-Control: max-age=60; private":    "private",
		"Cache-Control: no-store":               "no-store",
		"X-Accel-Expires: 0":                    "no-store",
		"Vary: Accept, *":                       "vary",
		"Vary: X-Forwarded-For":                 "vary",
		"Vary: x-real-ip":                       "vary",
		"Content-Type: text/event-stream":       "stream",
	} {
		t.Run(line, func(t *testing.T) {
			c := rig.Start(t, "cache { ttl 1m }; reverse_proxy ORIGIN { header_up X-Real-IP {remote_host} }", rig.Reply(200, line))
			c.Get("/").Is(200, "v1", "detail="+detail)
			c.Get("/").Is(200, "v2", "detail="+detail)
		})
	}
}

func TestWhatIsSaidOutsideTheResponseCounts(t *testing.T) {
	c := rig.Start(t, `header /a Cache-Control private; header /b >Cache-Control private; header /browsers { >Cache-Control no-store; CDN-Cache-Control max-age=60 }
		header /c Vary X-Team; header /d >Vary X-Team; rewrite /index.php; `+rig.ProxySite("ttl 1m"), rig.Echo("X-Team"))
	for path, status := range map[string]string{"/a": "detail=private", "/b": "detail=private", "/c": "stored", "/d": "stored"} {
		c.Get(path, "X-Team: a").Is(200, "<a>", status)
		c.Get(path, "X-Team: b").Is(200, "<b>", status)
	}
	c.Get("/browsers").Is(200, "", "stored").Has("Cache-Control: no-store")

	require.NoError(t, c.Reload("cache { ttl 1m }; reverse_proxy ORIGIN { handle_response { root DIR; rewrite /file; file_server } }"))
	c.Write("file", "download")
	c.Origin.Script(rig.Reply(200, private), rig.Reply(200))
	c.Get("/private").Is(200, "download", "detail=private")
	c.Get("/public").Is(200, "download", "stored")
}

func TestClientCannotPoisonAVariantThroughConnection(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Echo("X-Team", "Vary: X-Team"))
	c.Get("/", "X-Team: a", "Connection: X-Team")
	c.Get("/", "X-Team: a").Is(200, "<a>")
}

func TestForwardedFieldsAreKeyedAsTheOriginSeesThem(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Global = "servers { trusted_proxies static 127.0.0.2/32 }"
	c.Origin.Script(rig.Echo("X-Forwarded-Proto X-Forwarded-Host"))
	c.Run("cache { ttl 1m }; reverse_proxy ORIGIN { header_up X-Forwarded-Host {header.X-Site} }")
	c.Get("/", "X-Forwarded-Proto: https", "X-Site: a").Is(200, "<http|a>")
	c.From("127.0.0.2").Get("/", "X-Forwarded-Proto: https", "X-Site: a").Is(200, "<https|a>")
	c.Get("/", "X-Forwarded-Proto: https", "X-Site: b").Is(200, "<http|b>", "stored")
}

func TestWaitersAreCheckedAgainstVary(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 1m", gate.Then(rig.Echo("X-Team", "Vary: X-Team")))
	crowds := map[string]*rig.Crowd{}
	for _, team := range []string{"a", "b", "c"} {
		crowds[team] = c.Crowd(10, "/", "X-Team: "+team)
	}
	c.AwaitWaiters(30)
	gate.Open()
	for team, crowd := range crowds {
		crowd.Are(200, "<"+team+">")
	}
	assert.Equal(t, 3, c.Origin.Count())
}

func TestSharedFetchHasNothingThatTheKeyLacks(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; key_cookies lang; ignore_query tracking x*", rig.Echo("Cookie Cache-Control If-None-Match Range"))
	c.Get("/?utm_source=a&p=1&%78y=2", "Cookie: _ga=1; lang=de", "Cache-Control: max-stale", `If-None-Match: "x"`, "Range: bytes=0-")
	c.AwaitStored("/?p=1")
	assert.Equal(t, "/?p=1", c.Origin.Last().RequestURI)
	c.Get("/?p=1", "Cookie: lang=de").Is(200, "<lang=de|||>", "hit")
}
