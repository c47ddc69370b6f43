package scenario

import (
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// A shared fetch cleans its URL, but not the copies that earlier routes made of it.
func TestCopyOfAnIgnoredParameterReachesNobodyElse(t *testing.T) {
	const cache = "cache { ttl 1h; ignore_query tracking; sort_query; ignore_request_headers * }"
	for name, site := range map[string]string{
		"variable":               "vars copy {query}; " + cache + "; respond <{vars.copy}>",
		"variable of a variable": "vars first {query}; vars copy {vars.first}; " + cache + "; respond <{vars.copy}>",
		"request header":         "request_header X-Copy {query}; " + cache + "; reverse_proxy 127.0.0.1:PORT2",
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, ":PORT { route { "+site+" } }\n:PORT2 { respond <{header.X-Copy}> }")
			for _, query := range []string{"b=1&a=1&utm_source=first", "b=1&a=1", "a=1&b=1&utm_source=second", "a=1&b=1"} {
				c.Get("/?"+query).Is(200, "<"+query+">")
				c.Get("/?"+query).Is(200, "<"+query+">")
			}
			c.Get("/?a=1&b=1").Is(200, "<a=1&b=1>", "hit")
		})
	}
}
