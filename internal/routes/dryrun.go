package routes

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/logging"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// dryRun takes a scratch copy of a request through a script.
type dryRun struct {
	request  *http.Request
	upstream string

	// log is the real request's log fields, or nil if the run only looks for the upstream.
	log     *caddyhttp.ExtraLogFields
	pending []*logging.LogAppend // these add their fields after the response
}

// AppendLog gives r's access log the fields of the log_append handlers that r
// would have met after the cache. It is for a request that did not run the later
// handlers itself, and must be called on its goroutine once it has been answered.
// It does nothing on a site without such handlers.
func (p *Plan) AppendLog(r *http.Request) {
	if !p.script.logs {
		return
	}
	run := dryRun{request: p.scratchCopy(r), log: r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields)}
	run.routes(p.script.routes)
	for _, h := range slices.Backward(run.pending) {
		run.appendLog(h)
	}
}

func (d *dryRun) appendLog(h *logging.LogAppend) {
	ctx := context.WithValue(d.request.Context(), caddyhttp.ExtraLogFieldsCtxKey, d.log)
	_ = h.ServeHTTP(nil, d.request.WithContext(ctx), nothing) // it only passes on the next handler's error
}

func (d *dryRun) routes(list []scriptRoute) result {
	groups := Groups(d.request)
	for i := range list {
		r := &list[i]
		if _, used := groups[r.group]; used {
			continue
		}
		matched, err := d.matches(r)
		if err != nil {
			return endsHere
		} else if !matched {
			continue
		}
		if r.group != "" {
			groups[r.group] = struct{}{}
		}
		for j := range r.steps {
			if outcome := d.step(&r.steps[j]); outcome == endsHere {
				return endsHere
			}
		}
		if r.terminal {
			return endsHere
		}
	}
	return goesOn
}

// matches has to guess for matchers that cannot be run. It would rather count a
// request against an upstream than miss it, and rather omit a log field than invent one.
func (d *dryRun) matches(r *scriptRoute) (bool, error) {
	if r.opaque {
		return r.proxies && d.log == nil, nil
	}
	return r.sets.AnyMatchWithError(d.request)
}

func (d *dryRun) step(s *scriptStep) result {
	if s.ends || s.deeperCache && d.log == nil {
		d.upstream = s.upstream
		return endsHere
	}
	switch h := s.handler.(type) {
	case nil:
		return d.routes(s.routes)
	case *rewrite.Rewrite:
		h.Rewrite(d.request, replacerOf(d.request))
	case *headers.Handler:
		d.request.Header = d.request.Header.Clone() // the real request shares it
		h.Request.ApplyToRequest(d.request)
	case *fileserver.FileServer:
		if hasFile(h, d.request) {
			return endsHere
		}
	case *logging.LogAppend:
		if d.log != nil && h.Early {
			d.appendLog(h)
		} else if d.log != nil {
			d.pending = append(d.pending, h)
		}
	default:
		_ = h.ServeHTTP(nil, d.request, nothing) // vars and map only set placeholders
	}
	return goesOn
}

// hasFile reports whether a file server with pass_thru has a file for a request
// on the local disk.
func hasFile(server *fileserver.FileServer, r *http.Request) bool {
	repl := replacerOf(r)
	if repl.ReplaceAll(server.FileSystem, "") != "" {
		return false
	}
	isFile := func(name string) bool {
		info, err := os.Stat(name)
		return err == nil && !info.IsDir()
	}
	name := caddyhttp.SanitizedPathJoin(repl.ReplaceAll(server.Root, "."), r.URL.Path)
	return isFile(name) || slices.ContainsFunc(server.IndexNames, func(index string) bool { return isFile(filepath.Join(name, index)) })
}
