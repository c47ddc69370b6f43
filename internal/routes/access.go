package routes

import (
	"regexp"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// access is a set of the parts of a request that something reads or writes.
type access uint16

const (
	path access = 1 << iota
	query
	method
	header // also the host
	vars   // also placeholders that matchers and handlers set

	// These say that a value is not the same for all requests with one key.
	visitor   // it depends on who asks
	requestID // it is made anew for each request
	uuid      // it holds Caddy's random id for the request, which can serve as a nonce
	clock     // it depends on the time
	ignored   // it depends on query parameters that are left out of the key

	everything = path | query | method | header | vars
)

var placeholderPattern = regexp.MustCompile(`\{(http\.[^{}\s"\\]+|[A-Za-z_][\w.\-/,]*)\}`)

// readsOf returns what the placeholders in a module's configuration read.
func (w *walker) readsOf(config any) (reads access) {
	for _, name := range placeholdersIn(config) {
		reads |= w.placeholder(name)
	}
	return reads
}

// placeholders says what Caddy's placeholders read. The first prefix that fits
// applies. A name that none fits is taken to depend on the visitor.
var placeholders = []struct {
	prefix string
	reads  access
}{
	{"env.", 0},
	{"system.", 0},
	{"file.", 0},
	{"time.", clock},
	{"http.request.uri.path", path},
	{"http.request.uri", path | query | ignored},
	{"http.request.orig_uri.path", 0},
	{"http.request.orig_uri", ignored},
	{"http.request.method", method},
	{"http.request.orig_method", method},
	{"http.request.scheme", 0},
	{"http.request.host", header},
	{"http.request.port", header},
	{"http.request.uuid", requestID | uuid},
	{"http.vars.trace_id", requestID},
	{"http.vars.span_id", requestID},
	{"http.reverse_proxy.upstream", vars},
	{"http.error", vars},
	{"http.intercept.", vars},

	{"http.request.remote", visitor},
	{"http.vars.client_ip", visitor},
	{"http.request.tls.", visitor},
	{"http.request.proto", visitor},
	{"http.request.header.", header | visitor},
	{"http.request.cookie.", header | visitor},
}

func (w *walker) placeholder(name string) access {
	if reads, ok := w.known[name]; ok {
		return reads
	}
	if parameter, ok := strings.CutPrefix(name, "http.request.uri.query."); ok {
		return w.parameter(parameter)
	}
	for _, p := range placeholders {
		if strings.HasPrefix(name, p.prefix) {
			w.plan.ReadsQuery = w.plan.ReadsQuery || p.reads&query != 0
			return p.reads
		}
	}
	switch {
	case !strings.Contains(name, "."):
		return 0 // not a placeholder: only map makes names without a dot
	case hasAnyPrefix(name, "http.regexp.", "http.matchers.", "http.url_pattern.") && !w.visitorCaptures:
		return vars
	case strings.HasPrefix(name, "http.reverse_proxy.") && len(w.plan.forwardAuths) == 0:
		return vars
	}
	return everything | visitor
}

func (w *walker) parameter(name string) access {
	w.plan.ReadsQuery = true
	if w.IgnoredQuery.Has(name) {
		return query | visitor
	}
	return query
}

// splitsVisitors reports whether a choice that reads this can come out
// differently for two requests with the same key.
func (w *walker) splitsVisitors(reads access) bool {
	return reads&(visitor|requestID|clock) != 0 || reads&ignored != 0 && !w.IgnoredQuery.Empty()
}

// copiesForwarded reports whether a value that reads this has the parameters that
// a shared fetch keeps although its key lacks them.
func (w *walker) copiesForwarded(reads access) bool { return reads&ignored != 0 && w.ForwardsQuery }

func hasAnyPrefix(s string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(s, prefix) {
			return true
		}
	}
	return false
}

// isForwardingField reports whether a request field only tells the origin who
// is asking and how. An origin that varies by one must say so.
func isForwardingField(name string) bool {
	switch strings.ToLower(name) {
	case "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port", "forwarded",
		"x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip", "remote_addr",
		"connection", "upgrade":
		return true
	}
	return rules.IsRequestIDField(name)
}
