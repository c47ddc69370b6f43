package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func (b *browser) purge(kind, value string) {
	b.t.Helper()
	b.choose("#purge-kind", kind)
	if kind != "all" {
		b.fill("#purge-value", value)
	}
	b.click("#purge-button")
}

func TestDashboardPurges(t *testing.T) {
	b, c := watch(t, rig.ProxySite("ttl 1h"), rig.Reply(200, "Surrogate-Key: post-42"))
	for _, path := range []string{"/a", "/b", "/blog/c"} {
		c.visit(2, path)
	}

	// A double click purges once, and not the page that is being inspected.
	b.fill("#inspect-url", "example.com/a")
	b.press("Enter")
	b.sees("#inspection", "Fresh for")
	b.purge("urls", "example.com/b")
	b.sees("#purged", "Purged 1 stored response for example.com/b")
	b.clickNumber(2, "#purge-button")
	assert.Equal(t, "example.com/b", b.evaluate(`document.querySelector("#purge-value").value`))
	assert.Contains(t, b.text("#purged"), "Purged 1 ")
	c.Get("/a").Is(200, "v1", "hit")

	// A wide purge waits for an answer, and the second click of a double click is none.
	for _, wide := range [][3]string{
		{"prefixes", "/", "Purge every page of every site?"},
		{"prefixes", " /* ", "Purge every page of every site?"},
		{"prefixes", "/blog/", "Purge every page under /blog/, on every site?"},
		{"prefixes", "https://example.com", "Purge every page of example.com?"},
		{"hosts", "example.com", "Purge every page of example.com?"},
		{"regexps", ".", "Purge every page that matches ., on every site?"},
		{"all", "", "Purge every page of every site?"},
	} {
		b.purge(wide[0], wide[1])
		b.reads("#confirm-question", wide[2])
		b.reads("#confirm :focus", "Cancel")
		b.clickNumber(2, "#confirm-yes")
		b.press("Escape")
		b.has(0, "#confirm[open]")
	}

	// The dialog's close event comes with a later frame, and the next purge does not wait for it.
	b.click("#purge-button")
	b.evaluate(`document.querySelector("#confirm").requestClose(); document.querySelector("#purge").requestSubmit()`)
	b.click("#confirm-no")
	b.has(0, "#confirm[open]")
	assert.EqualValues(t, 1, c.Stats().Purges)

	b.purge("tags", "psot-42")
	b.sees("#purged .warn", "Nothing stored matched the tag psot-42")
	b.purge("tags", "post 42")
	b.sees("#purged .bad", "Not purged", "tags have no spaces")
	b.fill("#purge-value", "post-42")
	b.reads("#purged", "")
	b.click("#purge-soft")
	b.reads("#purge-button", "Mark stale")
	b.click("#purge-button")
	b.sees("#purged .info", "Marked 2 stored responses stale for the tag post-42")
	b.sees("#inspection", "Stale for")
	b.click("#purge-soft")

	b.purge("all", "")
	b.click("#confirm-yes")
	b.sees("#purged .good", "Purged 2 stored responses for all sites")
	b.reads("#entries", "Nothing is stored yet.")
	c.Get("/a").Is(200, "v2")

	b.fill("#inspect-url", "/a")
	b.press("Enter")
	b.sees("#inspection", "has no host")
	b.fill("#inspect-url", "e")
	b.reads("#inspection", "")
}
