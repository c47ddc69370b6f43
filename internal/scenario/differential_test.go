package scenario

import (
	"flag"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var (
	generatedSites = flag.Int("sites", 120, "how many Caddyfiles the differential test generates")
	firstSeed      = flag.Int("first-seed", 0, "the first site that the differential test generates")
	onlySeed       = flag.Int("seed", -1, "the one generated site that the differential test runs")
)

// The faults that the test's own checks look for.
const (
	otherResponse = "the visitor got another response"
	wronglyStored = "a response that forbids it was stored"
	otherFetch    = "a shared fetch asked for something else"
	otherRequest  = "the request did not reach the origin as it was sent"
)

// differential runs generated sites with and without their cache.
type differential struct {
	t      *testing.T
	caddy  *rig.Caddy
	origin *carelessOrigin
	// with and without each have a client for either address.
	with, without [2]*rig.Client
	// sought, if set, is the only fault that counts. Others would end a site early.
	sought string
	// broken, if set, changes each site so that its cache must make a difference.
	broken   func(*generatedSite)
	requests atomic.Int64
	counts   map[string]int
}

func newDifferential(t *testing.T) *differential {
	d := &differential{t: t, origin: &carelessOrigin{questions: map[string][]question{}}, counts: map[string]int{}}
	// The rig's origin would keep every request until the test ends.
	server := httptest.NewServer(d.origin)
	servers.AvoidDialRace(server)
	t.Cleanup(server.Close)
	d.caddy = rig.New(t, &rig.Origin{Address: server.Listener.Addr().String()}).Run("respond ok")
	for name := range strings.FieldsSeq("inner/1 inner/a/1 inner/b/1 inner/a/2.css outer/1 outer/a/1 outer/a/2.css outer/store/0 outer/store/1 outer/store/2") {
		d.caddy.Write(name, name+` {{.RemoteIP}}`)
	}
	uncached := rig.NewClient(t, "http://"+servers.Loopback(d.caddy.Port2))
	d.with, d.without = [2]*rig.Client{d.caddy.Client, d.caddy.From("127.0.0.2")}, [2]*rig.Client{uncached, uncached.From("127.0.0.2")}
	return d
}

// trial is one generated site, through its reloads.
type trial struct {
	*differential
	host    string
	crowded bool            // the visits of a group come at once, unless the origin is failing
	fetched map[string]bool // the paths that have had a shared fetch
	story   []string
}

// run describes the first difference that a site shows, or returns "".
func (d *differential) run(seed int) string {
	g := newGenerator(seed)
	tr := &trial{differential: d, host: fmt.Sprint("site", seed, ".test"), crowded: g.oneIn(4), fetched: map[string]bool{}}
	if g.overrules {
		tr.host = fmt.Sprint("site", seed, overruledDomain)
	}
	site, groups := g.site(), g.visits()
	if d.broken != nil {
		d.broken(&site)
	}
	hits := d.counts["hits"]
	fault := tr.compare(site, groups)
	if d.counts["hits"] > hits {
		d.counts["sites with hits"]++
	}
	if fault == "" && g.oneIn(4) {
		d.counts["reloads"]++
		fault = tr.compare(g.edit(site), groups[:2])
	}
	if fault == "" {
		return ""
	}
	return fmt.Sprintf("-seed %d: %s\n%s", seed, fault, strings.Join(tr.story, "\n"))
}

// compare loads a site, makes the visits, and judges each by the site without its cache.
func (tr *trial) compare(site generatedSite, groups [][]visit) (fault string) {
	require.NoError(tr.t, tr.caddy.Reload(site.caddyfile()), site)
	tr.story = append(tr.story, fmt.Sprintf("site: %s\noptions: %s", site.directives, site.options))
	var made []madeVisit
	for _, group := range groups {
		made = append(made, tr.visit(group)...)
	}
	tr.awaitFetches()
	without := tr.oracle()
	for _, m := range made {
		v, got := m.visit, visitOutcome{m.response, tr.origin.take(m.id)}
		tr.story = append(tr.story, fmt.Sprintf("%s %s from %d %q %s: %d %s", v.method, v.uri(), v.from, v.lines(), v.failure, got.Status, got.CacheStatus()))
		if strings.Contains(site.directives, "intercept") && brokenByCaddy(v, got, without) {
			tr.counts["not judged"]++
		} else if fault := tr.judge(v, got, without, site.options); fault != "" && (tr.sought == "" || fault == tr.sought) {
			return fmt.Sprintf("%s, in the last visit\nwith cache: %s\nwithout:    %s", fault, got, without(v))
		}
	}
	return ""
}

type madeVisit struct {
	visit
	id       string
	response *rig.Response
}

// visit sends a group to the site with the cache.
func (tr *trial) visit(group []visit) []madeVisit {
	atOnce := tr.crowded && !slices.ContainsFunc(group, func(v visit) bool { return v.failure != "" })
	made := make([]madeVisit, len(group))
	var running sync.WaitGroup
	for i, v := range group {
		running.Go(func() {
			id, response := tr.send(tr.with, v)
			made[i] = madeVisit{v, id, response}
		})
		if !atOnce {
			running.Wait()
		}
	}
	running.Wait()
	return made
}

func (tr *trial) judge(v visit, got visitOutcome, without oracle, options string) (fault string) {
	rule := excuse(v, got, without, options)
	if rule == "" {
		return otherResponse
	} else if storedAgainstItsWord(v, got.Response, options) {
		return wronglyStored
	}
	fault = wrongQuestion(v, got, without, options, tr.fetched[v.path] || tr.crowded)
	fetched := slices.ContainsFunc(got.asked, question.isShared)
	tr.fetched[v.path] = tr.fetched[v.path] || fetched
	for name, happened := range map[string]bool{
		"visits": true, rule: true,
		"hits":                   strings.Contains(got.CacheStatus(), "; hit"),
		"users' hits":            fromStore(got.Response) && v.password != "",
		"hits by body":           fromStore(got.Response) && v.body != "",
		"hits for another query": fromStore(got.Response) && strings.Contains(v.query, "utm_") && !strings.Contains(options, "tracking"),
		"waiters":                strings.Contains(got.CacheStatus(), "; collapsed"),
		"fills":                  fetched && strings.Contains(got.CacheStatus(), "detail=as-sent"),
		"asset fills":            fetched && v.hasOnlyCookies() && !isPerUser(options),
		"revalidations":          strings.Contains(got.CacheStatus(), "fwd-status=304"),
		"stale pages":            strings.Contains(got.CacheStatus(), "ttl=-"),
	} {
		if happened {
			tr.counts[name]++
		}
	}
	return fault
}

// oracle asks the site without its cache once for each kind of visit.
func (tr *trial) oracle() oracle {
	known := map[visit]visitOutcome{}
	return func(v visit) visitOutcome {
		if _, asked := known[v]; !asked {
			id, response := tr.send(tr.without, v)
			known[v] = visitOutcome{response, tr.origin.take(id)}
		}
		return known[v]
	}
}

// send makes a visit. The origin puts the visit's id in what is for that visit
// alone. It is masked in the response, so that only another visit's id stands out.
func (tr *trial) send(clients [2]*rig.Client, v visit) (id string, r *rig.Response) {
	id = fmt.Sprintf("visit%08d", tr.requests.Add(1))
	lines := append(v.lines(), "Host: "+tr.host, "Connection: close", visitField+": "+id, failureField+": "+v.failure)
	if v.body != "" {
		lines = append(lines, jsonType)
	}
	r = clients[v.from].Send(v.method, v.uri(), v.body, lines...)
	r.Body = strings.ReplaceAll(r.Body, id, "own")
	for _, values := range r.Header {
		for i := range values {
			values[i] = strings.ReplaceAll(values[i], id, "own")
		}
	}
	return id, r
}

// awaitFetches is the barrier at which no fill or refresh is under way. The cache
// does not report those, so it looks for their goroutines.
func (tr *trial) awaitFetches() {
	servers.Until(tr.t, "all fetches have ended", func() bool {
		return !strings.Contains(tr.caddy.Admin.Get("/debug/pprof/goroutine?debug=1").Is(200, "").Body, "internal/fetch.")
	})
}

func (o visitOutcome) String() string {
	return fmt.Sprintf("%d %v %v %.120q\n    asked:  %v", o.Status, o.Err, o.Header, o.Plain(), o.asked)
}

func TestEveryVisitorGetsTheSameWithAndWithoutTheCache(t *testing.T) {
	d := newDifferential(t)
	if *onlySeed >= 0 {
		require.Empty(t, d.run(*onlySeed))
		return
	}
	for i, faults := 0, 0; i < *generatedSites && faults < 40; i++ {
		if fault := d.run(*firstSeed + i); fault != "" {
			t.Error(fault)
			faults++
		}
	}
	t.Log(d.counts)
	assert.Greater(t, d.counts["hits"], d.counts["visits"]/12, "the cache was hardly used")
	for _, name := range []string{"fills", "asset fills", "revalidations", "stale pages", "reloads", "page for a failure", "anonymous asset",
		"users' hits", "hits by body", "hits for another query"} {
		assert.Positive(t, d.counts[name], "no site showed any of: %s", name)
	}
}

// notices requires a fault on some generated visit to a site whose cache is unsafe.
func notices(t *testing.T, fault, directives, unsafeOption string) {
	t.Helper()
	d, found := newDifferential(t), ""
	d.sought = fault
	d.broken = func(s *generatedSite) {
		*s = generatedSite{directives: directives, options: "ttl 1h; ", unsafe: unsafeOption}
	}
	for seed := 0; seed < 60 && found == ""; seed++ {
		found = d.run(seed)
	}
	assert.Contains(t, found, fault, d.counts)
}

func TestDifferentialTestNoticesAMissingGuardCheck(t *testing.T) {
	notices(t, otherResponse, "route { CACHE; templates; reverse_proxy ORIGIN }", "trust templates")
}

func TestDifferentialTestNoticesUnsafeOptions(t *testing.T) {
	for _, option := range []string{"ignore_request_headers *", "credentials shared", "ignore_cookies *", "ignore_query q"} {
		t.Run(option, func(t *testing.T) { notices(t, otherResponse, "CACHE; reverse_proxy ORIGIN", option) })
	}
}

func TestDifferentialTestNoticesAStoredPrivatePage(t *testing.T) {
	notices(t, wronglyStored, "CACHE; reverse_proxy ORIGIN", "ignore_headers Cache-Control")
}

// The origin's answer does not depend on Via, so only its own record shows the change.
func TestDifferentialTestNoticesAChangedRequest(t *testing.T) {
	const site = "route { @cached expression {http.request.local.port} == PORT; request_header @cached Via other; CACHE; reverse_proxy ORIGIN }"
	for _, fault := range []string{otherFetch, otherRequest} {
		t.Run(fault, func(t *testing.T) { notices(t, fault, site, "") })
	}
}
