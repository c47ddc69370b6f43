package scenario

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const onDisk = "ttl 1h; disk DIR/disk"

// fileBody is large enough to be sent from its file.
var fileBody = strings.Repeat(page, 20)

func awaitOnDisk(t *testing.T, c *rig.Caddy, entries int) {
	t.Helper()
	servers.Until(t, fmt.Sprint(entries, " entries are on disk"), func() bool { return c.Stats().Stores[0].Disk.Entries == entries })
}

func restartWith(c *rig.Caddy, site string) {
	if c.Process == nil {
		c.Stop()
	} else {
		c.Admin.Send("POST", "/stop", "")
		c.Process.Wait()
	}
	c.Run(site)
}

func entryFiles(t *testing.T, c *rig.Caddy) []string {
	files, err := filepath.Glob(c.Dir + "/disk/*/entries/*/*")
	require.NoError(t, err)
	return files
}

func TestDiskServesAfterARestartAsMemoryDid(t *testing.T) {
	c := rig.Proxy(t, onDisk, rig.Body(200, fileBody, html, `Etag: "a"`))
	c.Get("/plain").Is(200, fileBody)
	c.Get("/coded", "Accept-Encoding: gzip").Is(200, fileBody)
	c.Origin.Script(rig.Echo("X-Shape", "Vary: User-Agent"), rig.Reply(200, "Vary: User-Agent"), rig.Reply(404))
	c.Get("/varied", "User-Agent: a").Is(200, "<>")
	c.Get("/varied", "User-Agent: b").Is(200, "v2")
	c.Get("/absent").Is(404, "v1")
	awaitOnDisk(t, c, 5)
	assert.Equal(t, []string{"memory", "disk"}, c.Inspect("/plain").Variants[0].Tiers)

	for _, path := range []string{"/plain", "/coded"} {
		for _, check := range []func(){
			func() { c.Get(path).Is(200, fileBody, "hit").Has("Content-Encoding:") },
			func() { c.Get(path, "Accept-Encoding: gzip").Is(200, fileBody, "hit") },
			func() { c.Get(path, "Range: bytes=70000-70099").Is(206, fileBody[70000:70100], "hit") },
			func() { c.Get(path, "Range: bytes=-40000").Is(206, fileBody[len(fileBody)-40000:], "hit") },
		} {
			restartWith(c, rig.ProxySite(onDisk))
			assert.Equal(t, []string{"disk"}, c.Inspect(path).Variants[0].Tiers)
			check()
		}
	}
	assert.Contains(t, c.Get("/plain", "Range: bytes=0-5,70000-70099").Body, fileBody[70000:70100])
	c.Get("/plain", `If-None-Match: "a"`).Is(304, "", "hit")
	c.Get("/varied", "User-Agent: b").Is(200, "v2", "hit")
	c.Get("/varied", "User-Agent: a").Is(200, "<>", "hit")
	c.Get("/absent").Is(404, "v1", "hit")
	servers.Until(t, "a page that is asked for often is in memory", func() bool {
		c.Get("/plain").Is(200, fileBody, "hit")
		return slices.Contains(c.Inspect("/plain").Variants[0].Tiers, "memory")
	})
	assert.Equal(t, 5, c.Origin.Count())
}

func TestPurgesAndWritesReachTheDisk(t *testing.T) {
	c := rig.Proxy(t, onDisk, rig.Reply(200, "Surrogate-Key: t"), rig.Reply(200))
	paths := []string{"/tagged", "/url", "/posted", "/soft", "/kept"}
	for _, path := range paths {
		c.Get(path).Is(200, "v1")
	}
	awaitOnDisk(t, c, len(paths))
	restartWith(c, rig.ProxySite(onDisk))
	c.Purge(`{"tags": ["t"], "urls": ["/url"]}`)
	c.Purge(`{"urls": ["/soft"], "soft": true}`)
	c.Send("POST", "/posted", "").Is(200, "v2")
	restartWith(c, rig.ProxySite(onDisk))
	for i, want := range []string{"v2", "v2", "v3", "v1", "v1"} {
		c.Get(paths[i]).Is(200, want)
	}
	c.AwaitBody("/soft", "v2")
}

func TestStalePageOnDiskIsRevalidatedOrStandsIn(t *testing.T) {
	site := rig.ProxySite(onDisk + "; use_stale error http_500")
	c := rig.Start(t, site, rig.Body(200, fileBody, `Etag: "a"`))
	c.Get("/").Is(200, fileBody)
	awaitOnDisk(t, c, 1)
	c.Purge(`{"all": true, "soft": true}`)
	restartWith(c, site)
	c.Origin.Script(rig.Reply(500))
	c.Get("/").Is(200, fileBody, "fwd-status=500")

	restartWith(c, site)
	before := entryFiles(t, c)
	c.Origin.Script(rig.Reply(http.StatusNotModified, `Etag: "a"`))
	c.Get("/").Is(200, fileBody, "fwd-status=304")
	servers.Until(t, "the old file has gone", func() bool { return !slices.Contains(entryFiles(t, c), before[0]) })
	c.Get("/").Is(200, fileBody, "hit")
	restartWith(c, site)
	c.Get("/").Is(200, fileBody, "hit")
	assert.Equal(t, 3, c.Origin.Count())
}

func TestFileThatIsLostWhileItIsServedHeals(t *testing.T) {
	c := rig.Proxy(t, onDisk, rig.Body(200, fileBody))
	for _, damage := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 50_000) }} {
		c.Get("/").Is(200, fileBody)
		awaitOnDisk(t, c, 1)
		restartWith(c, rig.ProxySite(onDisk))
		c.Get("/").Is(200, fileBody, "hit")
		require.NoError(t, damage(entryFiles(t, c)[0]))
		c.Get("/").Is(200, fileBody, "fwd=uri-miss")
		c.Get("/").Is(200, fileBody, "hit")
	}
}

func TestReloadsKeepTheDisk(t *testing.T) {
	c := rig.Proxy(t, onDisk)
	c.Get("/").Is(200, "v1")
	awaitOnDisk(t, c, 1)
	require.NoError(t, c.Reload(rig.ProxySite(onDisk+" { max_size 20MB }; max_size 10MB")))
	assert.EqualValues(t, 20e6, c.Stats().Stores[0].Disk.MaxBytes)
	c.Write("file", "")
	require.ErrorContains(t, c.Reload(rig.ProxySite("ttl 1h; disk DIR/file/below")), "cannot make the directory "+c.Dir+"/file/below")
	require.ErrorContains(t, c.Reload(":PORT { "+rig.ProxySite(onDisk)+" }; :PORT2 { "+rig.ProxySite(onDisk+" { max_size 1GB }")+" }"), "give each its own directory")
	require.NoError(t, c.Reload(":PORT { "+rig.ProxySite(onDisk)+" }; :PORT2 { "+rig.ProxySite(onDisk+"; max_size 1GB")+" }"))
	restartWith(c, rig.ProxySite(onDisk))
	c.Get("/").Is(200, "v1", "hit")

	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; disk DIR/other")))
	c.Get("/").Is(200, "v2")
	awaitOnDisk(t, c, 1)
	c.Purge(`{"all": true}`)
	require.NoError(t, c.Reload(rig.ProxySite(onDisk)))
	c.Get("/").Is(200, "v3")
}

func TestNamedBlockLeavesNoPagesForOtherRoutesOnDisk(t *testing.T) {
	site := rig.ProxySite(onDisk + "; name shop")
	c := rig.Start(t, site)
	c.Get("/").Is(200, "v1")
	awaitOnDisk(t, c, 1)
	restartWith(c, site)
	c.Get("/").Is(200, "v1", "hit")
	restartWith(c, "cache { "+onDisk+"; name shop }; respond other")
	c.Get("/").Is(200, "other")
}

func TestDiskIsInTheReports(t *testing.T) {
	c := rig.Proxy(t, onDisk)
	c.Get("/").Is(200, "v1")
	awaitOnDisk(t, c, 1)
	assert.Contains(t, c.Admin.Get("/metrics").Body, `caddy_cache_disk_entries{store="0"} 1`)
	var report admin.Report
	c.Ask("/cache/check", "", &report)
	assert.True(t, slices.ContainsFunc(report.Sites[0].Findings, func(f admin.Finding) bool {
		return f.Topic == "disk" && strings.Contains(f.Detail, c.Dir+"/disk")
	}))
	output, err := rig.Command("cache", "stats", "--address", c.AdminAddress()).CombinedOutput()
	require.NoError(t, err, string(output))
	assert.Contains(t, string(output), "of 10 GB in "+c.Dir+"/disk, 1 entry")
}

func TestBadDiskOptions(t *testing.T) {
	for options, want := range map[string]string{
		"disk a b":               "write `disk [<directory>]`",
		"disk 10GB":              "is a size, not a directory",
		"disk off":               "leave the line out",
		"disk a; disk b":         "takes one directory",
		"disk { max_size 1MB }":  "write a size from 16 MB",
		"disk { max_size lots }": "is not a size",
		"disk { maxsize 1GB }":   `did you mean "max_size"`,
	} {
		_, err := rig.Adapt(rig.Unfold(":80 { cache { " + options + " } }"))
		require.ErrorContains(t, err, want, options)
		assert.ErrorContains(t, err, "Caddyfile:", options)
	}
}
