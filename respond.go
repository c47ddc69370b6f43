package breakwater

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// reply is a response on its way to one client. Its body is either in hand or
// still to be read.
type reply struct {
	meta    *store.Meta
	header  store.Header
	outcome outcome.Outcome
	now     time.Time
	hot     bool  // the entry is hit often
	err     error // the handler's own, if it is at hand

	coding   coding.Coding
	length   int64 // in that coding, or -1
	body     []byte
	reader   *spool.Reader
	trailers func() http.Header

	status                 int    // the entry's, unless a condition or range changes it
	rangeStart, rangeTotal int64  // of a 206
	ranges                 string // for net/http to serve
	prepared               bool   // all that is left is to write it
}

// offers lists the codings that the cache may make of a response.
func (h *Handler) offers(m *store.Meta) []coding.Coding {
	if !m.Compressible || h.plan.BodyIsRead {
		return nil
	}
	return h.settings.Compress
}

func (h *Handler) chooseCoding(q *request, m *store.Meta) coding.Coding {
	if !m.Compressible && m.Coding == coding.Identity || h.plan.BodyIsRead || q.wantsRange(m) {
		return coding.Identity
	}
	return coding.ParseAccept(q.visitor.AcceptEncoding).Choose(h.offers(m), m.Coding)
}

func (q *request) wantsRange(m *store.Meta) bool {
	return q.visitor.Conditional && m.Status == http.StatusOK && q.r.Method == http.MethodGet && q.r.Header["Range"] != nil
}

// sendStored sends an entry that was not fetched for this request.
func (h *Handler) sendStored(q *request, e *store.Entry, now time.Time) error {
	rp := &q.reply
	rp.header, rp.now, rp.hot = e.Header, now, e.Hits.Load() > readyAfter
	rp.outcome.HasTTL, rp.outcome.TTL = true, e.Remaining(now)
	return h.sendEntry(q, e)
}

// sendEntry completes the request's reply from an entry, and sends it.
func (h *Handler) sendEntry(q *request, e *store.Entry) error {
	rp := &q.reply
	rp.meta, rp.coding = &e.Meta, h.chooseCoding(q, &e.Meta)
	body, held := e.Body(rp.coding)
	if !held {
		var err error
		if body, err = h.recode(q, e); err != nil {
			h.memory.Delete(e)
			return caddyhttp.Error(http.StatusBadGateway, err)
		}
	}
	rp.body, rp.length = body, int64(len(body))
	return h.send(q)
}

// recode finds a body for a reply whose coding the entry lacks. In a full cache,
// a second compressed body would push out a page to save a few bytes in a
// hundred, so a page that is not hot changes the reply's coding if it can.
func (h *Handler) recode(q *request, e *store.Entry) ([]byte, error) {
	rp, full := &q.reply, h.memory.Full()
	if held, body := e.Held(); full && !rp.hot && rp.coding != coding.Identity && held != coding.Identity &&
		coding.ParseAccept(q.visitor.AcceptEncoding)[held] > 0 {
		rp.coding = held
		return body, nil
	}
	body, err := e.Recode(rp.coding, full)
	if _, gained := e.Body(rp.coding); gained {
		h.memory.Reweigh(e)
	}
	return body, err
}

// send is the one place that makes a response from the cache. If the body is in
// hand, it leaves the writing to ServeHTTP.
func (h *Handler) send(q *request) error {
	rp := &q.reply
	h.report(q, &rp.outcome)
	if q.probe != nil { // it was not needed, and the client may be slow
		q.probe.adopt(rp.meta.Status)
		q.probe.giveBack()
	}
	if rp.status = rp.meta.Status; q.visitor.Conditional && rp.status/100 == 2 {
		rp.applyConditions(q)
	}
	var cause error
	if rp.meta.Sequel != "" {
		cause = detach.ReplaySequel(q.r, rp.meta.Sequel)
	}
	if bodyless := q.r.Method == http.MethodHead || rp.bodyless(); !rp.meta.HandlerError && rp.ranges == "" && (bodyless || rp.reader == nil) {
		if rp.prepared = true; bodyless {
			rp.body = nil
		} else if rp.outcome.HasTTL || rp.outcome.Collapsed {
			h.counters.BodyBytes.Add(uint64(len(rp.body)))
		}
		return nil
	}
	switch rp.writeHeader(q.w.Header(), !h.plan.HeaderIsEdited); {
	case rp.meta.HandlerError && rp.err != nil:
		return rp.err
	case rp.meta.HandlerError:
		return caddyhttp.Error(rp.status, cause)
	case rp.ranges != "":
		rp.serveRanges(q.w)
	default:
		q.w.WriteHeader(rp.status)
		rp.copyStream(q.w)
	}
	return nil
}

// bodyless reports whether a precondition has replaced the response.
func (rp *reply) bodyless() bool {
	return rp.status != rp.meta.Status && rp.status != http.StatusPartialContent
}

// applyConditions narrows the reply to what the request's preconditions and
// ranges ask for.
func (rp *reply) applyConditions(q *request) {
	if status := rules.Precondition(q.r.Header, rp.header.Get); status != 0 {
		if rp.status = status; rp.coding != coding.Identity {
			rp.keepClientsCoding(q)
		}
		return
	}
	if !q.wantsRange(rp.meta) || rp.coding != coding.Identity || rp.length < 0 ||
		!rules.IfRangeHolds(q.r.Header, rp.field) {
		return
	}
	ranges, count := rules.ByteRanges(q.r.Header)
	if first, last, single := rules.SingleRange(ranges, rp.length); single && rp.reader == nil {
		rp.status, rp.rangeStart, rp.rangeTotal = http.StatusPartialContent, first, rp.length
		rp.body, rp.length = rp.body[first:last+1], last-first+1
	} else if count == 1 || rp.reader == nil || rp.outcome.Reason == outcome.None { // only a kept body can be read out of order
		rp.ranges = ranges
	}
}

// keepClientsCoding gives a 304 the tag of the copy that the client has, whose
// coding need not be the one that it would get now.
func (rp *reply) keepClientsCoding(q *request) {
	for name := range rules.TagCodings(q.r.Header["If-None-Match"], rp.header.Get("Etag")) {
		c, _ := coding.Parse(name)
		if name == "" {
			c = rp.meta.Coding
		}
		if c == rp.coding || coding.ParseAccept(q.visitor.AcceptEncoding)[c] > 0 {
			rp.coding = c
			return
		}
	}
}

// field is a header value as the client gets it.
func (rp *reply) field(name string) string {
	if name == "Etag" && rp.coding != rp.meta.Coding {
		return rules.TagForCoding(rp.header.Get(name), rp.coding.String())
	}
	return rp.header.Get(name)
}

// serveRanges leaves the uncommon ranges to net/http. The length that it
// declares gives away a body that breaks off.
func (rp *reply) serveRanges(w http.ResponseWriter) {
	var content io.ReadSeeker = bytes.NewReader(rp.body)
	if rp.reader != nil {
		content = rp.reader
	}
	header := w.Header()
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil
	}
	delete(header, "Content-Length")
	http.ServeContent(w, &http.Request{Method: http.MethodGet, Header: http.Header{"Range": {rp.ranges}}}, "", time.Time{}, content)
}

// copyStream aborts the connection if the body breaks off: ending the response
// in good order would make it look whole.
func (rp *reply) copyStream(w http.ResponseWriter) {
	flush := func() error {
		_ = http.NewResponseController(w).Flush() // a failure shows at the next write
		return nil
	}
	rp.reader.BeforeWait = flush
	if _, err := rp.reader.WriteTo(w); err != nil {
		_ = flush()
		panic(http.ErrAbortHandler)
	}
	if trailers := rp.trailers(); trailers != nil {
		_ = flush()
		maps.Copy(w.Header(), trailers.Clone())
	}
}

// refuse answers for the cache itself. The refusal is an error only if the server
// has handle_errors to show it: otherwise a flood would fill the error log.
func (h *Handler) refuse(q *request, status int, reason outcome.Reason) error {
	h.announce(q, &outcome.Outcome{Status: outcome.Rejected, Reason: reason})
	header := q.w.Header()
	header["Cache-Control"] = []string{"no-store"}
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header["Retry-After"] = []string{"5"}
	}
	if h.server.Errors != nil {
		return caddyhttp.HandlerError{StatusCode: status, Err: errors.New(reason.Meaning())}
	}
	q.w.WriteHeader(status)
	return nil
}
