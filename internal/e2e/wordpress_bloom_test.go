package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestWordPressVisitorsGetThroughAFloodOfSlugs(t *testing.T) {
	w := startWordPress(t)
	// With so low a rate, no token comes back during the test.
	require.NoError(t, w.Reload(":PORT { root DIR/www; encode; "+
		"cache { preset wordpress; bloom { source sitemap http://127.0.0.1:PORT/wp-sitemap.xml; probe 0.001 } }; "+
		"php_fastcgi unix/DIR/php.sock; file_server }"))
	servers.Until(t, "the sitemap has loaded", func() bool { return w.Stats().Caches[0].Bloom[0].Loaded })
	assert.NotContains(t, w.Log(), "could not load")

	statuses := map[int]int{}
	for i := range 200 {
		statuses[w.From(fmt.Sprint("127.0.1.", i+1)).Get(fmt.Sprintf("/no-such-%d/", i)).Status]++
	}
	require.Equal(t, map[int]int{404: 80, 429: 120}, statuses)

	editor := w.logIn("editor")
	pages := w.Get("/").Body + editor.get("/wp-admin/post-new.php")
	assets := regexp.MustCompile(`(?:src|href)='`+regexp.QuoteMeta(w.Base)+`([^']+\.(?:css|js)\?[^']+)'`).FindAllStringSubmatch(pages, -1)
	require.Greater(t, len(assets), 40)
	for _, asset := range assets {
		assert.NotEqual(t, 429, editor.send("GET", strings.ReplaceAll(asset[1], "&#038;", "&"), "").Status, asset[1])
	}

	editor.create(`{"title": "News", "status": "publish"}`)
	editor.send("GET", "/news/", "").Is(200, "")
	w.From("127.0.0.2").Get("/news/").Is(200, "")
	w.Get("/feed/").Is(200, "") // the sitemap leaves it out, and it has the flood's shape
}
