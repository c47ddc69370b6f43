package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func startDashboard(t *testing.T, c *rig.Caddy) (*rig.Client, *servers.Process) {
	address := servers.Loopback(servers.Port())
	process := servers.Start(t, rig.Command("cache", "dashboard", "--address", c.AdminAddress(), "--listen", address)).Await(t, "tcp", address)
	return rig.NewClient(t, "http://"+address), process
}

// watched is a Caddy whose dashboard is open in a browser.
type watched struct {
	*rig.Caddy
	t         *testing.T
	dashboard *rig.Client
	server    *servers.Process // the dashboard's
}

// watch gives Caddy a process of its own, since counts and history last as long as the process.
func watch(t *testing.T, site string, origin rig.Step) (*browser, watched) {
	c := watched{Caddy: rig.New(t, rig.NewOrigin(t)), t: t}
	b := startBrowser(t)
	c.Origin.Script(origin)
	c.Spawn(site)
	c.Fields = []string{"Host: example.com"}
	c.dashboard, c.server = startDashboard(t, c.Caddy)
	b.emulate(1280, 900, "light")
	b.open(c.dashboard.URL("/?range=10m"))
	b.reads("#link", "Live")
	return b, c
}

// visit asks for a path n times. Only the first is a miss, if the page can be stored.
func (c watched) visit(n int, path string, lines ...string) {
	c.t.Helper()
	status := c.Get(path, lines...).Is(200, "").CacheStatus()
	if n > 1 && strings.Contains(status, "uri-miss") && !strings.Contains(status, "detail=") {
		// On a busy machine, the response can be here before the entry is.
		servers.Until(c.t, path+" is stored", func() bool {
			var in admin.Inspection
			c.Ask("/cache/entry?url="+url.QueryEscape(c.Origin.Last().Host+path), "", &in)
			return len(in.Variants) > 0
		})
	}
	for range n - 1 {
		c.Get(path, lines...).Is(200, "")
	}
}

func TestDashboardByKeyboard(t *testing.T) {
	const markup = "<img/src=x/id=injected>"
	b, c := watch(t, rig.ProxySite("ttl 1h"), rig.Reply(200, "Surrogate-Key: "+markup))
	c.visit(20, "/about")
	c.visit(19, "/?"+markup)
	c.visit(1, "/own?"+markup, "Cookie: theme=dark")
	b.reads("#request-total", "40 since start")
	for _, list := range []string{"#hottest", "#uncached", "#entries"} {
		b.sees(list, markup)
	}
	b.await(`[...document.querySelectorAll("#chart .hit")].some((layer) => new Set([...layer.points].map((p) => p.y)).size > 1)`)

	b.tabTo(`[data-range="1m"]`)
	b.press("Enter")
	b.reads("#kept-range", "last minute")
	b.tabTo("#chart")
	b.press("ArrowLeft")
	b.await(`/^\d\d:\d\d:\d\d/.test(` + textOf("#reading") + ")")

	// A row keeps its place and the focus while its figure changes.
	b.tabTo("#hottest button")
	c.visit(30, "/?"+markup)
	b.reads("#hottest", "example.com/about 19 example.com/?"+markup+" 48")
	b.press("Enter")
	b.sees("#inspection", "example.com/about", "Fresh for", markup)
	b.press("Tab")
	b.press("Enter")
	b.sees("#purged", "Purged 1 stored response for example.com/about")
	b.sees("#inspection", "Not stored")
	c.Get("/about").Is(200, "v2")
	c.Purge(fmt.Sprintf(`{"tags": [%q], "soft": true}`, markup))
	b.sees("#inspection", "Stale")

	b.has(0, "main img")
	assert.Equal(t, true, b.evaluate(`performance.getEntriesByType("resource").every((r) => r.name.startsWith(location.origin))`))

	// Another site's page: the origin's, on another port.
	c.visit(2, "/kept")
	b.open("http://" + c.Origin.Address + "/elsewhere")
	for _, options := range []string{`mode: "no-cors"`, `headers: {"Content-Type": "application/json"}`} {
		b.evaluate(fmt.Sprintf(`fetch(%q, {method: "POST", body: '{"all": true}', %s}).catch(() => {})`, c.dashboard.URL("/cache/purge"), options))
	}
	c.Get("/kept").Is(200, "v1", "hit")
}

func TestDashboardOnAPhone(t *testing.T) {
	b, c := watch(t, rig.ProxySite("ttl 1h"), func(w http.ResponseWriter, r *http.Request, version string) {
		if r.URL.Path == "/cart" {
			w.Header().Set("Set-Cookie", strings.Repeat("long", 10)+"=1")
		}
		rig.Reply(200)(w, r, version)
	})
	light := b.evaluate("getComputedStyle(document.body).backgroundColor")
	b.emulate(320, 640, "dark")
	assert.NotEqual(t, light, b.evaluate("getComputedStyle(document.body).backgroundColor"))

	const chinese = "文章/如何用缓存保护源站"
	long := "/" + strings.Repeat("section", 12)
	c.visit(9, (&url.URL{Path: "/" + chinese}).EscapedPath())
	for i, path := range []string{long + "/first", long + "/second", long + "/left" + long, long + "/right" + long} {
		c.visit(6-i, path)
	}
	c.visit(2, "/cart")
	b.sees("#hottest", "example.com/"+chinese+" 8", "/first 5", "/second 4", "/left/", "/right/")
	b.sees("#uncached", "longlong")
	assert.Equal(t, true, b.evaluate(`[...document.querySelectorAll("#hottest button")].every((e) => e.scrollWidth <= e.clientWidth)`), "nothing is cut off")

	b.tap("#hottest tr:first-child button")
	b.sees("#inspection", chinese, "Fresh for")
	assert.Contains(t, b.evaluate(`document.querySelector("#inspect-url").value`), chinese)
	b.tap("#hottest tr:first-child .figure")
	c.visit(20, "/news")
	b.reads("#hottest tr:first-child", "example.com/news 19")

	const overlap = `(() => {
		const boxes = [...document.querySelectorAll("#chart .times text, #chart .grid text")].map((label) => label.getBoundingClientRect());
		const chart = document.querySelector("#chart").getBoundingClientRect();
		return boxes.some((a) => a.left < chart.left || a.right > chart.right ||
			boxes.some((b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom));
	})()`
	for _, choice := range []string{"1m", "10m", "1h", "1d"} {
		b.tap(fmt.Sprintf("[data-range=%q]", choice))
		b.has(1, fmt.Sprintf(`[data-range=%q][aria-pressed="true"]`, choice))
		assert.NotEmpty(t, b.text("#chart .times text"), choice)
		assert.Equal(t, false, b.evaluate(overlap), choice)
	}
	b.tap("#check-card summary")
	b.sees("#check", "absent ids")
	b.sees("#entries", chinese)
	c.visit(9, "/", "Host: "+strings.Repeat("w", 35)+".example")
	b.sees("#sites", "88.8%")
	const cramped = `(() => {
		const lines = (e) => { const range = new Range(); range.selectNodeContents(e); return range.getClientRects() };
		const gap = document.querySelector("[data-sort=origin_requests]").getBoundingClientRect().left - lines(document.querySelector("th.share"))[0].right;
		return gap < 6 || [...document.querySelectorAll(".share b")].some((share) => lines(share).length > 1);
	})()`
	for _, width := range []int{320, 681, 961, 1200, 1280} { // each layout at its narrowest, and a laptop
		b.emulate(width, 640, "dark")
		b.await(fmt.Sprint("document.documentElement.scrollWidth === ", width))
		assert.Equal(t, true, b.evaluate(`[...document.querySelectorAll("th:first-child")].every((names) => names.offsetWidth >= 130)`), width)
		assert.Equal(t, false, b.evaluate(cramped), width)
	}
}

func TestDashboardServesOnlyItsOwnPage(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h")
	dashboard, _ := startDashboard(t, c)
	const all, json = `{"all": true}`, "Content-Type: application/json"
	dashboard.Get("/cache/stats", "Host: rebound.test").Is(403, "")
	dashboard.Send("POST", "/cache/purge", all, json, "Origin: http://other.test").Is(403, "")
	dashboard.Send("POST", "/cache/purge", all, "Content-Type: text/plain").Is(403, "")
	dashboard.Get("/config/").Is(404, "")
	dashboard.Send("POST", "/cache/bloom", `{"ids": ["1"]}`, json).Is(405, "")
	dashboard.Send("POST", "/stop", "{}", json).Is(405, "")
	dashboard.Get("/cache/%2e%2e/config/").Is(404, "")
	dashboard.Send("POST", "/cache/purge", all, json, "Origin: "+dashboard.Base).Is(200, "")
	assert.Contains(t, cache(t, c, false, "dashboard", "--listen", "0.0.0.0:0"), "not a loopback address")
}
