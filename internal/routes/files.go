package routes

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/fileserver"
)

// FromLocalFile reports whether file_server made the response to a fetch from the
// local disk. Caddy does not say which handler answered, so this goes by the routes
// and by what file_server always sends. A wrong yes only costs more fetches.
func (p *Plan) FromLocalFile(running *http.Request, status int, header http.Header, err error) bool {
	repl := replacerOf(running)
	isLocal := func(handler caddyhttp.MiddlewareHandler) bool {
		server, ok := handler.(*fileserver.FileServer)
		return ok && repl.ReplaceAll(server.FileSystem, "") == ""
	}
	looksLikeFile := slices.ContainsFunc(header["Vary"], func(line string) bool { return line == "Accept-Encoding" || line == "Accept, Accept-Encoding" }) &&
		(header["Accept-Ranges"] != nil || header["Last-Modified"] != nil)
	// Its other answers are a missing or forbidden file, and the redirect to or from a directory.
	isFileStatus := err != nil && status < http.StatusInternalServerError || status == http.StatusPermanentRedirect
	if !looksLikeFile && !isFileStatus {
		return false
	}
	if _, proxied := repl.Get(proxyPrefix + "upstream.hostport"); !proxied && scriptHas(p.script.routes, isLocal) {
		return true
	}
	return len(p.ReplacedResponses(running)) > 0 && hasHandler(p.replacers.routes, isLocal)
}

// hasHandler searches routes and their subroutes.
func hasHandler(list caddyhttp.RouteList, wanted func(caddyhttp.MiddlewareHandler) bool) bool {
	for i := range list {
		for _, handler := range list[i].Handlers {
			if inner, nested := handler.(*caddyhttp.Subroute); wanted(handler) || nested && hasHandler(inner.Routes, wanted) {
				return true
			}
		}
	}
	return false
}

func scriptHas(list []scriptRoute, wanted func(caddyhttp.MiddlewareHandler) bool) bool {
	return slices.ContainsFunc(list, func(r scriptRoute) bool {
		return slices.ContainsFunc(r.steps, func(s scriptStep) bool { return wanted(s.handler) || scriptHas(s.routes, wanted) })
	})
}
