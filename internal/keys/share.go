package keys

import (
	"net/http"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Query returns a raw query as keys and shared fetches have it.
func (k *Rules) Query(raw string) string { return k.rewrittenQuery(raw, raw) }

// rewrittenQuery is Query that keeps the parameters that a rewrite has added.
func (k *Rules) rewrittenQuery(raw, sent string) string {
	if raw == "" || k.IgnoreQuery.Empty() && !k.SortQuery {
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
		return k.IgnoreQuery.Has(pairName(pair)) && (visitors == nil || visitors[pair])
	})
	if k.SortQuery {
		sortByName(pairs)
	}
	return strings.Join(pairs, "&")
}

func (k *Rules) uri(requestURI string) string {
	path, raw, _ := strings.Cut(requestURI, "?")
	switch query := k.Query(raw); query {
	case raw:
		return requestURI
	case "":
		return path
	default:
		return path + "?" + query
	}
}

// Share turns a copy of a request, and of Caddy's record of its original, into
// the request of a shared fetch. That asks for the whole response, and has no
// parameter or cookie that the key leaves out.
func (k *Rules) Share(r, sent *http.Request) {
	for _, request := range []*http.Request{r, sent} {
		request.Method = http.MethodGet
		request.RequestURI = k.uri(request.RequestURI)
		request.URL.RawQuery = k.rewrittenQuery(request.URL.RawQuery, sent.URL.RawQuery)
	}
	r.Host = strings.ToLower(r.Host)
	for name, values := range r.Header {
		switch name {
		case "Cookie":
			r.Header[name] = k.sharedCookies(values)
			if r.Header[name] == nil {
				delete(r.Header, name)
			}
		case "Cache-Control":
			if instructsCaches(values) {
				delete(r.Header, name)
			}
		case "If-None-Match", "If-Modified-Since", "If-Range", "Range", "Upgrade":
			delete(r.Header, name)
		}
	}
	r.Header["Surrogate-Capability"] = append(r.Header["Surrogate-Capability"], rules.SurrogateName+`="Surrogate/1.0"`)
	r.Header["Accept-Encoding"] = []string{fetchedCoding(r.Header["Accept-Encoding"])}
}

// fetchedCoding is what a shared fetch accepts. The cache makes the other codings
// from it, and the client can use the response even where that is forbidden.
func fetchedCoding(acceptEncoding []string) string {
	if coding.ParseAccept(acceptEncoding)[coding.Gzip] > 0 {
		return "gzip"
	}
	return "identity"
}
