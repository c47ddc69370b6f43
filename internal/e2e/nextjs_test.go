package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// copyNodeSite puts an application's site from testdata where Node finds its packages:
// in a directory below them.
func copyNodeSite(t *testing.T, app string) (site string) {
	installed := filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), os.Getenv("HOME")+"/.cache"), "breakwater-ci", app)
	if _, err := os.Stat(installed + "/node_modules"); err != nil {
		servers.Missing(t, "the packages of "+app+" (.ci/run installs them)")
	}
	site, err := os.MkdirTemp(installed, "run-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(site)) })
	require.NoError(t, os.CopyFS(site, os.DirFS("testdata/"+app+"/site")))
	return site
}

// startNextJS builds testdata/nextjs/site, and serves it behind the preset.
func startNextJS(t *testing.T) (*rig.Caddy, *servers.Process) {
	site := copyNodeSite(t, "nextjs")
	cli := filepath.Join(site, "../node_modules/next/dist/bin/next")
	next := func(arguments ...string) *exec.Cmd {
		cmd := exec.Command(servers.Need(t, "node"), append([]string{cli}, arguments...)...)
		cmd.Dir, cmd.Env = site, append(os.Environ(), "NEXT_TELEMETRY_DISABLED=1", "NEXT_IGNORE_INCORRECT_LOCKFILE=1")
		return cmd
	}
	output, err := next("build").CombinedOutput()
	require.NoError(t, err, string(output))
	port := servers.Port()
	server := servers.Start(t, next("start", "--hostname", "127.0.0.1", "--port", fmt.Sprint(port))).Await(t, "tcp", servers.Loopback(port))
	return rig.New(t, rig.NewOrigin(t)).Spawn("cache { preset nextjs }; reverse_proxy " + servers.Loopback(port)), server
}

func TestNextJS(t *testing.T) {
	t.Parallel()
	c, server := startNextJS(t)
	// hit asks until a path is a hit, since a page may expire between any two requests.
	hit := func(path string, lines ...string) (r *rig.Response) {
		servers.Until(t, path+" is a hit", func() bool {
			r = c.Get(path, lines...)
			return strings.Contains(r.CacheStatus(), "hit")
		})
		return r
	}

	t.Run("pages, their payloads and scripts hit apart", func(t *testing.T) {
		page := hit("/").Is(200, "").Has("Content-Type: text/html; charset=utf-8")
		hit("/?utm_source=mail", "Cookie: _ga=1").Is(200, page.Body)
		payload := "/?_rsc"
		if location := c.Get(payload, "RSC: 1").Header.Get("Location"); location != "" {
			payload = location // the parameter must be the hash of the router's headers
		}
		hit(payload, "RSC: 1").Is(200, "").Has("Content-Type: text/x-component")
		assert.Contains(t, hit(payload).Body, "<html")
		assert.NotContains(t, c.Get("/", "RSC: 1").Body, "<html")
		hit("/").Is(200, page.Body)
		assert.Regexp(t, `ttl=31\d{6}\b`, hit(find(t, `src="(/_next/static/[^"]+)"`, page.Body)).Is(200, "").CacheStatus())
	})

	t.Run("a static page behind a login stays there", func(t *testing.T) {
		for range 2 {
			member := c.Get("/members", "Cookie: session=valid").Is(200, "")
			assert.Contains(t, member.Body, "Members only")
			assert.Contains(t, member.Header.Get("Cache-Control"), "s-maxage=31536000")
			c.Get("/members").Is(307, "")
			c.Get("/members", "Cookie: session=forged").Is(307, "")
		}
	})

	t.Run("a dynamic page gets its own request", func(t *testing.T) {
		for _, name := range []string{"one", "two"} {
			assert.Contains(t, c.Get("/account", "Cookie: name="+name).Body, "Hello, "+name)
			assert.Contains(t, c.Get("/account").Body, "Hello, stranger")
			assert.Contains(t, c.Get("/search?utm_source="+name).Body, "Came from "+name)
		}
	})

	t.Run("draft mode is private", func(t *testing.T) {
		editor := newVisitor(c.Client)
		editor.send("PUT", "/api/news", "").Is(204, "")
		for range 2 {
			assert.Contains(t, editor.get("/news"), "Unpublished news")
			assert.Contains(t, hit("/news").Body, "Old news")
		}
	})

	t.Run("revalidatePath shows without a purge", func(t *testing.T) {
		hit("/news")
		c.Send("POST", "/api/news", "Fresh news").Is(204, "")
		servers.Until(t, "the news has changed", func() bool { return strings.Contains(c.Get("/news").Body, "Fresh news") })
	})

	t.Run("pages outlive the server", func(t *testing.T) {
		server.Kill()
		c.Purge(`{"all": true, "soft": true}`)
		assert.Contains(t, c.Get("/").Is(200, "").Body, "Welcome")
	})
}
