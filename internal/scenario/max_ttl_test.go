package scenario

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestMaxTTLCapsPagesButNotAssets(t *testing.T) {
	c := rig.Proxy(t, "max_ttl 90s; ttl 1000s; jitter off")
	for path, want := range map[string]struct{ lifetime, mediaType, ttl string }{
		"/long":   {"Cache-Control: s-maxage=31536000", "text/html", `ttl=([6-8]\d|90)\b`},
		"/short":  {"Cache-Control: s-maxage=50", "text/html", `ttl=([2-4]\d|50)\b`},
		"/silent": {"Server: any", "text/html", `ttl=(9\d\d|1000)\b`},
		"/asset":  {"Cache-Control: max-age=31536000", "text/css", `ttl=3153\d{4}\b`},
	} {
		c.Origin.Script(rig.Reply(200, want.lifetime, "Content-Type: "+want.mediaType))
		c.Get(path)
		assert.Regexp(t, want.ttl, c.Get(path).Is(200, "", "hit").CacheStatus(), path)
	}
}
