package routes

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/requestbody"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy/fastcgi"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

const (
	visitorOutput   = "its output is built from the visitor's request"
	visitorRequest  = "it passes on a value taken from the visitor's request"
	visitorUpstream = "its upstream is chosen by the visitor's request"
)

// objection says why a handler is a guard, or returns "".
func (w *walker) objection(handler caddyhttp.MiddlewareHandler) string {
	name := caddy.GetModuleName(handler)
	switch h := handler.(type) {
	case *reverseproxy.Handler:
		w.setsLate(isSharedProxyPlaceholder)
		return w.proxyObjection(h)
	case *headers.Handler:
		return w.headerObjection(h)
	case *caddyhttp.VarsMiddleware:
		for variable, value := range *h {
			w.known["http.vars."+variable] |= vars | w.readsOf(value)
			w.plan.LaterVars = append(w.plan.LaterVars, variable)
			w.setsLate(func(name string) bool { return name == "http.vars."+variable })
		}
		return w.objectTo(h, visitorRequest)
	case *maphandler.Handler:
		for _, output := range h.Destinations {
			w.known[output] |= vars | w.mapReads(h)
		}
		isRead := w.setsLate(func(name string) bool { return slices.Contains(h.Destinations, name) })
		if isRead && slices.ContainsFunc(h.Destinations, func(output string) bool { return w.known[output]&(visitor|requestID) != 0 }) {
			return visitorOutput
		}
		return ""
	case *rewrite.Rewrite, *requestbody.RequestBody:
		return w.objectTo(h, visitorRequest)
	case *caddyhttp.StaticResponse:
		for field := range h.Headers {
			w.keyResponseField(field)
		}
		return w.objectTo(h, visitorOutput)
	case *caddyhttp.StaticError, *reverseproxy.CopyResponseHandler:
		return w.objectTo(h, visitorOutput)
	case *fileserver.FileServer:
		if h.Browse == nil || h.Browse.TemplateFile == "" || w.Trusted.Has("templates") {
			return w.objectTo(h, visitorOutput)
		}
		name = "templates"
	case *intercept.Intercept:
		return w.statusObjection(h.HandleResponse)
	}
	switch {
	case name == phpModule:
		return w.phpObjection(handler)
	case harmless[name] || w.Trusted.Has(name) || w.Trusted.Has(caddy.GetModuleID(handler)):
		return ""
	case name == "authentication":
		return "it authenticates the visitor"
	case name == "templates":
		return "templates can read the visitor's request; if these do not, add `trust templates`"
	}
	return "the " + name + " handler is unknown; if it treats all visitors alike, add `trust " + name + "`"
}

// objectTo returns why if a configuration has a placeholder that differs
// between requests with the same key.
func (w *walker) objectTo(config any, why string) string {
	if reads := w.readsOf(config); reads&(visitor|requestID) != 0 || why == visitorOutput && w.copiesForwarded(reads) {
		return why
	}
	return ""
}

func (w *walker) headerObjection(h *headers.Handler) string {
	if h == nil {
		return ""
	}
	if why := w.fieldsObjection(fieldOperations(h.Request)); why != "" {
		return why
	}
	if h.Response == nil {
		return ""
	}
	for name := range fieldOperations(h.Response.HeaderOps) {
		w.keyResponseField(name)
	}
	return w.objectTo(h.Response, visitorOutput)
}

// fieldObjection says why a request field or a FastCGI variable with this value
// lets the origin tell requests apart in a way that Vary cannot express, or returns "".
func (w *walker) fieldObjection(name string, value any) string {
	reads := w.readsOf(value)
	if reads&(visitor|requestID) != 0 {
		w.plan.AddedHeaders = append(w.plan.AddedHeaders, http.CanonicalHeaderKey(name))
	}
	if lower := strings.ToLower(name); lower == "x-forwarded-host" || lower == "x-forwarded-proto" || lower == "x-forwarded-port" {
		// These change the URL that the origin believes it was asked for.
		shared := func(placeholder string) bool { return w.placeholder(placeholder)&visitor == 0 }
		w.plan.KeyPlaceholders = append(w.plan.KeyPlaceholders, slices.DeleteFunc(placeholdersIn(value), shared)...)
	}
	if w.readsOf(name)&(visitor|requestID) != 0 || reads&visitor != 0 && !isForwardingField(name) || w.copiesForwarded(reads) {
		return visitorRequest
	}
	if reads&uuid == 0 {
		return ""
	}
	w.plan.SendsUUID = true
	return w.nonceObjection(name)
}

// fieldsObjection returns the first objection to any of these request fields.
func (w *walker) fieldsObjection(fields map[string][]any) (why string) {
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		why = cmp.Or(why, w.fieldObjection(name, fields[name]))
	}
	return why
}

func (w *walker) proxyObjection(proxy *reverseproxy.Handler) string {
	if w.admitsOnward(proxy) {
		return "it asks another server whether to let the visitor in"
	}
	var addresses []string
	for _, u := range proxy.Upstreams {
		addresses = append(addresses, u.Dial)
	}
	destination := []any{addresses, proxy.DynamicUpstreams, proxy.Rewrite}
	env := map[string][]any{}
	if transport, ok := proxy.Transport.(*fastcgi.Transport); ok {
		w.plan.fastCGI = true
		destination = append(destination, transport.Root)
		for name, value := range transport.EnvVars {
			env[name] = []any{value}
		}
	} else {
		w.plan.httpUpstreams = append(w.plan.httpUpstreams, addresses...)
		destination = append(destination, proxy.Transport)
	}
	return cmp.Or(w.fieldsObjection(env), w.objectTo(destination, visitorUpstream), w.sourceObjection(proxy.DynamicUpstreams),
		w.headerObjection(proxy.Headers), w.statusObjection(proxy.HandleResponse), w.earlierNonceObjection())
}

// sourceObjection objects to a plugin's source of dynamic upstreams, which is
// given the whole request and may choose by any part of it.
func (w *walker) sourceObjection(source reverseproxy.UpstreamSource) string {
	for _, module := range modulesIn(source) {
		name := caddy.GetModuleName(module)
		if name != "a" && name != "srv" && name != "multi" && !w.Trusted.Has("reverse_proxy") && !w.Trusted.Has("http.handlers.reverse_proxy") {
			return "the " + name + " source of upstreams is unknown; if it treats all visitors alike, add `trust reverse_proxy`"
		}
	}
	return ""
}

func (w *walker) statusObjection(responses []caddyhttp.ResponseHandler) (why string) {
	for _, response := range responses {
		why = cmp.Or(why, w.objectTo(response.StatusCode, visitorOutput))
	}
	return why
}

// phpObjection judges FrankenPHP's handler by its JSON, since its type cannot be imported.
func (w *walker) phpObjection(handler caddyhttp.MiddlewareHandler) string {
	config, _ := new(configReader).read(handler).(map[string]any)
	values, _ := config["env"].(map[string]any)
	env := map[string][]any{}
	for name, value := range values {
		env[strings.TrimSuffix(name, "\x00")] = []any{value} // FrankenPHP ends the names for C
	}
	return cmp.Or(w.fieldsObjection(env), w.objectTo(config["root"], visitorUpstream), w.earlierNonceObjection())
}
