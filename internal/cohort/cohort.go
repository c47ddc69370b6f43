// Package cohort lets the requests of a saturated server take each step together.
//
// Go runs a goroutine until it blocks, so one request goes from parsing to the socket
// before the next begins. That is more code than the processor's caches and branch
// predictor hold, and every request finds them cold. If each yields between steps, the
// requests that are ready run the same code one after another.
package cohort

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// reviewEvery is a prime, so that reviews fall on every step of a request in turn.
	reviewEvery = 61
	// tooLong is for a yield, and for the time between reviews. It is less than Go's time
	// slice, all of which a request would lose each time to work such as compression.
	tooLong = 8 * time.Millisecond
	// maxDoublings bounds the rest after slow yields, at 64 reviews.
	maxDoublings = 6
	// minCohort is how many steps others must take during a yield for it to pay.
	minCohort = 8
	// maxProcs leaves large machines out. Each yield takes the scheduler's one lock.
	maxProcs = 4
)

// pacer decides which steps yield.
type pacer struct {
	yield func()
	procs func() int
	epoch time.Time

	off        atomic.Bool
	steps      atomic.Uint64
	yieldUntil atomic.Uint64 // a number of steps
	restUntil  atomic.Uint64 // likewise; no review yields before it
	slowYields atomic.Uint64 // since one last paid
	reviewedAt atomic.Int64  // since epoch
}

var process = pacer{yield: runtime.Gosched, procs: func() int { return runtime.GOMAXPROCS(0) }, epoch: time.Now()}

// Step marks the start of a step in a request's work. While many requests are waiting
// for the processor, it lets them catch up. The caller must hold no mutex.
func Step() { process.step() }

func (p *pacer) step() {
	if p.off.Load() {
		return
	}
	if n := p.steps.Add(1); n%reviewEvery == 0 {
		p.review(n)
	} else if n < p.yieldUntil.Load() {
		p.yield()
	}
}

// review tries one yield on a busy server. If others were waiting, and were quick, the
// next steps yield too, for long enough that one unlucky review does not end it.
func (p *pacer) review(n uint64) {
	if p.procs() > maxProcs {
		p.off.Store(true)
		return
	}
	began := time.Since(p.epoch)
	if gap := began - time.Duration(p.reviewedAt.Swap(int64(began))); gap > tooLong || n < p.restUntil.Load() {
		p.yieldUntil.Store(0)
		return
	}
	p.yield()
	switch after := p.steps.Load(); {
	case time.Since(p.epoch)-began > tooLong:
		// Even the trials would show in the slowest requests, so they become rare.
		p.yieldUntil.Store(0)
		p.restUntil.Store(after + reviewEvery<<min(p.slowYields.Add(1)-1, maxDoublings))
	case after-n >= minCohort:
		p.yieldUntil.Store(after + 3*reviewEvery)
		p.slowYields.Store(0)
	}
}
