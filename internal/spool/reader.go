package spool

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sort"
	"time"
)

// Reader is one client's place in a body.
type Reader struct {
	// BeforeWait, if set, is called when the reader has caught up with the
	// writer: the moment to flush.
	BeforeWait func() error

	// Expendable, if set before the body is written, means that the writer never
	// waits for the reader once it is too far behind.
	Expendable bool

	ctx      context.Context
	body     *Body
	place    int // among the body's readers, while it is open
	position int64
	using    int64 // the offset of the bytes that its caller may still be using, or notUsing
	err      error
	unwatch  func() bool

	resume      Resume // nil if there is none, or it has been tried
	sent        Sent   // kept only while there is a resume
	moving      bool
	behindSince time.Time     // since when it has been too far behind without reading
	rest        io.ReadCloser // replaces the body once the reader has moved
	buffer      []byte
}

const notUsing = math.MaxInt64

// Open starts a reader at the first byte, or returns nil if that is gone. The
// reader stops when ctx ends.
func (b *Body) Open(ctx context.Context) *Reader { return b.open(ctx, nil) }

func (b *Body) open(ctx context.Context, resume Resume) *Reader {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.base() > 0 || b.err == ErrDeserted {
		return nil
	}
	r := &Reader{ctx: ctx, resume: resume, body: b, place: len(b.readers), using: notUsing}
	b.readers = append(b.readers, r)
	if b.err != nil && len(b.readers) == 1 {
		b.holdForReaders(b.size) // the budget had let go of the finished body
	}
	if ctx.Done() != nil {
		r.unwatch = context.AfterFunc(ctx, r.leave)
	}
	return r
}

// Close gives up the reader's place. It may be called more than once.
func (r *Reader) Close() {
	r.leave()
	if r.rest != nil { // no move can set it after leave
		_ = r.rest.Close() // nothing was written to it
	}
}

// leave is the part of Close that is safe during a Read.
func (r *Reader) leave() {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.unwatch != nil {
		r.unwatch()
	}
	if r.err == nil {
		r.err = io.ErrClosedPipe
	}
	r.detach()
}

// detach takes the reader out of the body, whose lock the caller holds.
func (r *Reader) detach() {
	b := r.body
	b.noReuse = b.noReuse || r.using != notUsing
	if last := len(b.readers) - 1; r.place <= last && b.readers[r.place] == r {
		b.readers[last].place, b.readers[r.place] = r.place, b.readers[last]
		b.readers = slices.Delete(b.readers, last, last+1)
	}
	switch {
	case len(b.readers) > 0:
		b.grew.Broadcast()
		b.advanced.Broadcast()
	case b.err != nil:
		b.letGo()
		b.grew.Broadcast()
	case b.kept:
		b.grew.Broadcast()
	default:
		b.desert()
	}
}

// next returns up to limit bytes without copying them, waiting if need be. They
// are valid until the next call.
func (r *Reader) next(limit int) ([]byte, error) {
	p, err := r.nextOfBody(limit)
	if err == errMoved {
		return r.nextOfRest(limit)
	}
	return p, err
}

var errMoved = errors.New("the reader has moved to another source")

func (r *Reader) nextOfBody(limit int) ([]byte, error) {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	r.using = notUsing
	for flushed := r.BeforeWait == nil; r.err == nil && (r.moving || r.rest != nil || r.position >= b.readable()); {
		switch {
		case r.rest != nil:
			return nil, errMoved
		case b.err == errDiverted && r.resume != nil:
			r.startMove()
		case b.err != nil && !r.moving:
			return nil, b.err
		case flushed:
			b.grew.Wait()
		default:
			b.mu.Unlock()
			err := r.BeforeWait()
			b.mu.Lock()
			flushed = true
			if err != nil {
				return nil, err
			}
		}
	}
	if r.err == nil && r.position < b.base() {
		r.err = ErrBehind
	}
	if r.err != nil {
		return nil, r.err
	}
	c := b.chunks[sort.Search(len(b.chunks), func(i int) bool { return b.chunks[i].end() > r.position })]
	end := min(c.end(), b.readable(), r.position+int64(limit))
	p := c.data[r.position-c.start : end-c.start]
	r.using, r.position, r.behindSince = r.position, end, time.Time{}
	if r.resume != nil {
		r.sent.Add(p)
	}
	b.advanced.Broadcast()
	return p, nil
}

// readable holds back the last declared byte until the body is known to be
// complete, so that a broken one never looks whole to a client.
func (b *Body) readable() int64 {
	if b.size == b.opts.Length && b.err != io.EOF {
		return b.size - 1
	}
	return b.size
}

func (r *Reader) Read(p []byte) (int, error) {
	data, err := r.next(len(p))
	return copy(p, data), err
}

// WriteTo copies the rest of the body to w.
func (r *Reader) WriteTo(w io.Writer) (total int64, err error) {
	for {
		data, err := r.next(maxChunk)
		if err == io.EOF {
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err := w.Write(data)
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

// Seek moves the reader in a body of declared length. Going backwards works
// only while the body is kept.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	switch whence {
	case io.SeekEnd:
		// net/http seeks to the end only to learn the length. The reader does
		// not move, because that would let the writer drop the start.
		return b.opts.Length + offset, nil
	case io.SeekCurrent:
		offset += r.position
	}
	if r.sent.End > r.sent.Start {
		r.resume = nil // one digest cannot cover several ranges
	}
	if r.moving || r.rest != nil {
		r.err = ErrBehind
	}
	r.position, r.sent = offset, SentFrom(offset)
	b.advanced.Broadcast()
	return offset, nil
}
