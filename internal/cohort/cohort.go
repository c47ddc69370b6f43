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
	// maxGap is the longest time between reviews on a saturated server. It is less than
	// Go's time slice, so that requests do not yield to long work such as compression.
	maxGap = 8 * time.Millisecond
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

// review tries one yield on a busy server. If others were waiting, the next steps yield
// too, for long enough that one unlucky review does not end it.
func (p *pacer) review(n uint64) {
	if p.procs() > maxProcs {
		p.off.Store(true)
		return
	}
	now := int64(time.Since(p.epoch))
	if gap := now - p.reviewedAt.Swap(now); gap > int64(maxGap) {
		p.yieldUntil.Store(0)
		return
	}
	p.yield()
	if after := p.steps.Load(); after-n >= minCohort {
		p.yieldUntil.Store(after + 3*reviewEvery)
	}
}
