package slice

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// Reader is one client's place in a sliced body. It is for one goroutine at a time.
type Reader struct {
	// BeforeWait, if set, is called before a wait for the origin: the moment to flush.
	BeforeWait func() error

	ctx       context.Context
	slices    Store
	head      *store.Entry
	origin    Origin // nil if only what is stored may be read
	file      *file
	resumable bool

	wanted   Span       // what is left to read; changed only under the file's lock
	sent     spool.Sent // since the last seek; only its Start counts if the body is resumable
	begun    bool       // the client's response has begun
	hasGaps  bool       // sent is not all that the client has had
	failures int        // since the last byte

	source    io.ReadCloser // a stored slice or a reply of its own, if it is reading one
	slice     *store.Entry
	sourceEnd int64 // of a stored slice
	hold      store.Hold
	isHeld    bool

	waited, fetched bool
}

// Open returns a reader of a head's body, from the end of what was sent up to end.
// That is -1 for the whole rest. The reader stops when ctx ends.
func (s Store) Open(ctx context.Context, head *store.Entry, origin Origin, sent spool.Sent, end int64) *Reader {
	r := &Reader{ctx: ctx, slices: s, head: head, origin: origin, file: s.openFile(head), sent: sent, resumable: Resumable(&head.Meta, head.Length)}
	if end < 0 {
		end = unknownEnd
	}
	r.file.mu.Lock()
	defer r.file.mu.Unlock()
	r.wanted, r.file.readers[r] = Span{sent.End, end}, struct{}{}
	r.file.readersMoved()
	return r
}

// Waited reports whether the reader has had to wait for the origin, and whether it
// made a request of its own.
func (r *Reader) Waited() (waited, fetched bool) { return r.waited, r.fetched }

// Close gives up the reader's place. It never fails.
func (r *Reader) Close() error {
	r.closeSource()
	r.file.mu.Lock()
	defer r.file.mu.Unlock()
	if _, open := r.file.readers[r]; open {
		delete(r.file.readers, r)
		r.file.readersMoved()
		r.file.release()
	}
	return nil
}

func (r *Reader) Read(p []byte) (int, error) {
	r.begun = true
	for len(p) > 0 {
		if r.wanted.Start >= r.wanted.End {
			return 0, io.EOF
		}
		n, err := r.readAtHand(p[:min(int64(len(p)), r.wanted.End-r.wanted.Start)])
		if n > 0 {
			r.advance(p[:n])
			return n, nil
		} else if err == nil {
			err = r.find()
		}
		if err != nil {
			return 0, err
		}
	}
	return 0, nil
}

// readAtHand reads from the open source or a run. It returns no bytes and no error
// if they have to be looked for.
func (r *Reader) readAtHand(p []byte) (int, error) {
	if r.source == nil {
		r.file.mu.Lock()
		data := r.file.bytesAt(r.wanted.Start)
		r.file.mu.Unlock()
		return copy(p, data), nil // a piece's bytes never change
	}
	private := r.slice == nil
	if private {
		r.flush()
	}
	n, err := r.source.Read(p)
	switch {
	case private && err == io.EOF:
		r.setWanted(Span{r.wanted.Start, r.wanted.Start + int64(n)})
	case err != nil && n == 0:
		r.failures++
		if !private && r.ctx.Err() == nil {
			r.slices.Cache.Delete(r.slice)
		}
	}
	// Without room to hold a slice, the reader lets go of it while its client reads.
	if err != nil || !private && (!r.isHeld || r.wanted.Start+int64(n) == r.sourceEnd) {
		r.closeSource()
	}
	return n, r.ctx.Err()
}

func (r *Reader) advance(read []byte) {
	if !r.resumable {
		r.sent.Add(read)
	}
	r.failures = 0
	r.setWanted(Span{r.wanted.Start + int64(len(read)), r.wanted.End})
}

func (r *Reader) setWanted(next Span) {
	r.file.mu.Lock()
	defer r.file.mu.Unlock()
	sameSlice := next.Start/Size == r.wanted.Start/Size && next.End == r.wanted.End
	r.wanted = next
	if !sameSlice || next.Start == next.End {
		r.file.readersMoved()
	}
}

// Seek implements io.Seeker for a body of known length. The reader then wants all
// the rest.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekEnd: // net/http only wants the length
		return r.head.Length + offset, nil
	case io.SeekCurrent:
		offset += r.wanted.Start
	}
	r.closeSource()
	r.hasGaps, r.sent = r.hasGaps || r.sent.End > r.sent.Start, spool.SentFrom(offset)
	r.setWanted(Span{offset, r.head.Length})
	return offset, nil
}

// openStored makes the stored slice at the reader's place its source, if there is one.
func (r *Reader) openStored() bool {
	e, offset := r.slices.get(r.ctx, r.head, r.wanted.Start), r.wanted.Start%Size
	if e == nil {
		return false
	}
	body := e.Body(coding.Identity)
	if body == nil || body.Size() != e.Length || offset >= e.Length {
		return false
	}
	n := min(e.Length-offset, r.wanted.End-r.wanted.Start)
	source, err := body.Open(r.ctx, offset, n)
	if err != nil {
		if r.ctx.Err() == nil {
			r.slices.Cache.Delete(e)
		}
		return false
	}
	r.source, r.slice, r.sourceEnd = source, e, r.wanted.Start+n
	r.hold, r.isHeld = r.slices.Cache.Account().Hold(e)
	return true
}

func (r *Reader) closeSource() {
	if r.source != nil {
		_ = r.source.Close() // nothing was written to it
	}
	r.hold.Release()
	r.source, r.slice = nil, nil
}

func (r *Reader) flush() {
	if r.BeforeWait != nil {
		_ = r.BeforeWait() // if the client has gone, the next write says so
	}
}

// Ready waits for the first byte, so that a failure shows before anything is sent.
func (r *Reader) Ready() error {
	if !r.resumable || r.origin == nil {
		if err := r.checkWhole(); err != nil {
			return err
		}
	}
	if r.wanted.Start == r.wanted.End {
		return nil
	}
	err := r.find()
	if err == io.EOF {
		return nil
	}
	return err
}

// checkWhole refuses to start on a body whose missing part cannot be fetched.
func (r *Reader) checkWhole() error {
	f := r.file
	f.mu.Lock()
	arriving := slices.ContainsFunc(f.runs, func(run *Run) bool { return run.err == nil || run.err == io.EOF })
	far := slices.ContainsFunc(f.runs, func(run *Run) bool { return run.err == nil && r.wanted.Start >= alignDown(run.position)+Size })
	length := f.length
	f.mu.Unlock()
	switch {
	case far:
		return ErrOutOfReach
	case arriving, length > 0 && r.slices.get(r.ctx, r.head, length-1) != nil:
		return nil
	case r.resumable:
		return errNoOrigin
	}
	r.slices.Cache.Delete(r.head)
	return ErrGone
}

var errNoOrigin = errors.New("part of the body is not stored, and the origin cannot be asked")

// pause waits, unless the client leaves first.
func (r *Reader) pause(wake <-chan struct{}, limit time.Duration) error {
	r.flush()
	select {
	case <-wake:
	case <-time.After(limit):
	case <-r.ctx.Done():
	}
	return r.ctx.Err()
}
