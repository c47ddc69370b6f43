package limit

import (
	"container/heap"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

var (
	seeds = flag.Int("seeds", 0, "run each simulation with this many seeds, instead of its usual few")
	trace = flag.Bool("trace", false, "print the state of each simulation as it runs")
)

const (
	ms     = time.Millisecond
	second = time.Second
)

// sim is a discrete-event simulation of clients, nodes with the real limit, and an
// origin. A seed decides everything in it.
type sim struct {
	*rand.Rand
	time   time.Duration
	events events
	serial int

	nodes    []*Origin
	changes  []Status
	backend  *backend
	patience time.Duration // queue_timeout
	timeout  time.Duration // when clients give up
	peak     int           // the most requests in flight at one node
}

// eachSeed runs a test in a few simulations.
func eachSeed(t *testing.T, usual int, test func(t *testing.T, seed uint64)) {
	if *seeds > 0 {
		usual = *seeds
	}
	for seed := range uint64(usual) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { test(t, seed) })
	}
}

func newSim(seed uint64, nodes int) *sim {
	s := &sim{Rand: rand.New(rand.NewPCG(seed, 1)), patience: 10 * second, timeout: 5 * second}
	s.backend = &backend{sim: s, workers: math.MaxInt}
	for range nodes {
		o := NewAdaptive("origin", func(status Status) { s.changes = append(s.changes, status) })
		o.clock = s
		s.nodes = append(s.nodes, o)
	}
	return s
}

// unlimited takes the limit away, for comparison.
func (s *sim) unlimited() *sim {
	for _, o := range s.nodes {
		o.adaptive = false
	}
	return s
}

type event struct {
	at     time.Duration
	serial int
	run    func()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func (s *sim) now() time.Duration { return s.time }

func (s *sim) after(d time.Duration, f func()) {
	s.serial++
	heap.Push(&s.events, &event{s.time + d, s.serial, f})
}

// run goes on until nothing is left to happen, which also shows that timers stop.
func (s *sim) run() {
	for printAt := time.Duration(0); len(s.events) > 0; {
		e := heap.Pop(&s.events).(*event)
		s.time = e.at
		e.run()
		if *trace && s.time >= printAt {
			printAt = s.time + 250*ms
			s.print()
		}
	}
}

func (s *sim) print() {
	fmt.Printf("%7.2fs at origin %4d", s.time.Seconds(), s.backend.present())
	for _, o := range s.nodes {
		if c := o.control; c != nil {
			fmt.Printf(" | phase %d limit %5.1f used %3d queued %4d slowdown %.2f usual %v",
				c.phase, c.limit, c.used, o.queue.length, math.Exp(c.round.slowdown), c.typical.usual.Round(ms))
		}
	}
	fmt.Println()
}

func (s *sim) between(low, high time.Duration) time.Duration {
	return low + time.Duration(s.Int64N(int64(high-low)+1))
}

// logBetween draws a number of any magnitude in a range.
func (s *sim) logBetween(low, high float64) float64 { return low * math.Pow(high/low, s.Float64()) }

// around draws a log-normal time with the given mean.
func (s *sim) around(mean time.Duration, sigma float64) time.Duration {
	return scale(mean, math.Exp(sigma*s.NormFloat64()-sigma*sigma/2))
}

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

func address(network, host int) traffic.Address {
	return traffic.Address(netip.AddrFrom4([4]byte{byte(network), byte(host >> 16), byte(host >> 8), byte(host)}).String())
}

// call is a simulated request.
type call struct {
	Request
	work    time.Duration
	status  int           // 200 if 0
	timeout time.Duration // the simulation's if 0
	aside   bool          // it needs no worker, like a long poll or a static file
}

// outcome is what a client saw. Its status is 0 if it gave up, and shed if refused.
type outcome struct {
	began, took time.Duration
	status      int
}

const shed = -1

type outcomes []outcome

// stream sends requests at random moments, whether or not earlier ones are done.
func (s *sim) stream(perSecond float64, from, to time.Duration, next func(i int) call) *outcomes {
	results := &outcomes{}
	s.poisson(perSecond, from, to, func(i int) { s.ask(next(i), results.add) })
	return results
}

func (s *sim) poisson(perSecond float64, from, to time.Duration, arrive func(i int)) {
	var i int
	var next func()
	gap := func() time.Duration { return scale(second, s.ExpFloat64()/perSecond) }
	next = func() {
		if s.time < to {
			arrive(i)
			i++
			s.after(gap(), next)
		}
	}
	s.after(from+gap(), next)
}

// closedLoop has each client send a request when its last is done.
func (s *sim) closedLoop(clients int, until time.Duration, next func(client int) call) *outcomes {
	results := &outcomes{}
	for client := range clients {
		var again func()
		again = func() {
			s.ask(next(client), func(o outcome) {
				results.add(o)
				if s.time < until {
					s.after(0, again)
				}
			})
		}
		s.after(0, again)
	}
	return results
}

// nodeFor is a balancer that keeps each address on one node.
func (s *sim) nodeFor(from traffic.Address) *Origin {
	return s.nodes[int(from.Client().Addr().As4()[3])%len(s.nodes)]
}

// ask does for one request what Acquire and its caller do.
func (s *sim) ask(c call, done func(outcome)) {
	o, began, over := s.nodeFor(c.From), s.time, false
	c.Patience = s.patience
	p := &Permit{origin: o, Request: c.Request}
	end := func(status int) {
		if !over {
			over = true
			done(outcome{began, s.time - began, status})
		}
	}
	proceed := func() {
		if p.state != sent {
			end(shed)
			return
		}
		s.peak = max(s.peak, o.inFlight)
		s.backend.receive(c, func(status int) {
			p.Answered(status)
			p.Release()
			end(status)
		})
	}
	o.arrive(p)
	if p.state == queued {
		p.waiting.wake = func() { s.after(0, proceed) }
		s.after(c.Patience, func() { o.stopWaiting(p) })
	} else {
		proceed()
	}
	if c.timeout == 0 {
		c.timeout = s.timeout
	}
	s.after(c.timeout, func() {
		if p.state == queued {
			o.withdraw(p)
		} else if !over {
			p.Abandon()
			p.Release()
		}
		end(0)
	})
}

// cached puts a cache with a lock in front of the limit. A fetch outlives its clients.
func (s *sim) cached(results *outcomes) func(c call) {
	type page struct {
		stored  bool
		count   atomic.Int32
		waiting []time.Duration
	}
	pages := map[uint64]*page{}
	return func(c call) {
		p := pages[c.URL]
		if p == nil {
			p = &page{}
			pages[c.URL] = p
			c.Waiters, c.timeout = &p.count, time.Minute
			s.after(0, func() {
				s.ask(c, func(o outcome) {
					for _, began := range p.waiting {
						results.add(outcome{began, s.time - began, o.status})
					}
					p.stored = true
					if o.status != 200 {
						delete(pages, c.URL)
					}
				})
			})
		}
		if p.stored {
			results.add(outcome{s.time, 0, 200})
			return
		}
		p.count.Add(1)
		p.waiting = append(p.waiting, s.time)
	}
}

func (os *outcomes) add(o outcome) { *os = append(*os, o) }

func (os *outcomes) since(from time.Duration) *outcomes {
	return new(slices.DeleteFunc(slices.Clone(*os), func(o outcome) bool { return o.began < from }))
}

// within is the share that were served in the given time.
func (os *outcomes) within(d time.Duration) float64 {
	var n float64
	for _, o := range *os {
		if o.status == 200 && o.took <= d {
			n++
		}
	}
	return n / float64(len(*os))
}

func (os *outcomes) failed() (n int) {
	for _, o := range *os {
		if o.status != 200 {
			n++
		}
	}
	return n
}

func (os *outcomes) percentile(p int) time.Duration {
	times := make([]time.Duration, len(*os))
	for i, o := range *os {
		times[i] = o.took
	}
	slices.Sort(times)
	return times[(len(times)-1)*p/100]
}
