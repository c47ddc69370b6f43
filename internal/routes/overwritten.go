package routes

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// restrictingFields are those in which an origin says that a response is not for everyone.
var restrictingFields = []string{"Cache-Control", "Cdn-Cache-Control", "Vary"}

// restrictingFieldsIn returns the restricting fields that these operations can change.
func restrictingFieldsIn(ops *headers.HeaderOps) (changed []string) {
	for pattern := range fieldOperations(ops) {
		matches := names.NewSet(strings.ToLower(pattern))
		for _, name := range restrictingFields {
			if matches.Has(strings.ToLower(name)) {
				changed = append(changed, name)
			}
		}
	}
	return changed
}

// Overwritten returns what the upstream of a watched request said in the restricting
// fields that a later header directive may have replaced since, or nil. A field that
// header_down changes is left out: that is how an operator corrects the origin.
func (p *Plan) Overwritten(running *http.Request) http.Header {
	if p.replacers.overwritten == nil {
		return nil
	}
	w := watcherOf(running)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.hasNewResponse() {
		return nil
	}
	header := w.response(proxyPrefix).Header
	for name := range header {
		if !slices.Contains(w.overwritten, name) || slices.Contains(w.edited, name) {
			delete(header, name)
		}
	}
	return header
}
