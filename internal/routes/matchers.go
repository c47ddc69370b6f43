package routes

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// condition is a route's matcher sets, with what each matcher reads.
type condition struct {
	sets     [][]matcher
	visitor  bool // it can come out differently for requests with the same key
	splitsOn access
	captures bool
}

type matcher struct {
	set      caddyhttp.MatcherSet // holds only this matcher, since Caddy knows how to call either kind
	reads    access
	captures bool // it sets placeholders
	onDisk   bool
}

// matcherReads is what Caddy's matchers, and the expression functions of the
// same names, read besides their placeholders.
var matcherReads = map[string]access{
	"path": path, "path_regexp": path, "file": path | vars, "host": header,
	"query": query | ignored, "url_pattern": path | query | header | ignored, "method": method,
	"cache_field": path | query | header | visitor, "remote_ip": visitor, "client_ip": visitor, "tls": visitor,
	"protocol": header | visitor, "header": header | visitor, "header_regexp": header | visitor,
}

func (w *walker) condition(sets caddyhttp.MatcherSets) condition {
	var c condition
	for _, set := range sets {
		var matchers []matcher
		for _, m := range set {
			analysed := w.matcher(m)
			matchers = append(matchers, analysed)
			c.splitsOn |= analysed.reads
			c.captures = c.captures || analysed.captures
		}
		slices.SortStableFunc(matchers, func(a, b matcher) int { return a.cost() - b.cost() })
		c.sets = append(c.sets, matchers)
	}
	c.visitor = w.splitsVisitors(c.splitsOn)
	w.plan.ReadsQuery = w.plan.ReadsQuery || c.splitsOn&(query|ignored) != 0
	w.visitorCaptures = w.visitorCaptures || c.visitor && c.captures
	return c
}

func (m matcher) cost() int {
	if m.onDisk {
		return 1
	}
	return 0
}

func (w *walker) matcher(module any) matcher {
	name := caddy.GetModuleName(module)
	m := matcher{set: caddyhttp.MatcherSet{module}, onDisk: name == "file"}
	reads, known := matcherReads[name]
	m.captures = !known || m.onDisk || name == "url_pattern" || strings.HasSuffix(name, "_regexp")
	switch typed := module.(type) {
	case *caddyhttp.MatchNot:
		inner := w.condition(typed.MatcherSets)
		m.reads, m.captures = inner.splitsOn, inner.captures
		m.onDisk = slices.ContainsFunc(slices.Concat(inner.sets...), func(m matcher) bool { return m.onDisk })
		return m
	case *caddyhttp.MatchMethod:
		if slices.Contains(*typed, http.MethodGet) != slices.Contains(*typed, http.MethodHead) {
			w.splitsHead = true
		}
		m.reads = method
		return m
	case *caddyhttp.MatchQuery:
		reads = query
		for parameter := range *typed {
			reads |= w.parameter(parameter)
		}
		if len(*typed) == 0 {
			reads |= ignored
		}
	case *caddyhttp.VarsMatcher:
		m.captures = false
		for variable := range *typed {
			reads |= w.variable(variable)
		}
	case *caddyhttp.MatchVarsRE:
		for variable := range *typed {
			reads |= w.variable(variable)
		}
	case *caddyhttp.MatchExpression:
		reads = expressionReads(typed.Expr)
		m.captures = strings.Contains(typed.Expr, "_regexp") || strings.Contains(typed.Expr, "file(")
	default:
		if !known {
			reads, w.plan.afterPlugin = everything|visitor, true
		}
	}
	m.reads = reads | w.readsOf(module)
	w.splitsHead = w.splitsHead || m.reads&method != 0 && m.reads&visitor == 0
	return m
}

// variable is what the vars matcher reads for a name or a placeholder.
func (w *walker) variable(name string) access {
	if strings.HasPrefix(name, "{") {
		return w.readsOf(name)
	}
	return w.placeholder("http.vars." + name)
}

var (
	celLiteral    = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|` + placeholderPattern.String())
	celIdentifier = regexp.MustCompile(`[A-Za-z_]\w*`)
	celBuiltins   = strings.Fields("true false null in size int string double startsWith endsWith contains matches " +
		"lowerAscii upperAscii trim split substring indexOf replace")
)

// expressionReads is what an expression reads besides its placeholders.
func expressionReads(expression string) access {
	var reads access
	for _, word := range celIdentifier.FindAllString(celLiteral.ReplaceAllString(expression, " "), -1) {
		if r, ok := matcherReads[word]; ok {
			reads |= r
		} else if !slices.Contains(celBuiltins, word) {
			reads |= everything | visitor
		}
	}
	return reads
}

// truth is whether a condition holds, when that cannot always be known.
type truth uint8

const (
	no truth = iota
	maybe
	yes
)

// holds evaluates the condition as it would be after handlers that change the
// given parts of the request.
func (c *condition) holds(r *http.Request, changed access) truth {
	if len(c.sets) == 0 {
		return yes
	}
	result := no
	for _, set := range c.sets {
		all := yes
		for i := 0; i < len(set) && all != no; i++ {
			// A file matcher would cost every hit a system call, so it is run only
			// where it can rule out a guard.
			if m := &set[i]; m.reads&changed != 0 || m.onDisk && !c.visitor {
				all = maybe
			} else {
				all = min(all, m.holds(r))
			}
		}
		result = max(result, all)
		if result == yes {
			break
		}
	}
	return result
}

func (m *matcher) holds(r *http.Request) truth {
	if m.captures {
		r = withScratchReplacer(r)
	}
	switch matched, err := m.set.MatchWithError(r); {
	case err != nil:
		return maybe
	case matched:
		return yes
	}
	return no
}

// withScratchReplacer returns a request on which matchers can be tried without
// their captures replacing those that later routes will read.
func withScratchReplacer(r *http.Request) *http.Request {
	scratch := caddy.NewEmptyReplacer()
	scratch.Map(replacerOf(r).Get)
	return r.WithContext(context.WithValue(r.Context(), caddy.ReplacerCtxKey, scratch))
}

// describe writes matcher sets in a fixed order. Unless exact, it leaves out
// arguments that could be secrets.
func describe(sets caddyhttp.MatcherSets, exact bool) string {
	var alternatives []string
	for _, set := range sets {
		var parts []string
		for _, m := range set {
			parts = append(parts, describeMatcher(m, exact))
		}
		slices.Sort(parts)
		alternatives = append(alternatives, strings.Join(parts, " and "))
	}
	slices.Sort(alternatives)
	return strings.Join(alternatives, " or ")
}

func describeMatcher(module any, exact bool) string {
	name := caddy.GetModuleName(module)
	switch m := module.(type) {
	case *caddyhttp.MatchNot: // it marshals as null
		return "not (" + describe(m.MatcherSets, exact) + ")"
	case *caddyhttp.MatchHost:
		return name + " " + strings.Join(slices.Sorted(slices.Values(*m)), " ")
	case *caddyhttp.MatchPath:
		return name + " " + strings.Join(*m, " ")
	}
	if fields, ok := module.(*caddyhttp.MatchHeader); ok && !exact {
		return name + " " + strings.Join(slices.Sorted(maps.Keys(*fields)), " ")
	} else if !exact {
		return name
	}
	arguments, _ := json.Marshal(module) // without them, the caller tells equal places apart by their order
	return name + " " + string(arguments)
}
