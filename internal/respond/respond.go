// Package respond writes every response that comes from the cache: a stored entry,
// or a body that is still arriving. It negotiates the coding, and answers
// conditional and range requests.
//
// A response takes two steps. Responder.OpenEntry, OpenSliced or OpenStream gets
// hold of the body and writes nothing, so the caller may still go another way. Response.Send
// then writes everything.
package respond

import (
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/memory"
)

// ErrStartGone means that a stream cannot be read from its first byte, because that
// has been dropped or there is no memory to decode it.
var ErrStartGone = errors.New("the start of the body is no longer available")

// Responder has what all responses of one cache block have in common.
type Responder struct {
	Memory *memory.Store
	// Compress lists the codings that the cache may make, best first.
	Compress []coding.Coding
	// BodyIsRead means that an earlier handler reads bodies, so they must be plain.
	BodyIsRead bool
	// HeaderIsEdited means that an earlier handler edits header values in place,
	// so responses cannot share them.
	HeaderIsEdited bool
}

// Response is one response on its way to one client. The caller sets the exported
// fields, opens it, and then calls Send or Close. It may be opened again after an
// error or Close. It must not be copied while it is open.
type Response struct {
	W              http.ResponseWriter
	R              *http.Request
	AcceptEncoding []string // as the client sent it
	Conditional    bool     // the request has a precondition or a range
	ForSurrogate   bool     // a CDN is in front, and gets Meta.SurrogateHeader
	Owner          bool     // the entry's body was fetched for this client
	Outcome        outcome.Outcome
	Now            time.Time
	// Header replaces Meta.Header if it is not empty. It is for the client that
	// the response was fetched for, which may get fields that are not stored.
	Header store.Header

	opened
}

// opened is what opening a response decides.
type opened struct {
	responder *Responder
	meta      *store.Meta
	entry     *store.Entry // nil for a stream
	header    store.Header
	hot       bool // the entry is hit often
	coding    coding.Coding
	status    int   // the entry's, unless a precondition or range changes it
	length    int64 // of the body as it is sent, or -1 if that is not known

	rangeStart, rangeTotal int64  // of a 206 with one range
	ranges                 string // any other Range field, which net/http serves

	// At most one of these four has the body.
	bytes  []byte
	stored *storedReader
	stream *spool.Reader
	sliced *slice.Reader

	trailers func() http.Header
	hold     store.Hold
	borrowed int64
}

// Offers lists the codings that the cache may make of a response.
func (rs *Responder) Offers(m *store.Meta) []coding.Coding {
	if !m.Compressible || rs.BodyIsRead {
		return nil
	}
	return rs.Compress
}

// favourite is the coding that the client likes best among those that it can get.
func (rs *Responder) favourite(rp *Response, m *store.Meta) coding.Coding {
	if !m.Compressible && m.Coding == coding.Identity || rs.BodyIsRead || rp.WantsRange(m) {
		return coding.Identity
	}
	return coding.ParseAccept(rp.AcceptEncoding).Choose(rs.Offers(m), m.Coding)
}

// affordable is the coding to make if the body does not yet exist in the response's.
func (rp *Response) affordable() coding.Coding {
	return coding.ParseAccept(rp.AcceptEncoding).Affordable(rp.coding, rp.responder.Offers(rp.meta))
}

// begin starts to open a response.
func (rs *Responder) begin(rp *Response, m *store.Meta) {
	rp.opened = opened{responder: rs, meta: m, header: rp.Header, status: m.Status, coding: rs.favourite(rp, m)}
	if rp.header == "" {
		rp.header = m.Header
	}
}

// accepts reports whether the response may be sent in a coding.
func (rp *Response) accepts(c coding.Coding) bool {
	return c == coding.Identity || !rp.responder.BodyIsRead && coding.ParseAccept(rp.AcceptEncoding)[c] > 0
}

// hasBody reports whether any bytes follow the header.
func (rp *Response) hasBody() bool {
	return rp.R.Method != http.MethodHead && !rp.preconditionAnswered() && !rp.meta.HandlerError
}

// BodyBytes is the number of body bytes that Send will write, or 0 if that is not known.
func (rp *Response) BodyBytes() int64 {
	if !rp.hasBody() || rp.ranges != "" {
		return 0
	}
	return max(rp.length, 0)
}

// Send writes an open response, and closes it. If the body breaks off, Send panics
// with http.ErrAbortHandler, so that the response does not look whole.
//
// Its error is for the handler to return. There is one only if the response is a
// Meta.HandlerError, whose page Caddy's error routes make. It then wraps cause,
// which may be nil.
func (rp *Response) Send(cause error) error {
	defer rp.Close()
	rp.writeHeader()
	switch {
	case rp.meta.HandlerError:
		return caddyhttp.Error(rp.status, cause)
	case rp.ranges != "":
		rp.serveRanges()
		return nil
	}
	rp.W.WriteHeader(rp.status)
	switch {
	case len(rp.bytes) > 0:
		_, _ = writeCorked(rp.W, rp.R, rp.bytes) // if the client has gone, there is nobody to tell
	case rp.stored != nil:
		rp.copyStored()
	case rp.stream != nil:
		rp.copyStream()
	case rp.sliced != nil:
		rp.copySliced()
	}
	return nil
}

// Close gives up the body of a response. It does nothing if none is open.
func (rp *Response) Close() {
	rp.hold.Release()
	if rp.borrowed != 0 {
		rp.responder.Memory.Account().Return(rp.borrowed)
	}
	if rp.stored != nil {
		rp.stored.close()
	}
	if rp.stream != nil {
		rp.stream.Close()
	}
	if rp.sliced != nil {
		_ = rp.sliced.Close() // it never fails
	}
	rp.borrowed, rp.bytes, rp.stored, rp.stream, rp.sliced = 0, nil, nil, nil, nil
}

func (rp *Response) copyStored() {
	n, err := rp.sendStored()
	if rp.stored.err != nil && rp.R.Context().Err() == nil {
		rp.responder.discard(rp.entry)
	}
	if err != nil || n < rp.length {
		rp.abort()
	}
}

func (rp *Response) copyStream() {
	rp.stream.BeforeWait = rp.flush
	if _, err := rp.stream.WriteTo(rp.W); err != nil {
		rp.abort()
	}
	if rp.trailers == nil {
		return
	}
	if trailers := rp.trailers(); trailers != nil {
		_ = rp.flush()
		maps.Copy(rp.W.Header(), trailers.Clone())
	}
}

// flush never fails. If the client has gone, the next write says so.
func (rp *Response) flush() error {
	_ = http.NewResponseController(rp.W).Flush()
	return nil
}

func (rp *Response) abort() {
	_ = rp.flush()
	panic(http.ErrAbortHandler)
}
