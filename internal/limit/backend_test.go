package limit

import (
	"cmp"
	"container/heap"
	"math"
	"time"
)

// manner is what a simulated origin does with more requests than it has workers.
type manner int

const (
	queues   manner = iota // first come, first served
	thrashes               // it takes them all, and each takes longer
	refuses                // with 503
	shares                 // it takes them all, and they share its processors
)

func (m manner) String() string { return [...]string{"queues", "thrashes", "refuses", "shares"}[m] }

// backend is a simulated origin. It finishes requests whose clients have left.
type backend struct {
	sim         *sim
	manner      manner
	workers     int
	slowness    float64       // multiplies all work; 1 if 0
	pausedUntil time.Duration // it answers nothing before this
	hung        bool

	working int
	backlog []func()
	busy    time.Duration // the sum of its workers' time
	busyAt  time.Duration

	// These are for one that shares.
	jobs     events        // each is at the progress at which it is done
	progress time.Duration // the work that each job would have had since the start
	plans    int
}

func (b *backend) present() int { return b.working + len(b.backlog) }

func (b *backend) receive(c call, answer func(status int)) {
	status := cmp.Or(c.status, 200)
	start := func() {
		b.addWorking(1)
		work := scale(c.work, cmp.Or(b.slowness, 1))
		if b.manner == thrashes && b.working > b.workers {
			work = scale(work, math.Pow(float64(b.working)/float64(b.workers), 1.5))
		}
		b.finishAfter(work, func() {
			b.addWorking(-1)
			b.startBacklog()
			answer(status)
		})
	}
	switch {
	case b.hung:
	case c.aside:
		b.finishAfter(c.work, func() { answer(status) })
	case b.manner == shares:
		b.share(scale(c.work, cmp.Or(b.slowness, 1)), func() { answer(status) })
	case b.working < b.workers || b.manner == thrashes:
		start()
	case b.manner == refuses:
		b.sim.after(min(c.work/20, ms), func() { answer(503) })
	default:
		b.backlog = append(b.backlog, start)
	}
}

func (b *backend) finishAfter(d time.Duration, finish func()) {
	b.sim.after(d, func() {
		if b.sim.time < b.pausedUntil {
			b.finishAfter(b.pausedUntil-b.sim.time, finish)
		} else {
			finish()
		}
	})
}

func (b *backend) share(work time.Duration, finish func()) {
	b.addWorking(1)
	heap.Push(&b.jobs, &event{at: b.progress + work, run: finish})
	b.planNextFinish()
}

func (b *backend) planNextFinish() {
	b.plans++
	if len(b.jobs) == 0 {
		return
	}
	plan := b.plans
	b.sim.after(scale(max(b.jobs[0].at-b.progress, 0), 1/b.speed()), func() {
		if plan == b.plans {
			b.addWorking(-1)
			job := heap.Pop(&b.jobs).(*event)
			b.planNextFinish()
			job.run()
		}
	})
}

func (b *backend) speed() float64 { return min(float64(b.workers)/float64(max(b.working, 1)), 1) }

func (b *backend) startBacklog() {
	for len(b.backlog) > 0 && b.working < b.workers {
		start := b.backlog[0]
		b.backlog = b.backlog[1:]
		start()
	}
}

func (b *backend) addWorking(n int) {
	b.progress += scale(b.sim.time-b.busyAt, b.speed())
	b.busy += time.Duration(min(b.working, b.workers)) * (b.sim.time - b.busyAt)
	b.working, b.busyAt = b.working+n, b.sim.time
}

// watch returns where the share of the time that the workers were busy will be put.
func (b *backend) watch(from, to time.Duration) *float64 {
	var share float64
	var before time.Duration
	b.sim.after(from, func() {
		b.addWorking(0)
		before = b.busy
	})
	b.sim.after(to, func() {
		b.addWorking(0)
		share = float64(b.busy-before) / float64(to-from) / float64(b.workers)
	})
	return &share
}
