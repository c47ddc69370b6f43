package store

import (
	"flag"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

func FuzzHeaderChangesReplay(f *testing.F) {
	f.Add("a", "b", "c")
	f.Add("a", "a", "line\n=Injected:1")
	f.Fuzz(func(t *testing.T, old, first, second string) {
		before := http.Header{"A": {old}, "B": {old}, "Gone": {old}, "Same": {old}}
		after := http.Header{"A": {first, second}, "B": {old, second}, "New": {first}, "Same": {old}, "Suppressed": nil}
		replayed := before.Clone()
		DiffHeader(before, after).Apply(replayed)
		for _, header := range []http.Header{after, replayed} {
			for _, values := range header {
				for i := range values {
					values[i] = strings.ReplaceAll(values[i], "\n", " ") // as net/http sends it
				}
			}
		}
		assert.Equal(t, after, replayed)
		Header(second).Apply(http.Header{})
	})
}

// The log keeps hashes. It must answer as a plain list of purges would.
func TestLogAgreesWithAList(t *testing.T) {
	text := rapid.StringMatching(`[ab]{0,3}`)
	site := &Site{ID: "s", Name: "n"}
	anyPurge := rapid.Custom(func(t *rapid.T) Purge {
		p := Purge{
			Match: rapid.SampledFrom([]Match{MatchAll, MatchURI, MatchPrefix, MatchTag}).Draw(t, "match"),
			Host:  rapid.SampledFrom([]string{"", "h", "other"}).Draw(t, "host"),
			Realm: rapid.SampledFrom([]Realm{"", RealmHTTP, RealmHTTPS, SiteRealm(site), NameRealm(&Site{Name: "s"})}).Draw(t, "realm"),
			Soft:  rapid.Bool().Draw(t, "soft"),
		}
		if p.Match != MatchAll {
			p.Value = "/" + text.Draw(t, "value")
		}
		return p
	})
	rapid.Check(t, func(t *rapid.T) {
		purges, log := rapid.SliceOfN(anyPurge, 1, 8).Draw(t, "purges"), NewLog(0)
		for _, p := range purges {
			log.Append([]Purge{p})
		}
		key, tags := &Key{Host: "h", URI: "/" + text.Draw(t, "uri"), Site: site}, []string{"/" + text.Draw(t, "tag"), "/a"}
		since := rapid.IntRange(0, len(purges)).Draw(t, "since")
		matched := map[bool]bool{}
		for _, p := range purges[since:] {
			selects := map[Match]bool{
				MatchAll: true, MatchURI: p.Value == key.URI, MatchPrefix: strings.HasPrefix(key.URI, p.Value), MatchTag: slices.Contains(tags, p.Value),
			}[p.Match]
			reaches := p.Host != "other" && slices.Contains([]Realm{"", RealmHTTP, SiteRealm(site)}, p.Realm)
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

func TestThriftyEntryHoldsACodingFromItsSecondRequest(t *testing.T) {
	e := NewEntry(Meta{Length: 4}, coding.Identity, []byte("text"))
	for _, want := range []bool{false, true} {
		_, err := e.Recode(coding.Gzip, true)
		_, held := e.Body(coding.Gzip)
		assert.Equal(t, want, held, err)
	}
}

func TestAllocatedIsWhatTheRuntimeGives(t *testing.T) {
	for size := 1; size < 200_000; size += 1 + size/50 {
		assert.Equal(t, cap(slices.Grow([]byte(nil), size)), allocated(size), "%d bytes", size)
	}
}

func TestEntryKeepsNoneOfItsCallersMemory(t *testing.T) {
	body := []byte("body")
	e := NewEntry(Meta{Key: Key{ID: "id", Host: "host", URI: "/uri"}, Tags: "a b", Header: "+A:b\n"}, coding.Identity, body)
	clear(body)
	held, _ := e.Body(coding.Identity)
	assert.Equal(t, []string{"id", "host", "/uri", "a b", "b", "body"}, []string{e.Key.ID, e.Key.Host, e.Key.URI, e.Tags, e.Header.Get("A"), string(held)})
	assert.Equal(t, len(held), cap(held), "appending to the body cannot reach anything else")
}
