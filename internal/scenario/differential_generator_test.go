package scenario

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
)

const namedRoute = "&(named) { @team header X-Team red; respond @team named; vars tier gold }\n"

const namedMatchers = `@office remote_ip 127.0.0.2; @outside not client_ip 127.0.0.2; @team header X-Team red
@bots header_regexp ua User-Agent (?i)(bot); @cookie header Cookie *; @nocookie not header Cookie *; @brotli header Accept-Encoding *br*
@expr expression {header.X-Team} == "blue" || {path} == "/b/1"; @urlexpr expression {path}.startsWith("/a")
@both { path /a/*; not remote_ip 127.0.0.2 }; @query query q=1; @utm query utm_source=*; @get method GET; @file file
@tier vars tier gold; @mapped vars {zone} inside; @flagged header X-Flag *; @id path_regexp id (\d+)$; `

// generator writes random sites and their visits. In a site, CACHE marks where
// `cache` goes, and L stands for a label that appears nowhere else.
type generator struct {
	*rand.Rand
	labels int
	// overrules lets the site's directives replace the origin's Cache-Control.
	overrules bool
	// relays makes the site set a variable early, and read it in many places.
	relays bool
}

func newGenerator(seed int) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
	g.overrules, g.relays = g.oneIn(4), g.oneIn(5)
	return g
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

// rarely picks one of the choices once in n times, and otherwise returns "".
func (g *generator) rarely(n int, choices ...string) string {
	if g.oneIn(n) {
		return g.pick(choices...)
	}
	return ""
}

// generatedSite is a Caddyfile's site, and the options of each `cache` in it.
type generatedSite struct {
	directives, options string
	unsafe              string // one more option, which the comparison makes no allowance for
}

// caddyfile serves the site with its cache on one port, and without on the other.
func (s generatedSite) caddyfile() string {
	cache := "cache"
	if options := s.options + s.unsafe; options != "" {
		cache += " { " + options + " }"
	}
	// An idle push stands in its place, or the adapter would join the routes around it.
	with, without := strings.ReplaceAll(s.directives, "CACHE", cache), strings.ReplaceAll(s.directives, "CACHE", "push")
	return namedRoute + ":PORT { " + namedMatchers + with + " }\n:PORT2 { " + namedMatchers + without + " }"
}

func (g *generator) site() generatedSite {
	errorPage := g.rarely(8, "handle_errors { header X-Mark L; respond L {err.status_code} }; ")
	variable := ""
	if g.relays {
		variable = "vars " + g.pick("*", g.matcher()) + " tier " + g.pick("{query}", "{uri}", "{header.User-Agent}", "{remote_host}", "L") + "; "
	}
	return generatedSite{directives: g.label("root DIR/outer; " + errorPage + variable + g.block(0)), options: g.options()}
}

func (g *generator) options() string {
	if g.oneIn(4) {
		return ""
	}
	return g.pick("", "ttl 1h; ", "ttl 1h; ", "ttl 1h; ttl 3xx 4xx 1h; ") + g.rarely(3, "sort_query; ") +
		g.rarely(2, "ignore_query tracking; ", "ignore_query tracking; ", "ignore_query utm_* { forward }; ") +
		g.rarely(4, "credentials per_user; ") + g.rarely(2, "post *; ", "graphql *; ")
}

// edit changes a site as an operator might before a reload, or leaves it as it is.
func (g *generator) edit(s generatedSite) generatedSite {
	switch labels := regexp.MustCompile(`\blabel\d+\b`).FindAllString(s.directives, -1); g.IntN(8) {
	case 0:
		s.options = g.options()
	case 1:
		s.directives = strings.Replace(s.directives, "root DIR/outer", "root DIR/inner", 1)
	case 2:
		s.directives += "; " + g.label(g.directive(2))
	case 3:
		if len(labels) > 0 {
			s.directives = regexp.MustCompile(g.pick(labels...)+`\b`).ReplaceAllString(s.directives, g.label("L"))
		}
	case 4, 5, 6:
		line := g.label(g.pick("header_up X-Tenant-Id L; ", "header_down +X-Mark L; "))
		s.directives = strings.ReplaceAll(s.directives, "reverse_proxy * ORIGIN { ", "reverse_proxy * ORIGIN { "+line)
	}
	return s
}

func (g *generator) label(text string) string {
	return regexp.MustCompile(`\bL\b`).ReplaceAllStringFunc(text, func(string) string {
		g.labels++
		return fmt.Sprint("label", g.labels)
	})
}

func (g *generator) block(depth int) string {
	var lines []string
	for range g.IntN(5 - depth) {
		lines = append(lines, g.directive(depth))
	}
	if depth == 0 || len(lines) == 0 || !g.oneIn(3) {
		lines = append(lines, g.responder("*"))
	}
	if g.oneIn(3) || depth == 0 && !strings.Contains(strings.Join(lines, ""), "CACHE") {
		at := g.IntN(len(lines))
		lines[at] = "CACHE; " + lines[at]
	}
	return strings.Join(lines, "; ")
}

func (g *generator) directive(depth int) string {
	m := g.matcher()
	switch {
	case depth < 2 && g.oneIn(3):
		return g.pick("handle "+m, "handle "+m, "handle", "handle_path /a/*", "route "+m, "route") + " { " + g.block(depth+1) + " }"
	case g.oneIn(3):
		return "header " + m + " " + g.headerOperation()
	}
	return g.pick(
		"respond "+m+" L 403", "error "+m+" 404", "abort "+m, "redir "+m+" /L", "redir "+m+" /L{uri}", g.responder(m),
		"rewrite "+m+" "+g.pick("/a/1", "/b/1", "/1?q=1"), "uri "+m+" strip_prefix /a",
		"root "+m+" DIR/"+g.pick("inner", "outer"), "vars "+m+" tier "+g.pick("gold", g.value()),
		"request_header "+m+" X-Flag "+g.value(), "request_header "+m+" -X-Flag",
		"map {remote_host} {zone} { 127.0.0.2 inside; default outside }", "map {path} {zone} { /1 inside; default outside }",
		"forward_auth "+m+" ORIGIN { uri /auth; copy_headers X-Flag }", "invoke "+m+" named", "templates "+m, "encode "+m+" gzip",
		"intercept "+m+" { "+g.responseHandler("intercept")+" }",
	)
}

func (g *generator) matcher() string {
	if !g.oneIn(3) {
		return g.pick("*", "*", "/a/*", "/b/*", "/1", "/a/1", "@urlexpr", "@query", "@file", "@id", "@get")
	}
	return g.pick("@office", "@outside", "@team", "@bots", "@cookie", "@nocookie", "@brotli", "@expr", "@both", "@utm", "@tier", "@mapped", "@flagged")
}

func (g *generator) value() string {
	if g.relays && !g.oneIn(4) {
		return "{vars.tier}"
	}
	return g.pick("L", "L", "L", "L", "{path}", "{query.q}", "{query}", "{remote_host}", "{header.X-Team}", "{vars.tier}", "{zone}", "{re.id.1}", "{re.ua.1}")
}

func (g *generator) headerOperation() string {
	if g.overrules && g.oneIn(2) {
		return g.pick(`>Cache-Control "public, max-age=3600"`, "-Cache-Control", "{ Cache-Control no-store; -Server }", "Cache-Control private public")
	}
	return g.pick(
		"X-Mark "+g.value(), "X-Mark "+g.value(), "+X-Mark L", "?X-Mark L", ">X-Mark L", "-X-Mark", "-Server", "-Set-Cookie", "+Set-Cookie L=1",
		`Cache-Control "public, max-age=3600"`, "?Cache-Control max-age=3600", "Cache-Control no-store", "Cache-Control no-cache", "+Vary User-Agent",
	)
}

func (g *generator) responder(matcher string) string {
	if g.oneIn(5) {
		return g.pick("file_server "+matcher, "respond "+matcher+" <"+g.value()+">")
	}
	lines := g.rarely(3, "header_up X-Upstream L; ", "header_up X-Upstream "+g.value()+"; ") +
		g.rarely(6, "header_down X-Mark L; ", "header_down -Set-Cookie; ", "header_down +Cache-Control max-age=3600; ") +
		g.rarely(3, g.responseHandler("rp"))
	return "reverse_proxy " + matcher + " ORIGIN { " + lines + " }"
}

// responseHandler is the inside of a reverse_proxy or an intercept, whose
// placeholders have this prefix.
func (g *generator) responseHandler(prefix string) string {
	proxy := "reverse_proxy ORIGIN }"
	if prefix == "intercept" {
		// Caddy's intercept keeps the replaced header, whose length would break the new body.
		prefix, proxy = "resp", "header -Content-Length; "+proxy
	}
	accel := "@accel header X-Accel-Redirect *; handle_response @accel { rewrite * {" + prefix + ".header.X-Accel-Redirect}; "
	return g.pick(
		accel+proxy, accel+proxy, accel+"root DIR/outer; file_server }",
		"@failed status 5xx; handle_response @failed { respond L 200 }", "@failed status 5xx; handle_response @failed { rewrite * /a/1; file_server }",
		"@absent status 404; handle_response @absent { respond L 404 }", "@refused status 403 500; replace_status @refused 200",
	)
}

// visit is one request. Its fields are those that the comparison may have to
// change, and headers has the rest.
type visit struct {
	from                int // which of two addresses
	method, path, query string
	body                string
	cookie, password    string
	coding              string
	condition           string // a range or a precondition
	headers             string // lines
	failure             string // how the origin fails at this moment
}

func (v visit) isRead() bool { return v.method == "GET" || v.method == "HEAD" }

// The bodies of visits.
const (
	firstQuery  = `{"query":"{ a }"}`
	secondQuery = `{"query":"{ b }"}`
	mutation    = `{"query":"mutation { a }"}`
)

func (v visit) uri() string { return strings.TrimSuffix(v.path+"?"+v.query, "?") }

func (v visit) lines() []string {
	all := strings.Join([]string{v.cookie, v.password, v.coding, v.condition, v.headers}, "\n")
	return slices.DeleteFunc(strings.Split(all, "\n"), func(line string) bool { return line == "" })
}

// visits returns groups of visits to one page. Those of a group mostly differ
// from the first in one respect, since that is where a cache confuses them.
func (g *generator) visits() (groups [][]visit) {
	for range 4 {
		usual := visit{method: "GET", path: g.pick("/1", "/a/1", "/a/1", "/b/1", "/a/2.css", "/a/2.css"), query: g.rarely(4, "q=1", "p=2&q=1")}
		if g.oneIn(2) {
			usual = g.vary(usual)
		}
		if g.oneIn(5) {
			usual.method, usual.body = g.pick("POST", "POST", "QUERY"), firstQuery
		}
		other := g.vary(usual)
		group := []visit{usual, other, usual, g.vary(usual), g.vary(other), other}
		if g.oneIn(2) {
			group[0], group[1] = other, usual
		}
		member := usual
		member.cookie = "Cookie: session=1"
		group = slices.Insert(group, g.IntN(len(group)+1), member)
		if g.oneIn(2) {
			for i := range group {
				group[i].failure = g.rarely(3, "500", "503", "429", "drop", "cut")
			}
		}
		groups = append(groups, group)
	}
	return groups
}

func (g *generator) vary(v visit) visit {
	if v.body != "" && g.oneIn(3) {
		v.body = g.pick(firstQuery, secondQuery, mutation)
		return v
	}
	switch g.IntN(13) {
	case 0:
		v.from = 1 - v.from
	case 1:
		v.method = g.pick("HEAD", "HEAD", "HEAD", "GET", "POST", "OPTIONS", "DELETE")
		v.body = map[string]string{"POST": firstQuery}[v.method]
	case 2, 9:
		v.query = g.pick("", "q=1", "q=2", "utm_source=x", "utm_source=y", "q=1&utm_source=x", "q=1&p=2", "p=2&q=1")
	case 3, 4, 5:
		v.cookie = "Cookie: " + g.pick("_ga=1", "session=1", "session=2", "theme=dark", "_ga=2; session=1", "_gateway_session=1")
	case 6:
		v.password = g.pick("Authorization: a", "Authorization: b", "X-Api-Key: a")
	case 7:
		v.coding = "Accept-Encoding: " + g.pick("gzip", "gzip", "br", "gzip, br, zstd", "identity")
	case 8:
		v.condition = g.pick("Range: bytes=2-9", "Range: bytes=2-9", "Range: bytes=90000-", "Range: bytes=2-9\nIf-Range: "+fixedTag,
			"Range: bytes=2-9\nIf-Range: \"old\"", "If-None-Match: "+fixedTag, `If-None-Match: "old"`, "If-Modified-Since: "+lastModified, `If-Match: "old"`)
	default:
		v.headers = withLine(v.headers, g.pick(
			"X-Team: red", "X-Team: blue", "X-Tenant-Id: 1", "X-Tenant-Id: 2", "X-Flag: forged", "Hx-Request: true", "Origin: https://other.test",
			"Forwarded: host=other.test", "Accept: application/json", "Accept: text/html,*/*;q=0.8", "User-Agent: Bot", "User-Agent: a",
			"Accept-Language: de", "Accept-Language: en,de;q=0.5", "Referer: https://other.test/", "Cache-Control: no-cache", "Cdn-Loop: cloudflare",
		))
	}
	return v
}

// withLine sets a field in a list of lines.
func withLine(lines, line string) string {
	name, _, _ := strings.Cut(line, ":")
	others := slices.DeleteFunc(strings.Split(lines, "\n"), func(old string) bool { return strings.HasPrefix(old, name+":") })
	return strings.Join(append(others, line), "\n")
}
