package e2e

import (
	"encoding/base64"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var screenshots = flag.String("screenshots", "", "run a minute of traffic and save pictures of the dashboard in this `directory`")

// photograph saves the page down to the end of an element.
func (b *browser) photograph(name string, width int, scheme, until string) {
	b.t.Helper()
	b.emulate(width, 900, scheme)
	b.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
	height := b.evaluate(fmt.Sprintf("scrollY + document.querySelector(%q).getBoundingClientRect().bottom + 13", until))
	clip := object{"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
	picture, err := base64.StdEncoding.DecodeString(b.call("Page.captureScreenshot", object{"clip": clip, "captureBeyondViewport": true})["data"].(string))
	require.NoError(b.t, err)
	require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
}

// pooledSites is an origin with a few workers and the usual faults.
func pooledSites() rig.Step {
	pool := make(chan struct{}, 4)
	return func(w http.ResponseWriter, r *http.Request, _ string) {
		pool <- struct{}{}
		<-time.After(40 * time.Millisecond)
		<-pool
		status := 200
		switch {
		case strings.HasPrefix(r.URL.Path, "/item/"), r.URL.Path == "/old":
			status = 404
		case r.URL.Path == "/offers":
			w.Header().Set("Set-Cookie", "PHPSESSID=1")
		}
		rig.Body(status, strings.Repeat(r.URL.Path, 1500), "Content-Type: text/html", "Surrogate-Key: posts "+r.Host)(w, r, "")
	}
}

// sendTraffic runs a minute of visits to four sites, with a flood of absent ids, a
// crawler that overloads the origin, a purge and a surge.
func sendTraffic(t *testing.T, c *rig.Caddy) {
	topics := strings.Fields("stampedes harbour-walls tides sourdough packing-light caddy-tips night-trains moss")
	random := rand.New(rand.NewPCG(1, 1))
	popular := rand.NewZipf(random, 1.6, 2, 60)
	var visits sync.WaitGroup
	t.Cleanup(visits.Wait)
	visit := func(client *rig.Client, host, path string, lines ...string) {
		visits.Go(func() { client.Get(path, append(lines, "Host: "+host)...) })
	}
	scanner, crawler := c.From("127.0.0.7"), c.From("127.0.0.9")
	// some rounds a number up or down by chance, so that small rates come out right.
	some := func(n float64) int { return int(n + random.Float64()) }
	ticks := time.Tick(50 * time.Millisecond)
	for tick := range 64 * 20 {
		<-ticks
		at := float64(tick) / 20
		if at == 52 {
			c.Purge(`{"tags": ["example.com"], "soft": true}`)
		}
		for range some(9 + 1.5*math.Sin(at/3) + 14*math.Exp(-(at-53)*(at-53)/24)) {
			n := popular.Uint64()
			visit(c.Client, "example.com", fmt.Sprint("/", 2026-n/8, "/", topics[n%8], "/"))
		}
		for range some(10 * math.Exp(-math.Pow(at-12, 4)/300)) {
			visit(scanner, "example.com", fmt.Sprint("/item/", random.Uint32()))
		}
		for range some(9 * math.Exp(-math.Pow(at-27, 4)/300)) {
			visit(crawler, "example.com", fmt.Sprint("/?s=", random.Uint32()))
		}
		visit(c.Client, "docs.example.com", "/guide/"+topics[popular.Uint64()%8])
		visit(c.Client, "blog.example.cn", []string{"/文章/如何用缓存保护源站", "/", "/old"}[random.IntN(3)])
		switch random.IntN(20) {
		case 0, 1, 2, 3:
			visit(c.Client, "shop.example.com", "/offers")
		case 4, 5, 6:
			visit(c.Client, "shop.example.com", "/", "Cookie: theme=dark")
		case 7, 8, 9:
			visit(c.Client, "shop.example.com", "/")
		}
	}
}

// TestScreenshots makes the README's picture, and others to look over.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("give -screenshots to run it")
	}
	redis := servers.StartRedis(t)
	site := rig.ProxySite("ttl 2m; max_size 32MB; queue_timeout 1s; disk DIR/disk { max_size 100MB }; store redis " + redis.URL() + "; bloom /item/* { probe 5 }")
	var sites string
	for _, host := range []string{"example.com", "shop.example.com", "docs.example.com", "blog.example.cn"} {
		sites += "http://" + host + ":PORT { " + site + " }; "
	}
	b, c := watch(t, sites, pooledSites())
	b.photograph("empty", 1280, "light", "main")
	b.open(c.dashboard.URL("/?range=1m"))
	sendTraffic(t, c.Caddy)
	b.photograph("dashboard", 1280, "light", ".card:has(#uncached)")

	b.click(`#uncached [data-inspect$="shop.example.com/"]`)
	b.click("#check-card summary")
	b.purge("tags", "psot-42")
	b.sees("#purged", "Nothing")
	redis.Kill()
	b.sees("#problems", "Redis is down")
	for _, scheme := range []string{"light", "dark"} {
		for _, width := range []int{1280, 1000, 390, 320} {
			b.photograph(fmt.Sprint(scheme, "-", width), width, scheme, "main")
		}
	}
	c.Process.Freeze()
	b.reads("#link", "Caddy is frozen")
	b.photograph("frozen-320", 320, "light", "#sites-card")
	b.photograph("frozen", 1280, "dark", "#sites-card")
	b.purge("prefixes", "/")
	b.evaluate("scrollTo(0, 0)")
	b.photograph("question", 390, "light", "#events-card")
}
