package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

// off, in a list of names, drops those before it.
const off = "off"

func sinceOff(list []string) []string {
	for i, name := range slices.Backward(list) {
		if name == off {
			return list[i+1:]
		}
	}
	return list
}

// unlessOff returns an option's built-in names, unless its list turns them off.
func unlessOff(list []string, builtIn names.Set) names.Set {
	if slices.Contains(list, off) {
		return names.Set{}
	}
	return builtIn
}

// expand replaces a word in a list with the names that it stands for.
func expand(list []string, word string, meaning []string) []string {
	if !slices.Contains(list, word) {
		return list
	}
	return slices.Concat(meaning, slices.DeleteFunc(slices.Clone(list), func(name string) bool { return name == word }))
}

// credentialsNames are in the order of keys.Credentials.
var credentialsNames = []string{"private", "shared", "per_user"}

func (o *Options) keyRules(c *checker) keys.Rules {
	c.names("ignore_query", o.IgnoreQuery)
	c.names("ignore_query", o.ForwardQuery)
	c.names("ignore_cookies", o.IgnoreCookies)
	c.names("bypass_cookies", o.BypassCookies)
	c.names("key_cookies", o.KeyCookies)
	c.headerNames("key_headers", o.KeyHeaders)
	c.headerNames("ignore_request_headers", o.IgnoreRequestHeaders)
	for _, name := range o.IgnoreRequestHeaders {
		switch http.CanonicalHeaderKey(name) {
		case "Cookie":
			c.failf("ignore_request_headers", "cookies have an option of their own; write `ignore_cookies <name>...`")
		case "Authorization":
			c.failf("ignore_request_headers", "that would give a member's pages to everyone; if all members see the same, write `credentials shared`, and otherwise `credentials per_user`")
		}
	}
	for _, extra := range sinceOff(o.KeyExtra) {
		c.placeholder("key_extra", extra)
	}
	credentials := slices.Index(credentialsNames, cmp.Or(o.Credentials, "private"))
	if credentials < 0 {
		c.oneOf("credentials", o.Credentials, credentialsNames...)
	}
	forwarded := expand(sinceOff(o.ForwardQuery), "tracking", TrackingParameters)
	return keys.Rules{
		Credentials: keys.Credentials(credentials),

		IgnoreQuery:  names.NewSet(slices.Concat(expand(sinceOff(o.IgnoreQuery), "tracking", TrackingParameters), forwarded)...),
		ForwardQuery: names.NewSet(forwarded...),
		SortQuery:    enabled(o.SortQuery, false),

		ThirdPartyCookies: unlessOff(o.IgnoreCookies, thirdPartyCookies),
		IgnoreCookies:     names.NewSet(expand(sinceOff(o.IgnoreCookies), "consent", ConsentCookies)...),
		BypassCookies:     names.NewSet(sinceOff(o.BypassCookies)...),
		Cookies:           names.NewSet(sinceOff(o.KeyCookies)...),

		InertHeaders:  unlessOff(o.IgnoreRequestHeaders, inertHeaders),
		IgnoreHeaders: sinceOff(o.IgnoreRequestHeaders),
		Headers:       sinceOff(o.KeyHeaders),
		Extra:         sinceOff(o.KeyExtra),
	}
}

func (c *checker) names(option string, list []string) {
	for _, name := range list {
		if strings.ContainsAny(name, ",;={}") {
			c.failf(option, "%q is not a name; write names alone, separated by spaces", name)
		} else if strings.HasPrefix(name, "^") || strings.HasSuffix(name, "$") || strings.ContainsAny(name, `(|\`) {
			c.failf(option, "%q looks like a regular expression; write names, with * for any text", name)
		}
	}
}

func (c *checker) headerNames(option string, list []string) {
	c.names(option, list)
	for _, name := range list {
		if !httpguts.ValidHeaderFieldName(name) {
			c.failf(option, "%q is not a name; write names alone, separated by spaces", name)
		}
	}
}

var placeholderName = regexp.MustCompile(`\{([^{}]+)\}`)

func (c *checker) placeholder(option, text string) {
	found := placeholderName.FindAllStringSubmatch(text, -1)
	if found == nil {
		c.failf(option, "%q is the same for every request; write a placeholder in braces, such as {query.id}", text)
	}
	for _, match := range found {
		if err := routes.CheckPlaceholder(match[1]); err != nil {
			c.failf(option, "%v", err)
		}
	}
}

// SharingDigest covers the options that decide who shares what. Entries that
// were stored under other such options may be wrong under these. How long they
// live is not part of it.
func (o *Options) SharingDigest(s *Settings) [sha256.Size]byte {
	var stored []int
	for status, ttl := range s.Policy.TTL {
		if ttl > 0 {
			stored = append(stored, status)
		}
	}
	slices.Sort(stored)
	policy := &s.Policy
	text, _ := json.Marshal([]any{ // the options came from JSON
		s.Keys.Credentials, s.Keys.SortQuery, o.Bypass, o.Post, o.GraphQL, asSet(o.ForwardQuery),
		asSet(o.IgnoreRequestHeaders), asSet(o.IgnoreCookies), asSet(o.BypassCookies), asSet(o.IgnoreQuery),
		asSet(o.KeyHeaders), asSet(o.KeyCookies), asSet(o.KeyExtra), asSet(o.Trust),
		stored, policy.ForceNegative, policy.Heuristic > 0, policy.IgnoreCacheControl, policy.IgnoreExpires, policy.IgnoreSetCookie,
	})
	return sha256.Sum256(text)
}

// asSet gives a list a form that does not depend on its order.
func asSet(list []string) []any {
	return []any{slices.Contains(list, off), slices.Compact(slices.Sorted(slices.Values(sinceOff(list))))}
}
