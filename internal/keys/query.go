package keys

import (
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// filter leaves parameters out of a query, and may sort the rest. The zero filter
// changes nothing.
type filter struct {
	drops func(name string) bool
	sorts bool
}

// keyFilter gives a query the form that it has in a key.
func (k *Rules) keyFilter() filter {
	if k.IgnoreQuery.Empty() && !k.SortQuery {
		return filter{}
	}
	return filter{k.IgnoreQuery.Has, k.SortQuery}
}

// fetchFilter gives a query the form that it has in a shared fetch.
func (k *Rules) fetchFilter() filter {
	if k.ForwardQuery.Empty() {
		return k.keyFilter()
	}
	return filter{func(name string) bool { return k.IgnoreQuery.Has(name) && !k.ForwardQuery.Has(name) }, k.SortQuery}
}

func filterOf(rule *rules.NoVarySearch) filter { return filter{rule.Ignores, rule.AnyOrder} }

// Query returns a raw query as keys have it.
func (k *Rules) Query(raw string) string { return k.keyFilter().query(raw, raw) }

// ReducedQuery returns a raw query without what the origin says does not matter.
func ReducedQuery(raw string, rule *rules.NoVarySearch) string { return filterOf(rule).query(raw, raw) }

// query filters a raw query, but keeps what a rewrite has added to the one that was sent.
func (f filter) query(raw, sent string) string {
	if raw == "" || f.drops == nil {
		return raw
	}
	var visitors map[string]bool
	if raw != sent {
		visitors = map[string]bool{"": true}
		for pair := range strings.SplitSeq(sent, "&") {
			visitors[pair] = true
		}
	}
	pairs := slices.DeleteFunc(strings.Split(raw, "&"), func(pair string) bool {
		return f.drops(pairName(pair)) && (visitors == nil || visitors[pair])
	})
	if f.sorts {
		sortByName(pairs)
	}
	return strings.Join(pairs, "&")
}

func (f filter) uri(requestURI string) string {
	if f.drops == nil {
		return requestURI
	}
	return f.filteredURI(requestURI)
}

func (f filter) filteredURI(requestURI string) string {
	path, raw, _ := strings.Cut(requestURI, "?")
	switch query := f.query(raw, raw); query {
	case raw:
		return requestURI
	case "":
		return path
	default:
		return path + "?" + query
	}
}
