// Package limit keeps an overloaded origin serving its visitors. It finds a limit on
// the requests in flight from their latency, and queues the rest so that the modest
// go first. docs/overload.md describes the method.
package limit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// ErrShed means that a request was not given a place at the origin.
var ErrShed = errors.New("the origin is overloaded")

// Request describes a request that is about to go to the origin.
type Request struct {
	From  traffic.Address
	Shape traffic.Shape
	Site  string
	// Patience is how long it may queue. With 0 it does not.
	Patience time.Duration
	// Cap is a further limit that it must keep to. It may be nil.
	Cap *Cap
	// Waiters is how many clients wait on it, its own included, which may change while
	// it queues. It may be nil.
	Waiters *atomic.Int32
	// URL is a hash of its host and URL, or 0.
	URL uint64
	// Background marks a refresh that nobody waits for.
	Background bool
	// Spare marks a second try at a slow fetch. It is refused at once if the origin
	// is overloaded.
	Spare bool
	// Upload marks a body of unknown or large length, so that the time to the
	// response says nothing about the origin.
	Upload bool
}

// tickEvery is how often requests in flight and in the queue are looked over.
const tickEvery = 25 * time.Millisecond

// Origin is the limit and the fair queue of one upstream. Its times are durations
// since its clock's start.
type Origin struct {
	name     string
	onChange func(Status)
	adaptive bool
	fixed    int // 0 is unlimited
	clock    clock

	reporting sync.Mutex // keeps calls of onChange in order

	mu       sync.Mutex
	control  *controller // nil unless adaptive and used
	inFlight int
	queue    queue
	history  history
	crowd    *crowd // nil unless requests have had to wait lately
	overload overload
	shed     shedding
	ticking  bool
	lastWait time.Duration // when a request last could not go at once
}

// clock is time as an Origin sees it, which a simulation replaces.
type clock interface {
	now() time.Duration
	after(time.Duration, func())
}

type wallClock struct{ start time.Time }

// newWallClock counts from a whole multiple of every period between dips, so that
// nodes agree on when those are due.
func newWallClock() wallClock {
	now := time.Now()
	return wallClock{now.Add(-time.Duration(now.UnixNano()) % (dipEvery << 10))}
}

func (c wallClock) now() time.Duration            { return time.Since(c.start) }
func (wallClock) after(d time.Duration, f func()) { time.AfterFunc(d, f) }

// NewAdaptive returns an origin whose limit is found from its latency. onChange,
// which may be nil, is called when an overload begins and when it ends.
func NewAdaptive(name string, onChange func(Status)) *Origin {
	o := NewFixed(name, 0, onChange)
	o.adaptive = true
	return o
}

// NewFixed returns an origin that takes n requests at once, or any number if n is 0.
func NewFixed(name string, n int, onChange func(Status)) *Origin {
	return &Origin{name: name, fixed: n, onChange: onChange, clock: newWallClock(), history: newHistory()}
}

// Acquire waits until a new permit's request may go to the origin. Its error is ErrShed
// or the context's. The caller must release the permit, and may no longer copy it.
func (o *Origin) Acquire(ctx context.Context, p *Permit) error {
	var decided chan struct{}
	o.mu.Lock()
	// Asking walks all of Caddy's contexts, which pays only while places are short.
	if o.crowd != nil && ctx.Err() != nil {
		o.mu.Unlock()
		return ctx.Err()
	}
	p.origin = o
	o.arrive(p)
	state := p.state
	if state == queued {
		decided = make(chan struct{})
		p.waiting.wake = func() { close(decided) }
	}
	o.mu.Unlock()
	if state == queued {
		patience := time.NewTimer(p.Patience)
		defer patience.Stop()
		select {
		case <-decided:
		case <-patience.C:
		case <-ctx.Done():
			o.withdraw(p)
			return ctx.Err()
		}
		state = o.stopWaiting(p)
	}
	if state != sent {
		return ErrShed
	}
	return nil
}

// arrive sends, queues or sheds a request.
func (o *Origin) arrive(p *Permit) {
	now, r := o.clock.now(), &p.Request
	if o.adaptive && o.control == nil {
		o.control = newController()
	}
	p.shape = o.history.shape(r.Shape)
	if o.control != nil {
		o.control.review(now, o.overload.lastHeld)
	}
	o.dispatch(now) // whoever is queued comes first
	room := o.hasRoom(now) || o.control != nil && !r.Spare && o.control.letsPast(p)
	unwelcome := r.Spare && (o.overload.active || o.adaptive && !room)
	admitted := room && !unwelcome && r.Cap.take()
	if admitted {
		if o.crowd != nil {
			o.crowd.count(p, &o.history, now)
		}
		o.send(p, now)
		return
	}
	if !room {
		o.overload.hold(now)
	}
	o.lastWait = now
	o.keepTicking()
	if o.crowd == nil {
		o.crowd = newCrowd()
	}
	standing := o.crowd.count(p, &o.history, now)
	if unwelcome || r.Patience <= 0 {
		o.refuse(p, !room || unwelcome)
		return
	}
	p.state, p.waiting = queued, &waiting{standing: standing, since: now}
	worst := o.queue.add(p, o.crowd, now)
	if worst != nil {
		o.refuse(worst, true)
	}
	o.dispatch(now) // its Cap may have been freed just before it was queued
}

func (o *Origin) hasRoom(now time.Duration) bool {
	if o.control != nil {
		return o.control.hasRoom(now)
	}
	return o.fixed == 0 || o.inFlight < o.fixed
}

// dispatch gives the free places to the best of the queue.
func (o *Origin) dispatch(now time.Duration) {
	if c := o.control; c != nil && c.newlyExempt {
		c.newlyExempt = false
		for _, p := range o.queue.extract(func(p *Permit) bool { return c.exempt(p.shape) }) {
			o.send(p, now)
		}
	}
	for o.queue.length > 0 && o.hasRoom(now) {
		p := o.queue.next()
		if p == nil {
			return
		}
		o.send(p, now)
	}
}

// send gives a place to a request that already has one under its Cap.
func (o *Origin) send(p *Permit, now time.Duration) {
	p.state, p.sentAt = sent, now
	o.inFlight++
	if o.control != nil {
		o.control.sent(p, now)
	}
	p.wake()
}

// refuse sheds a request. One that only did not care to wait for its Cap is not counted.
func (o *Origin) refuse(p *Permit, counted bool) {
	p.state = finished
	if counted {
		o.shed.add(&p.Request)
	}
	p.wake()
}

// stopWaiting sheds a request if it is still queued, and returns its state.
func (o *Origin) stopWaiting(p *Permit) state {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p.state == queued {
		o.queue.remove(p)
		o.refuse(p, true)
	}
	return p.state
}

// withdraw takes back a request whose client left before it was sent.
func (o *Origin) withdraw(p *Permit) {
	o.mu.Lock()
	if p.state == queued {
		o.queue.remove(p)
		p.state = finished
	}
	o.mu.Unlock()
	p.Release()
}

// capFreed is called when a Cap that some of the queue waits for has a place.
func (o *Origin) capFreed() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dispatch(o.clock.now())
}

func (o *Origin) keepTicking() {
	if !o.ticking {
		o.ticking = true
		o.clock.after(tickEvery, o.tick)
	}
}

// tick does what must happen even if no request comes or goes. It runs only from
// when a request has to wait until the origin is calm again.
func (o *Origin) tick() {
	o.reporting.Lock()
	defer o.reporting.Unlock()
	o.mu.Lock()
	now := o.clock.now()
	if o.control != nil {
		o.control.review(now, o.overload.lastHeld)
	}
	o.queue.reorder(o.crowd, now)
	o.dispatch(now)
	if !o.hasRoom(now) && o.queue.waitsForOrigin() {
		o.overload.hold(now)
	}
	changed := o.overload.update(now)
	var status Status
	if changed {
		status = o.status()
		o.shed.past = !o.overload.active
	}
	o.ticking = false
	if o.queue.length > 0 || o.overload.active || now-o.lastWait < pressureGap {
		o.keepTicking()
	} else {
		o.crowd = nil
	}
	o.mu.Unlock()
	if changed && o.onChange != nil {
		o.onChange(status)
	}
}
