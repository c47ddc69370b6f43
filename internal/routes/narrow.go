package routes

import (
	"encoding/json"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// rawHandler is what isNarrow needs of a handler that has not been loaded.
type rawHandler struct {
	Handler string `json:"handler"`
	Routes  []struct {
		Match  []json.RawMessage `json:"match"`
		Group  string            `json:"group"`
		Handle []rawHandler      `json:"handle"`
	} `json:"routes"`
}

// isNarrow reports whether the route that is being loaded has a cache that is
// behind a matcher, or after an origin.
func isNarrow(list caddyhttp.RouteList, current int) bool {
	r := &list[current]
	// An earlier terminal route that matches only hosts is another site.
	afterOrigin := slices.ContainsFunc(list[:current], func(earlier caddyhttp.Route) bool {
		return (!earlier.Terminal || !matchesOnlyHosts(&earlier)) && hasOrigin(&earlier)
	})
	var search func(h rawHandler, conditional bool) bool
	search = func(h rawHandler, conditional bool) bool {
		for _, inner := range h.Routes {
			conditional := conditional || len(inner.Match) > 0 || inner.Group != ""
			if slices.ContainsFunc(inner.Handle, func(h rawHandler) bool { return search(h, conditional) }) {
				return true
			}
		}
		afterOrigin = afterOrigin || mayBeOrigin(h.Handler)
		return h.Handler == cacheModule && (conditional || afterOrigin)
	}
	return slices.ContainsFunc(r.HandlersRaw, func(raw json.RawMessage) bool {
		var h rawHandler
		_ = json.Unmarshal(raw, &h) // a plugin's fields may have other types, and the rest is still read
		return search(h, r.Group != "" || !matchesOnlyHosts(r))
	})
}
