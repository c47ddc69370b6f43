// Package edits recognises an application's edits as they pass, for the presets.
//
// Anybody can send a request that looks like an edit, and get a 200 or a redirect
// for it. So a request only says what to look for, and the proof that something
// changed is always a part of the response that its client cannot choose.
package edits

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

// Application knows the edits of one application.
type Application interface {
	// judgeFor returns nil if the request's response need not be watched.
	judgeFor(*request) *judge
}

// Of returns the application of a preset, or nil if its edits are not known.
func Of(preset string) Application {
	switch preset {
	case "wordpress":
		return new(wordpress)
	case "typecho":
		return typecho{}
	}
	return nil
}

// judge finds out from a response what has changed.
type judge struct {
	// needsBody holds a successful response back until its body has been read.
	needsBody bool
	change    func(*response) purge.Request
}

// wholeSiteIf is the change that an edit makes when nothing says which pages show it.
func wholeSiteIf(edited bool) purge.Request { return purge.Request{All: edited} }

// Possible is a quick test that rules out most requests. Both applications also
// change things by links in their admin areas.
func Possible(method string, u *url.URL) bool {
	return mayWrite(method, u) || strings.Contains(u.Path, "/wp-admin/") || strings.HasSuffix(u.Path, "/wp-cron.php") || strings.Contains(u.Path, "/action/")
}

// mayWrite is also true of a GET that asks WordPress's REST API for another method.
func mayWrite(method string, u *url.URL) bool {
	return !purge.IsSafe(method) || strings.Contains(u.RawQuery, "_method=")
}

// Watch returns next, or a handler that runs it and purges what the request has
// changed before the client hears of it. method and target are as the client sent
// them. purger may also be called after the request has ended.
func Watch(app Application, method string, target *url.URL, r *http.Request, next caddyhttp.Handler, purger func(purge.Request)) caddyhttp.Handler {
	q := &request{sent: r, method: method, url: target, purge: purger}
	j := app.judgeFor(q)
	if j == nil {
		return next
	}
	return caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		client := r.Context()
		ctx, judged, cancel := outlive(client)
		*r = *r.WithContext(ctx) // in place, since Caddy's placeholders are bound to this pointer
		defer func() {
			cancel()
			*r = *r.WithContext(client) // error routes may still need it
		}()
		held := &holder{client: w, needsBody: j.needsBody, judge: func(answer *response) {
			if change := j.change(answer); change.All || len(change.URLs)+len(change.Prefixes)+len(change.Tags) > 0 {
				q.purge(change)
			}
			judged()
		}}
		// The proxy panics if the body breaks off, and the edit stands all the same.
		defer held.release()
		return next.ServeHTTP(held, r)
	})
}

// patience is how long the answer to an edit is awaited after its client has left.
const patience = 30 * time.Second

// outlive returns a context that does not end with the client's until judged is
// called or patience runs out. The application finishes an edit whether or not
// anybody waits, and only its answer tells what to purge.
func outlive(client context.Context) (ctx context.Context, judged, cancel func()) {
	ctx, end := context.WithCancel(context.WithoutCancel(client))
	answered := make(chan struct{})
	stop := context.AfterFunc(client, func() {
		select {
		case <-answered:
		case <-ctx.Done():
		case <-time.After(patience):
		}
		end()
	})
	return ctx, func() { close(answered) }, func() { stop(); end() }
}
