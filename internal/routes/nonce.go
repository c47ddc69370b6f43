package routes

import (
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// nonce is what the routes before the cache do with a request's id. An origin
// that is given a nonce writes it into the page. A stored page would then carry
// an old nonce under a header with a new one.
type nonce struct {
	sentIn    []string // request fields that are given the uuid
	shownIn   string   // a response field, other than an id field, that is given the uuid
	echoingIn string   // a response field, other than an id field, that is given an id field's value
}

// noteIDs records where an earlier header handler puts the request's id.
func (w *walker) noteIDs(h *headers.Handler) {
	request := fieldOperations(h.Request)
	for _, name := range slices.Sorted(maps.Keys(request)) {
		if w.readsOf(request[name])&uuid != 0 {
			w.sentIn = append(w.sentIn, name)
		}
	}
	if h.Response == nil {
		return
	}
	response := fieldOperations(h.Response.HeaderOps)
	for _, name := range slices.Sorted(maps.Keys(response)) {
		if rules.IsRequestIDField(name) {
			continue
		}
		if w.readsOf(response[name])&uuid != 0 {
			w.shownIn = name
		}
		if slices.ContainsFunc(placeholdersIn(response[name]), readsRequestIDField) {
			w.echoingIn = name
		}
	}
}

func readsRequestIDField(placeholder string) bool {
	name, isField := strings.CutPrefix(placeholder, "http.request.header.")
	return isField && rules.IsRequestIDField(name)
}

// nonceObjection says why the origin must not be given the uuid in this field, or returns "".
func (w *walker) nonceObjection(field string) string {
	switch {
	case !rules.IsRequestIDField(field):
		return "it gives the origin a new value in " + field + " for each request, such as a nonce; if that is only an id, call it X-Request-Id"
	case w.shownIn != "":
		return "the request's id goes both to the origin and into " + w.shownIn + ", so the page may hold it as a nonce"
	}
	return ""
}

// earlierNonceObjection objects to any origin if the request already carries a nonce.
func (w *walker) earlierNonceObjection() string {
	for _, field := range w.sentIn {
		if why := w.nonceObjection(field); why != "" {
			return why
		}
	}
	if w.echoingIn != "" {
		return "the request's id goes both to the origin and into " + w.echoingIn + ", so the page may hold it as a nonce"
	}
	return ""
}
