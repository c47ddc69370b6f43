package scenario

import (
	"fmt"
	"net/url"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// listed follows a listing to its end, a few entries at a time.
func listed(c *rig.Caddy, prefix string) (entries []admin.Entry) {
	for next, more := "", true; more; more = next != "" {
		var page admin.Listing
		c.Ask("/cache/entries?"+url.Values{"limit": {"7"}, "prefix": {prefix}, "after": {next}}.Encode(), "", &page)
		entries, next = append(entries, page.Entries...), page.Next
	}
	return entries
}

func purgeCounting(c *rig.Caddy, body string) (result admin.PurgeResult) {
	c.Ask("/cache/purge?count=all", body, &result)
	return result
}

func TestListingHasEachEntryOnceFromMemoryAndDisk(t *testing.T) {
	site := rig.ProxySite("ttl 1h; credentials per_user; disk DIR/cache")
	c := rig.New(t, rig.NewOrigin(t)).RunHere(site)
	c.Origin.Script(rig.Reply(200, "Surrogate-Key: all"))
	var want []string
	for i := range 40 {
		path := fmt.Sprintf("/%s/%d", []string{"blog", "shop"}[i%2], i)
		c.Get(path)
		want = append(want, "http://127.0.0.1"+path)
	}
	has := func(prefix string, want []string, tiers map[string]int) {
		t.Helper()
		var urls []string
		found := map[string]int{}
		for _, e := range listed(c, prefix) {
			urls = append(urls, e.URL)
			found[fmt.Sprint(e.Tiers)]++
		}
		assert.ElementsMatch(t, want, urls)
		assert.Equal(t, tiers, found)
	}
	servers.Until(t, "the disk has them", func() bool { return c.Stats().Stores[0].Disk.Entries == 40 })
	has("", want, map[string]int{"[memory disk]": 40})

	c.Stop()
	require.NoError(t, c.Reload(site))
	has("", want, map[string]int{"[disk]": 40})
	c.Get("/blog/0").Is(200, "v1", "hit")
	blog := slices.DeleteFunc(slices.Clone(want), func(u string) bool { return u[17] == 's' })
	has("127.0.0.1/blog/", blog, map[string]int{"[memory disk]": 1, "[disk]": 19})
	assert.Empty(t, listed(c, "other.test/"))

	result := purgeCounting(c, `{"prefixes": ["/blog/"]}`)
	assert.Equal(t, 20, result.Matched)
	assert.True(t, result.Exact)
	assert.Empty(t, listed(c, "/blog/"))

	c.Get("/me", "Authorization: Bearer hunter2")
	servers.Until(t, "the user's page is listed", func() bool { return len(listed(c, "/me")) == 1 })
	assert.True(t, listed(c, "/me")[0].PerUser)
	assert.NotContains(t, c.Admin.Get("/cache/entries").Body, "hunter2")
}

func TestPurgeSaysWhatItMatched(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h", rig.Reply(200, "Surrogate-Key: posts"))
	for _, path := range []string{"/a", "/b", "/c.css"} {
		c.Get(path)
		c.AwaitStored(path)
	}
	for _, tc := range []struct {
		body      string
		matched   int
		unmatched []string
	}{
		{`{"tags": ["psots"]`, 0, []string{"psots"}},
		{`{"tags": ["posts", "psots"]`, 3, []string{"psots"}},
		{`{"urls": ["127.0.0.1/a", "http://127.0.0.1/a", "127.0.0.1/typo"]`, 1, []string{"127.0.0.1/typo"}},
		{`{"urls": ["/b"], "regexps": ["\\.css$"]`, 2, nil},
		{`{"hosts": ["other.test"]`, 0, []string{"other.test"}},
		{`{"all": true`, 3, nil},
	} {
		result := purgeCounting(c, tc.body+`, "soft": true}`)
		assert.Equal(t, tc.matched, result.Matched, tc.body)
		assert.Equal(t, tc.unmatched, result.Unmatched, tc.body)
		assert.True(t, result.Soft && result.Exact && result.Purged, tc.body)
	}
	assert.False(t, purgeCounting(c, `{"all": true}`).Soft)
	assert.Zero(t, purgeCounting(c, `{"all": true}`).Matched)
}
