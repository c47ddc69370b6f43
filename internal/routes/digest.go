package routes

import (
	"crypto/sha256"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Digest identifies the configuration that shapes the responses at a place: the
// routes after it, and the handlers that a request can pass before it. It leaves
// out cache handlers, logging and tuning, and is the same on every node that has
// the same site and the same values for its {env.*} placeholders.
func (p Place) Digest() [32]byte {
	c := configReader{tree: tree{server: p.server}}
	entered := p.enteredGroups()
	var earlier []any
	for _, f := range p.frames {
		// A request that reaches the cache took no route that ends.
		passed := slices.DeleteFunc(slices.Clone(f.routes[:f.route]), func(r caddyhttp.Route) bool { return c.routeEnds(&r) })
		earlier = append(earlier, c.routes(passed, entered)...)
		// The matchers around the cache shape a response only by what they capture.
		if sets := f.enclosing().MatcherSets; captures(sets) {
			earlier = append(earlier, c.read(sets))
		}
		earlier = append(earlier, c.handlers(f.enclosing().Handlers[:f.handler])...)
	}
	text := encode([]any{earlier, c.routes(p.rest(), entered)})
	return sha256.Sum256([]byte(expandEnv(text, strconv.Quote)))
}

func captures(sets caddyhttp.MatcherSets) bool {
	w := walker{plan: &Plan{}}
	return w.condition(sets).captures
}

var envPlaceholder = regexp.MustCompile(`\{env\.[^{}"]+\}`)

// expandEnv replaces each {env.*} placeholder with its formatted value.
func expandEnv(text string, format func(string) string) string {
	return envPlaceholder.ReplaceAllStringFunc(text, func(placeholder string) string {
		return format(os.Getenv(placeholder[len("{env.") : len(placeholder)-1]))
	})
}

// routes reads the routes that a request can reach, apart from those in the
// skipped groups. A route that every request takes is read as its bare handlers,
// because the adapter merges and wraps such routes as their neighbours change.
func (c *configReader) routes(list caddyhttp.RouteList, skippedGroups []string) (config []any) {
	for i := range list {
		r := &list[i]
		if slices.Contains(skippedGroups, r.Group) {
			continue
		}
		handlers := c.handlers(r.Handlers)
		switch decides := r.Group != "" || r.Terminal; {
		case !decides && len(r.MatcherSets) == 0:
			config = append(config, handlers...)
		case decides || len(handlers) > 0 || captures(r.MatcherSets):
			config = append(config, map[string]any{
				"match": c.read(r.MatcherSets), "handle": handlers, "group": c.group(r.Group), "terminal": strconv.FormatBool(r.Terminal),
			})
		}
		if c.listEnds(list[i : i+1]) {
			break
		}
	}
	return config
}

func (c *configReader) group(name string) string {
	if name == "" {
		return ""
	}
	if !slices.Contains(c.groups, name) {
		c.groups = append(c.groups, name)
	}
	return strconv.Itoa(slices.Index(c.groups, name))
}

func (c *configReader) handlers(list []caddyhttp.MiddlewareHandler) (config []any) {
	for _, handler := range list {
		config = append(config, c.handler(handler)...)
		if c.ends(handler) {
			break
		}
	}
	return config
}

func (c *configReader) handler(handler caddyhttp.MiddlewareHandler) (config []any) {
	switch caddy.GetModuleName(handler) {
	case cacheModule, "log_append", "tracing", "timeouts":
		return nil
	}
	switch h := handler.(type) {
	case *caddyhttp.VarsMiddleware:
		values := maps.Clone(*h)
		maps.DeleteFunc(values, func(name string, _ any) bool { return isLogVar(name) })
		if len(values) == 0 {
			return nil
		}
		handler = &values
	case *caddyhttp.Subroute:
		if h.Errors != nil {
			return []any{c.read(h)}
		}
	}
	if !c.hasRoutes(handler) {
		return []any{c.read(handler)}
	}
	c.descend(handler, func(inner caddyhttp.RouteList) { config = c.routes(inner, nil) })
	return config
}

// isLogVar reports whether a variable is one that only the access log reads.
func isLogVar(name string) bool {
	return name == caddyhttp.LogSkipVar || name == caddyhttp.AccessLoggerNameVarKey || name == caddyhttp.LogLevelVar
}

// hiddenByOperator returns a file server's hidden paths without those that Caddy
// appends: the Caddyfile, and then the data directory if its path is relative.
// Nothing marks the Caddyfile's entry, so it is known by its place and its name.
func hiddenByOperator(hide []string) []string {
	if dataDir := caddy.AppDataDir(); !filepath.IsAbs(dataDir) && len(hide) > 0 {
		hide = hide[:len(hide)-1]
	}
	if last := len(hide) - 1; last >= 0 && filepath.IsAbs(hide[last]) {
		name := strings.ToLower(filepath.Base(hide[last]))
		if strings.Contains(name, "caddyfile") || strings.HasSuffix(name, ".caddy") {
			hide = hide[:last]
		}
	}
	return append([]string{}, hide...)
}
