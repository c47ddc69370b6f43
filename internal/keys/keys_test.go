package keys

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

var builder = NewBuilder([]byte("scope"), &Rules{
	IgnoreQuery: names.NewSet("utm_*"), SortQuery: true, IgnoreCookies: names.NewSet("_ga"), Cookies: names.NewSet("lang"),
}, &routes.Plan{})

// keyAndFetch returns a request's key, and what the origin is asked for it.
func keyAndFetch(query, cookie string) (key string, fetch [2]string) {
	r := &http.Request{Host: "a", URL: &url.URL{Path: "/", RawQuery: query}, RequestURI: "/?" + query, Header: http.Header{"Cookie": {cookie}}}
	v := builder.Scan(r, nil)
	key = string(builder.ID(nil, r, Sent{RequestURI: r.RequestURI, URL: r.URL}, &v, caddy.NewReplacer(), ""))
	builder.Share(r, &http.Request{URL: &url.URL{RawQuery: query}})
	return key, [2]string{r.RequestURI, r.Header.Get("Cookie")}
}

// Requests may share a key only if the origin cannot tell them apart.
func FuzzEqualKeysMeanEqualFetches(f *testing.F) {
	f.Add("b=1&utm_x=2&a", "_ga=1; lang=de", "a&b=1", "lang=de")
	f.Add("utm_a=1;b=2", "lang=de, session=1", "", "lang=de")
	f.Fuzz(func(t *testing.T, queryA, cookieA, queryB, cookieB string) {
		keyA, fetchA := keyAndFetch(queryA, cookieA)
		keyB, fetchB := keyAndFetch(queryB, cookieB)
		if keyA == keyB {
			assert.Equal(t, fetchA, fetchB)
		}
		assert.Equal(t, builder.Query(queryA), builder.Query(builder.Query(queryA)))
	})
}
