package scenario

import (
	"strings"
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	aMinute = "Cache-Control: max-age=60"
	public  = "Cache-Control: public, max-age=60"
	private = "Cache-Control: private"
	html    = "Content-Type: text/html"
)

// page is text that is worth compressing.
var page = "<html>" + strings.Repeat("All work and no play makes a dull page. ", 200) + "</html>"

// storeUnderTest starts sites on one kind of store.
type storeUnderTest struct{ global string }

// inEachStore runs a scenario with memory, and again with Redis.
func inEachStore(t *testing.T, scenario func(*testing.T, storeUnderTest)) {
	t.Run("memory", func(t *testing.T) { scenario(t, storeUnderTest{}) })
	t.Run("redis", func(t *testing.T) {
		scenario(t, storeUnderTest{"cache { store redis " + servers.StartRedis(t).URL() + " { timeout 5s } }"})
	})
}

func (s storeUnderTest) prepare(t *testing.T) *rig.Caddy {
	c := rig.New(t, rig.NewOrigin(t))
	c.Global = s.global
	return c
}

func (s storeUnderTest) start(t *testing.T, site string, steps ...rig.Step) *rig.Caddy {
	c := s.prepare(t)
	if len(steps) > 0 {
		c.Origin.Script(steps...)
	}
	return c.Run(site)
}

func (s storeUnderTest) proxy(t *testing.T, options string, steps ...rig.Step) *rig.Caddy {
	return s.start(t, rig.ProxySite(options), steps...)
}
