package slice

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// maxSpan bounds one range request after a seek. Each costs its readers a round trip.
const maxSpan = 256 * Size

var errUnshareable = errors.New("the origin's reply cannot be cut into shared slices")

// startRun fetches the slices that a reader wants next. The more it has read, the
// more are asked for, so that a seek costs little. It returns nil if there is no
// memory for a run. The caller holds the file's lock.
func (r *Reader) startRun() *Run {
	start := alignDown(r.wanted.Start)
	span := min(max(alignUp(r.wanted.Start-r.sent.Start), 2*Size), maxSpan)
	if r.sent.Start == 0 { // one request lets a download outlast its link, or a new file at the origin
		span = r.head.Length
	}
	ctx, cancel := context.WithCancel(context.Background())
	run := r.slices.newRun(r.head, Source{Span: Span{start, min(start+span, alignUp(r.wanted.End), r.head.Length)}, Cancel: cancel})
	if run == nil {
		cancel()
		return nil
	}
	run.enter()
	go func() {
		defer cancel()
		run.End(run.fill(ctx, r.origin))
	}()
	return run
}

func (run *Run) fill(ctx context.Context, origin Origin) error {
	var stored bool
	run.ticket, stored = run.claim(run.source.Start, run.slices.Settings.LockAge)
	if stored {
		return errStored
	}
	run.touch(false)
	reply, err := ask(ctx, origin, &run.head.Meta, run.source.Span)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	part, err := reply.part(&run.head.Meta, run.head.Length, run.source.Start)
	if err == nil && (!reply.Shareable || part.Start != run.source.Start || part.End < min(part.Start+Size, run.source.End)) {
		err = errUnshareable
	}
	if err != nil {
		run.slices.drop(run.head, errors.Is(err, errChanged))
		return err
	}
	run.touch(true)
	_, err = io.Copy(run, io.LimitReader(reply.Body, run.source.End-run.source.Start))
	return err
}

func (run *Run) touch(answered bool) {
	run.file.mu.Lock()
	defer run.file.mu.Unlock()
	run.answered, run.progress = answered, time.Now()
}

// claim begins the fetch of the slice that has an offset, and waits up to patience
// for the fleet's lease on it. It reports whether the slice is stored already.
func (run *Run) claim(offset int64, patience time.Duration) (_ store.Ticket, stored bool) {
	s, ctx := run.slices, context.Background()
	ticket := s.Cache.Begin(keyOf(run.head, offset))
	if s.DiskOnly(run.head.Length) { // no other node could get the slice from this one
		return ticket, run.resumable && s.get(ctx, run.head, offset) != nil
	}
	// After an error, another node may be fetching too. Whichever is behind stops
	// at its next slice.
	found, _ := ticket.Lock(ctx, store.Claim{Selector: noVariant, Age: s.Settings.LockAge, Timeout: patience, Idle: func() time.Duration {
		run.file.mu.Lock()
		defer run.file.mu.Unlock()
		return run.idle()
	}})
	return ticket, found != nil
}

// finishPiece stores a full piece. If the next is due, it takes that one's lease
// first, or a node that waits for this slice would get there before it.
func (run *Run) finishPiece(p *piece) {
	run.file.mu.Lock()
	goesOn := p.end() < run.source.End && run.due()
	run.progress = time.Time{}
	run.file.mu.Unlock()
	ticket, nextIsStored := run.ticket, false
	run.ticket = nil
	if goesOn {
		run.ticket, nextIsStored = run.claim(p.end(), 0)
	}
	if p.start%Size == 0 && (len(p.data) == Size || p.end() == run.head.Length) {
		run.put(p, ticket)
	}
	ticket.Abort()
	run.touch(true)
	if nextIsStored {
		run.stop(errStored)
	}
}

func (run *Run) put(p *piece, ticket store.Ticket) {
	s := run.slices
	if !run.storing {
		return
	}
	if s.DiskOnly(run.head.Length) && max(p.end(), run.head.Length) > s.Cache.MaxDiskBody() {
		run.outgrow()
	}
	if run.tooLarge && !run.hasSlowerReaders() {
		return
	}
	// The ticket covers the purges since this slice began, and the head those before.
	err := store.ErrPurged
	switch e := s.newSlice(run.head, p, ticket.Position()); {
	case s.Cache.Purged(run.head):
	case e.DiskOnly:
		err = s.Cache.PutSlice(context.Background(), e)
	default:
		err = ticket.Commit(e, nil)
	}
	// A disk that is too slow would otherwise hold up every slice.
	if err != nil && !errors.Is(err, store.ErrSuperseded) {
		run.stopStoring()
	}
}

// outgrow gives up on storing a body that is too large for the disk.
func (run *Run) outgrow() {
	if run.tooLarge {
		return
	}
	run.tooLarge = true
	if !run.resumable {
		run.slices.Cache.Delete(run.head)
	}
	if run.source.TooLarge != nil {
		run.source.TooLarge()
	}
}

// hasSlowerReaders reports whether a client may need a slice from the disk, because
// another sets the pace and the origin cannot send that part again.
func (run *Run) hasSlowerReaders() bool {
	run.file.mu.Lock()
	defer run.file.mu.Unlock()
	return !run.resumable && len(run.file.readers)+run.pins > 1
}

// stopStoring also drops the head of a body that can never become whole.
func (run *Run) stopStoring() {
	if run.storing && !run.resumable {
		run.slices.Cache.Delete(run.head)
	}
	run.storing = false
}

// complete handles the end of a response that the origin sent without an error.
func (run *Run) complete() error {
	run.file.mu.Lock()
	err, pieces := run.err, run.pieces
	run.progress = time.Time{}
	run.file.mu.Unlock()
	switch {
	case err != nil:
		return err
	case run.source.End == unknownEnd && run.position%Size != 0:
		run.put(pieces[len(pieces)-1], run.ticket)
	case run.source.End != unknownEnd && run.position < run.source.End:
		return io.ErrUnexpectedEOF
	}
	if run.storing && !run.tooLarge && !run.resumable {
		run.slices.putWhole(run.head, run.position)
	}
	return nil
}
