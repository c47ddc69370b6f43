package purgelog

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/breakwater-cache/breakwater/store"
)

// The log keeps hashes. It must answer as a plain list of purges would.
func TestLogAgreesWithAList(t *testing.T) {
	text := rapid.StringMatching(`[ab]{0,3}`)
	site := &store.Site{ID: "s", Name: "n"}
	anyPurge := rapid.Custom(func(t *rapid.T) store.Purge {
		p := store.Purge{
			Match: rapid.SampledFrom([]store.Match{store.MatchAll, store.MatchURI, store.MatchPrefix, store.MatchTag, store.MatchGroup, store.MatchRegexp}).Draw(t, "match"),
			Host:  rapid.SampledFrom([]string{"", "h", "other"}).Draw(t, "host"),
			Realm: rapid.SampledFrom([]store.Realm{"", store.RealmHTTP, store.RealmHTTPS, store.SiteRealm(site), store.NameRealm(&store.Site{Name: "s"})}).Draw(t, "realm"),
			Soft:  rapid.Bool().Draw(t, "soft"),
		}
		if p.Match != store.MatchAll {
			p.Value = "/" + text.Draw(t, "value")
		}
		return p
	})
	rapid.Check(t, func(t *rapid.T) {
		purges, log := rapid.SliceOfN(anyPurge, 1, 8).Draw(t, "purges"), New(0)
		for _, p := range purges {
			log.Append([]store.Purge{p})
		}
		key, tags := &store.Key{Host: "h", URI: "/" + text.Draw(t, "uri"), Site: site}, []string{"/" + text.Draw(t, "tag"), "/a"}
		since := rapid.IntRange(0, len(purges)).Draw(t, "since")
		matched := map[bool]bool{}
		for _, p := range purges[since:] {
			selects := map[store.Match]bool{
				store.MatchAll: true, store.MatchURI: p.Value == key.URI, store.MatchPrefix: strings.HasPrefix(key.URI, p.Value), store.MatchTag: slices.Contains(tags, p.Value),
				store.MatchGroup: slices.Contains(tags, p.Value), store.MatchRegexp: strings.Contains(key.URI, p.Value),
			}[p.Match]
			reaches := p.Host != "other" && slices.Contains([]store.Realm{"", store.RealmHTTP, store.SiteRealm(site)}, p.Realm)
			matched[p.Soft] = matched[p.Soft] || selects && reaches
		}
		purged, softAt := log.Since(uint64(since), key, strings.Join(tags, " "))
		assert.Equal(t, [2]bool{matched[false], matched[false] || matched[true]}, [2]bool{purged, purged || !softAt.IsZero()})
	})
}

func TestPatternThatIsNotKeptPurgesTooMuchAndNotTooLittle(t *testing.T) {
	log, site := New(0), &store.Site{ID: "s"}
	purged := func(since uint64, host, uri string) bool {
		purged, _ := log.Since(since, &store.Key{Host: host, URI: uri, Site: site}, "")
		return purged
	}
	purge := func(pattern string) {
		require.NoError(t, log.Append([]store.Purge{{Match: store.MatchRegexp, Host: "h", Value: pattern}}))
	}
	for i := range maxPatterns {
		purge(fmt.Sprintf("^/%d$", i))
	}
	purge("^/5$")
	assert.False(t, purged(0, "h", "/other"), "a repeated pattern takes no room")
	purge("^/last$")
	assert.Len(t, log.patterns, maxPatterns)
	assert.True(t, purged(0, "h", "/0"))
	assert.False(t, purged(0, "other", "/0"))
	assert.False(t, purged(1, "h", "/other"), "it has been compared with the pattern that went")
	assert.True(t, purged(1, "h", "/1"))

	purge("(")
	assert.True(t, purged(log.Head()-1, "h", "/other"))
}

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may give another
	_ = flag.Set("rapid.checks", "2000")
	m.Run()
}
