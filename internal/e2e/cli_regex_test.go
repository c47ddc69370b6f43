package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestPurgeByRegularExpressionReachesTheFleet(t *testing.T) {
	_, nodes := startFleet(t, 2, servers.StartRedis(t).URL(), "")
	for _, path := range []string{"/a.css", "/a.js"} {
		nodes[1].Get(path).Is(200, "v1")
		awaitInRedis(t, nodes[1], path)
	}
	assert.Contains(t, cache(t, nodes[0], false, "purge", "--regex", "*.css"), "not RE2")
	assert.Regexp(t, `^Purged\. .*the count is only this node's`, cache(t, nodes[0], true, "purge", "--regex", `^127\.0\.0\.1/.*\.css$`))
	nodes[0].Get("/a.css").Is(200, "v2")
	nodes[1].AwaitBody("/a.css", "v2")
	nodes[1].Get("/a.js").Is(200, "v1", "hit")
}
