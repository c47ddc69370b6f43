package rules

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"
)

// NoVarySearchField is where a response says which parts of the query do not matter.
const NoVarySearchField = "No-Vary-Search"

// maxNoVarySearch is the length of the longest such field that is obeyed.
const maxNoVarySearch = 2 << 10

// NoVarySearch is what that field says.
type NoVarySearch struct {
	Text     string // the field, with its lines joined
	AnyOrder bool
	names    []string
	except   bool // names are the only parameters that matter
}

// Ignores reports whether a parameter, by its decoded name, does not matter.
func (n *NoVarySearch) Ignores(name string) bool { return slices.Contains(n.names, name) != n.except }

// ParseNoVarySearch returns nil unless the field is valid and says something. It
// also takes `params` without a list, as earlier drafts and their browsers do.
func ParseNoVarySearch(text string) *NoVarySearch {
	if text == "" || len(text) > maxNoVarySearch {
		return nil
	}
	members, err := httpsfv.UnmarshalDictionary([]string{text})
	if err != nil {
		return nil
	}
	n, valid := &NoVarySearch{Text: strings.Clone(text)}, true
	if order, found := members.Get("key-order"); found {
		n.AnyOrder, valid = boolean(order)
	}
	params, hasParams := members.Get("params")
	except, hasExcept := members.Get("except")
	all, isBoolean := boolean(params)
	switch {
	case !valid, hasExcept && hasParams && !all:
		return nil
	case hasExcept:
		n.names, valid = parameterNames(except)
	case hasParams && !isBoolean:
		n.names, valid = parameterNames(params)
	}
	n.except = hasExcept || all
	if !valid || !n.AnyOrder && !n.except && len(n.names) == 0 {
		return nil
	}
	return n
}

func boolean(member httpsfv.Member) (value, ok bool) {
	item, _ := member.(httpsfv.Item)
	value, ok = item.Value.(bool)
	return value, ok
}

func parameterNames(member httpsfv.Member) (names []string, ok bool) {
	list, ok := member.(httpsfv.InnerList)
	for _, item := range list.Items {
		text, isString := item.Value.(string)
		name, err := url.QueryUnescape(text)
		if !isString || err != nil {
			return nil, false
		}
		names = append(names, name)
	}
	return names, ok
}

// NoVarySearchOf returns a response's whole field.
func NoVarySearchOf(header http.Header) string { return strings.Join(header[NoVarySearchField], ", ") }
