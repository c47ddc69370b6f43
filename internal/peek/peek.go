// Package peek reads the start of a request's body, and leaves the body whole.
package peek

import (
	"bytes"
	"io"
	"net/http"
	"slices"
)

// peeked is a body whose start has been read, and will be read again.
type peeked struct {
	start  []byte
	unread bytes.Reader // of start
	err    error        // what came after start: io.EOF, a failure, or nothing yet
	rest   io.ReadCloser
}

func (p *peeked) Read(b []byte) (int, error) {
	switch {
	case p.unread.Len() > 0:
		return p.unread.Read(b)
	case p.err != nil:
		return 0, p.err
	}
	return p.rest.Read(b)
}

func (p *peeked) Close() error { return p.rest.Close() }

// maxGuess is the most room that a declared length gets before its bytes have come.
const maxGuess = 4 << 10

// Body returns at most limit bytes of a request's body, and whether that is all of
// it. The bytes must not be changed.
func Body(r *http.Request, limit int) (start []byte, whole bool) {
	if r.Body == nil || r.Body == http.NoBody {
		return nil, true
	}
	p, again := r.Body.(*peeked)
	if !again {
		p = &peeked{rest: r.Body, start: make([]byte, 0, min(max(r.ContentLength, 0), maxGuess)+1)}
		r.Body = p
	}
	if p.err == nil && p.unread.Len() == len(p.start) { // nobody has read past it
		p.fill(limit + 1)
	}
	return p.start[:min(len(p.start), limit)], p.err == io.EOF && len(p.start) <= limit
}

func (p *peeked) fill(size int) {
	for p.err == nil && len(p.start) < size {
		p.start = slices.Grow(p.start, 1)
		var n int
		n, p.err = p.rest.Read(p.start[len(p.start):min(cap(p.start), size)])
		p.start = p.start[:len(p.start)+n]
	}
	p.unread.Reset(p.start)
}
