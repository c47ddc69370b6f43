package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
)

// lifetime asks for a path, and describes the lifetime of what is then stored.
func lifetime(c *rig.Caddy, path string) string {
	c.Get(path)
	for _, v := range c.Inspect(path).Variants {
		return fmt.Sprint(v.Lifetime, " ", v.Source)
	}
	return "not stored"
}

func TestHeaderDirectivesShortenOrForbid(t *testing.T) {
	const year, proxy = `Cache-Control "public, max-age=31536000"`, "; reverse_proxy ORIGIN"
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, "respond ok")
		for i, scenario := range []struct {
			options, site string
			origin        rig.Step
			want          string
		}{
			{"", "handle { header " + year + proxy + " }", rig.Reply(200), "31536000 max-age"},
			{"", "handle { header " + year + proxy + " }", rig.Reply(502), "not stored"},
			{"", "handle { header " + year + proxy + " }", rig.Drop, "not stored"},
			{"", "handle { header " + year + proxy + " }", rig.Reply(404), "not stored"},
			{"ttl 1h", "handle { header " + year + proxy + " }", rig.Reply(404), "60 negative_ttl"},
			{"ttl 1h", "handle { header >" + year + proxy + " }", rig.Reply(403), "not stored"},
			{"", "handle { header " + year + "; root DIR; file_server }", rig.Drop, "not stored"},
			{"", "header " + year + proxy, rig.Reply(200), "31536000 max-age"},
			{"", "header " + year + proxy, rig.Reply(404), "not stored"},
			{"ttl 1h", "header " + year + proxy, rig.Reply(200), "3600 ttl"},
			{"ttl 1h", "header Cache-Control max-age=30" + proxy, rig.Reply(200), "30 max-age"},
			{"", "header >Cache-Control max-age=30" + proxy, rig.Reply(200, aMinute), "30 max-age"},
			{"", "header >" + year + proxy, rig.Reply(200, private), "not stored"},
			{"", "handle { header { " + year + "; -Server }" + proxy + " }", rig.Reply(200, private), "not stored"},
			{"ttl 1h", "handle { header -Cache-*" + proxy + " }", rig.Reply(200, "Cache-Control: no-store"), "not stored"},
			{"ttl 1h", "handle { header >Vary Origin" + proxy + " }", rig.Reply(200, "Vary: *"), "not stored"},
			{"", "handle { header >" + year + proxy + " }", rig.Reply(200, "Cache-Control: max-age=0"), "31536000 max-age"},
			{"", "handle { header >" + year + proxy + " { header_down -Cache-Control } }", rig.Reply(200, private), "31536000 max-age"},
			{"ttl 1h", "header { Cache-Control no-store; -Server }" + proxy, rig.Reply(200), "not stored"},
			{"ttl 1h", "header Cache-Control no-cache" + proxy, rig.Reply(200, aMinute), "not stored"},
			{"ttl 1h", "header ?Cache-Control no-store" + proxy, rig.Reply(200), "not stored"},
			{"ttl 1h", "header ?Cache-Control no-store" + proxy, rig.Reply(200, aMinute), "60 max-age"},
			{"ttl 1h", "header Set-Cookie id={http.request.uuid}" + proxy, rig.Reply(200), "3600 ttl"},

			{"", "reverse_proxy ORIGIN", rig.Reply(503, "Cache-Control: max-age=86400"), "10 max-age"},
			{"", "reverse_proxy ORIGIN", rig.Reply(401, "X-Accel-Expires: 86400"), "10 X-Accel-Expires"},
			{"", "reverse_proxy ORIGIN", rig.Reply(404, "Cache-Control: max-age=86400"), "600 max-age"},
			{"negative_ttl 1h", "reverse_proxy ORIGIN", rig.Reply(410, "Cache-Control: max-age=86400"), "3600 max-age"},
			{"ttl 503 1m", "reverse_proxy ORIGIN", rig.Reply(503), "60 ttl"},
			{"ttl 1h", "reverse_proxy ORIGIN", rig.Reply(200, "CDN-Cache-Control: private, max-age=1.5", aMinute), "not stored"},
			{"ttl 1h", "reverse_proxy ORIGIN", rig.Reply(200, "CDN-Cache-Control: stale-if-error=60", private), "not stored"},
			{"ttl 1h", "reverse_proxy ORIGIN", rig.Reply(200, "Cache-Control: public", "Pragma: no-cache"), "not stored"},
			{"ttl 1h; ignore_headers Cache-Control", "reverse_proxy ORIGIN", rig.Reply(200, "Pragma: no-cache"), "3600 ttl"},
		} {
			require.NoError(t, c.Reload("cache { jitter off; "+scenario.options+" }; "+scenario.site))
			c.Origin.Script(scenario.origin)
			assert.Equal(t, scenario.want, lifetime(c, fmt.Sprint("/", i)), "%d: %s", i, scenario.site)
		}
	})
}

func TestReplacedResponseIsJudgedToo(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		files := rig.NewOrigin(t)
		files.Script(rig.Reply(200, "Cache-Control: public, max-age=3600"))
		c := s.start(t, `cache { ttl 1h; jitter off }; reverse_proxy ORIGIN { @accel header X-Accel-Redirect *; @down status 5xx
			handle_response @accel { rewrite {rp.header.X-Accel-Redirect}; reverse_proxy `+files.Address+` }
			handle_response @down { respond "back soon" 200 } }`)
		for i, scenario := range [][2]string{
			{"X-Other: 1", "3600 max-age"}, {"Cache-Control: private, no-store", "not stored"}, {"Set-Cookie: a=1", "not stored"},
			{"X-Accel-Expires: 0", "not stored"}, {"X-Accel-Expires: 30", "30 X-Accel-Expires"},
		} {
			c.Origin.Script(rig.Reply(200, "X-Accel-Redirect: /file", scenario[0]))
			assert.Equal(t, scenario[1], lifetime(c, fmt.Sprint("/", i)), scenario[0])
		}
		c.Origin.Script(rig.Reply(200, "X-Accel-Redirect: /varied", "Vary: Referer"))
		c.Get("/varied", "Referer: a").Is(200, "v1", "stored")
		c.Get("/varied", "Referer: b").Is(200, "v2", "fwd=vary-miss")
		c.Origin.Script(rig.Reply(503))
		assert.Equal(t, "not stored", lifetime(c, "/down"))
	})
}

func TestNonceFromTheRequestIDMatchesItsPage(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, `header Content-Security-Policy "script-src 'nonce-{http.request.uuid}'"; cache { ttl 1m }
			reverse_proxy ORIGIN { header_up X-Csp {http.request.uuid} }`, rig.Echo("X-Csp", public))
		for range 2 {
			r := c.Get("/")
			r.Has("Content-Security-Policy: script-src 'nonce-" + strings.Trim(r.Body, "<>") + "'")
		}
	})
}

func TestA304DoesNotChangeHowTheBytesAreRead(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, "cache; reverse_proxy ORIGIN", rig.Reply(200, append(arrivedStale("max-age=1"), "Content-Type: text/javascript")...),
			func(w http.ResponseWriter, _ *http.Request, _ string) {
				conn, _, _ := http.NewResponseController(w).Hijack() // net/http would drop the type
				fmt.Fprint(conn, "HTTP/1.1 304 Not Modified\r\nContent-Type: text/html\r\n"+aMinute+"\r\nConnection: close\r\n\r\n")
				conn.Close()
			})
		c.Get("/").Is(200, "v1")
		c.Get("/").Is(200, "v1", "fwd-status=304").Has("Content-Type: text/javascript")
		c.Get("/").Is(200, "v1", "hit").Has("Content-Type: text/javascript")
	})
}

func TestBytesThatMustGoOutAsTheyCame(t *testing.T) {
	zipped := string(coding.Encode(coding.Gzip, []byte(noise(5000))))
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, `root DIR; header /before.json Content-Encoding gzip; header /deferred.json >Content-Encoding gzip; cache { ttl 1m }
			handle /after.tar { header Content-Encoding gzip; file_server }; handle /*.json { file_server }; reverse_proxy ORIGIN`,
			rig.Body(200, zipped, "Content-Type: application/x-tar", "Content-Encoding: gzip"))
		for _, path := range []string{"/before.json", "/deferred.json", "/after.tar", "/a.tar.gz"} {
			c.Write(path, zipped)
			for _, accept := range []string{"gzip, br", "", "br", "", "gzip, br"} {
				r := c.Get(path, "Accept-Encoding: "+accept).Has("Content-Encoding: gzip")
				assert.True(t, zipped == r.Body, "%s for %q", path, accept)
			}
			c.Get(path).Is(200, "", "hit")
		}
		for i, reply := range []rig.Step{
			func(w http.ResponseWriter, _ *http.Request, _ string) { w.WriteHeader(302) },
			rig.Flushed(func(w http.ResponseWriter, _ *http.Request, _ string) { w.WriteHeader(302) }),
		} {
			c.Origin.Script(func(w http.ResponseWriter, r *http.Request, _ string) {
				rig.SetFields(w.Header(), []string{"Location: /x", "Content-Encoding: gzip", html})
				reply(w, r, "")
			})
			assert.Empty(t, c.Get(fmt.Sprint("/empty/", i)).Is(302, "").Body)
		}
	})
}

func TestOnlyACDNInFrontSeesTagsAndSurrogateControl(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "", rig.Reply(200, "Cache-Tag: a", "Surrogate-Key: b", "Surrogate-Control: max-age=60"))
		for _, line := range []string{"Referer: a", "Referer: b", "Authorization: a"} {
			c.Get("/", line, "CDN-Loop: cloudflare").Has("Cache-Tag: a", "Surrogate-Key: b", "Surrogate-Control: max-age=60")
			c.Get("/", line).Has("Cache-Tag:", "Surrogate-Key:", "Surrogate-Control:")
		}
		assert.Equal(t, 3, c.Origin.Count())
	})
}

func TestDeferredHeaderReadsWhatLaterRoutesSet(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, `cache { ttl 1m }; vars who {header.Referer}
			header { X-Policy {vars.policy}; X-Upstream {rp.upstream.host}; X-Who {vars.who}; X-Zone {zone}; defer }
			handle /mapped { map {remote_host} {zone} { default far }; reverse_proxy ORIGIN }
			handle /other { vars who nobody; respond ok }
			handle { vars policy strict; reverse_proxy ORIGIN }`)
		for _, who := range []string{"first", "second"} {
			c.Get("/", "Referer: "+who).Is(200, "v1").Has("X-Policy: strict", "X-Upstream: 127.0.0.1", "X-Who: "+who)
		}
		c.Get("/mapped").Is(200, "v1", "detail=guarded").Has("X-Zone: far")
	})
}

func TestImageInANewFormatGoesOnlyToClientsThatAskedAlike(t *testing.T) {
	const newer, older = "Accept: image/avif,image/webp,image/*", "Accept: image/png,image/*"
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, "Content-Type: image/avif"))
	c.Get("/a.png", newer).Is(200, "v1")
	c.Get("/a.png", older).Is(200, "v2")
	c.Get("/a.png", newer).Is(200, "v1", "hit")
	c.Get("/a.avif", newer).Is(200, "v1")
	c.Get("/a.avif", older).Is(200, "v1", "hit")
}

func TestWaitersLearnWhenToRetry(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m", gate.Then(rig.Reply(503, "Retry-After: 60")))
	crowd := c.Crowd(6, "/")
	c.AwaitWaiters(6)
	gate.Open()
	for _, r := range crowd.Wait() {
		r.Is(503, "").Has("Retry-After: 60")
	}
	assert.Equal(t, 2, c.Origin.Count())
}
