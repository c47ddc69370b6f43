package routes

import (
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// directive is a value that a later route's configuration can write in a
// response field. Both parts may hold placeholders.
type directive struct{ field, value string }

func (w *walker) noteDirectives(handler caddyhttp.MiddlewareHandler) {
	var ops *headers.HeaderOps
	switch h := handler.(type) {
	case *headers.Handler:
		ops = responseOps(h)
	case *reverseproxy.Handler:
		ops = responseOps(h.Headers)
	case *caddyhttp.StaticResponse:
		ops = &headers.HeaderOps{Add: h.Headers}
	}
	if ops == nil {
		return
	}
	for field, values := range ops.Set {
		w.plan.directives = append(w.plan.directives, directive{field, strings.Join(values, ",")}) // as Caddy joins them
	}
	for field, values := range ops.Add {
		for _, value := range values {
			w.plan.directives = append(w.plan.directives, directive{field, value})
		}
	}
	for field, replacements := range ops.Replace {
		for _, r := range replacements {
			w.plan.directives = append(w.plan.directives, directive{field, r.Replace})
		}
	}
}

func responseOps(h *headers.Handler) *headers.HeaderOps {
	if h == nil || h.Response == nil {
		return nil
	}
	return h.Response.HeaderOps
}

// DirectiveValues returns the values that header, header_down and respond
// directives after the cache can write in a response field, whichever route a
// request takes. For a search and replace, it has the replacement text, which
// may become only a part of the field's value.
func (p *Plan) DirectiveValues(name string, repl *caddy.Replacer) (values []string) {
	for _, d := range p.directives {
		if d.field != "*" && !strings.EqualFold(repl.ReplaceKnown(d.field, ""), name) {
			continue
		}
		if value := repl.ReplaceKnown(d.value, ""); value != "" {
			values = append(values, value)
		}
	}
	return values
}
