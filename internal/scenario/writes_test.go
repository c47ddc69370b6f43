package scenario

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestWritesAndPurgesOutsideTheMatcher(t *testing.T) {
	const block = "{ ttl 1h; purge { allow 127.0.0.1; path /purge; on_write path /admin/*; on_write { method GET; path /trash } } }"
	for name, site := range map[string]string{
		"path":        "cache /blog/* " + block + "; reverse_proxy ORIGIN",
		"method":      "@get method GET; cache @get " + block + "; reverse_proxy ORIGIN",
		"handle":      "handle /blog/* { cache " + block + "; reverse_proxy ORIGIN }; handle { reverse_proxy ORIGIN }",
		"later":       "@rest not path /blog/*; route { reverse_proxy @rest ORIGIN; cache " + block + "; reverse_proxy ORIGIN }",
		"host":        "http://127.0.0.1:PORT { cache /blog/* " + block + "; reverse_proxy ORIGIN }; :PORT { reverse_proxy ORIGIN }",
		"beside host": "http://other.test:PORT { reverse_proxy ORIGIN }; :PORT { cache /blog/* " + block + "; reverse_proxy ORIGIN }",
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, site, func(w http.ResponseWriter, r *http.Request, version string) {
				rig.Reply(200, "Cache-Tag: a", "Content-Location: "+r.Header.Get("X-Names"), "Cache-Group-Invalidation: "+r.Header.Get("X-Changed"))(w, r, version)
			})
			stored := func() bool { return len(c.Inspect("/blog/1").Variants) > 0 }
			c.Get("/blog/1")
			harmless := []string{"POST /other", "GET /trash"}
			if strings.Contains(name, "host") { // other.test is then another site
				harmless = append(harmless, "POST /admin/edit\nHost: other.test", "PURGE /\nHost: other.test\nCache-Tag: a")
			}
			for _, request := range harmless {
				sendLines(c.Client, request).Is(200, "")
			}
			c.From("127.0.0.2").Send("PURGE", "/", "", "Cache-Tag: a").Is(403, "")
			c.Get("/blog/1").Is(200, "v1", "hit")
			for _, request := range []string{
				"PUT /blog/1", "POST /comment\nX-Names: /blog/1", "POST /comment\nX-Changed: \"a\"", "POST /admin/edit",
				"PURGE /\nCache-Tag: a", "PURGE /blog/1", "GET /purge/blog/1",
			} {
				sendLines(c.Client, request).Is(200, "")
				assert.Contains(t, c.Get("/blog/1").CacheStatus(), "uri-miss", request)
			}
			c.Get("/trash", "Cookie: session=1")
			servers.Until(t, "the link has purged the site", func() bool { return !stored() })
			assert.NoError(t, c.Reload(site))
			c.Get("/blog/1")
			c.Send("POST", "/comment", "", "X-Names: /blog/1")
			assert.False(t, stored())
		})
	}
}

func TestRedirectThatNoOriginMadePurgesNoSite(t *testing.T) {
	auth := rig.NewOrigin(t)
	auth.Script(rig.Reply(302, "Location: https://portal.test/"))
	c := rig.Start(t, "redir /admin/old /admin/new; forward_auth /admin/guarded "+auth.Address+" { uri /check }; "+
		"cache /blog/* { ttl 1h; purge { on_write path /admin/* } }; reverse_proxy ORIGIN", rig.Reply(200), rig.Reply(302, "Location: /admin/"), rig.Reply(200))
	c.Get("/blog/1")
	c.Send("POST", "/admin/old", "").Is(302, "")
	c.Send("POST", "/admin/guarded", "").Is(302, "")
	c.Get("/blog/1").Is(200, "v1", "hit")
	c.Send("POST", "/admin/edit", "").Is(302, "")
	c.Get("/blog/1").Is(200, "v2")
}

// hangUpOn sends a write, and leaves once the origin has it. It returns when the
// cache has noticed, and the write's own URL is stored again.
func hangUpOn(t *testing.T, c *rig.Caddy, path string, answer rig.Step) {
	c.Get(path)
	c.Origin.Script(answer, rig.Reply(200))
	ctx, cancel := context.WithCancel(t.Context())
	before := c.Origin.Count()
	go c.Do(ctx, "POST", path, "text")
	c.Origin.AwaitCount(before + 1)
	cancel()
	awaitDropped(t, c, path)
	c.Get(path).Is(200, "", "stored")
}

func awaitDropped(t *testing.T, c *rig.Caddy, path string) {
	t.Helper()
	servers.Until(t, path+" is dropped", func() bool { return len(c.Inspect(path).Variants) == 0 })
}

func TestWriteWhoseClientHangsUp(t *testing.T) {
	for _, matcher := range []string{"", "@get"} {
		t.Run("cache "+matcher, func(t *testing.T) {
			c := rig.Start(t, "@get method GET; cache "+matcher+" { ttl 1h; purge { on_write path /admin/* } }; reverse_proxy ORIGIN")
			c.Get("/named")
			c.Get("/other")
			gate := rig.NewGate()
			hangUpOn(t, c, "/post", gate.Then(rig.Reply(303, "Location: /named")))
			gate.Open()
			awaitDropped(t, c, "/post")
			awaitDropped(t, c, "/named")

			gate = rig.NewGate()
			hangUpOn(t, c, "/admin/edit", gate.Then(rig.Reply(200)))
			c.Get("/other").Is(200, "v1", "hit")
			gate.Open()
			awaitDropped(t, c, "/other")
		})
	}
}

func TestWriteThatIsNeverAnswered(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h")
	hangUpOn(t, c, "/post", func(w http.ResponseWriter, r *http.Request, version string) {
		_, _ = r.Body.Read(make([]byte, 10)) // only then does the server notice a closed connection
		rig.Hang(w, r, version)
	})
	servers.Until(t, "the write is given up", func() bool { return c.Origin.Active() == 0 })
	c.Get("/post")
	awaitDropped(t, c, "/post")
}

func TestEveryURLThatAWriteNames(t *testing.T) {
	c := rig.Start(t, "http://127.0.0.1:PORT, http://alias.test:PORT { "+rig.ProxySite("ttl 1h")+" }")
	for _, write := range []struct {
		request string
		answer  rig.Step
		want    []string
	}{
		{"MOVE /g/1\nDestination: " + c.URL("/caf%C3%A9"), rig.Reply(201), []string{"/g/1", "/caf%C3%A9"}},
		{"MOVE /g\nDestination: /new", rig.Reply(201), taggedPaths[:3]},
		{"COPY /new\nDestination: /g/", rig.Reply(204), taggedPaths[1:3]},
		{"COPY /new\nDestination: /", rig.Reply(204), nil},
		{"COPY /new\nDestination: http://other.test/g", rig.Reply(201), nil},
		{"MOVE /new\nDestination: /g", rig.Reply(200), nil},
		{"POST /new\nDestination: /g\nReferer: " + c.URL("/g"), rig.Reply(201), nil},
		{"POST /new\nHost: alias.test", rig.Reply(303, "Location: "+c.URL("/g")), []string{"/g"}},
		{"POST /new", rig.Reply(200, "Content-Location: /g", "Content-Location: /g/1"), taggedPaths[:2]},
		{"POST /new", rig.Reply(200, "Refresh: 0; url=/g", "HX-Redirect: /g/1"), taggedPaths[:2]},
		{"POST /new", rig.Reply(200, `Link: </g/1>; rel=preload, </g>; rel="next invalidates"`), []string{"/g"}},
	} {
		assert.Equal(t, write.want, purgedBy(c, func() {
			c.Origin.Script(write.answer, rig.Reply(200))
			sendLines(c.Client, write.request)
		}), write.request)
	}
}
