package routes

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// noteEarlierIntercept records the responses whose body an intercept before the
// cache may replace. Caddy leaves the old header on the new body, so that header
// must not have a coding or a length that only the cache gave it.
func (w *walker) noteEarlierIntercept(responses []caddyhttp.ResponseHandler) {
	for _, response := range responses {
		if len(response.Routes) > 0 {
			w.plan.BodyIsRead = true
			w.plan.intercepted = append(w.plan.intercepted, response.Match)
		}
	}
}

// Writer returns the writer for a response from the cache. That is w itself,
// unless an earlier intercept may replace the body.
func (p *Plan) Writer(w http.ResponseWriter) http.ResponseWriter {
	if p.intercepted == nil {
		return w
	}
	return &interceptedWriter{&caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, p.intercepted}
}

// interceptedWriter declares no length for a response that will be intercepted.
type interceptedWriter struct {
	*caddyhttp.ResponseWriterWrapper
	matchers []*caddyhttp.ResponseMatcher // nil matches every response
}

// WriteHeader implements http.ResponseWriter.
func (w *interceptedWriter) WriteHeader(status int) {
	matches := func(m *caddyhttp.ResponseMatcher) bool { return m == nil || m.Match(status, w.Header()) }
	if slices.ContainsFunc(w.matchers, matches) {
		w.Header().Del("Content-Length")
	}
	w.ResponseWriterWrapper.WriteHeader(status)
}
