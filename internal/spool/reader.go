package spool

import (
	"context"
	"io"
	"math"
	"slices"
	"sort"
)

// Reader is one client's place in a body.
type Reader struct {
	// BeforeWait, if set, is called when the reader has caught up with the
	// writer: the moment to flush.
	BeforeWait func() error

	body     *Body
	place    int // among the body's readers, while it is open
	position int64
	using    int64 // the offset of the bytes that its caller may still be using, or notUsing
	err      error
	unwatch  func() bool
}

const notUsing = math.MaxInt64

// Open starts a reader at the first byte, or returns nil if that is gone. The
// reader stops when ctx ends.
func (b *Body) Open(ctx context.Context) *Reader {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.base() > 0 || b.err == ErrDeserted {
		return nil
	}
	r := &Reader{body: b, place: len(b.readers), using: notUsing}
	b.readers = append(b.readers, r)
	if b.err != nil && len(b.readers) == 1 {
		b.holdForReaders(b.size) // the budget had let go of the finished body
	}
	if ctx.Done() != nil {
		r.unwatch = context.AfterFunc(ctx, r.Close)
	}
	return r
}

// Close gives up the reader's place. It may be called more than once.
func (r *Reader) Close() {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.unwatch != nil {
		r.unwatch()
	}
	b.noReuse = b.noReuse || r.using != notUsing
	if r.err == nil {
		r.err = io.ErrClosedPipe
	}
	if last := len(b.readers) - 1; r.place <= last && b.readers[r.place] == r {
		b.readers[last].place, b.readers[r.place] = r.place, b.readers[last]
		b.readers = slices.Delete(b.readers, last, last+1)
	}
	switch {
	case len(b.readers) > 0:
		b.grew.Broadcast()
		b.advanced.Broadcast()
	case b.err != nil:
		b.holdForReaders(0)
	case b.kept:
		b.grew.Broadcast()
	default:
		b.desert()
	}
}

// next returns up to limit bytes without copying them, waiting if need be. They
// are valid until the next call.
func (r *Reader) next(limit int) ([]byte, error) {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	r.using = notUsing
	for flushed := r.BeforeWait == nil; r.err == nil && r.position >= b.readable(); {
		switch {
		case b.err != nil:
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
	r.using, r.position = r.position, end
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
	r.position = offset
	b.advanced.Broadcast()
	return offset, nil
}
