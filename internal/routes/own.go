package routes

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Matchers are matcher sets from the cache's own configuration. Trying them
// leaves a request's placeholders as they were.
type Matchers struct {
	sets     caddyhttp.MatcherSets
	captures bool
}

// LoadMatchers provisions matcher sets.
func LoadMatchers(ctx caddy.Context, raw caddyhttp.RawMatcherSets) (Matchers, error) {
	holder := caddyhttp.Route{MatcherSetsRaw: raw}
	if err := holder.ProvisionMatchers(ctx); err != nil {
		return Matchers{}, err
	}
	for _, set := range holder.MatcherSets {
		slices.SortStableFunc(set, func(a, b any) int { return expense(a) - expense(b) })
	}
	w := walker{plan: &Plan{}}
	return Matchers{holder.MatcherSets, w.condition(holder.MatcherSets).captures}, nil
}

// expense orders a set so that the body is read only if all else matches.
func expense(module any) int {
	switch caddy.GetModuleName(module) {
	case "method", "path":
		return 0
	case "not", "cache_field":
		return 2
	}
	return 1
}

// Empty reports whether there are no sets.
func (m *Matchers) Empty() bool { return len(m.sets) == 0 }

// Or returns matchers that match whatever either does.
func (m *Matchers) Or(other Matchers) Matchers {
	return Matchers{slices.Concat(m.sets, other.sets), m.captures || other.captures}
}

// Naming returns the sets that have a method matcher for this method.
func (m *Matchers) Naming(method string) Matchers {
	silent := func(set caddyhttp.MatcherSet) bool {
		return !slices.ContainsFunc(set, func(module any) bool {
			methods, ok := module.(*caddyhttp.MatchMethod)
			return ok && slices.Contains(*methods, method)
		})
	}
	return Matchers{slices.DeleteFunc(slices.Clone(m.sets), silent), m.captures}
}

// Match reports whether any set matches, or there are none. It also returns the
// request with what the matchers captured.
func (m *Matchers) Match(r *http.Request) (*http.Request, bool, error) {
	tried := r
	if m.captures {
		tried = withScratchReplacer(r)
	}
	matched, err := m.sets.AnyMatchWithError(tried)
	r.Body = tried.Body // a matcher that reads the body replaces it with a copy
	return tried, matched, err
}
