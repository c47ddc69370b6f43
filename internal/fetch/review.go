package fetch

import (
	"math"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// clock has a fetch's one timer, and the times that its deadlines count from.
// Times are since the fetch was created.
type clock struct {
	timer  *time.Timer
	next   time.Duration // the earliest deadline that a review has yet to meet
	headAt time.Duration
	slotAt time.Duration
}

const never = time.Duration(math.MaxInt64)

func (f *Fetch) age() time.Duration { return time.Since(f.created) }

func (c *clock) stop() {
	if c.timer != nil {
		c.timer.Stop()
	}
}

// due reports whether a deadline has passed. If not, it has the fetch reviewed then.
func (f *Fetch) due(deadline time.Duration) bool {
	if deadline <= f.age() {
		return true
	}
	f.clock.next = min(f.clock.next, deadline)
	return false
}

// reviewNow is review for a caller that does not hold f.mu.
func (f *Fetch) reviewNow() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.review()
}

// review acts on the passing of time and on the coming and going of clients.
func (f *Fetch) review() {
	f.releaseStart()
	if f.phase == reserved || f.phase > buffering {
		return
	}
	f.clock.next = never
	awaited := f.awaited()
	atOrigin := f.phase >= sent
	lastProgress := time.Duration(f.progress.Load())
	switch {
	case f.owner == noOwner && f.flight.servedByOther(f):
		f.end(unwanted(outcome.Superseded))
	case !awaited && !f.job.Background && (!atOrigin || f.phase == sent && f.job.Stale == nil):
		// Nothing says yet that the response can be stored. It may be a long
		// poll, which would take a message that is meant for the client's next.
		f.end(unwanted(outcome.ClientGone))
	case !atOrigin:
	case f.owner == noOwner && f.due(lastProgress+f.job.Timeout):
		f.end(stalled()) // cancelling is not enough, since FastCGI ignores it
	case !awaited && !f.mayGoOnUnawaited(lastProgress):
		f.end(f.givenUp())
	case !awaited && f.phase == buffering && !f.mayPause(lastProgress):
		f.end(crowdedOut())
	case f.phase == buffering && f.response.Length < 0 && f.due(f.clock.headAt+f.job.Timeout):
		f.endless()
	case f.phase == buffering && !isClosed(f.answered) && !f.response.Unproven && f.due(f.clock.headAt+grace(f.response.Length)):
		f.publish(f.phase)
	}
	if f.phase == buffering && isClosed(f.answered) {
		f.reviewLease()
	}
	if f.phase <= buffering && f.clock.next != never {
		f.wakeAt(f.clock.next)
	}
}

// awaited reports whether any client could still use the fetch's response. The
// flight's waiters cannot once it has lost to another fetch, or left the flight.
func (f *Fetch) awaited() bool {
	winner := f.flight.winner.Load()
	forWaiters := winner == f || winner == nil && !isClosed(f.answered)
	return f.owner != noOwner || forWaiters && f.flight.present.Load() > 0
}

func (f *Fetch) wakeAt(deadline time.Duration) {
	if f.clock.timer == nil {
		f.clock.timer = time.AfterFunc(deadline-f.age(), f.reviewNow)
	} else {
		f.clock.timer.Reset(deadline - f.age())
	}
}

// mayGoOnUnawaited lets a background fetch run for as long as it makes progress.
// Any other fetch that nobody waits for needs a slot, and has it for fetch_timeout.
func (f *Fetch) mayGoOnUnawaited(lastProgress time.Duration) bool {
	if !f.held.slot && f.job.Background && !f.due(lastProgress+f.stallsAfter()) {
		return true
	}
	return f.takeSlot() && !f.due(f.clock.slotAt+f.job.Timeout)
}

// briefPause is how long a refresh's body may pause without being counted.
const briefPause = 250 * time.Millisecond

// mayPause bounds the refreshes that wait for the rest of a body. The origin
// limit does not, since it counts a request only until its header has come.
func (f *Fetch) mayPause(lastProgress time.Duration) bool {
	if f.held.slot || f.held.paused || !f.due(lastProgress+briefPause) {
		return true
	}
	f.held.paused = f.job.Unawaited.paused.take()
	return f.held.paused
}

// stallsAfter allows for a page that is always slow.
func (f *Fetch) stallsAfter() time.Duration {
	if stale := f.job.Stale; stale != nil {
		return max(f.job.LockAge, 2*stale.Received.Sub(stale.Began))
	}
	return f.job.LockAge
}

func (f *Fetch) takeSlot() bool {
	if !f.held.slot && f.job.Unawaited.slow.take() {
		f.held.slot, f.clock.slotAt = true, f.age()
	}
	return f.held.slot
}

// mayRun makes a refresh that is likely to hang take its slot before it starts,
// so that pages which hang cannot keep others from being refreshed.
func (f *Fetch) mayRun() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.review() // another fetch may have answered while this one was reserved
	if f.phase == done || f.awaited() {
		return f.phase != done
	}
	likelyToHang := f.takeover
	if f.job.Stale != nil {
		last := f.job.Stale.Failure()
		likelyToHang = likelyToHang || last != nil && last.Condition == rules.Timeout
	}
	if likelyToHang && !f.takeSlot() {
		f.end(f.givenUp())
	}
	return f.phase != done
}

func (f *Fetch) givenUp() Response {
	if f.job.Background {
		return Response{Decision: Decision{Share: LookAgain, Failure: rules.Timeout, Reason: outcome.OriginError}}
	}
	return unwanted(outcome.ClientGone)
}
