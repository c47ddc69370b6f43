package scenario

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestReloadStartsCleanOnlyIfItShapesTheResponse(t *testing.T) {
	for _, name := range []string{"", "name blog"} {
		t.Run(name, func(t *testing.T) {
			inEachStore(t, func(t *testing.T, s storeUnderTest) {
				other := rig.NewOrigin(t)
				other.Script(rig.Body(200, "other"))
				site := func(options, rest string) string {
					return "root DIR; cache { " + name + "; " + options + " }; handle /*.txt { " + strings.Replace(rest, " | ", " }; ", 1)
				}
				const routes = "file_server | reverse_proxy ORIGIN"
				c := s.start(t, site("ttl 1m", routes))
				reload := func(options, rest string) { require.NoError(t, c.Reload(site(options, rest))) }
				c.Write("secret.txt", "secret")
				c.Get("/").Is(200, "v1", "stored")
				reload("ttl 5m; lock_age 1s; max_size 100MB", routes+"; log")
				c.Get("/").Is(200, "v1", "hit")

				c.Get("/secret.txt").Is(200, "secret", "stored")
				reload("ttl 1m", "file_server { hide secret.txt } | reverse_proxy ORIGIN")
				c.Get("/secret.txt").Is(404, "")

				c.Get("/moved").Is(200, "v1", "stored")
				reload("ttl 1m", "file_server | reverse_proxy "+other.Address)
				c.Get("/moved").Is(200, "other")

				c.Origin.Script(rig.Echo("X-User"))
				reload("ttl 1m; ignore_request_headers *", routes)
				c.Get("/leak", "X-User: a").Is(200, "<a>", "stored")
				reload("ttl 1m", routes)
				c.Get("/leak").Is(200, "<>")
			})
		})
	}
}

func TestStagingAndProductionOnOneRedisKeepApart(t *testing.T) {
	site, port := rig.ProxySite("ttl 1m; store redis "+servers.StartRedis(t).URL()), servers.Port()
	for _, name := range []string{"production", "staging"} {
		c := rig.New(t, rig.NewOrigin(t))
		c.Port, c.Client = port, rig.NewClient(t, "http://"+servers.Loopback(port))
		c.Origin.Script(rig.Body(200, name))
		c.Spawn(site).Get("/").Is(200, name, "stored")
		servers.Until(t, "Redis has the page", func() bool { return len(c.Inspect("/").Variants[0].Tiers) == 2 })
		c.Process.Kill()
	}
}

func TestInnerAndSiblingCachesInheritTheSitesOptions(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, `cache { ttl 1m; jitter off; bypass header X-Debug *; bypass_cookies admin }; cache /sibling { ttl 5m }
			handle /inner { cache { ttl 5m }; reverse_proxy ORIGIN }; handle /open { cache { bypass off }; reverse_proxy ORIGIN }; reverse_proxy ORIGIN`)
		for _, path := range []string{"/inner", "/sibling"} {
			assert.Equal(t, "300 ttl", lifetime(c, path))
			c.Get(path, "X-Debug: 1").Is(200, "v2", "detail=bypass")
			c.Get(path, "Cookie: admin=1").Is(200, "v3", "detail=bypass-cookie")
		}
		c.Get("/open", "X-Debug: 1").Is(200, "v1", "stored")
	})
}

func TestUpstreamFromAHeaderInsideDynamicMultiIsAGuard(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.prepare(t)
		_, port, _ := strings.Cut(c.Origin.Address, ":")
		c.Run("cache { ttl 1m }; reverse_proxy { dynamic multi { a {header.Referer} " + port + " } }")
		c.Get("/", "Referer: 127.0.0.1").Is(200, "v1", "detail=guarded")
	})
}

func TestPlaceholderThatCaddyLacksFailsValidation(t *testing.T) {
	_, err := rig.Adapt(rig.Unfold(":8080 { cache { key_extra {http.request.remote_ip} } }\n"))
	assert.ErrorContains(t, err, "{http.request.remote_ip} is not a placeholder")
}

func TestLogAppendAfterTheCacheReachesTheLog(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, "log; cache { ttl 1m }; handle { log_append area blog; log_append from {header.Referer}; reverse_proxy ORIGIN }")
		for _, visit := range [][2]string{{"a", "stored"}, {"b", "hit"}} {
			c.Get("/", "Referer: "+visit[0]).Is(200, "v1", visit[1])
			c.AwaitLog(`"from":"` + visit[0] + `"`)
		}
		assert.Equal(t, 2, strings.Count(c.Log(), `"area":"blog"`))
	})
}

func TestInnerCacheMayInheritWhatItsOptionsNeed(t *testing.T) {
	const inner = "handle /inner { cache { hot_ttl 1h; max_object_size 200MB }; respond ok }"
	c := rig.Start(t, "cache { ttl 1m; max_size 1GB }; "+inner)
	c.Get("/inner").Is(200, "ok", "stored")
	assert.ErrorContains(t, c.Reload(":PORT2 { cache { ttl 1m; max_size 1GB } }; :PORT { "+inner+" }"), "raise max_size")
}
