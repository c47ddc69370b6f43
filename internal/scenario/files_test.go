package scenario

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestLocalFilesAreCheckedEverySecond(t *testing.T) {
	for name, site := range map[string]string{
		"ttl":         "cache { ttl 1h; negative_ttl 1h; use_stale updating error }; file_server",
		"header":      "header Cache-Control `max-age=31536000, stale-while-revalidate=600`; cache { negative_ttl 1h }; file_server",
		"replaced":    "cache { ttl 1h }; reverse_proxy ORIGIN { handle_response { file_server } }",
		"intercepted": "cache { ttl 1h }; route { intercept { handle_response { file_server } }; reverse_proxy ORIGIN }",
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, "root DIR; "+site, rig.Reply(200, aMinute))
			c.Write("edited.txt", "old")
			c.Write("deleted.txt", "old")
			c.Write("same.txt", "old")
			paths := []string{"/edited.txt", "/deleted.txt", "/same.txt", "/added.txt"}
			for _, path := range paths {
				c.Get(path)
			}
			c.Write("edited.txt", "newer")
			c.Write("added.txt", "newer")
			require.NoError(t, os.Remove(filepath.Join(c.Dir, "deleted.txt")))
			for _, path := range paths {
				if variants := c.Inspect(path).Variants; len(variants) > 0 {
					require.LessOrEqual(t, variants[0].TTL, int64(1), path)
				}
				c.AwaitExpiry(path)
			}
			c.Get("/edited.txt").Is(200, "newer")
			c.Get("/added.txt").Is(200, "newer")
			c.Get("/deleted.txt").Is(404, "")
			c.Get("/same.txt").Is(200, "old", "fwd-status=304")
			assert.LessOrEqual(t, c.Inspect("/same.txt").Variants[0].TTL, int64(1))
		})
	}
}

func TestOnlyLocalFilesLoseTheirLifetime(t *testing.T) {
	c := rig.Start(t, "root DIR; cache { ttl 1h }; respond /text ok; reverse_proxy /app ORIGIN; file_server",
		rig.Reply(200, "Vary: Accept-Encoding", "Accept-Ranges: bytes"))
	for _, path := range []string{"/app", "/text"} {
		c.Get(path)
		assert.Greater(t, c.Inspect(path).Variants[0].TTL, int64(60), path)
	}
}
