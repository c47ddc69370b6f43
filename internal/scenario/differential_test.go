package scenario

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

var generatedSites = flag.Int("sites", 120, "how many Caddyfiles the differential test generates")

const namedMatchers = `@office remote_ip 127.0.0.2; @outside not client_ip 127.0.0.2; @team header X-Team red
@bots header_regexp ua User-Agent (?i)(bot); @cookie header Cookie *; @nocookie not header Cookie *; @gzip header Accept-Encoding *br*
@expr expression {header.X-Team} == "blue" || {path} == "/b/1"; @urlexpr expression {path}.startsWith("/a")
@both { path /a/*; not remote_ip 127.0.0.2 }; @query query q=1; @utm query utm_source=*; @get method GET; @file file
@tier vars tier gold; @mapped vars {zone} inside; @flagged header X-Flag *; @id path_regexp id (\d+)$; `

// generator writes random sites. CACHE marks where `cache` goes.
type generator struct {
	*rand.Rand
	label int
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) matcher() string {
	if g.IntN(2) == 0 {
		return g.pick("*", "/a/*", "/b/*", "/1", "/a/1", "@urlexpr", "@query", "@file", "@id", "@get")
	}
	return g.pick("@office", "@outside", "@team", "@bots", "@cookie", "@nocookie", "@gzip", "@expr", "@both", "@utm", "@tier", "@mapped", "@flagged")
}

func (g *generator) value() string {
	return g.pick("L", "L", "L", "L", "{path}", "{query.q}", "{remote_host}", "{header.X-Team}", "{vars.tier}", "{zone}", "{re.id.1}", "{re.ua.1}")
}

func (g *generator) responder(matcher string) string {
	return g.pick(
		"reverse_proxy "+matcher+" ORIGIN { header_up X-Upstream L }", "reverse_proxy "+matcher+" ORIGIN { header_up X-Upstream "+g.value()+" }",
		"reverse_proxy "+matcher+" ORIGIN", "file_server "+matcher, "respond "+matcher+" <"+g.value()+">",
	)
}

func (g *generator) directive(depth int) string {
	m := g.matcher()
	choices := []string{
		"respond " + m + " L 403", "error " + m + " 404", "abort " + m, "redir " + m + " /L", g.responder(m),
		"rewrite " + m + " " + g.pick("/a/1", "/b/1", "/1?q=1"), "uri " + m + " strip_prefix /a",
		"root " + m + " DIR/" + g.pick("inner", "outer"), "vars " + m + " tier " + g.pick("gold", g.value()),
		"request_header " + m + " X-Flag " + g.value(), "request_header " + m + " -X-Flag",
		"header " + m + " X-Mark " + g.value(), "header " + m + " -X-Mark",
		"map {remote_host} {zone} { 127.0.0.2 inside; default outside }", "map {path} {zone} { /1 inside; default outside }",
		"forward_auth " + m + " ORIGIN { uri /auth; copy_headers X-Flag }", "invoke " + m + " named", "templates " + m,
	}
	if depth < 2 && g.IntN(3) == 0 {
		return g.pick("handle "+m, "handle "+m, "handle", "handle_path /a/*", "route "+m, "route") + " { " + g.block(depth+1) + " }"
	}
	return g.pick(choices...)
}

func (g *generator) block(depth int) string {
	var lines []string
	for range 1 + g.IntN(4-depth) {
		lines = append(lines, g.directive(depth))
	}
	if depth == 0 || g.IntN(3) > 0 {
		lines = append(lines, g.responder("*"))
	}
	if g.IntN(3) == 0 || depth == 0 && !strings.Contains(strings.Join(lines, ""), "CACHE") {
		at := g.IntN(len(lines))
		lines[at] = "CACHE; " + lines[at]
	}
	return strings.Join(lines, "; ")
}

func (g *generator) site() string {
	site := "root DIR/outer; " + g.block(0)
	return regexp.MustCompile(`\bL\b`).ReplaceAllStringFunc(site, func(string) string {
		g.label++
		return fmt.Sprint("label", g.label)
	})
}

// honestOrigin depends on nothing but the URL, credentials and what Caddy adds.
func honestOrigin(w http.ResponseWriter, r *http.Request, _ string) {
	w.Header().Set("Connection", "close") // Caddy keeps each old config's idle connections for minutes
	if r.URL.Path == "/auth" {
		if w.Header().Set("X-Flag", r.Header.Get("X-Team")); r.Header.Get("X-Team") == "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return
	}
	session, _ := r.Cookie("session")
	fmt.Fprint(w, r.URL.Path, "|", r.URL.Query().Get("q"), "|", r.Header["X-Upstream"], r.Header["X-Flag"], r.Header["Authorization"], session)
}

// difference runs generated sites with and without the cache, and describes the
// first answer that differs.
func difference(t *testing.T, options string) (found string, hits uint64) {
	c := rig.Start(t, "respond ok", honestOrigin)
	for _, name := range []string{"inner/1", "inner/a/1", "inner/b/1", "outer/1", "outer/a/1"} {
		c.Write(name, name+` {{.RemoteIP}}`)
	}
	clients := map[bool][2]*rig.Client{}
	for cached, client := range map[bool]*rig.Client{true: c.Client, false: rig.NewClient(t, fmt.Sprint("http://127.0.0.1:", c.Port2))} {
		clients[cached] = [2]*rig.Client{client, client.From("127.0.0.2")}
	}
	for seed := range *generatedSites {
		g := &generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
		site, named := g.site(), "&(named) { @team header X-Team red; respond @team named; vars tier gold }\n"
		cached := strings.ReplaceAll(site, "CACHE", "cache { ttl 1h; ttl 3xx 4xx 1h; ignore_query tracking; "+options+" }")
		// An idle push stands in its place, or the adapter would join the routes around it.
		uncached := strings.ReplaceAll(site, "CACHE", "push")
		require.NoError(t, c.Reload(named+":PORT { "+namedMatchers+cached+" }\n:PORT2 { "+namedMatchers+uncached+" }"), site)
		c.Purge(`{"all": true}`)
		before := c.Stats().Outcomes["HIT"]
		for range 6 {
			path := g.pick("/1", "/a/1", "/a/1", "/b/1", "/a/2") + g.pick("", "", "?q=1")
			var pair [2]func(cached bool) string
			for i := range pair {
				from, method, uri := g.IntN(2), g.pick("GET", "GET", "GET", "HEAD"), path
				if g.IntN(5) == 0 && !strings.Contains(uri, "?") {
					uri += "?utm_source=x"
				}
				lines := []string{"Host: site.test", "Connection: close", g.pick("X-Team: red", "X-Team: blue", "X-None: 1"), g.pick("User-Agent: a", "User-Agent: Bot"),
					g.pick("X-None: 1", "X-None: 1", "X-None: 1", "Cookie: _ga=1", "Cookie: session=1", "Authorization: a", "Accept-Encoding: br")}
				pair[i] = func(cached bool) string {
					r := clients[cached][from].Send(method, uri, "", lines...)
					return fmt.Sprint(method, " ", uri, " from ", from, lines, " got ", r.Status, r.Err != nil, r.Header["X-Mark"], r.Header["Location"], " ", r.Plain())
				}
			}
			for _, visit := range []func(bool) string{pair[0], pair[1], pair[0]} {
				if with, without := visit(true), visit(false); with != without {
					return fmt.Sprintf("seed %d:\n%s\nwith cache: %s\nwithout:    %s", seed, rig.Unfold(site), with, without), hits
				}
			}
		}
		hits += c.Stats().Outcomes["HIT"] - before
	}
	return "", hits
}

func TestEveryVisitorGetsTheSameWithAndWithoutTheCache(t *testing.T) {
	found, hits := difference(t, "")
	if found != "" {
		t.Fatal(found)
	}
	t.Log("hits:", hits)
	assert.Greater(t, hits, uint64(*generatedSites), "the cache was hardly used")
}

func TestDifferentialTestNoticesAMissingGuardCheck(t *testing.T) {
	found, _ := difference(t, "trust templates")
	assert.NotEmpty(t, found)
}
