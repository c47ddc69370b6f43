package purgelog

import (
	"regexp"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// maxPatterns bounds the regular expressions that an entry is compared with.
const maxPatterns = 512

// pattern is a purge by regular expression.
type pattern struct {
	store.Purge
	compiled *regexp.Regexp
	number   uint64
	at       time.Time
}

// addPattern keeps a pattern in place of an equal one, or else of the oldest if
// there are too many.
func (l *Log) addPattern(purge store.Purge, record Record) {
	added := &pattern{Purge: purge, number: record.Seq, at: record.Time}
	kept := make([]*pattern, 0, len(l.patterns)+1)
	for _, p := range l.patterns {
		if p.Value == purge.Value {
			added.compiled = p.compiled
		}
		if p.Purge != purge {
			kept = append(kept, p)
		}
	}
	if added.compiled == nil {
		compiled, err := regexp.Compile(purge.Value)
		if err != nil {
			l.widen(added)
			return
		}
		added.compiled = compiled
	}
	if len(kept) == maxPatterns {
		l.widen(kept[0])
		kept = slices.Delete(kept, 0, 1)
	}
	l.patterns = append(kept, added)
}

// widen stands in for a pattern that is not kept. It purges whatever in the
// pattern's host and realm has not been compared with it yet.
func (l *Log) widen(p *pattern) {
	l.mark(store.Purge{Match: store.MatchAll, Host: p.Host, Realm: p.Realm, Soft: p.Soft}, p.number, p.at)
}

// matches tries each form in which somebody may think of the URL: with or without
// its host and either scheme, decoded or escaped.
func (p *pattern) matches(key *store.Key) bool {
	realms := key.Site.Realms()
	if p.Host != "" && p.Host != key.Host || !slices.Contains(realms[:], p.Realm) {
		return false
	}
	return slices.ContainsFunc(slices.Compact([]string{key.URI, store.EscapeURI(key.URI)}), func(uri string) bool {
		return slices.ContainsFunc([]string{uri, key.Host + uri, "http://" + key.Host + uri, "https://" + key.Host + uri}, p.compiled.MatchString)
	})
}
