package respond

import (
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// Stream is a response whose body is still arriving.
type Stream struct {
	Meta   *store.Meta
	Body   *spool.Body
	Length int64 // as the origin declared it, or -1
	// Resume is for a client that falls behind the others. It may be nil.
	Resume spool.Resume
	// Trailers is called after the body has ended. It may be nil.
	Trailers func() http.Header
}

// OpenStream opens a response at the first byte of a stream. From then on, the
// caller need not keep the start of the body for it. The only error is ErrStartGone.
//
// A range is served only if the stream has a declared length and is not coded.
// Otherwise the client gets the whole body.
func (rs *Responder) OpenStream(rp *Response, s Stream) error {
	rs.begin(rp, s.Meta)
	rp.trailers = s.Trailers
	source := s.Meta.Coding
	if source != coding.Identity && rp.accepts(source) {
		rp.coding = source // passing the origin's coding through saves work for each byte
	} else {
		rp.coding = rp.affordable()
	}
	rp.applyPreconditions()
	if rp.hasBody() {
		rp.stream = s.Body.OpenAs(rp.R.Context(), source, rp.coding, s.Resume)
		if rp.stream == nil { // there may be no memory for an encoder
			rp.coding = coding.Identity
			rp.stream = s.Body.OpenAs(rp.R.Context(), source, rp.coding, s.Resume)
		}
		if rp.stream == nil {
			rp.opened = opened{}
			return ErrStartGone
		}
	}
	rp.length = s.Length
	if rp.coding != source {
		rp.length = -1
	}
	// Several ranges may be out of order, so they need a body that is kept.
	if field, count := rp.requestedRanges(); count == 1 || count > 1 && s.Body.Kept() {
		rp.ranges = field
	}
	return nil
}
