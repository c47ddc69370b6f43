package breakwater

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	statusPlaceholder = "http.cache.status"
	statusLogField    = "cache_status"
	statusHeader      = "Cache-Status"
)

// reply is a response on its way to one client. Its body is either in hand or
// still to be read.
type reply struct {
	meta    *store.Meta
	header  store.Header
	outcome outcome.Outcome
	now     time.Time
	err     error // the handler's own, if it is at hand

	coding   coding.Coding
	length   int64 // in that coding, or -1
	body     []byte
	reader   *spool.Reader
	trailers func() http.Header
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

// sendEntry completes a reply from an entry, and sends it.
func (h *Handler) sendEntry(q *request, e *store.Entry, rp *reply) error {
	rp.meta, rp.coding = &e.Meta, h.chooseCoding(q, &e.Meta)
	body, held := e.Body(rp.coding)
	if !held {
		var err error
		if body, err = e.Recode(rp.coding); err != nil {
			h.memory.Delete(e)
			return caddyhttp.Error(http.StatusBadGateway, err)
		}
		h.memory.Reweigh(e)
	}
	rp.body, rp.length = body, int64(len(body))
	return h.send(q, rp)
}

// send is the one place that writes a response from the cache.
func (h *Handler) send(q *request, rp *reply) error {
	status := rp.meta.Status
	h.report(q, &rp.outcome)
	rp.writeHeader(q.w.Header())
	if rp.meta.HandlerError {
		if rp.err != nil {
			return rp.err
		}
		return caddyhttp.HandlerError{StatusCode: status, Err: errors.New(http.StatusText(status))}
	}
	if q.visitor.Conditional && status/100 == 2 && rp.answerCondition(q) {
		return nil
	}
	q.w.WriteHeader(status)
	switch {
	case q.r.Method == http.MethodHead:
	case rp.reader != nil:
		rp.copyStream(q.w)
	case len(rp.body) > 0:
		if rp.outcome.HasTTL || rp.outcome.Collapsed {
			h.counters.BodyBytes.Add(uint64(len(rp.body)))
		}
		_, _ = q.w.Write(rp.body) // if the client has gone, there is nobody to tell
	}
	return nil
}

// writeHeader makes two allocations: one for the value slices, one for the text.
func (rp *reply) writeHeader(header http.Header) {
	slots := rp.header.Apply(header, 4)
	var buffer [128]byte
	b := rp.outcome.Append(buffer[:0])
	ageAt := len(b)
	if age := int64(rp.meta.Age(rp.now) / time.Second); age > 0 || rp.outcome.HasTTL || rp.outcome.Collapsed {
		b = strconv.AppendInt(b, age, 10)
	}
	lengthAt := len(b)
	text := string(strconv.AppendInt(b, rp.length, 10))

	slots = store.AddValue(header, statusHeader, text[:ageAt], slots)
	if rp.meta.HandlerError {
		return // the error page is made anew
	}
	if lengthAt > ageAt {
		slots = store.SetValue(header, "Age", text[ageAt:lengthAt], slots)
	}
	if rp.length >= 0 && rp.meta.Status != http.StatusNoContent {
		slots = store.SetValue(header, "Content-Length", text[lengthAt:], slots)
	}
	if rp.coding != coding.Identity {
		store.SetValue(header, "Content-Encoding", rp.coding.String(), slots)
	}
	if rp.coding != rp.meta.Coding {
		if etag := header["Etag"]; len(etag) > 0 {
			etag[0] = rules.TagForCoding(etag[0], rp.coding.String())
		}
		for _, digest := range [...]string{"Content-Digest", "Repr-Digest", "Content-Md5"} {
			delete(header, digest)
		}
	}
}

// answerCondition answers a precondition or a range, and reports whether it did.
func (rp *reply) answerCondition(q *request) bool {
	header := q.w.Header()
	if status := rules.Precondition(q.r.Header, header); status != 0 {
		for _, name := range []string{"Content-Length", "Content-Encoding", "Content-Type", "Trailer"} {
			delete(header, name)
		}
		q.w.WriteHeader(status)
		return true
	}
	ranges, count := rules.ByteRanges(q.r.Header)
	if count == 0 || !q.wantsRange(rp.meta) || rp.coding != coding.Identity || rp.length < 0 ||
		!rules.IfRangeHolds(q.r.Header, header.Get("Etag"), header.Get("Last-Modified")) {
		return false
	}
	var content io.ReadSeeker = bytes.NewReader(rp.body)
	if rp.reader != nil {
		if count > 1 && rp.outcome.Reason != outcome.None {
			return false // a body that is not kept cannot be read out of order
		}
		content = rp.reader
	}
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil
	}
	// The declared length gives a body that breaks off away.
	delete(header, "Content-Length")
	http.ServeContent(q.w, &http.Request{Method: http.MethodGet, Header: http.Header{"Range": {ranges}}}, "", time.Time{}, content)
	return true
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

// announce is report for a response whose header writeHeader does not make.
func (h *Handler) announce(q *request, out *outcome.Outcome) {
	h.report(q, out)
	var buffer [128]byte
	q.w.Header().Add(statusHeader, string(out.Append(buffer[:0])))
}

// statusValues are boxed once, not for each request.
var statusValues = func() (values [outcome.StatusCount]any) {
	for s := range outcome.StatusCount {
		values[s] = s.String()
	}
	return values
}()

// report tells the placeholder, the access log and the counters what happened.
func (h *Handler) report(q *request, out *outcome.Outcome) {
	q.repl.Set(statusPlaceholder, statusValues[out.Status])
	if h.server.Logs != nil {
		q.r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Set(zap.String(statusLogField, out.Status.String()))
	}
	h.counters.Count(out)
	if out.Reason == outcome.None || out.HasTTL || out.Reason == outcome.Method || out.Reason == outcome.Purge {
		return
	}
	q.completeKey()
	notes.Set(q.key.Host, q.key.URI, out.Reason)
	if out.Reason == outcome.Credentials {
		for name := range h.keys.CredentialCookies(q.r.Header) {
			h.counters.Cookies.Add(name)
		}
	}
}
