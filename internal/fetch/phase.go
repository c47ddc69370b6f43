package fetch

import (
	"errors"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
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
	streaming              // the body is not kept, and flows at its readers' pace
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
	case streaming:
		f.settle(previous)
		f.held.body.Release()
		f.publish(previous)
	case done:
		// The store comes before the clients, so that whoever has had the whole
		// response can count on a hit.
		f.settle(previous)
		if f.held.body != nil {
			f.held.body.Close(nil)
		}
		f.publish(previous)
	case reserved, leasing, queued, storing:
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
		f.held.permit.Abandon()
	}
	if f.held.body != nil {
		f.held.body.Close(errors.Join(errUnwanted, r.Err))
		f.held.body = nil
	}
	f.response = r
	f.advance(ended)
	if f.job.Cancel != nil {
		f.job.Cancel()
	}
}

// settle brings the store up to date, and gives back the permit, the slot and
// the locks. A fetch that is streaming has done so already.
func (f *Fetch) settle(previous phase) {
	if previous == streaming {
		return
	}
	f.clock.stop()
	f.progress.Store(notWaiting)
	if f.held.permit != nil {
		f.held.permit.Release()
	}
	if f.held.slot {
		f.job.Unawaited.release()
	}
	if previous != reserved {
		f.commit()
		f.job.Origin.Settled(&f.response)
	}
	close(f.settled)
	f.flight.unlockIfWon(f)
}

func (f *Fetch) commit() {
	r, stale := &f.response, f.job.Stale
	var put, outdated *store.Entry
	switch r.Store {
	case Put:
		put = r.Entry
		if stale != nil && stale.Status != put.Status {
			outdated = stale
		}
	case Mark:
		put, outdated = f.job.Judge.HitForMiss(r.Reason), stale
	case DropOld:
		outdated = stale
	case KeepOld:
		if stale != nil && r.Failure != 0 {
			stale.NoteFailure(r.Failure)
		}
	}
	switch err := f.job.Ticket.Commit(put, outdated); {
	case errors.Is(err, store.ErrPurged):
		r.Decline(KeepOld, outcome.Purged)
	case errors.Is(err, store.ErrSuperseded):
		r.Decline(KeepOld, outcome.Superseded)
	case err != nil:
		r.Decline(KeepOld, outcome.Memory)
	}
}

// publish hands the clients the response as it stands, the first time that it
// is called.
func (f *Fetch) publish(previous phase) {
	if !isClosed(f.answered) {
		f.answer = f.response
		if f.answer.Entry == nil && f.held.body != nil {
			f.answer.Body = f.held.body
			f.job.Judge.Streamed(&f.answer)
		}
		close(f.answered)
		f.flight.offer(f, previous >= sent)
	}
	f.releaseStart()
}

// releaseStart lets go of the body's first bytes once no client can need them.
func (f *Fetch) releaseStart() {
	if f.held.start == nil || !isClosed(f.answered) {
		return
	}
	forWaiters := f.flight.winner.Load() == f && f.answer.Share == Everyone && f.flight.pending.Load() > 0
	if f.owner != ownerWaiting && !forWaiters {
		f.held.start.Close()
		f.held.start = nil
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
