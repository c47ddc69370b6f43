package fetch

import (
	"errors"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/store"
)

// settle brings the store up to date, and gives back the permit, the slot and
// the locks. A fetch that is streaming has done so already.
func (f *Fetch) settle(previous phase) {
	if previous == streaming {
		return
	}
	f.clock.stop()
	f.progress.Store(notWaiting)
	if f.held.permit != nil {
		f.safely(f.held.permit.Release)
	}
	if f.held.slot {
		f.job.Unawaited.slow.release()
	}
	if f.held.paused {
		f.job.Unawaited.paused.release()
	}
	if previous != reserved {
		f.endTicket()
	}
	close(f.settled)
	f.flight.unlockIfWon(f)
}

// endTicket applies the response to the store, and tells the origin of it.
func (f *Fetch) endTicket() {
	committed := f.safely(f.commit)
	if !committed {
		f.response.Decline(KeepOld, outcome.Incomplete)
		f.safely(f.job.Ticket.Abort)
	}
	f.safely(func() { f.job.Origin.Settled(&f.response) })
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

// completeBody lets the body's readers reach its end.
func (f *Fetch) completeBody() {
	if f.held.body == nil {
		return
	}
	if f.answer.Body != nil && f.response.Stored() {
		f.held.body.StoredAs(f.response.Entry)
	}
	f.held.body.Close(nil)
}

// publish hands the clients the response as it stands, the first time that it
// is called.
func (f *Fetch) publish(previous phase) {
	if !isClosed(f.answered) {
		f.answer = f.response
		if f.answer.Entry == nil && f.held.body != nil {
			f.answer.Body = f.held.body
			described := f.safely(func() { f.job.Judge.Streamed(&f.answer) })
			if !described {
				f.answer = broken()
			}
		}
		close(f.answered)
		f.flight.offer(f, previous >= sent)
	}
	f.releaseStart()
}

func (f *Fetch) keepStart(pin *slice.Pin) {
	if pin != nil {
		f.held.start = pin
	}
}

// releaseStart lets go of the body's first bytes once no client can need them.
func (f *Fetch) releaseStart() {
	if f.held.start == nil || !isClosed(f.answered) {
		return
	}
	forWaiters := f.flight.winner.Load() == f && f.answer.Share == Everyone && f.flight.pending.Load() > 0
	if f.answer.Body == nil && f.answer.Pin == nil || f.owner != ownerWaiting && !forWaiters {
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
