// Package detach copies a Caddy request so that it can run on after its client
// has gone. Caddy keeps per-request state in unlocked maps and in closures
// over the request, none of which may be shared between goroutines.
package detach

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/routes"
)

// Request returns a copy of r that takes the same routes and has the same
// placeholders. It must be called on r's goroutine. Before anything can read
// the copy, edit may change it and Caddy's record of the original request.
// The copy is watched, so plan.ReplacedResponses works on it.
func Request(r *http.Request, w http.ResponseWriter, plan *routes.Plan, edit func(r, original *http.Request)) (*http.Request, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	clone := r.Clone(caddyhttp.ContextWithIdleTimeouts(ctx, nil, nil))
	clone.Body, clone.ContentLength, clone.Trailer = http.NoBody, 0, nil
	if body, kept := r.Body.(keptBody); kept {
		Keep(clone, body.whole)
	}

	original := Original(r)
	originalURL := *original.URL
	original.URL = &originalURL
	edit(clone, &original)

	repl := caddy.NewReplacer()
	detached := caddyhttp.PrepareRequest(clone, repl, w, server(r))
	if original.Method != clone.Method || original.RequestURI != clone.RequestURI || originalURL != *clone.URL || original.RemoteAddr != clone.RemoteAddr {
		// The replacer is bound to this pointer, so the request changes in place.
		*detached = *detached.WithContext(context.WithValue(detached.Context(), caddyhttp.OriginalRequestCtxKey, original))
	}

	if plan.SendsUUID {
		// Caddy makes the id when it is first read. Reading it now gives the
		// origin, the response and the access log the same one.
		Replacer(r).Get("http.request.uuid")
	}
	own, inherited := vars(detached), vars(r)
	maps.Copy(own, inherited)
	if id, asked := inherited["uuid"].(fmt.Stringer); asked {
		delete(own, "uuid") // it has no lock, so the copy gets only its text
		repl.Set("http.request.uuid", id.String())
	}
	maps.Copy(routes.Groups(detached), routes.Groups(r))
	plan.InheritPlaceholders(detached, r)
	plan.Watch(detached)
	return detached, cancel
}

// keptBody is a request's body that its copies have too.
type keptBody struct {
	*bytes.Reader
	whole []byte
}

func (keptBody) Close() error { return nil }

// Keep gives a request, and all copies of it, this body. A copy otherwise has none.
func Keep(r *http.Request, body []byte) {
	r.Body, r.ContentLength, r.TransferEncoding = keptBody{bytes.NewReader(body), body}, int64(len(body)), nil
}

// ShareUpstream lets r's later handlers and its log read the reverse_proxy
// placeholders of a detached copy. It must be called before the copy runs.
func ShareUpstream(r, detached *http.Request) {
	child := *Replacer(detached)
	Replacer(r).Map(func(key string) (any, bool) {
		if !strings.HasPrefix(key, "http.reverse_proxy.") {
			return nil, false
		}
		return child.Get(key)
	})
}

// AsSent returns r with the URL that the client sent, for matchers and
// placeholders. It is r itself unless something has rewritten it.
func AsSent(r *http.Request) *http.Request {
	original := Original(r)
	if *original.URL == *r.URL && original.Method == r.Method {
		return r
	}
	sent := *r
	sent.Method, sent.URL, sent.RequestURI = original.Method, original.URL, original.RequestURI
	repl, parent := caddy.NewReplacer(), *Replacer(r)
	prepared := caddyhttp.PrepareRequest(&sent, repl, nil, nil)
	maps.Copy(vars(prepared), vars(r))
	repl.Map(parent.Get)
	return prepared
}

// Original is Caddy's record of the method and URL that the client sent.
func Original(r *http.Request) http.Request {
	return r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
}

// Replacer returns a request's placeholders.
func Replacer(r *http.Request) *caddy.Replacer {
	return r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

func server(r *http.Request) *caddyhttp.Server {
	return r.Context().Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
}

func vars(r *http.Request) map[string]any {
	return r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any)
}
