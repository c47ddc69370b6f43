package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// maxFlood bounds the requests of a flood that its test forgets to end.
const maxFlood = 20_000

// floodSearch keeps so many different searches waiting, until it is told to stop.
func floodSearch(t *testing.T, c *rig.Caddy, atOnce int) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*servers.Patience)
	crawler := c.From("127.0.0.9")
	var sent atomic.Int64
	var running sync.WaitGroup
	for range atOnce {
		running.Go(func() {
			for n := sent.Add(1); n < maxFlood && ctx.Err() == nil; n = sent.Add(1) {
				crawler.Do(ctx, "GET", fmt.Sprint("/?s=", n), "")
			}
		})
	}
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// workers is an origin that works on n requests at a time, in the order of their arrival.
func workers(n int, work time.Duration) rig.Step {
	busy := make(chan struct{}, n)
	return func(w http.ResponseWriter, r *http.Request, version string) {
		busy <- struct{}{}
		<-time.After(work)
		<-busy
		rig.Reply(200)(w, r, version)
	}
}

func TestOverloadShows(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Origin.Script(workers(4, 40*time.Millisecond))
	site := rig.ProxySite("ttl 1m; queue_timeout 1s")
	c.Spawn("http://other.test:PORT { " + site + " }; :PORT { " + site + " }")
	for i := range 20 {
		c.Get(fmt.Sprint("/posts/", i)).Is(200, "")
	}
	stop := floodSearch(t, c, 200)
	c.AwaitLog("the origin is overloaded")
	servers.Until(t, "the flood is shed", func() bool { return c.Stats().Origins[0].Shed > 0 && c.Origin.Active() < 20 })

	c.Get("/posts/cold").Is(200, "v1")
	c.Get("/account/me", "Cookie: session=1").Is(200, "v1")
	c.Send("POST", "/login", "user=a", "Host: other.test").Is(200, "v1")
	assert.Len(t, c.Stats().Origins, 1, "the two sites share their upstream's limit")
	assert.Regexp(t, `(?s)OVERLOADED: limit \d+.*client "127.0.0.9".*shape "GET / \?s"`, cache(t, c, true, "stats"))
	metrics := scrape(c)
	for _, name := range overloadMetrics {
		assert.Positive(t, metrics[name], name)
	}

	stop()
	c.AwaitLog("overload has ended")
	assert.Equal(t, 1, strings.Count(c.Log(), "the origin is overloaded"))
}

func TestWordPressEditorWorksThroughASearchFlood(t *testing.T) {
	w := startWordPress(t)
	for _, path := range []string{"/", "/first/", "/second/", "/third/", "/?s=a", "/?s=b"} {
		w.Get(path).Is(200, "")
	}
	floodSearch(t, w.Caddy, 200)
	w.AwaitLog("the origin is overloaded")

	began, editor := time.Now(), w.visitor()
	editor.get("/wp-login.php")
	editor.post("/wp-login.php", "log=editor&pwd=password").Is(302, "")
	nonce := "X-WP-Nonce: " + editor.get("/wp-admin/admin-ajax.php?action=rest-nonce")
	editor.send("POST", "/wp-json/wp/v2/posts/"+w.ids.Get("first"), `{"content": "Saved in a flood."}`, nonce, "Content-Type: application/json").Is(200, "")
	t.Logf("logging in and saving took %v; %+v", time.Since(began), w.Stats().Origins)
	assert.Contains(t, w.Get("/first/").Is(200, "").Body, "Saved in a flood.")
	assert.Positive(t, w.Stats().Origins[0].Queued, "the flood is still waiting")

	// With its database frozen PHP answers nothing, yet no file waits for it.
	w.database.Freeze()
	w.From("127.0.0.9").Get("/wp-includes/css/buttons.css").Is(200, "", "fwd=uri-miss")
	editor.send("GET", "/wp-includes/js/api-request.js", "").Is(200, "")
}
