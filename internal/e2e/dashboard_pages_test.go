package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestDashboardCountsWhatTheOriginGot(t *testing.T) {
	b, c := watch(t, rig.ProxySite("ttl 1h"), byPath)
	for round := 1; round <= 2; round++ {
		for i := range 20 {
			c.visit(1, fmt.Sprint("/", i))
		}
		c.Origin.AwaitCount(20 * round)
		if round == 1 {
			b.reads("#pages", "20")
			c.Purge(`{"all": true, "soft": true}`)
		}
	}
	// The second round was served stale, yet each request cost the origin a refresh.
	b.reads("#kept, #kept-total, #request-total, #origin-total", "0% 0% since start 40 since start 40 since start, 0 failed")

	c.visit(59, "/new")
	c.Send("POST", "/broken", "a=1").Is(500, "")
	require.Equal(t, 42, c.Origin.Count())
	b.sees(".tiles", "58% last 10 minutes 58% since start", "100 since start", "42 since start, 1 failed", "95% within")
}

func TestDashboardSaysWhatItLeavesOut(t *testing.T) {
	b, c := watch(t, rig.ProxySite("ttl 1h"), rig.Reply(200))
	c.visit(2, "/t?page=2&token=abc")
	b.reads("#pages, #pages-unit", "1 page")
	b.click("#entries button")
	b.sees("#inspection", "token=hidden", "Value hidden", "type the real value of token in")
	assert.NotContains(t, b.text("#inspection"), "not been asked for")
	b.fill("#inspect-url", "example.com/t?page=2&token=abc")
	b.press("Enter")
	b.sees("#inspection", "Fresh for")

	// However slow the machine is, some of these come close enough together to be one event.
	n := 0
	servers.Until(t, "purges are listed together", func() bool {
		n++
		c.Purge(fmt.Sprintf(`{"urls": ["example.com/%d"]}`, n))
		return strings.Contains(b.text("#events"), " purges the first: url example.com/")
	})
}

func TestDashboardFindsTheSiteThePageAndTheFix(t *testing.T) {
	b, c := watch(t, rig.ProxySite("ttl 1h"), func(w http.ResponseWriter, r *http.Request, version string) {
		if r.URL.Path == "/cart" {
			w.Header().Set("Set-Cookie", "basket=1")
		}
		rig.Body(200, "the same for everyone")(w, r, version)
	})
	const shop = "Host: shop.example"
	c.visit(20, "/")
	c.visit(4, "/", shop)
	c.visit(4, "/cart", shop)
	c.visit(2, "/", shop, "Cookie: theme=dark")
	b.reads("#sites td:nth-child(-n+4)", "shop.example set-cookie 30% 10 7 example.com 95% 20 1")
	c.visit(10, "/")
	b.await(textOf("#sites tr:last-child td:last-child") + `.endsWith("%")`)
	b.click(`[data-sort="requests"]`)
	b.reads("#sites .url", "example.com shop.example")

	// Among many sites, one is found by name.
	for i := range 30 {
		c.visit(1, "/", fmt.Sprintf("Host: blog%d.example", i))
	}
	b.sees("#site-count", "8 of 32 sites")
	b.click("#site-search")
	b.fill("#site-search", "Shop")
	b.reads("#sites .url", "shop.example")
	b.click(`[data-site="shop.example"]`)
	b.open(b.evaluate("location.href").(string))
	b.sees("#pages-heading", "Pages of shop.example")
	b.reads("#hottest", "shop.example/ 3")
	b.reads("#entries .url", "shop.example/")
	b.sees("#reasons", "set-cookie", "credentials 2")
	b.sees("#uncached", "shop.example/cart set-cookie 4", "basket", "ignore_headers Set-Cookie", "theme", "ignore_cookies theme")

	b.call("Browser.grantPermissions", object{"permissions": []string{"clipboardReadWrite", "clipboardSanitizedWrite"}})
	b.click(`#uncached [data-copy="ignore_cookies theme"]`)
	b.await(`navigator.clipboard.readText().then((text) => text === "ignore_cookies theme")`)

	b.click(`#hottest button`)
	b.sees("#inspection", "some visitors miss it", "2 requests went to the origin", "ignore_cookies theme", "Fresh for")
	b.click(`#uncached [data-inspect$="/cart"]`)
	b.sees("#inspection", "Not stored", "basket")

	// With the lines that the page gave, the reasons go.
	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; ignore_cookies theme; ignore_headers Set-Cookie")))
	c.visit(2, "/cart", shop, "Cookie: theme=dark")
	b.sees("#inspection", "Stored", "Fresh for")
	assert.NotContains(t, b.text("#inspection"), "basket")
	b.reads("#uncached", "No page has been left uncached.")

	// The list of what is stored comes a page at a time.
	for i := range 250 {
		c.visit(1, fmt.Sprint("/posts/", i))
	}
	b.click("#all-sites")
	b.fill("#list-prefix", "example.com/posts/")
	b.press("Enter")
	servers.Until(t, "all are listed", func() bool {
		b.evaluate(`document.querySelector("#entries-more:not([hidden])")?.click()`)
		return strings.HasPrefix(b.text("#entry-count"), "250 responses")
	})
	b.has(250, `#entries [data-inspect*="example.com/posts/"]`)
	b.fill("#list-prefix", "example.com/drafts/")
	b.press("Enter")
	b.reads("#entries", "Nothing is stored under example.com/drafts/")
}
