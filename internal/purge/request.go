// Package purge turns the ways of asking for a purge into the store's records.
package purge

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// The limits on one request.
const (
	MaxItems      = 10_000
	MaxItemLength = 8 << 10
)

// Request is the body of POST /cache/purge. A URL or prefix may leave out the
// scheme, which never matters, and the host, to mean every host.
type Request struct {
	URLs     []string `json:"urls,omitempty"`
	Prefixes []string `json:"prefixes,omitempty"`
	Tags     []string `json:"tags,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`
	Regexps  []string `json:"regexps,omitempty"`
	All      bool     `json:"all,omitempty"`
	Soft     bool     `json:"soft,omitempty"`

	// Groups are the tags of store.MatchGroup.
	Groups []string `json:"-"`
	// Host, if set, is the only one that tags, patterns and All reach.
	Host string `json:"-"`
}

// OfGroups is the request that a Cache-Group-Invalidation makes. Nobody could be
// told of a refusal, so one that is over the limits purges the host.
func OfGroups(host string, groups []string) Request {
	if len(groups) > MaxItems || slices.ContainsFunc(groups, isTooLong) {
		return Request{Host: host, All: true}
	}
	return Request{Host: host, Groups: groups}
}

func isTooLong(item string) bool { return len(item) > MaxItemLength }

// Result is the answer to a purge.
type Result struct {
	Purged bool `json:"purged"`
	// Pending is set when only this node has purged so far.
	Pending bool   `json:"pending,omitempty"`
	Note    string `json:"note,omitempty"`
}

// ResultOf describes a purge that a store ended with err.
func ResultOf(err error) Result {
	switch {
	case err == nil:
		return Result{Purged: true}
	case errors.Is(err, store.ErrNotDurable):
		return Result{Purged: true, Pending: true, Note: "The disk cannot be written: purged for now, but purge again if Caddy restarts before the disk recovers"}
	case errors.Is(err, store.ErrNotSaved):
		return Result{Purged: true, Pending: true, Note: "Redis is unavailable and the data directory cannot be written: purge again if Caddy restarts before Redis returns"}
	}
	return Result{Purged: true, Pending: true, Note: "Redis is unavailable: purged on this node only, and on the others when it returns"}
}

// NormalizedURIs returns the forms in which entries may have a URL: one for each way
// that the cache blocks filter queries.
type NormalizedURIs func(*url.URL) []string

// Records checks the request and returns its purges.
func (r *Request) Records(normalizedURIs NormalizedURIs) ([]store.Purge, error) {
	items := slices.Concat(r.URLs, r.Prefixes, r.Tags, r.Groups, r.Hosts, r.Regexps)
	switch {
	case len(items) == 0 && !r.All:
		return nil, errors.New(`nothing to purge; give "urls", "prefixes", "tags", "hosts", "regexps" or "all"`)
	case len(items) > MaxItems:
		return nil, fmt.Errorf("%d items are too many; send at most %d at a time", len(items), MaxItems)
	case len(r.Regexps) > MaxPatterns:
		return nil, fmt.Errorf("%d patterns are too many; send at most %d at a time", len(r.Regexps), MaxPatterns)
	case slices.ContainsFunc(items, isTooLong):
		return nil, fmt.Errorf("an item is over %d bytes, which no key is", MaxItemLength)
	}
	var purges []store.Purge
	add := func(match store.Match, host, value string) {
		purges = append(purges, store.Purge{Match: match, Host: store.PurgeHost(host), Value: value, Soft: r.Soft})
	}
	for _, text := range slices.Concat(r.URLs, r.Prefixes) {
		if word, _, _ := strings.Cut(strings.TrimSpace(text), "/"); word != "" && word != "localhost" && !strings.ContainsAny(word, ".:") {
			return nil, fmt.Errorf("%q is unclear; start a path with /, or a host with http://", text)
		}
	}
	for _, text := range r.URLs {
		u, err := ParseURL(text)
		if err != nil {
			return nil, err
		}
		for _, uri := range normalizedURIs(u) {
			add(store.MatchURI, u.Host, uri)
		}
	}
	for _, text := range r.Prefixes {
		u, err := ParseURL(strings.TrimSuffix(strings.TrimSpace(text), "*"))
		if err != nil {
			return nil, err
		}
		prefix := store.PurgeURI(u.Path, u.RawQuery)
		if u.ForceQuery {
			prefix += "?"
		}
		add(store.MatchPrefix, u.Host, prefix)
	}
	for _, tag := range r.Tags {
		tag = strings.TrimSpace(tag)
		if tag == "" || strings.ContainsFunc(tag, rules.IsTagSeparator) {
			return nil, fmt.Errorf("%q is not a tag: tags have no spaces or commas, so give each by itself", tag)
		}
		add(store.MatchTag, r.Host, tag)
	}
	for _, group := range r.Groups {
		add(store.MatchGroup, r.Host, group)
	}
	for _, pattern := range r.Regexps {
		if err := checkPattern(pattern); err != nil {
			return nil, err
		}
		add(store.MatchRegexp, r.Host, pattern)
	}
	for _, host := range r.Hosts {
		u, err := ParseURL(host)
		if err != nil || u.Host == "" || strings.Trim(u.Path, "/") != "" {
			return nil, fmt.Errorf("%q is not a host; write one such as example.com", host)
		}
		add(store.MatchAll, u.Host, "")
	}
	if r.All {
		add(store.MatchAll, r.Host, "")
	}
	return purges, nil
}

// ParseURL reads https://host/path, host/path or /path.
func ParseURL(text string) (*url.URL, error) {
	full := strings.TrimSpace(text)
	if !ids.IsURL(full) {
		full = "http://" + full
	}
	u, err := ids.ParseURL(full)
	switch {
	case err != nil || u.Host+u.Path == "" || strings.HasSuffix(u.Host, ":"):
		return nil, fmt.Errorf("%q is not a URL; write one such as https://example.com/page or /page", text)
	case strings.Contains(u.Host+u.EscapedPath(), "*"):
		return nil, fmt.Errorf("%q is a pattern; purge by prefix or regular expression, or write %%2A for a star that is part of the URL", text)
	}
	return u, nil
}
