package limit

import "time"

// state is how far a request has come.
type state uint8

const (
	arriving state = iota
	queued
	sent
	answered // or abandoned; it may still hold a fixed place
	finished
)

// Permit is a request's place at the origin. Its methods may be called on one that was
// never acquired, from any goroutine, and more than once.
type Permit struct {
	Request
	origin *Origin
	shape  *shape

	// The origin's lock guards the rest.
	waiting *waiting // nil unless it is queued
	sentAt  time.Duration
	flight  flight
	state   state
}

// Answered reports that the response's headers have arrived, or with status 0
// that the connection failed or timed out. It frees the Cap and an adaptive place.
func (p *Permit) Answered(status int) {
	p.advance(answered, func(o *Origin, now time.Duration) {
		if o.control != nil {
			o.control.answered(p, status, now)
		}
		if o.crowd != nil || now-o.history.recordedAt >= learnEvery {
			o.history.recordedAt = now
			o.history.record(p, status, o.crowd != nil)
		}
	})
}

// Abandon reports that the request was cancelled before its answer. The origin may
// still be working on it, so an adaptive place is freed only when it should be done.
func (p *Permit) Abandon() {
	p.advance(answered, func(o *Origin, now time.Duration) {
		if o.control != nil {
			o.control.abandoned(p, now)
		}
	})
}

// Release frees whatever the request still holds, apart from the adaptive place
// that Abandon left to the origin.
func (p *Permit) Release() {
	p.advance(finished, func(o *Origin, _ time.Duration) {
		if o.control != nil {
			o.control.remove(p)
		}
	})
}

// advance moves a request on to a later state. It calls ended if the request was
// waiting for the origin until now.
func (p *Permit) advance(to state, ended func(o *Origin, now time.Duration)) {
	o := p.origin
	if o == nil {
		return
	}
	o.mu.Lock()
	from := p.state
	if from >= to || from == answered && o.adaptive {
		o.mu.Unlock()
		return
	}
	now := o.clock.now()
	p.state = to
	if o.adaptive || to == finished {
		o.inFlight--
	}
	if from == sent {
		ended(o, now)
	}
	if from == sent && p.Cap != nil {
		// The Cap may call any origin, and that must see both places free.
		p.Cap.free()
		o.mu.Unlock()
		p.Cap.offer()
		o.mu.Lock()
		now = o.clock.now()
	}
	o.dispatch(now)
	o.mu.Unlock()
}

// wake tells a queued request that it has been sent or shed.
func (p *Permit) wake() {
	if p.waiting != nil && p.waiting.wake != nil {
		p.waiting.wake()
	}
	p.waiting = nil
}
