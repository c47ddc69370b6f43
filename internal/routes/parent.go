package routes

import (
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Parent returns the cache handler whose options this one inherits, or nil.
//
// A cache with a matcher inherits from the cache without one in the same block.
// Otherwise it inherits from the nearest block around it with a cache that all
// its requests pass. The parent may have a parent of its own, but there is never
// a cycle: each step goes outward, or to a cache that has no matcher.
func (p Place) Parent() caddyhttp.MiddlewareHandler {
	own := len(p.frames) - 1
	if f := p.frames[own]; len(f.enclosing().MatcherSets) > 0 && !p.betweenSites(own) {
		for _, r := range f.routes {
			if sibling := firstCache(r.Handlers); sibling != nil && len(r.MatcherSets) == 0 && r.Group == "" {
				return sibling
			}
		}
	}
	for level := own - 1; level >= 0; level-- {
		if parent := p.cacheAt(level); parent != nil {
			return parent
		}
	}
	return nil
}

// cacheAt returns the first cache at an outer level that applies to the place.
func (p Place) cacheAt(level int) caddyhttp.MiddlewareHandler {
	f := p.frames[level]
	if !p.betweenSites(level) {
		for _, r := range f.routes[:f.route] {
			if outer := firstCache(r.Handlers); outer != nil && r.Group == "" && !r.Terminal && covers(r.MatcherSets, p.matchersFrom(level)) {
				return outer
			}
		}
	}
	return firstCache(f.enclosing().Handlers[:f.handler])
}

// betweenSites reports whether the other routes at a level belong to other sites.
func (p Place) betweenSites(level int) bool {
	return level == 0 && (p.Hosts() != nil || p.frames[0].enclosing().Terminal)
}

// matchersFrom returns the first matchers on the way from a level to the place.
// Those further in may see a rewritten path, so they cannot be compared.
func (p Place) matchersFrom(level int) caddyhttp.MatcherSets {
	for _, f := range p.frames[level:] {
		if sets := f.enclosing().MatcherSets; len(sets) > 0 {
			return sets
		}
	}
	return nil
}

func firstCache(handlers []caddyhttp.MiddlewareHandler) caddyhttp.MiddlewareHandler {
	if i := slices.IndexFunc(handlers, isCache); i >= 0 {
		return handlers[i]
	}
	return nil
}

// covers reports whether every request that matches inner is sure to match outer.
func covers(outer, inner caddyhttp.MatcherSets) bool {
	uncovered := func(narrow caddyhttp.MatcherSet) bool {
		return !slices.ContainsFunc(outer, func(wide caddyhttp.MatcherSet) bool { return setCovers(wide, narrow) })
	}
	return len(outer) == 0 || len(inner) > 0 && !slices.ContainsFunc(inner, uncovered)
}

func setCovers(wide, narrow caddyhttp.MatcherSet) bool {
	for _, required := range wide {
		if !slices.ContainsFunc(narrow, func(m any) bool { return matcherCovers(required, m) }) {
			return false
		}
	}
	return true
}

func matcherCovers(wide, narrow any) bool {
	widePaths, wideIsPath := wide.(*caddyhttp.MatchPath)
	narrowPaths, narrowIsPath := narrow.(*caddyhttp.MatchPath)
	if !wideIsPath || !narrowIsPath {
		return describeMatcher(wide, true) == describeMatcher(narrow, true)
	}
	for _, pattern := range *narrowPaths {
		includes := func(wider string) bool {
			prefix, open := strings.CutSuffix(wider, "*")
			return wider == pattern || open && !strings.Contains(prefix, "*") && strings.HasPrefix(pattern, prefix)
		}
		if !slices.ContainsFunc(*widePaths, includes) {
			return false
		}
	}
	return true
}
