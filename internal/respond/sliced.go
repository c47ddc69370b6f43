package respond

import (
	"io"
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/store"
)

// OpenSliced opens a response with a head entry's body, which open gives from start
// up to end. It returns that reader, or nil if the response has no body.
func (rs *Responder) OpenSliced(rp *Response, head *store.Entry, open func(start, end int64) *slice.Reader) (*slice.Reader, error) {
	rs.begin(rp, &head.Meta)
	rp.coding, rp.length = coding.Identity, head.Length
	rp.applyPreconditions()
	if !rp.hasBody() {
		return nil, nil
	}
	// A client that resumes another version may know of a newer one than this, whose
	// missing slices could then not be had.
	if rp.WantsRange(&head.Meta) && (head.Length < 0 || !rules.IfRangeHolds(rp.R.Header, rp.field)) {
		return nil, slice.ErrOutOfReach
	}
	start, end := int64(0), head.Length
	field, count := rp.requestedRanges()
	if first, last, single := rules.SingleRange(field, head.Length); single {
		start, end = first, last+1
		rp.status, rp.rangeStart, rp.rangeTotal, rp.length = http.StatusPartialContent, start, head.Length, end-start
	} else if count > 0 {
		rp.ranges, end = field, 0 // net/http seeks to each range
	}
	rp.sliced = open(start, end)
	return rp.sliced, nil
}

func (rp *Response) copySliced() {
	if err := CopySliced(rp.W, rp.R, rp.sliced); err != nil {
		rp.abort()
	}
}

// CopySliced sends all that a reader has to a client.
func CopySliced(w http.ResponseWriter, r *http.Request, body *slice.Reader) error {
	body.BeforeWait = http.NewResponseController(w).Flush
	var client io.Writer = w
	if r.ProtoMajor != 1 || r.TLS != nil { // only a plain socket can be sent a file directly
		client = struct{ io.Writer }{w}
	}
	_, err := body.WriteTo(client)
	return err
}
