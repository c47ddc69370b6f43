// These simulations have one goroutine, and would take ten times as long under the race detector.
//go:build !race

package limit

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// site is an origin drawn at random, with routes of different speeds.
type site struct {
	*sim
	latency time.Duration // the mean
	sigma   float64
	routes  []time.Duration
	unit    time.Duration // a time in which the limit can make one measurement
}

// drawSite keeps capacity under maxRate a second, to bound the simulation's work.
func drawSite(s *sim, maxRate float64) *site {
	o := &site{sim: s, sigma: 0.7 * s.Float64()}
	for o.latency == 0 || o.capacity() > maxRate {
		s.backend.workers = int(s.logBetween(2, 2001))
		o.latency = scale(ms, s.logBetween(1, 10_000))
	}
	var sum time.Duration
	for range 1 + s.IntN(4) {
		o.routes = append(o.routes, scale(o.latency, s.logBetween(0.1, 1)))
		sum += o.routes[len(o.routes)-1]
	}
	for i := range o.routes {
		o.routes[i] = scale(o.routes[i], float64(o.latency)*float64(len(o.routes))/float64(sum))
	}
	o.unit = max(o.latency, 100*ms, scale(second, 8/o.capacity()))
	s.patience, s.timeout = max(s.patience, 30*o.latency), max(s.timeout, 50*o.latency)
	return o
}

func (o *site) capacity() float64 { return float64(o.backend.workers) / o.latency.Seconds() }

func (o *site) String() string {
	return fmt.Sprintf("%d workers, %v, routes %v, sigma %.2f", o.backend.workers, o.backend.manner, o.routes, o.sigma)
}

// visitors makes a load of a share of the capacity.
func (o *site) visitors(load float64, from, to time.Duration) *outcomes {
	return o.stream(load*o.capacity(), from, to, func(i int) call {
		route := o.IntN(len(o.routes))
		return page(i, traffic.Shape(fmt.Sprint("GET /", route, "/*")), o.around(o.routes[route], o.sigma))
	})
}

func (o *site) flood(load float64, from, to time.Duration) {
	o.stream(load*o.capacity(), from, to, func(int) call {
		return call{Request: Request{From: address(20, o.IntN(2000)), Shape: "GET / ?s"}, work: o.around(o.latency, o.sigma)}
	})
}

// fair is a time in which a visitor should be served under a flood.
func (o *site) fair() time.Duration { return max(second, 15*o.latency) }

// checkFlood runs a flood from start on. Once it has settled, visitors must be served.
func (o *site) checkFlood(t *testing.T, start time.Duration) {
	settled, end := 90*o.unit, 130*o.unit
	visitors := o.visitors(0.25, 0, end)
	o.flood(o.logBetween(1.5, 4), start, end)
	busy := o.backend.watch(settled, end)
	o.run()
	served := visitors.since(settled).within(o.fair())
	t.Logf("%v: served %.3f, busy %.3f", o, served, *busy)
	assert.GreaterOrEqual(t, served, 0.9)
	assert.GreaterOrEqual(t, *busy, 0.8)
}

func TestRandomOriginsUnderFlood(t *testing.T) {
	for _, m := range []manner{queues, thrashes, refuses, shares} {
		t.Run(m.String(), func(t *testing.T) {
			eachSeed(t, 4, func(t *testing.T, seed uint64) {
				o := drawSite(newSim(seed, 1), 2500)
				o.backend.manner = m
				o.checkFlood(t, 20*o.unit)
			})
		})
	}
}

func TestRandomHealthyOrigins(t *testing.T) {
	eachSeed(t, 10, func(t *testing.T, seed uint64) {
		harmless(t, seed, 0.2, func(s *sim) *outcomes {
			o := drawSite(s, 2500)
			t.Log(o)
			o.visitors(0.03, 0, 20*o.unit)
			return o.visitors(0.7, 20*o.unit, 70*o.unit)
		})
	})
}

func TestRandomHealthyOriginsThatAreBusyFromTheStart(t *testing.T) {
	eachSeed(t, 10, func(t *testing.T, seed uint64) {
		harmless(t, seed, 0.2, func(s *sim) *outcomes {
			o := drawSite(s, 2500)
			t.Log(o)
			return o.visitors(0.7, 0, 30*o.unit)
		})
	})
}

func TestRandomOriginsFloodedFromTheStart(t *testing.T) {
	eachSeed(t, 6, func(t *testing.T, seed uint64) {
		o := drawSite(newSim(seed, 1), 600)
		for range o.IntN(4 * o.backend.workers) {
			o.backend.receive(call{work: o.around(o.latency, o.sigma)}, func(int) {})
		}
		o.checkFlood(t, 0)
	})
}

// A cache that starts during a flood has never seen how quick the origin is when calm.
// It cannot take back what it has sent, but must serve visitors once that is worked off.
func TestStartBehindABacklog(t *testing.T) {
	const capacity = 80
	for _, c := range []struct {
		manner         manner
		backlog, nodes int
		patience       time.Duration // the flood's
		recovered      time.Duration
	}{
		{queues, 40, 1, 15 * second, 10 * second},
		{queues, 100, 1, 15 * second, 20 * second},
		{queues, 100, 3, 15 * second, 30 * second},
		{queues, 100, 1, 30 * ms, 30 * second},
		{queues, 300, 1, time.Minute, 40 * second},
		{queues, 1000, 1, 5 * second, 60 * second},
		{queues, 1000, 1, time.Minute, 55 * second},
		{shares, 40, 1, 15 * second, 60 * second},
		{shares, 1000, 1, 15 * second, 60 * second},
	} {
		t.Run(fmt.Sprintf("%v/%d behind/%d nodes/%v", c.manner, c.backlog, c.nodes, c.patience), func(t *testing.T) {
			eachSeed(t, 1, func(t *testing.T, seed uint64) {
				s, end := newSim(seed, c.nodes), c.recovered+30*second
				s.backend.workers, s.backend.manner = 8, c.manner
				work := func() time.Duration { return s.between(50*ms, 150*ms) }
				for range c.backlog {
					s.backend.receive(call{work: work()}, func(int) {})
				}
				visitors := s.stream(0.3*capacity, 0, end, func(i int) call { return page(i%60, "GET /*", work()) })
				s.stream(5*capacity, 0, end, func(i int) call {
					return call{From: address(20, i%2000), Shape: "GET / ?s", work: work(), timeout: c.patience}
				})
				busy := s.backend.watch(0, end)
				s.run()
				served := visitors.since(c.recovered).within(second)
				t.Logf("served %.3f, busy %.3f, peak %d", served, *busy, s.peak)
				assert.GreaterOrEqual(t, served, 0.95)
				assert.GreaterOrEqual(t, *busy, 0.85)
			})
		})
	}
}

func TestStartBehindABacklogBesideRoutesThatNeedNoWorker(t *testing.T) {
	eachSeed(t, 3, func(t *testing.T, seed uint64) {
		const recovered, end = 35 * second, 60 * second
		s := newSim(seed, 1)
		s.backend.workers, s.timeout = 8, 20*second
		for range 100 {
			s.backend.receive(call{work: 100 * ms}, func(int) {})
		}
		files := s.stream(100, 0, end, aside("GET /assets/*.css", ms))
		polls := s.stream(10, 0, end, aside("GET /poll/*", 12*second))
		visitors := s.stream(10, 0, end, func(i int) call { return page(i, "GET /*", s.around(100*ms, 0.3)) })
		s.stream(300, 0, end, func(i int) call { return page(i, "GET / ?s", s.around(100*ms, 0.3)) })
		s.run()
		t.Logf("files p99 %v, polls failed %d, visitors %.3f", files.percentile(99), polls.since(recovered).failed(), visitors.since(recovered).within(second))
		assert.Less(t, files.percentile(99), 50*ms)
		assert.Zero(t, polls.since(recovered).failed())
		assert.GreaterOrEqual(t, visitors.since(recovered).within(second), 0.95)
	})
}

func TestOriginThatBecomesSlowerForGood(t *testing.T) {
	eachSeed(t, 10, func(t *testing.T, seed uint64) {
		o := drawSite(newSim(seed, 1), 5000)
		o.patience, o.timeout = 5*o.patience, 5*o.timeout
		o.after(30*o.unit, func() { o.backend.slowness = 5 })
		visitors := o.visitors(0.13, 0, 330*o.unit)
		o.run()
		later := visitors.since(230 * o.unit)
		t.Logf("%v: failed %d, p99 %v, later %v", o, visitors.failed(), visitors.percentile(99), later.percentile(50))
		// A small, slow origin gives few samples, and is held back for longest.
		assert.Less(t, float64(visitors.failed()), 0.1*float64(len(*visitors)))
		assert.Zero(t, later.failed())
		assert.Less(t, later.percentile(50), 10*o.latency)
	})
}

func TestAutoscaling(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		o := drawSite(newSim(seed, 1), 600)
		o.visitors(0.3, 0, 20*o.unit)
		surge := o.visitors(2.5, 20*o.unit, 160*o.unit)
		o.after(60*o.unit, func() {
			o.backend.workers *= 5
			o.backend.startBacklog()
		})
		o.run()
		served := surge.since(120 * o.unit).within(o.fair())
		t.Logf("%v: served %.3f", o, served)
		assert.GreaterOrEqual(t, served, 0.99)
	})
}

func TestPausesForGarbageCollection(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		harmless(t, seed, 0.5, func(s *sim) *outcomes {
			work, pause := scale(ms, s.logBetween(2, 300)), scale(ms, s.logBetween(100, 1500))
			t.Logf("pages of %v, pauses of %v", work, pause)
			for at := 3 * second; at < 20*second; at += 5 * second {
				s.after(at, func() { s.backend.pausedUntil = s.time + pause })
			}
			return s.stream(s.logBetween(20, 500), 0, 20*second, func(i int) call { return page(i, "GET /*", s.around(work, 0.4)) })
		})
	})
}

func TestErrorsAreNotOverload(t *testing.T) {
	eachSeed(t, 5, func(t *testing.T, seed uint64) {
		s := newSim(seed, 1)
		share, work := s.logBetween(0.05, 0.95), scale(ms, s.logBetween(10, 1000))
		quickness := s.logBetween(0.01, 1)
		results := s.stream(300, 0, 20*second, func(i int) call {
			c := page(i, "GET /*", s.around(work, 0.4))
			if s.time > 3*second && s.Float64() < share {
				c.status, c.work = 503, scale(c.work, quickness)
			}
			return c
		})
		s.run()
		t.Logf("%.2f fail, pages of %v: p99 %v", share, work, results.percentile(99))
		assert.Zero(t, s.nodes[0].Status().Shed)
		assert.Less(t, results.percentile(90), 4*work)
	})
}

func TestOriginThatHangs(t *testing.T) {
	for _, c := range []struct {
		at    time.Duration
		bound int
	}{{0, minCeiling}, {3 * second, 150}} {
		s := newSim(1, 1)
		s.timeout = time.Hour
		s.after(c.at, func() { s.backend.hung = true })
		s.stream(200, 0, 40*second, func(i int) call { return page(i, "GET /*", 100*ms) })
		s.run()
		assert.LessOrEqual(t, s.peak, c.bound)
		assert.Len(t, s.changes, 2)
	}
}

func TestOriginThatRecoversFromAHang(t *testing.T) {
	for _, timeout := range []time.Duration{5 * second, time.Hour} {
		s := newSim(1, 1)
		s.timeout = timeout
		s.after(3*second, func() { s.backend.hung = true })
		s.after(13*second, func() { s.backend.hung = false })
		results := s.stream(200, 0, 40*second, func(i int) call { return page(i, "GET /*", 100*ms) })
		s.run()
		assert.Equal(t, 1.0, results.since(28*second).within(second))
	}
}

func TestOverloadThatGrowsSlowly(t *testing.T) {
	eachSeed(t, 2, func(t *testing.T, seed uint64) {
		s := newSim(seed, 1)
		s.backend.workers = 8
		visitors := s.stream(20, 0, 120*second, func(i int) call { return page(i, "GET /*", s.around(100*ms, 0.3)) })
		for step := range time.Duration(60) {
			s.stream(40+float64(step), 2*step*second, 2*(step+1)*second, func(i int) call { return page(i, "GET / ?s", s.around(100*ms, 0.3)) })
		}
		s.run()
		assert.GreaterOrEqual(t, visitors.within(second), 0.98)
	})
}

// Usual times must not creep up as the nodes take each other's load for slowness.
func TestLongFloodOnThreeNodes(t *testing.T) {
	eachSeed(t, 1, func(t *testing.T, seed uint64) {
		s := newSim(seed, 3)
		s.backend.workers = 8
		visitors := s.stream(24, 0, 300*second, func(i int) call { return page(i, "GET /*", s.between(50*ms, 150*ms)) })
		s.stream(120, 4*second, 300*second, func(i int) call { return page(i, "GET / ?s", s.between(50*ms, 150*ms)) })
		s.run()
		t.Logf("median %v", visitors.since(240*second).percentile(50))
		assert.GreaterOrEqual(t, visitors.since(240*second).within(second), 0.95)
	})
}

func aside(shape traffic.Shape, work time.Duration) func(int) call {
	return func(i int) call {
		c := page(i, shape, work)
		c.aside = true
		return c
	}
}

func TestRoutesThatNeedNoWorker(t *testing.T) {
	eachSeed(t, 3, func(t *testing.T, seed uint64) {
		s := newSim(seed, 1)
		s.backend.workers, s.timeout = 6, 20*second
		files := s.stream(100, 0, 30*second, aside("GET /assets/*.css", ms))
		polls := s.stream(10, 0, 30*second, aside("GET /poll/*", 12*second))
		visitors := s.stream(10, 0, 30*second, func(i int) call { return page(i, "GET /*", s.around(100*ms, 0.3)) })
		s.stream(300, 4*second, 30*second, func(i int) call { return page(i, "GET / ?s", s.around(100*ms, 0.3)) })
		busy := s.backend.watch(9*second, 30*second)
		s.run()
		t.Logf("files p99 %v, polls failed %d, visitors %.3f, busy %.3f", files.percentile(99), polls.failed(), visitors.since(9*second).within(second), *busy)
		assert.Less(t, files.percentile(99), 50*ms)
		assert.Zero(t, polls.failed())
		assert.GreaterOrEqual(t, visitors.since(9*second).within(second), 0.95)
		assert.GreaterOrEqual(t, *busy, 0.85)
	})
}

// Quick files pass slow pages, which must not make those look like long polls.
func TestSlowPagesBesideQuickFiles(t *testing.T) {
	for _, work := range []time.Duration{600 * ms, 1500 * ms, 4 * second} {
		for _, filesPerSecond := range []float64{10, 100} {
			t.Run(fmt.Sprint(work, " beside ", filesPerSecond), func(t *testing.T) {
				eachSeed(t, 1, func(t *testing.T, seed uint64) {
					s, start, end := newSim(seed, 1), 10*work, 70*work
					s.backend.workers, s.timeout = 30, 15*work
					capacity := 30 / work.Seconds()
					files := s.stream(filesPerSecond, 0, end, aside("GET /assets/*.css", ms))
					visitors := s.stream(capacity/5, 0, end, func(i int) call { return page(i, "GET /*", s.around(work, 0.3)) })
					s.stream(4*capacity, start, end, func(i int) call { return page(i, "GET / ?s", s.around(work, 0.3)) })
					s.run()
					assert.GreaterOrEqual(t, visitors.since(40*work).within(5*work), 0.95)
					assert.Less(t, files.percentile(99), 50*ms)
				})
			})
		}
	}
}

func TestOneStuckRouteHoldsUpNoOther(t *testing.T) {
	eachSeed(t, 3, func(t *testing.T, seed uint64) {
		harmless(t, seed, 0.2, func(s *sim) *outcomes {
			s.stream(50, 0, 20*second, func(i int) call {
				if s.time > 4*second {
					return page(i, "GET /api/*", math.MaxInt32*ms)
				}
				return page(i, "GET /api/*", 50*ms)
			})
			return s.stream(100, 0, 20*second, func(i int) call { return page(i, "GET /*", s.around(100*ms, 0.3)) })
		})
	})
}
