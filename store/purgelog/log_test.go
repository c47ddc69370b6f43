package purgelog

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/breakwater-cache/breakwater/store"
)

// The log keeps hashes. It must answer as a plain list of purges would.
func TestLogAgreesWithAList(t *testing.T) {
	text := rapid.StringMatching(`[ab]{0,3}`)
	site := &store.Site{ID: "s", Name: "n"}
	anyPurge := rapid.Custom(func(t *rapid.T) store.Purge {
		p := store.Purge{
			Match: rapid.SampledFrom([]store.Match{store.MatchAll, store.MatchURI, store.MatchPrefix, store.MatchTag}).Draw(t, "match"),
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
			}[p.Match]
			reaches := p.Host != "other" && slices.Contains([]store.Realm{"", store.RealmHTTP, store.SiteRealm(site)}, p.Realm)
			matched[p.Soft] = matched[p.Soft] || selects && reaches
		}
		purged, softAt := log.Since(uint64(since), key, strings.Join(tags, " "))
		assert.Equal(t, [2]bool{matched[false], matched[true]}, [2]bool{purged, !softAt.IsZero()})
	})
}

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may give another
	_ = flag.Set("rapid.checks", "2000")
	m.Run()
}
