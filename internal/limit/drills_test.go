package limit

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// flood is 400 requests a second for 13 s at an origin that can do 80, beside 24 a
// second from 60 visitors. Half of those are logged in, and half read cold posts.
type flood struct {
	name      string
	addresses int
	shape     func(i int) string
	status    int

	nodes, sites int
	hangsUp      bool
	sudden       bool // there is no quiet time before it
	manner       manner
	visitorsFrom func(i int) traffic.Address
}

func always(shape string) func(int) string { return func(int) string { return shape } }

var floods = []flood{
	{name: "searches from 4 addresses", addresses: 4, shape: always("GET / ?s")},
	{name: "searches from 2000", addresses: 2000, shape: always("GET / ?s")},
	{name: "missing slugs", addresses: 2000, shape: always("GET /*"), status: 404},
	{name: "xmlrpc", addresses: 200, shape: always("POST /*.php")},
	{name: "random parameters", addresses: 2000, shape: func(i int) string { return fmt.Sprint("GET / ?p", i) }},
	{name: "random directories", addresses: 2000, shape: func(i int) string { return fmt.Sprint("GET /", i, "/*") }, status: 404},
}

func (f flood) check(t *testing.T, seed uint64) {
	s, start := newSim(seed, max(f.nodes, 1)), 4*second
	if f.sudden {
		start = 0
	}
	end := start + 13*second
	s.backend.workers, s.backend.manner = 8, f.manner
	site := func(i int) string { return fmt.Sprint("site", i%max(f.sites, 1)) }
	visitors := s.stream(24, 0, end, func(i int) call {
		c := call{Request: Request{From: address(10, i%60), Site: site(i), Shape: "GET /*", URL: uint64(100 + i)}, work: s.between(50*ms, 150*ms)}
		if i%2 == 0 {
			c.Shape, c.URL = "GET /account/*", uint64(1+i%5)
		}
		if f.visitorsFrom != nil {
			c.From = f.visitorsFrom(i)
		}
		return c
	})
	s.stream(400, start, end, func(i int) call {
		c := call{work: s.between(50*ms, 150*ms), status: f.status}
		c.Request = Request{From: address(20, s.IntN(f.addresses)), Site: site(0), Shape: traffic.Shape(f.shape(i)), URL: uint64(1e6 + i)}
		if f.hangsUp {
			c.timeout = 30 * ms
		}
		return c
	})
	busy := s.backend.watch(start, end)
	s.run()
	settled, overall := visitors.since(start+5*second).within(second), visitors.since(start).within(second)
	t.Logf("served %.3f from 5 s in, %.3f overall; busy %.3f", settled, overall, *busy)
	assert.GreaterOrEqual(t, settled, 0.95)
	assert.GreaterOrEqual(t, overall, 0.80)
	assert.GreaterOrEqual(t, *busy, 0.85)
	assert.Len(t, s.changes, 2*len(s.nodes), "one beginning and one end")
}

func TestFloods(t *testing.T) {
	for _, variant := range []struct {
		name string
		edit func(*flood)
	}{
		{"plain", func(*flood) {}},
		{"hanging up", func(f *flood) { f.hangsUp = true }},
		{"50 sites", func(f *flood) { f.sites = 50 }},
		{"three nodes", func(f *flood) { f.nodes = 3 }},
		{"sudden", func(f *flood) { f.sudden = true }},
		{"refusing origin", func(f *flood) { f.manner = refuses }},
		{"shared processors", func(f *flood) { f.manner = shares }},
		{"office", func(f *flood) { f.visitorsFrom = func(int) traffic.Address { return address(10, 0) } }},
		{"proxy", func(f *flood) { f.addresses, f.visitorsFrom = 1, func(int) traffic.Address { return address(20, 0) } }},
	} {
		for _, f := range floods {
			variant.edit(&f)
			if f.name == "missing slugs" && (f.sudden || f.addresses == 1) {
				continue // nothing tells a new reader of a cold post from this flood
			}
			t.Run(variant.name+"/"+f.name, func(t *testing.T) { eachSeed(t, 1, f.check) })
		}
	}
}

func TestColdStart(t *testing.T) {
	for _, m := range []manner{thrashes, shares, queues} {
		t.Run(m.String(), func(t *testing.T) { coldStart(t, m) })
	}
}

func coldStart(t *testing.T, m manner) {
	eachSeed(t, 2, func(t *testing.T, seed uint64) {
		s, results := newSim(seed, 1), &outcomes{}
		s.backend.workers, s.backend.manner = 16, m
		get, pages := s.cached(results), rand.NewZipf(s.Rand, 1.001, 1, 4999)
		s.poisson(600, 0, 20*second, func(i int) {
			get(call{Request: Request{From: address(10, i%3000), Shape: "GET /post/*", URL: 1 + pages.Uint64()}, work: 100 * ms})
		})
		s.run()
		t.Logf("served %.3f", results.within(5*second))
		assert.GreaterOrEqual(t, results.within(5*second), 0.90)
	})
}

// harmless runs a load with the limit and without. The limit may lose no request,
// and add no more than the given share to the 99th percentile.
func harmless(t *testing.T, seed uint64, share float64, load func(s *sim) *outcomes) {
	limited, free := newSim(seed, 1), newSim(seed, 1).unlimited()
	got, want := load(limited), load(free)
	limited.run()
	free.run()
	t.Logf("failed %d, p99 %v; without a limit %d, %v", got.failed(), got.percentile(99), want.failed(), want.percentile(99))
	assert.LessOrEqual(t, got.failed(), want.failed())
	assert.LessOrEqual(t, got.percentile(99), scale(want.percentile(99), 1+share))
}

func page(i int, shape traffic.Shape, work time.Duration) call {
	return call{Request: Request{From: address(10, i%5000), Shape: shape}, work: work}
}

func TestHealthySurge(t *testing.T) {
	for _, reports := range []traffic.Shape{"GET /report/*", "GET /*"} {
		for _, quiet := range []time.Duration{0, 4 * second} {
			t.Run(fmt.Sprint(reports, " after ", quiet), func(t *testing.T) {
				eachSeed(t, 1, func(t *testing.T, seed uint64) {
					harmless(t, seed, 0.01, func(s *sim) *outcomes {
						next := func(i int) call {
							if s.IntN(4) == 0 {
								return page(i, reports, s.between(200*ms, 3200*ms))
							}
							return page(i, "GET /*", s.between(50*ms, 150*ms))
						}
						s.stream(20, 0, quiet, next)
						return s.stream(800, quiet, quiet+8*second, next)
					})
				})
			})
		}
	}
}

func TestLongPolls(t *testing.T) {
	for _, polls := range []traffic.Shape{"GET /poll/*", "GET /*"} {
		for _, quiet := range []time.Duration{0, 4 * second} {
			t.Run(fmt.Sprint(polls, " after ", quiet), func(t *testing.T) {
				eachSeed(t, 2, func(t *testing.T, seed uint64) {
					var polled []*outcomes
					harmless(t, seed, 0.2, func(s *sim) *outcomes {
						s.timeout = 20 * second
						polled = append(polled, s.stream(500, quiet, quiet+2*second, func(i int) call { return page(i, polls, 12*second) }))
						return s.stream(50, 0, quiet+14*second, func(i int) call { return page(i, "GET /*", s.between(50*ms, 150*ms)) })
					})
					assert.Zero(t, polled[0].failed())
					assert.LessOrEqual(t, polled[0].percentile(99), 13*second)
				})
			})
		}
	}
}

func TestBurstOnAnIdleOrigin(t *testing.T) {
	for _, earlier := range []time.Duration{0, 5 * ms, 300 * ms} {
		t.Run(fmt.Sprint("after pages of ", earlier), func(t *testing.T) {
			eachSeed(t, 2, func(t *testing.T, seed uint64) {
				harmless(t, seed, 0, func(s *sim) *outcomes {
					if earlier > 0 {
						s.stream(10, 0, 5*second, func(i int) call { return page(i, "GET /*", earlier) })
					}
					return s.stream(5000, 6*second, 6*second+100*ms, func(i int) call { return page(i, "GET /*", 300*ms) })
				})
			})
		})
	}
}

// Requests that queue for Caddy's own processor look like a queue at the origin.
func TestClosedLoops(t *testing.T) {
	for _, c := range []struct {
		clients, workers int
		work, length     time.Duration
	}{{64, 1, 110 * time.Microsecond, 2 * second}, {2000, 1, 110 * time.Microsecond, 3 * second}, {64, 8, 100 * ms, 40 * second}} {
		t.Run(fmt.Sprint(c.clients, " clients, ", c.work), func(t *testing.T) {
			eachSeed(t, 1, func(t *testing.T, seed uint64) {
				s := newSim(seed, 1)
				s.backend.workers = c.workers
				results := s.closedLoop(c.clients, c.length, func(client int) call {
					return page(client, traffic.Shape(fmt.Sprint("GET /", client%4/3, "/*")), s.around(c.work, 0.3))
				})
				busy := s.backend.watch(0, c.length)
				s.run()
				t.Logf("p99 %v, busy %.3f", results.percentile(99), *busy)
				assert.Zero(t, results.failed())
				assert.Greater(t, *busy, 0.95)
			})
		})
	}
}
