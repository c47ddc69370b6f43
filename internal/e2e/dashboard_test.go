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
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var screenshots = flag.String("screenshots", "", "run a minute of traffic and save pictures of the dashboard in this `directory`")

func startDashboard(t *testing.T, c *rig.Caddy) *rig.Client {
	address := servers.Loopback(servers.Port())
	servers.Start(t, rig.Command("cache", "dashboard", "--address", c.AdminAddress(), "--listen", address)).Await(t, "tcp", address)
	return rig.NewClient(t, "http://"+address)
}

func shows(id, text string) string {
	return fmt.Sprintf("document.getElementById(%q)?.textContent.includes(%q) === true", id, text)
}

func TestDashboardInChromium(t *testing.T) {
	const markup = "<img/src=x/id=injected>"
	b, c := startBrowser(t), rig.Proxy(t, "ttl 1h", rig.Reply(200, "Surrogate-Key: "+markup))
	dashboard := startDashboard(t, c)
	b.emulate(1280, 900, "light")
	b.call("Page.navigate", object{"url": dashboard.Base})
	b.await(shows("link", "Live"))
	for range 20 {
		c.Get("/about")
		c.Get("/?" + markup)
	}
	b.await(shows("request-total", "40 since start"))
	b.await(shows("hottest", markup))
	b.await(`new Set([...document.querySelector("#chart .hit").points].map((p) => p.y)).size > 1`)

	b.tabTo("#inspect-url")
	b.call("Input.insertText", object{"text": c.URL("/about")})
	b.press("Enter", 13)
	b.await(shows("inspection", "Fresh for"))
	b.await(shows("inspection", markup))
	b.tabTo("#purge button")
	b.press("Enter", 13)
	b.await(shows("inspection", "Nothing is stored"))
	c.Get("/about").Is(200, "v2")

	assert.Equal(t, false, b.evaluate(`!!document.querySelector("main img")`), "visitors' text stays text")
	assert.Equal(t, true, b.evaluate(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))
	light := b.evaluate("getComputedStyle(document.body).backgroundColor")
	b.emulate(360, 700, "dark")
	b.await("document.documentElement.scrollWidth === 360")
	assert.NotEqual(t, light, b.evaluate("getComputedStyle(document.body).backgroundColor"))
	assert.Empty(t, b.problems)

	// Another site's page: the origin's, on another port.
	b.call("Page.navigate", object{"url": "http://" + c.Origin.Address + "/attack"})
	b.await(`location.pathname === "/attack"`)
	for _, options := range []string{`mode: "no-cors"`, `headers: {"Content-Type": "application/json"}`} {
		b.evaluate(fmt.Sprintf(`fetch(%q, {method: "POST", body: '{"all": true}', %s}).catch(() => {})`, dashboard.URL("/cache/purge"), options))
	}
	c.Get("/about").Is(200, "v2", "hit")
}

func TestDashboardServesOnlyItsOwnPage(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h")
	dashboard := startDashboard(t, c)
	const all, json = `{"all": true}`, "Content-Type: application/json"
	dashboard.Get("/cache/stats", "Host: rebound.test").Is(403, "")
	dashboard.Send("POST", "/cache/purge", all, json, "Origin: http://other.test").Is(403, "")
	dashboard.Send("POST", "/cache/purge", all, "Content-Type: text/plain").Is(403, "")
	dashboard.Get("/config/").Is(404, "")
	dashboard.Get("/cache/%2e%2e/config/").Is(404, "")
	dashboard.Send("POST", "/cache/purge", all, json, "Origin: "+dashboard.Base).Is(200, "")
	assert.Contains(t, cache(t, c, false, "dashboard", "--listen", "0.0.0.0:0"), "not a loopback address")
}

// TestScreenshots makes the README's picture.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("give -screenshots to run it")
	}
	topics := strings.Fields("stampedes harbour-walls tides sourdough packing-light caddy-tips night-trains moss")
	b := startBrowser(t)
	c := rig.Proxy(t, "ttl 25s; max_size 32MB; bypass /account/*; store redis "+servers.StartRedis(t).URL()+"; bloom /item/*", func(w http.ResponseWriter, r *http.Request, _ string) {
		<-time.After(40 * time.Millisecond)
		switch {
		case strings.HasPrefix(r.URL.Path, "/item/"), r.URL.Path == "/old":
			w.WriteHeader(404)
		case r.URL.Path == "/cart":
			w.Header().Set("Set-Cookie", "id=1")
		default:
			rig.Body(200, strings.Repeat(r.URL.Path, 1500), "Content-Type: text/html", "Surrogate-Key: posts home")(w, r, "")
		}
	})
	c.Fields = []string{"Host: example.com"}
	b.emulate(1280, 960, "light")
	b.call("Page.navigate", object{"url": startDashboard(t, c).Base})
	random := rand.New(rand.NewPCG(1, 1))
	popular, start := rand.NewZipf(random, 1.5, 2, 400), time.Now()
	for range time.Tick(50 * time.Millisecond) {
		at := time.Since(start).Seconds()
		if at > 62 {
			break
		} else if int(at*20) == 44*20 {
			c.Purge(`{"all": true, "soft": true}`)
		}
		for range int(45 + 8*math.Sin(at/3) + 70*math.Exp(-(at-46)*(at-46)/30)) {
			n := popular.Uint64()
			go c.Get(fmt.Sprint("/", 2026-n/8, "/", topics[n%8], "/"))
		}
		for range int(60 * math.Exp(-math.Pow(at-22, 4)/900)) {
			go c.Get(fmt.Sprint("/item/", random.Uint32()))
		}
		go c.Get([]string{"/cart", "/account/me", "/old", "/old", "/account/me"}[random.IntN(5)])
		go c.Get("/", []string{"Cookie: theme=dark", "X-None: 1", "X-None: 1"}[random.IntN(3)])
	}
	b.evaluate(`document.querySelector("#hottest button").click(); document.activeElement.blur()`)
	b.await(shows("inspection", "Lifetime"))
	for _, shot := range []struct {
		name, scheme  string
		width, height int
	}{{"dashboard", "light", 1280, 1095}, {"dark", "dark", 1280, 1095}, {"phone", "dark", 390, 2200}} {
		b.emulate(shot.width, shot.height, shot.scheme)
		b.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
		picture, err := base64.StdEncoding.DecodeString(b.call("Page.captureScreenshot", object{})["data"].(string))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(*screenshots, shot.name+".png"), picture, 0o644))
	}
}
