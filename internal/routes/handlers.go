package routes

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// phpModule is FrankenPHP's handler, which is an origin like reverse_proxy.
const phpModule = "php"

// harmless lists the handlers that leave the request as it is and treat all
// visitors alike.
var harmless = map[string]bool{
	"encode": true, "push": true, "request_body": true, "timeouts": true, "tracing": true, "log_append": true,
	"copy_response": true, "copy_response_headers": true, "intercept": true,
	phpModule: true, cacheModule: true,
}

// writesOf returns the parts of the request that a handler can change before
// it calls the next.
func writesOf(handler caddyhttp.MiddlewareHandler) access {
	switch h := handler.(type) {
	case *rewrite.Rewrite:
		if h.Method != "" {
			return path | query | method
		}
		return path | query
	case *headers.Handler:
		if h.Request != nil {
			return header
		}
		return 0
	case *caddyhttp.VarsMiddleware, *maphandler.Handler:
		return vars
	case *reverseproxy.Handler:
		return responseRouteWrites(h)
	case *caddyhttp.StaticResponse, *caddyhttp.StaticError, *fileserver.FileServer:
		return 0
	}
	switch name := caddy.GetModuleName(handler); {
	case name == "authentication":
		return vars
	case harmless[name] || name == "templates":
		return 0
	}
	return everything
}

func responseRouteWrites(proxy *reverseproxy.Handler) access {
	writes := vars
	for _, response := range proxy.HandleResponse {
		for _, r := range response.Routes {
			for _, handler := range r.Handlers {
				writes |= writesOf(handler)
			}
		}
	}
	return writes
}

// ends reports whether a handler never calls the next.
func (t *tree) ends(handler caddyhttp.MiddlewareHandler) (ends bool) {
	switch h := handler.(type) {
	case *caddyhttp.StaticResponse:
		return h.StatusCode != "103"
	case *caddyhttp.StaticError:
		return true
	case *fileserver.FileServer:
		return !h.PassThru
	case *reverseproxy.Handler:
		return !slices.ContainsFunc(h.HandleResponse, t.fallsThrough)
	case *caddyhttp.Subroute:
		if h.Errors != nil {
			return false
		}
	}
	if t.hasRoutes(handler) {
		t.descend(handler, func(inner caddyhttp.RouteList) { ends = t.listEnds(inner) })
		return ends
	}
	name := caddy.GetModuleName(handler)
	return name == "copy_response" || name == phpModule
}

func (t *tree) routeEnds(r *caddyhttp.Route) bool {
	return r.Terminal || slices.ContainsFunc(r.Handlers, t.ends)
}

func (t *tree) listEnds(list caddyhttp.RouteList) bool {
	return slices.ContainsFunc(list, func(r caddyhttp.Route) bool {
		return len(r.MatcherSets) == 0 && r.Group == "" && t.routeEnds(&r)
	})
}

func (t *tree) fallsThrough(response caddyhttp.ResponseHandler) bool {
	return len(response.Routes) > 0 && !t.listEnds(response.Routes)
}

// admitsOnward reports whether a proxy lets a request go on when its upstream
// approves. That is how forward_auth looks once the Caddyfile is adapted.
func (t *tree) admitsOnward(proxy *reverseproxy.Handler) bool {
	return slices.ContainsFunc(proxy.HandleResponse, func(response caddyhttp.ResponseHandler) bool {
		approves := response.Match == nil || len(response.Match.StatusCode) == 0 ||
			slices.ContainsFunc(response.Match.StatusCode, func(code int) bool {
				return code == 2 || code >= http.StatusOK && code < http.StatusMultipleChoices
			})
		return approves && t.fallsThrough(response)
	})
}
