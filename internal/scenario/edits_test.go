package scenario

import (
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// The applications themselves run in internal/e2e. This is about where the block stands.
func TestAPresetSeesEditsWhereverItsBlockIs(t *testing.T) {
	for name, site := range map[string]string{
		"site":    "cache { preset wordpress }; reverse_proxy ORIGIN",
		"matcher": "cache /blog/* { preset wordpress }; reverse_proxy ORIGIN",
		"nested":  "cache { preset wordpress }; handle { cache { ttl 1h }; reverse_proxy ORIGIN }",
		"sibling": "handle /blog/* { cache { preset wordpress }; reverse_proxy ORIGIN }; handle { encode; reverse_proxy ORIGIN }",
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, site)
			store := func() {
				c.Origin.Script(rig.Reply(200, "Cache-Tag: p1"), rig.Reply(200, "Cache-Tag: p2"))
				c.Get("/blog/1")
				c.Get("/blog/2")
			}
			trash := func(lines ...string) {
				c.Origin.Script(rig.Reply(302, append(lines, "Location: /wp-admin/edit.php?trashed=1", "X-Frame-Options: SAMEORIGIN")...), rig.Reply(200))
				c.Get("/wp-admin/post.php?action=trash&_wpnonce=1", "Cookie: wordpress_logged_in_x=1").Is(302, "").Has("Breakwater-Purge:")
			}
			store()
			trash("Breakwater-Purge: p1")
			c.Get("/blog/1").Is(200, "", "fwd=")
			c.Get("/blog/2").Is(200, "", "hit")
			trash()
			c.Get("/blog/2").Is(200, "", "fwd=")
		})
	}
}
