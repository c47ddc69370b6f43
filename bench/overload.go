package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// overload is a drill in which requests begin on schedule, however slowly they are answered.
type overload struct {
	name  string
	setup setup
	nodes int // 1 if 0
	// healthy means that the origin can cope, so that having no limit is the ideal.
	healthy bool
	// prepare returns the origin's behaviour, and what to do once the caches run.
	prepare func() (reply, func(*callers) string)
}

// attack is what a flood's nth request looks like.
type attack func(n int) call

func searches(addresses int) attack {
	return func(n int) call { return call{from: floodAddress(n, addresses), path: fmt.Sprint("/?s=", n)} }
}

func missingSlugs(n int) call {
	return call{from: floodAddress(n, 2000), path: fmt.Sprintf("/missing-%x/", rand.Uint64())}
}

func xmlrpc(n int) call { return call{from: floodAddress(n, 200), path: "/xmlrpc.php", post: true} }

func hangingUp(n int) call {
	c := xmlrpc(n)
	c.patience = 30 * time.Millisecond
	return c
}

func floodAddress(n, addresses int) int { return 10_000 + n%addresses }

const floodFigures = ": visitors served in 1 s from 5 s in, overall; origin busy"

var overloads = []overload{
	{name: "Searches from 4 addresses" + floodFigures, prepare: flooded(searches(4))},
	{name: "Searches from 2,000 addresses" + floodFigures, prepare: flooded(searches(2000))},
	{name: "Missing slugs from 2,000 addresses" + floodFigures, prepare: flooded(missingSlugs)},
	{name: "POSTs from 200 addresses" + floodFigures, prepare: flooded(xmlrpc)},
	{name: "POSTs that hang up after 30 ms" + floodFigures, prepare: flooded(hangingUp)},
	{name: "Searches on one of 50 sites" + floodFigures, setup: setup{sites: 50}, prepare: flooded(searches(2000))},
	{name: "Searches on three nodes" + floodFigures, nodes: 3, prepare: flooded(searches(2000))},
	{name: "Cold start: served", prepare: coldStart},
	{name: "Healthy surge: failed, p99", healthy: true, prepare: surge},
	{name: "Long polls: answered, p99; pages failed, p99", healthy: true, prepare: longPolls},
}

// contestant is a column of the overload table.
type contestant struct {
	peer
	unlimited, tuned bool
}

func runOverload() {
	all := []contestant{{peer: breakwater}, {peer: peer{"Breakwater, unlimited", startBreakwater}, unlimited: true}}
	for _, p := range peers {
		all = append(all, contestant{peer: p})
		if p.name == "nginx" || p.name == "Varnish" {
			all = append(all, contestant{peer: peer{p.name + ", tuned", p.start}, tuned: true})
		}
	}
	t := &table{group: "overload"}
	for _, c := range all {
		t.columns = append(t.columns, c.name)
	}
	for _, o := range overloads {
		t.row(o.name, func() (cells []string) {
			for _, c := range all {
				cells = append(cells, scoped(func() string { return o.perform(c) }))
			}
			return cells
		})
	}
}

// tunedCap is twice the workers of the floods' origin, and the most that the cold
// start's takes without slowing down.
const tunedCap = 16

func (o overload) perform(c contestant) string {
	if c.unlimited && !o.healthy {
		return ""
	}
	answer, run := o.prepare()
	s, nodes := o.setup, max(o.nodes, 1)
	s.origin = startOrigin(answer)
	if c.unlimited {
		s.options = "origin_concurrency unlimited"
	}
	if c.tuned {
		s.originCap = (tunedCap + nodes - 1) / nodes
	}
	var bases []string
	for range nodes {
		bases = append(bases, c.start(&s).base)
	}
	return run(newCallers(bases))
}

func between(low, high time.Duration) time.Duration { return low + rand.N(high-low) }

func pageTime() time.Duration { return between(50*time.Millisecond, 150*time.Millisecond) }

func percent(part, whole int) string { return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(whole)) }

func (vs visits) servedWithin(d time.Duration) string {
	return percent(vs.count(func(v visit) bool { return v.status == http.StatusOK && v.whole <= d }), len(vs))
}

func (vs visits) p99() string {
	return period(percentile(vs.times(func(v visit) time.Duration { return v.whole }), 99))
}

// blog answers as a site with posts, accounts and missing pages does.
func blog(w http.ResponseWriter, r *http.Request, n int) {
	switch {
	case strings.HasPrefix(r.URL.Path, "/missing-"):
		fixed(404, small)(w, r, n)
	case strings.HasPrefix(r.URL.Path, "/account/"):
		fixed(200, small, "Cache-Control: private")(w, r, n)
	default:
		ok(w, r, n)
	}
}

// flooded has 60 visitors make 24 requests a second of an origin that can do 80. Half
// are logged in, and half read cold posts. After 4 s, 400 a second join them for 13 s.
func flooded(flood attack) func() (reply, func(*callers) string) {
	const visitorRate, floodRate, quiet, length, settling = 24, 400, 4, 13, 5
	return func() (reply, func(*callers) string) {
		workers := newPool(8)
		return workers.serving(blog), func(c *callers) string {
			var busy float64
			var flooding sync.WaitGroup
			flooding.Go(func() {
				time.Sleep(quiet * time.Second)
				flooding.Go(func() { busy = workers.busyDuring(length * time.Second) })
				paced(floodRate*length, length*time.Second, func(n int) visit { return c.call(flood(n)) })
			})
			visitors := paced(visitorRate*(quiet+length), (quiet+length)*time.Second, func(n int) visit {
				if n%2 == 0 {
					return c.call(call{from: n % 60, site: n % 50, path: fmt.Sprint("/account/", n%5), cookie: fmt.Sprint("session=", n%60)})
				}
				return c.call(call{from: n % 60, site: n % 50, path: fmt.Sprintf("/post-%d/", n)})
			})
			flooding.Wait()
			return fmt.Sprintf("%s, %s; %.0f%%", visitors[visitorRate*(quiet+settling):].servedWithin(time.Second),
				visitors[visitorRate*quiet:].servedWithin(time.Second), 100*busy)
		}
	}
}

// coldStart asks an empty cache for 5,000 pages by Zipf's law, 600 times a second.
func coldStart() (reply, func(*callers) string) {
	const rate, length = 600, 20
	picks, pages := make([]uint64, rate*length), rand.NewZipf(rand.New(rand.NewPCG(6, 7)), 1.001, 1, 4999)
	for i := range picks {
		picks[i] = pages.Uint64()
	}
	return thrashing(tunedCap, 100*time.Millisecond, ok), func(c *callers) string {
		results := paced(len(picks), length*time.Second, func(n int) visit {
			return c.call(call{from: n % 3000, path: fmt.Sprint("/post/", picks[n])})
		})
		return percent(results.ok(), len(results))
	}
}

// surge goes from 20 requests a second to 800, all different. A quarter are reports.
func surge() (reply, func(*callers) string) {
	answer := func(w http.ResponseWriter, r *http.Request, n int) {
		delay := pageTime()
		if strings.HasPrefix(r.URL.Path, "/report/") {
			delay = between(200*time.Millisecond, 3200*time.Millisecond)
		}
		after(delay, ok)(w, r, n)
	}
	return answer, func(c *callers) string {
		ask := func(first int) func(int) visit {
			return func(n int) visit {
				directory := [...]string{"/report/", "/post/", "/post/", "/post/"}[n%4]
				return c.call(call{from: n % 3000, path: fmt.Sprint(directory, first+n)})
			}
		}
		quiet := make(chan visits)
		go func() { quiet <- paced(80, 4*time.Second, ask(0)) }()
		time.Sleep(4 * time.Second)
		results := slices.Concat(paced(8000, 10*time.Second, ask(80)), <-quiet)
		return fmt.Sprintf("%d, %s", len(results)-results.ok(), results.p99())
	}
}

// longPolls begins 1,000 polls of 12 s within 2 s, beside 50 cold pages a second.
func longPolls() (reply, func(*callers) string) {
	answer := func(w http.ResponseWriter, r *http.Request, n int) {
		if strings.HasPrefix(r.URL.Path, "/poll/") {
			after(12*time.Second, fixed(200, small, "Cache-Control: no-store"))(w, r, n)
		} else {
			after(pageTime(), ok)(w, r, n)
		}
	}
	return answer, func(c *callers) string {
		polled := make(chan visits)
		go func() {
			polled <- paced(1000, 2*time.Second, func(n int) visit {
				return c.call(call{from: 10_000 + n, path: fmt.Sprint("/poll/", n), patience: 17 * time.Second})
			})
		}()
		pages := paced(700, 14*time.Second, func(n int) visit { return c.call(call{from: n % 60, path: fmt.Sprint("/post/", n)}) })
		polls := <-polled
		return fmt.Sprintf("%d, %s; %d, %s", polls.ok(), polls.p99(), len(pages)-pages.ok(), pages.p99())
	}
}
