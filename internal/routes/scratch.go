package routes

import (
	"maps"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// nothing stands in for the next handler when one handler is run alone.
var nothing = caddyhttp.HandlerFunc(func(http.ResponseWriter, *http.Request) error { return nil })

func replacerOf(r *http.Request) *caddy.Replacer {
	return r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

func varsOf(r *http.Request) map[string]any {
	return r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any)
}

// InheritPlaceholders gives a copy of r, which has a new replacer, the
// placeholders that earlier routes have set. The copy may then run on another
// goroutine. It does not see the responses that r's own proxies get.
func (p *Plan) InheritPlaceholders(clone, r *http.Request) {
	// A copy of the replacer has the providers as they are now, and shares
	// the values that were Set, which have a lock.
	repl, parent := replacerOf(clone), *replacerOf(r)
	for _, output := range p.FixedOutputs {
		if value, ok := parent.Get(output); ok {
			repl.Map(func(key string) (any, bool) { return value, key == output })
		}
	}
	// A map computes an output when it is read, from the request that the map
	// saw. So each map that ran for r is run again for the copy.
	for _, m := range p.Maps {
		ran := func(output string) bool {
			_, known := parent.Get(output)
			return known && !slices.Contains(p.FixedOutputs, output)
		}
		if slices.ContainsFunc(m.Destinations, ran) {
			_ = m.ServeHTTP(nil, clone, nothing) // it only registers its outputs
		}
	}
	repl.Map(func(key string) (any, bool) {
		if hasAnyPrefix(key, proxyPrefix, interceptPrefix) {
			return nil, false
		}
		return parent.Get(key)
	})
}

// scratchCopy returns a copy of r, with no body, on which matchers and rewrites
// can be run without changing r. It shares r's header, and is only for r's goroutine.
func (p *Plan) scratchCopy(r *http.Request) *http.Request {
	parent, repl := replacerOf(r), caddy.NewReplacer()
	repl.Map(func(key string) (any, bool) {
		if key == "http.request.uuid" || hasAnyPrefix(key, proxyPrefix) {
			return parent.Get(key)
		}
		return nil, false
	})
	// Caddy records the request that it prepares as the original one.
	sent, original := *r, r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	sent.Method, sent.URL, sent.RequestURI = original.Method, original.URL, original.RequestURI
	scratch := caddyhttp.PrepareRequest(&sent, repl, nil, p.script.server)
	scratch.Method, scratch.URL, scratch.RequestURI, scratch.Body = r.Method, new(*r.URL), r.RequestURI, http.NoBody
	maps.Copy(varsOf(scratch), varsOf(r))
	maps.Copy(Groups(scratch), Groups(r))
	p.InheritPlaceholders(scratch, r)
	return scratch
}
