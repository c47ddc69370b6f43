package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestRelayedPurges(t *testing.T) {
	const trusted = "trusted_proxies static 127.0.0.1 10.0.0.0/8"
	for servers, requests := range map[string]map[string]bool{
		"protocols h1": {
			"X-Forwarded-Proto: https": true, "X-Forwarded-For: 203.0.113.1": false, "X-Forwarded-For: 127.0.0.1": false,
			"Forwarded: for=203.0.113.1": false, "X-Real-Ip: 203.0.113.1": false, "Via: 1.1 squid": false, "Cf-Connecting-Ip: 203.0.113.1": false,
			"X-Forwarded-For: 203.0.113.1\nAuthorization: Bearer s3cret": true,
		},
		trusted: {
			"Accept: */*": true, "X-Forwarded-For: 192.0.2.1": true, "X-Forwarded-For: 203.0.113.1": false,
			"X-Forwarded-For: 127.0.0.1, 203.0.113.1": false, "X-Forwarded-For: 127.0.0.1\nX-Forwarded-For: 203.0.113.1": false,
			"X-Forwarded-For: unknown": false, "X-Real-Ip: 203.0.113.1": false,
		},
		trusted + "; trusted_proxies_strict": {
			"X-Forwarded-For: 192.0.2.1, 10.0.0.1": true, "X-Forwarded-For: 127.0.0.1": true,
			"X-Forwarded-For: 192.0.2.1, 203.0.113.1": false, "X-Forwarded-For: 10.0.0.1": false,
		},
	} {
		t.Run(servers, func(t *testing.T) {
			c := rig.New(t, rig.NewOrigin(t))
			c.Global = "servers { " + servers + " }"
			c.Run(rig.ProxySite("ttl 1h; purge { allow 127.0.0.1 192.0.2.1; token s3cret }"))
			for fields, allowed := range requests {
				assertPurges(t, c, "PURGE /g\n"+fields, allowed)
			}
		})
	}
}

func TestWebPagesCannotPurge(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; purge { allow 127.0.0.1; path /purge }")
	const browser = "\nUser-Agent: Mozilla/5.0"
	for request, allowed := range map[string]bool{
		"GET /purge/g\nSec-Fetch-Site: cross-site\nSec-Fetch-Dest: image":        false,
		"GET /purge/g\nSec-Fetch-Site: same-origin" + browser:                    false,
		"GET /purge/g\nSec-Fetch-Site: none\nSec-Purpose: prefetch":              false,
		"GET /purge/g" + browser:                                                 false,
		"PURGE /g\nOrigin: http://other.test":                                    false,
		"GET /purge/g\nSec-Fetch-Site: none" + browser:                           true,
		"GET /purge/g\nUser-Agent: WordPress/6.1\nReferer: " + c.URL("/purge/g"): true,
		"PURGE /g\nSec-Fetch-Mode: cors" + browser:                               true,
	} {
		assertPurges(t, c, request, allowed)
	}
}

func assertPurges(t *testing.T, c *rig.Caddy, request string, allowed bool) {
	t.Helper()
	c.Get("/g")
	status := sendLines(c.Client, request).Status
	assert.Equal(t, map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[allowed], status, request)
	assert.Equal(t, allowed, strings.Contains(c.Get("/g").CacheStatus(), "uri-miss"), request)
}

func TestPurgeSentToTheProxysAddress(t *testing.T) {
	site := func(purge string) string { return " { " + rig.ProxySite("ttl 1h; purge { allow "+purge+" }") + " }; " }
	c := rig.Start(t, "http://localhost:PORT"+site("127.0.0.1")+"https://localhost:PORT2 { TLS; "+rig.ProxySite("ttl 1h")+" }; "+
		"http://b.test:PORT"+site("127.0.0.3")+"http://plain.test:PORT { reverse_proxy ORIGIN }", taggedByPath)
	secure := rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port2))
	c.Fields = []string{"Host: localhost"}
	for _, request := range []string{"BAN /tags\nCache-Tags: node:2", "PURGE /\nX-Magento-Tags-Pattern: ((^|,)cat_p_2(,|$))", "BAN /\nX-Url: ^/g$"} {
		secure.Get("/g")
		c.Get("/g", "Host: b.test")
		assert.Equal(t, []string{"/g"}, purgedBy(c, func() { sendLines(c.Client, request+"\nHost: 127.0.0.1").Is(200, "") }))
		secure.Get("/g").Is(200, "", "uri-miss")
		c.Get("/g", "Host: b.test").Is(200, "", "hit")
	}
	assert.Empty(t, purgedBy(c, func() {
		c.From("127.0.0.2").Send("BAN", "/tags", "", "Cache-Tags: node:2").Is(403, "")
		assert.Contains(t, c.Send("PURGE", "/g", "", "Host: varnish").Is(400, "").Body, "no site here has the host")
		assert.Contains(t, c.Send("BAN", "/", "", "X-Url: .*", "X-Host: ^(b.test)$").Is(400, "").Body, "matches no host")
		c.Send("BAN", "/tags", "", "Cache-Tags: node:2", "Host: plain.test").Is(200, "v1")
	}))
}

func TestPurgeThatAnyAddressMaySendMeetsTheAccessRules(t *testing.T) {
	c := rig.Start(t, "@outside not header X-Office 1; route { respond @outside 401; cache /g* { ttl 1h; purge { allow 0.0.0.0/0 } }; reverse_proxy ORIGIN }")
	c.Send("PURGE", "/g", "").Is(401, "")
	c.Send("PURGE", "/g", "", "X-Office: 1", "X-Forwarded-For: 203.0.113.1").Is(200, "", "purge")
}

func TestPurgeForASiteOnAnotherPortIsNotStray(t *testing.T) {
	site := rig.ProxySite("ttl 1h; purge { allow 127.0.0.1; path /purge }")
	c := rig.Start(t, "http://a.test:PORT { "+site+" }; https://localhost:PORT2 { TLS; "+site+" }")
	c.Get("/", "Host: a.test").Is(200, "v1")
	assert.Empty(t, c.Send("PURGE", "/", "", "Host: localhost", "Clear-Cache: true").CacheStatus())
	assert.Empty(t, c.Get("/purge/x", "Host: localhost").CacheStatus())
	c.Get("/", "Host: a.test").Is(200, "v1", "hit")
}
