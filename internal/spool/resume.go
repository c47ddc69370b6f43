package spool

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"time"
)

// errDiverted ends a body whose rest its readers get through Resume.
var errDiverted = errors.New("the body goes on elsewhere")

// Resume opens the rest of a body from somewhere else, for a reader that has been
// sent this much. It fails unless the rest belongs with those bytes.
type Resume func(ctx context.Context, sent Sent) (io.ReadCloser, error)

// Sent is the span of a body that a client has had, with a digest of its bytes.
// Values are equal if they were given the same bytes from the same offset.
type Sent struct {
	Start, End int64
	// Two checksums make 64 bits, and processors compute both at memory speed.
	ieee, castagnoli uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// SentFrom returns the empty span at an offset.
func SentFrom(offset int64) Sent { return Sent{Start: offset, End: offset} }

// Add extends the span.
func (s *Sent) Add(p []byte) {
	s.End += int64(len(p))
	s.ieee, s.castagnoli = crc32.Update(s.ieee, crc32.IEEETable, p), crc32.Update(s.castagnoli, castagnoli, p)
}

// Skip reads from a body that is at offset up to the end of the span, and reports
// whether it met the same bytes. It calls progress after each read.
func (s Sent) Skip(body io.Reader, offset int64, progress func()) (same bool, err error) {
	seen, buffer := SentFrom(s.Start), make([]byte, 32<<10)
	for offset < s.End && err == nil {
		stop := s.End
		if offset < s.Start {
			stop = s.Start
		}
		var n int
		n, err = body.Read(buffer[:min(int64(len(buffer)), stop-offset)])
		if offset >= s.Start {
			seen.Add(buffer[:n])
		}
		offset += int64(n)
		progress()
	}
	if err == io.EOF {
		err = nil
	}
	return offset == s.End && seen == s, err
}

// Divert ends a body that still has all its bytes, and returns them. Its readers
// go on through their Resume. When the last has done so or left, moved is called.
func (b *Body) Divert(moved func()) (written [][]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.chunks {
		written = append(written, c.data)
	}
	b.kept, b.moved = false, moved
	b.end(errDiverted)
	if len(b.readers) == 0 {
		b.letGo()
	}
	return written
}

// letGo is for a body that has ended, and whose last reader has left.
func (b *Body) letGo() {
	b.holdForReaders(0)
	if b.err == errDiverted {
		b.err, b.chunks = ErrDeserted, nil
		b.moved()
	}
}

// startMove has a reader look for the rest of the body elsewhere. It stays where
// it is until that is over, and if it fails. The caller holds the body's lock.
func (r *Reader) startMove() {
	b, resume, sent := r.body, r.resume, r.sent
	r.resume, r.moving = nil, true
	go func() {
		rest, err := resume(r.ctx, sent)
		b.mu.Lock()
		defer b.mu.Unlock()
		r.moving = false
		if err == nil && r.err == nil {
			r.rest = rest
			r.detach()
		} else if err == nil {
			go rest.Close()
		}
		b.grew.Broadcast()
		b.advanced.Broadcast()
	}()
}

// patienceLeft is how much longer the writer waits for a reader that is too far
// behind. One that cannot move elsewhere sets the pace, for as long as it reads.
func (r *Reader) patienceLeft() time.Duration {
	patience := r.body.opts.Patience
	if r.resume != nil {
		r.startMove()
	}
	if r.Expendable {
		return 0
	} else if r.moving {
		r.behindSince = time.Time{}
		return time.Hour // the end of the move wakes the writer
	}
	if r.behindSince.IsZero() {
		r.behindSince = time.Now()
	}
	return patience - time.Since(r.behindSince)
}

// nextOfRest is next for a reader that has moved.
func (r *Reader) nextOfRest(limit int) ([]byte, error) {
	if r.buffer == nil {
		r.buffer = make([]byte, 32<<10)
	}
	if r.BeforeWait != nil {
		if err := r.BeforeWait(); err != nil {
			return nil, err
		}
	}
	n, err := r.rest.Read(r.buffer[:min(limit, len(r.buffer))])
	if n > 0 {
		err = nil // the next read repeats it
	}
	return r.buffer[:n], err
}
