package routes

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/intercept"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/logging"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// upstream is the walk's state over the routes that run before the cache.
type upstream struct {
	entered []string // groups of the enclosing routes, whose other members never run
	used    []string // groups that earlier routes may have used up
	// forked is set once visitors can differ in something that later matchers
	// see. From there on, any matcher can tell them apart.
	forked         bool
	rewritten      bool // an earlier handler may have rewritten the URL
	replacesHost   bool
	reaches        []*reach
	responseFields []string // fields that earlier routes set differently for different visitors
}

// branch is the way to an earlier handler.
type branch struct {
	conditions []condition
	byVisitor  bool   // only some of the visitors with one key take it
	changed    access // what the handlers on it change
	rewritten  bool   // the URL may have been rewritten before one of its conditions
	uncertain  bool   // a request that meets its conditions may still not take it
}

func (w *walker) readUpstream(frames []frame) {
	for _, f := range frames {
		w.earlierRoutes(f.routes[:f.route], &branch{})
		w.condition(f.enclosing().MatcherSets) // notes whether its captures depend on the visitor
		w.earlierHandlers(f.enclosing().Handlers[:f.handler], &branch{})
	}
	w.sortOutMaps()
}

func (w *walker) earlierRoutes(list caddyhttp.RouteList, outer *branch) {
	for i := range list {
		r := &list[i]
		if slices.Contains(w.entered, r.Group) || w.routeEnds(r) {
			continue // a request that reaches the cache did not take it
		}
		w.splitsHead = false
		c := w.condition(r.MatcherSets)
		inner := branch{
			conditions: append(slices.Clip(outer.conditions), c),
			byVisitor:  outer.byVisitor || c.visitor || w.splitsHead || w.forked && (len(c.sets) > 0 || r.Group != ""),
			changed:    outer.changed,
			rewritten:  outer.rewritten || w.rewritten && len(c.sets) > 0,
			uncertain:  outer.uncertain || slices.Contains(w.used, r.Group),
		}
		if r.Group != "" {
			w.used = append(w.used, r.Group)
			w.forked = w.forked || inner.byVisitor
		}
		w.visitorCaptures = w.visitorCaptures || inner.byVisitor && c.captures
		w.earlierHandlers(r.Handlers, &inner)
		outer.changed |= inner.changed
	}
}

func (w *walker) earlierHandlers(list []caddyhttp.MiddlewareHandler, b *branch) {
	for _, handler := range list {
		if w.hasRoutes(handler) {
			w.descend(handler, func(inner caddyhttp.RouteList) { w.earlierRoutes(inner, b) })
			continue
		}
		w.earlierHandler(handler, b)
		writes := writesOf(handler)
		b.changed |= writes
		w.forked = w.forked || b.byVisitor && writes != 0
		w.rewritten = w.rewritten || writes&(path|query|method) != 0
		for _, r := range w.reaches {
			r.changed |= writes
		}
	}
}

func (w *walker) reachOf(b *branch) *reach {
	w.reaches = append(w.reaches, &reach{conditions: b.conditions, changed: b.changed, asSent: !b.rewritten, uncertain: b.uncertain})
	return w.reaches[len(w.reaches)-1]
}

func (w *walker) earlierHandler(handler caddyhttp.MiddlewareHandler, b *branch) {
	switch h := handler.(type) {
	case *caddyhttp.VarsMiddleware:
		w.earlierVars(*h, b)
	case *headers.Handler:
		w.earlierHeaders(h, b)
	case *maphandler.Handler:
		w.earlierMap(h, b)
	case *reverseproxy.Handler:
		if w.admitsOnward(h) {
			w.plan.forwardAuths = append(w.plan.forwardAuths, w.reachOf(b))
		}
		w.deferResponseRoutes(h.HandleResponse, b, false)
	case *logging.LogAppend:
		// An upstream's placeholders stay out of a hit's log, since none was asked.
		w.readLate = append(w.readLate, slices.DeleteFunc(Placeholders(h.Value), func(name string) bool { return strings.HasPrefix(name, proxyPrefix) })...)
	case *intercept.Intercept:
		w.plan.HeaderIsEdited = true
		w.deferResponseRoutes(h.HandleResponse, b, true)
	default:
		switch name := caddy.GetModuleName(handler); {
		case name == cacheModule:
			w.plan.AfterCache = true
		case name == "templates" || name == "replace_response":
			w.plan.BodyIsRead, w.plan.HeaderIsEdited = true, true
		case !harmless[name] && name != "rewrite":
			w.plan.authenticates, w.plan.HeaderIsEdited = true, true
			w.plan.afterPlugin = w.plan.afterPlugin || name != "authentication"
			w.plan.KeyVars = append(w.plan.KeyVars, "root", "fs")
		}
	}
}

// earlierMap puts a map's outputs in the key, unless they are new for each
// request. Those are treated like the id that they are made from.
func (w *walker) earlierMap(h *maphandler.Handler, b *branch) {
	reads := w.mapReads(h)
	w.plan.Maps = append(w.plan.Maps, h)
	if w.splitsVisitors(reads) {
		w.plan.FixedOutputs = append(w.plan.FixedOutputs, h.Destinations...)
	}
	if reads&requestID == 0 {
		w.plan.KeyPlaceholders = append(w.plan.KeyPlaceholders, h.Destinations...)
		reads = 0
	} else if b.byVisitor {
		reads |= visitor
	}
	for _, output := range h.Destinations {
		w.known[output] |= everything | reads
	}
}

func (w *walker) mapReads(h *maphandler.Handler) access {
	return w.readsOf([]any{h.Source, h.Mappings, h.Defaults})
}

// sortOutMaps adds to FixedOutputs the outputs that several maps define. A copy
// of the request cannot tell which of those maps ran, so it takes the value.
func (w *walker) sortOutMaps() {
	seen := map[string]bool{}
	for _, m := range w.plan.Maps {
		for _, output := range m.Destinations {
			if seen[output] {
				w.plan.FixedOutputs = append(w.plan.FixedOutputs, output)
			}
			seen[output] = true
		}
	}
}

func (w *walker) earlierVars(values caddyhttp.VarsMiddleware, b *branch) {
	for name, value := range values {
		placeholder := "http.vars." + name
		switch {
		case name == "http.auth.user.id":
			w.plan.authenticates = true
		case isLogVar(name):
		case name == "root" || name == "fs" || b.byVisitor || slices.Contains(w.plan.KeyVars, name):
			w.plan.KeyVars = append(w.plan.KeyVars, name)
			w.known[placeholder] = vars | (w.known[placeholder]|w.readsOf(value))&uuid
		default:
			w.known[placeholder] |= vars | w.readsOf(value)
		}
	}
}

func (w *walker) earlierHeaders(h *headers.Handler, b *branch) {
	w.noteIDs(h)
	for name, value := range fieldOperations(h.Request) {
		w.replacesHost = w.replacesHost || strings.EqualFold(name, "Host")
		reads := w.readsOf(value)
		onlyForwards := isForwardingField(name) && reads&(visitor|requestID) != 0
		if !onlyForwards && (b.byVisitor || reads&visitor != 0) {
			w.plan.KeyHeaders = append(w.plan.KeyHeaders, name)
		}
	}
	if h.Response != nil && h.Response.HeaderOps != nil && len(h.Response.Replace) > 0 {
		w.plan.HeaderIsEdited = true
	}
	if h.Response == nil || h.Response.HeaderOps == nil {
		return
	}
	if h.Response.Deferred || h.Response.Require != nil {
		w.deferHeader(h.Response, b)
		return
	}
	for name, value := range fieldOperations(h.Response.HeaderOps) {
		if !strings.Contains(name, "*") && (b.byVisitor || w.readsOf(value)&visitor != 0) {
			w.responseFields = append(w.responseFields, name)
		}
	}
	// Handlers that serve files and text keep a Content-Type that is already set.
	w.keyResponseField("Content-Type")
}

// keyResponseField is called for a field that later routes overwrite or keep.
// The cache stores only their change to the header, and that depends on what
// earlier routes put there. So a value that differs by visitor goes in the key.
func (w *walker) keyResponseField(pattern string) {
	for _, name := range w.responseFields {
		if strings.Contains(pattern, "*") || strings.EqualFold(name, pattern) {
			w.plan.KeyPlaceholders = append(w.plan.KeyPlaceholders, "http.response.header."+name)
		}
	}
}

// fieldOperations returns the configuration of header operations by field.
func fieldOperations(ops *headers.HeaderOps) map[string][]any {
	if ops == nil {
		return nil
	}
	fields := map[string][]any{}
	for _, values := range []http.Header{ops.Add, ops.Set} {
		for name, value := range values {
			fields[name] = append(fields[name], value)
		}
	}
	for name, replacements := range ops.Replace {
		fields[name] = append(fields[name], replacements)
	}
	for _, name := range ops.Delete {
		fields[name] = append(fields[name], nil)
	}
	return fields
}
