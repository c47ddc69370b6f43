package respond

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// WantsRange reports whether the request asks for a part of this response.
func (rp *Response) WantsRange(m *store.Meta) bool {
	return rp.Conditional && m.Status == http.StatusOK && rp.R.Method == http.MethodGet && rp.R.Header["Range"] != nil
}

// preconditionAnswered reports whether a status such as 304 has replaced the response.
func (rp *Response) preconditionAnswered() bool {
	return rp.status != rp.meta.Status && rp.status != http.StatusPartialContent
}

func (rp *Response) applyPreconditions() {
	if !rp.Conditional || rp.status/100 != 2 {
		return
	}
	status := rules.Precondition(rp.R.Header, rp.header.Get)
	if status == 0 {
		return
	}
	rp.status = status
	if rp.coding != coding.Identity || rp.meta.Length > coding.LargeBody {
		rp.keepClientsCoding()
	}
}

// keepClientsCoding gives a 304 the tag of the copy that the client has, whose
// coding need not be the one that it would get now.
func (rp *Response) keepClientsCoding() {
	for name := range rules.TagCodings(rp.R.Header["If-None-Match"], rp.header.Get("Etag")) {
		c, _ := coding.Parse(name)
		if name == "" {
			c = rp.meta.Coding
		}
		// A large body may have gone out plain while its coding was being made.
		if rp.accepts(c) && (c != coding.Identity || rp.meta.Length > coding.LargeBody) {
			rp.coding = c
			return
		}
	}
}

// requestedRanges returns the request's Range field and the number of its ranges,
// or nothing if the whole body is to be sent.
func (rp *Response) requestedRanges() (field string, count int) {
	if !rp.WantsRange(rp.meta) || !rp.hasBody() || rp.coding != coding.Identity || rp.length < 0 ||
		!rules.IfRangeHolds(rp.R.Header, rp.field) {
		return "", 0
	}
	return rules.ByteRanges(rp.R.Header)
}

// applyRanges narrows an entry's response to what the request asks for.
func (rp *Response) applyRanges(inMemory bool) {
	field, count := rp.requestedRanges()
	first, last, single := rules.SingleRange(field, rp.length)
	if !single {
		// Each of several ranges could make a coded body be decoded again from its
		// start, so such a body is sent whole.
		if count == 1 || inMemory || rp.entry.Body(coding.Identity) != nil {
			rp.ranges = field
		}
		return
	}
	rp.status, rp.rangeStart, rp.rangeTotal = http.StatusPartialContent, first, rp.length
	rp.length = last - first + 1
	if inMemory {
		rp.bytes = rp.bytes[first : last+1]
	}
}

// field is a header value as the client gets it.
func (rp *Response) field(name string) string {
	if name == "Etag" && rp.coding != rp.meta.Coding {
		return rules.TagForCoding(rp.header.Get(name), rp.coding.String())
	}
	return rp.header.Get(name)
}

// serveRanges leaves the uncommon ranges to net/http. It declares a length, so a
// client can tell if the body breaks off.
func (rp *Response) serveRanges() {
	var content io.ReadSeeker = bytes.NewReader(rp.bytes)
	switch {
	case rp.stream != nil:
		content = rp.stream
	case rp.stored != nil:
		content = rp.stored
	case rp.sliced != nil:
		content = rp.sliced
	}
	guarded := &closableReader{content: content}
	defer guarded.close()
	header := rp.W.Header()
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // this stops net/http from guessing one
	}
	delete(header, "Content-Length")
	http.ServeContent(rp.W, &http.Request{Method: http.MethodGet, Header: http.Header{"Range": {rp.ranges}}}, "", time.Time{}, guarded)
}

// closableReader keeps net/http away from a body that is being closed. It reads a
// multipart response on a goroutine that can outlive ServeContent.
type closableReader struct {
	mu      sync.Mutex
	content io.ReadSeeker // nil once closed
}

func (r *closableReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.content == nil {
		return 0, io.ErrClosedPipe
	}
	return r.content.Read(p)
}

func (r *closableReader) Seek(offset int64, whence int) (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.content == nil {
		return 0, io.ErrClosedPipe
	}
	return r.content.Seek(offset, whence)
}

func (r *closableReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.content = nil
}
