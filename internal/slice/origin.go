package slice

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// Origin repeats one client's request, as a shared fetch would send it.
type Origin interface {
	// Get sends the request with these fields, and returns once the response's
	// header has come. The response ends when ctx does, which it must.
	Get(ctx context.Context, fields http.Header) (*Reply, error)
}

// Reply is a response from an Origin. Its Body must be closed.
type Reply struct {
	Status    int
	Header    http.Header
	Shareable bool
	Body      io.ReadCloser
}

// ErrShed is an Origin's error when the request did not get its turn.
var ErrShed = errors.New("the origin limit shed the request")

var (
	errChanged = errors.New("the origin no longer has this version of the body")
	errStalled = errors.New("no progress from the origin within fetch_timeout")
)

// ask requests a span of a body, or all of it if the span is empty. It sends no
// If-Range, since the reply to that may leave out the validators.
func ask(ctx context.Context, origin Origin, m *store.Meta, span Span) (*Reply, error) {
	fields := http.Header{}
	if m.Coding != coding.Identity || m.Header.Get("Content-Encoding") == "" {
		fields.Set("Accept-Encoding", m.Coding.String())
	}
	if span.End > span.Start {
		fields.Set("Range", span.field())
	}
	reply, err := origin.Get(ctx, fields)
	if err == nil && rules.IsOriginError(reply.Status) {
		_ = reply.Body.Close() // it never fails
		return nil, fmt.Errorf("the origin answered %d", reply.Status)
	}
	return reply, err
}

// part returns what a reply has of a resumable body. It fails with errChanged
// unless that is of the same version, and includes the byte at offset.
func (r *Reply) part(m *store.Meta, length, offset int64) (Span, error) {
	part, whole, ok := ContentRange(r.Header)
	if r.Status != http.StatusPartialContent {
		part, whole, ok = Span{0, length}, length, r.Status == http.StatusOK && r.mayHaveLength(length)
	}
	if !ok || whole != length || offset < part.Start || offset >= part.End || !SameVersion(m.Header.Get, r.Header.Get) {
		return Span{}, errChanged
	}
	return part, nil
}

func (r *Reply) mayHaveLength(length int64) bool {
	declared := r.Header.Get("Content-Length")
	return length < 0 || declared == "" || declared == strconv.FormatInt(length, 10)
}

// resembles reports whether a reply could be the same response again.
func (r *Reply) resembles(m *store.Meta, length int64) bool {
	const plain = "identity"
	label := cmp.Or(m.Header.Get("Content-Encoding"), m.Coding.String())
	return r.Status == m.Status && r.mayHaveLength(length) && r.Header.Get("Etag") == m.Header.Get("Etag") &&
		cmp.Or(r.Header.Get("Content-Encoding"), plain) == label
}

// Refetch gets the rest of a body for one client alone, from the end of what that
// client was sent. If the body is not resumable, it is fetched from its start, and
// must begin with the bytes that were sent.
func (s Store) Refetch(ctx context.Context, origin Origin, m *store.Meta, length int64, sent spool.Sent) (io.ReadCloser, error) {
	return s.refetch(ctx, origin, m, length, sent, length)
}

func (s Store) refetch(ctx context.Context, origin Origin, m *store.Meta, length int64, sent spool.Sent, end int64) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	watchdog := time.AfterFunc(s.Settings.FetchTimeout, func() { cancel(errStalled) })
	defer watchdog.Stop()
	var wanted Span
	resumable := Resumable(m, length)
	if resumable {
		wanted = Span{sent.End, end}
	}
	reply, err := ask(ctx, origin, m, wanted)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	part := Span{0, length}
	if resumable {
		part, err = reply.part(m, length, sent.End)
	} else if !reply.resembles(m, length) {
		err = errChanged
	}
	rest := &remainder{body: reply.Body, position: part.Start, end: end, cancel: func() { cancel(nil) }}
	same := false
	if err == nil {
		same, err = sent.Skip(rest, part.Start, func() { watchdog.Reset(s.Settings.FetchTimeout) })
	}
	if err == nil && !same && !resumable {
		err = errChanged
	}
	if err != nil {
		_ = rest.Close() // it never fails
		return nil, err
	}
	return rest, nil
}

// remainder is a reply's body up to an offset. It cannot end early without an error.
type remainder struct {
	body          io.ReadCloser
	position, end int64 // end is -1 if the length is not known
	cancel        func()
}

func (r *remainder) Read(p []byte) (int, error) {
	if r.position == r.end {
		return 0, io.EOF
	} else if r.end >= 0 {
		p = p[:min(int64(len(p)), r.end-r.position)]
	}
	n, err := r.body.Read(p)
	r.position += int64(n)
	if err == io.EOF && r.position < r.end {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (r *remainder) Close() error {
	r.cancel()
	return r.body.Close()
}
