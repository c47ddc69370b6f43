package keys

import (
	"net/http"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Share turns a copy of a request, and of Caddy's record of its original, into
// the request of a shared fetch. That asks for the whole response, and has no
// parameter or cookie that the options leave out.
func (k *Rules) Share(r, sent *http.Request) {
	f := k.fetchFilter()
	for _, request := range []*http.Request{r, sent} {
		if request.Method == http.MethodHead {
			request.Method = http.MethodGet
		}
		request.RequestURI = f.uri(request.RequestURI)
		request.URL.RawQuery = f.query(request.URL.RawQuery, sent.URL.RawQuery)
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
