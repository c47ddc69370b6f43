package fetch

import (
	"errors"

	"github.com/breakwater-cache/breakwater/internal/spool"
)

// phase is how far a fetch has come:
//
//	reserved -> leasing -> queued -> sent -> buffering -> storing -> done
//	                                    \        |
//	                                     streaming -> done
//
// It can also end in any phase.
type phase uint8

const (
	reserved  phase = iota // it holds the key's lock, and has not been started
	leasing                // it waits for the fleet's lock
	queued                 // it waits for a permit
	sent                   // it waits for the response's header
	buffering              // it keeps the body, which comes at the origin's pace
	storing                // the whole body is being made into an entry
	streaming              // the body is sliced or not kept, and flows at its readers' pace
	done
)

type event uint8

const (
	started event = iota
	leased
	admitted
	keptBody
	gotBody
	relayedBody
	ended
	eventCount
)

// transitions has the phase that each event leads to. No event leads to
// reserved, so that stands for an event that comes too late.
var transitions = [done + 1][eventCount]phase{
	reserved:  {started: leasing, ended: done},
	leasing:   {leased: queued, ended: done},
	queued:    {admitted: sent, ended: done},
	sent:      {keptBody: buffering, relayedBody: streaming, ended: done},
	buffering: {gotBody: storing, relayedBody: streaming, ended: done},
	storing:   {ended: done},
	streaming: {ended: done},
}

// advance is the only place that changes the phase. It reports whether the event
// applied. The caller holds f.mu.
func (f *Fetch) advance(e event) bool {
	next := transitions[f.phase][e]
	if next == reserved {
		return false
	}
	previous := f.phase
	f.phase = next
	switch next {
	case sent:
		f.Touch()
		f.review()
	case buffering:
		f.clock.headAt = f.age()
		f.review()
	case storing:
		f.progress.Store(notWaiting)
	case streaming:
		f.settle(previous)
		if f.held.body != nil {
			f.held.body.Release()
		}
		f.publish(previous)
	case done:
		// The store comes before the clients, so that whoever has had the whole
		// response can count on a hit.
		f.settle(previous)
		f.completeBody()
		f.publish(previous)
	case reserved, leasing, queued:
	}
	return true
}

// step is advance for a caller that does not hold f.mu.
func (f *Fetch) step(e event) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.advance(e)
}

// stop is end for a caller that does not hold f.mu.
func (f *Fetch) stop(r Response) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end(r)
}

// end finishes the fetch early, with r in place of the origin's response.
func (f *Fetch) end(r Response) {
	if f.phase == done {
		return
	}
	if f.phase == sent {
		f.safely(f.held.permit.Abandon)
	}
	if f.held.body != nil {
		cause := errors.Join(errUnwanted, r.Err)
		if r.Share == LookAgain {
			// A client that joins at this moment cannot open the body, and starts over.
			cause = spool.ErrDeserted
		}
		f.held.body.Close(cause)
		f.held.body = nil
	}
	if f.held.run != nil {
		f.held.run.End(errors.Join(errUnwanted, r.Err))
	} else { // readers may still ask Whole for a run's head
		f.response = r
	}
	f.advance(ended)
	if f.job.Cancel != nil {
		f.job.Cancel()
	}
}
