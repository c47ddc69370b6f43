package scenario

import (
	"fmt"
	"net"
	"net/http"
	"net/http/fcgi"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// startFastCGI stands in for php-fpm.
func startFastCGI(t *testing.T, origin *rig.Origin) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go fcgi.Serve(listener, origin)
	return listener.Addr().String()
}

func TestFastCGISeesTheOriginalURI(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Write("www/index.php", "")
	c.Origin.Script(func(w http.ResponseWriter, r *http.Request, version string) {
		fmt.Fprint(w, version, " ", r.Method, " ", r.URL.RequestURI(), " ", strings.TrimPrefix(fcgi.ProcessEnv(r)["SCRIPT_FILENAME"], c.Dir))
	})
	c.Run("root DIR/www; cache { ttl 1m; ignore_query tracking }; php_fastcgi " + startFastCGI(t, c.Origin))
	c.Get("/post/?utm_source=x&p=1").Is(200, "v1 GET /post/?utm_source=x&p=1 /www/index.php")
	c.Get("/post/?p=1").Is(200, "v2 GET /post/?p=1 /www/index.php")
	c.AwaitStored("/post/?p=1")
	c.Purge(`{"all": true, "soft": true}`)
	c.AwaitBody("/post/?p=1&gclid=2", "v3 GET /post/?p=1 /www/index.php")
}

func TestPageThatPHPCutShortIsNotStored(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Write("www/index.php", "")
	c.Write("www/static.html", "<html>no end tag, as HTML allows")
	c.Run("root DIR/www; cache { ttl 1m; background_update off }; file_server; php_fastcgi " + startFastCGI(t, c.Origin))
	c.Origin.Script(rig.Body(200, "<HTML>half", html), rig.Body(200, page, html), rig.Body(200, "<html>half", html))
	c.Get("/").Is(200, "<HTML>half", "detail=incomplete")
	c.Get("/").Is(200, page, "stored")
	c.Purge(`{"all": true, "soft": true}`)
	c.Get("/").Is(200, "<html>half", "detail=incomplete")
	assert.EqualValues(t, len(page), c.Inspect("/").Variants[0].Size, "the good copy stays")
	c.Get("/static.html").Is(200, "", "stored")
}

func startPHP(t *testing.T, s storeUnderTest, options string) *rig.Caddy {
	c := s.prepare(t)
	c.Write("www/index.php", "")
	return c.Run("root DIR/www; cache { " + options + " }; php_fastcgi " + startFastCGI(t, c.Origin))
}

func TestPragmaCountsOverFastCGI(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := startPHP(t, s, "ttl 1m")
		c.Origin.Script(rig.Reply(200, "Pragma: no-cache"))
		c.Get("/").Is(200, "v1")
		c.Get("/").Is(200, "v2")
	})
}

func TestPHPPageWithNoEndTagReplacesTheOldOne(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := startPHP(t, s, "ttl 20ms; max_stale 300ms; negative_ttl 1m")
		c.Origin.Script(rig.Body(200, page, html))
		c.Get("/deleted").Is(200, page)
		c.Get("/minified").Is(200, page)
		c.Origin.Script(rig.Body(404, "<html>gone", html))
		c.AwaitBody("/deleted", "<html>gone")
		c.Get("/deleted").Is(404, "<html>gone", "hit")
		c.Origin.Script(rig.Body(200, "<html>new", html))
		c.AwaitBody("/minified", "<html>new")
	})
}
