package routes

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// onlyUpgrades reports whether a route takes only requests for another protocol, such
// as WebSocket. Those are never cached, so nothing is lost by its being a guard.
func onlyUpgrades(r *caddyhttp.Route) bool {
	lacksUpgrade := func(set caddyhttp.MatcherSet) bool { return !slices.ContainsFunc(set, requiresUpgrade) }
	return len(r.MatcherSets) > 0 && !slices.ContainsFunc(r.MatcherSets, lacksUpgrade)
}

func requiresUpgrade(matcher any) bool {
	switch m := matcher.(type) {
	case *caddyhttp.MatchHeader:
		for name, values := range *m {
			// Without values, a matcher may ask for the field to be absent.
			if len(values) > 0 && !slices.ContainsFunc(values, func(value string) bool { return !meansUpgrade(name, value) }) {
				return true
			}
		}
	case *caddyhttp.MatchHeaderRE:
		for name, re := range *m {
			if matchesNone, _ := regexp.MatchString(re.Pattern, ""); !matchesNone && meansUpgrade(name, re.Pattern) {
				return true
			}
		}
	}
	return false
}

func meansUpgrade(field, value string) bool {
	field = http.CanonicalHeaderKey(field)
	return field == "Upgrade" && value != "" || field == "Connection" && strings.Contains(strings.ToLower(value), "pgrade") // also [Uu]pgrade
}
