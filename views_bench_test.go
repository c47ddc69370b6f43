package breakwater_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
)

var viewEntries = flag.Int("entries", 1_000_000, "entries for BenchmarkViews")

// BenchmarkViews asks the admin API of a node with 5,000 sites, each with its own
// origin limit, a million entries and a full list of uncached pages.
func BenchmarkViews(b *testing.B) {
	const sites = 5000
	entries := *viewEntries
	c := rig.New(b, rig.NewOrigin(b))
	c.Global = "cache { ttl 1h; max_size 4GB; origin_concurrency 64 }"
	// Caddy tries sites one by one, so the entries come through a server that has only one.
	config := []string{":PORT2 { cache; respond page }"}
	for i := range sites {
		config = append(config, fmt.Sprintf("http://site%d.test:PORT { cache; respond page }", i))
	}
	c.RunHere(strings.Join(config, "\n"))
	app, err := caddy.ActiveContext().App("http")
	require.NoError(b, err)
	for _, server := range app.(*caddyhttp.App).Servers {
		count := sites
		if strings.HasSuffix(server.Listen[0], fmt.Sprint(":", c.Port2)) {
			count = entries
		}
		for i := range count {
			r := httptest.NewRequest("GET", fmt.Sprint("/post/", i), nil)
			r.Host = fmt.Sprintf("site%d.test", i%sites)
			server.ServeHTTP(discard{http.Header{}}, r)
			if i < 2*sites {
				server.ServeHTTP(discard{http.Header{}}, r)
				r.Header.Set("Cookie", "theme=dark")
				server.ServeHTTP(discard{http.Header{}}, r)
			}
		}
	}
	stats := c.Stats()
	require.Len(b, stats.Sites, sites)
	require.GreaterOrEqual(b, stats.Stores[0].Pages, entries)
	var first admin.Listing
	c.Ask("/cache/entries", "", &first)

	for _, view := range []string{
		"stats", "stats?top=20", "stats?site=site77.test", "history", "uncached?limit=1000", "entry?url=site77.test/post/77", "check", "check?grouped=true",
		"entries", "entries?limit=1000&after=" + first.Next, "entries?prefix=site77.test/",
	} {
		b.Run(strings.Split(view, "&")[0], func(b *testing.B) {
			var times []time.Duration
			var size int64
			for b.Loop() {
				began := time.Now()
				response, err := c.Admin.Open(b.Context(), "GET", "/cache/"+view, "")
				require.NoError(b, err)
				require.Equal(b, http.StatusOK, response.StatusCode)
				size, err = io.Copy(io.Discard, response.Body)
				require.NoError(b, errors.Join(err, response.Body.Close()))
				times = append(times, time.Since(began))
			}
			b.ReportMetric(1000*slices.Min(times).Seconds(), "best-ms")
			b.ReportMetric(1000*slices.Max(times).Seconds(), "worst-ms")
			b.ReportMetric(float64(size)/1e6, "MB")
		})
	}
}
