package breakwater

import (
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// maxCopied is the most that a direct request keeps of a body in order to store
// it. That body comes at one client's pace, so it may be held for long.
const maxCopied = 1 << 20

// relay is the response writer of a request that goes on by itself, on its own
// goroutine and with its own headers.
type relay struct {
	caddyhttp.ResponseWriterWrapper
	onHead  func(status int, err error)
	onBody  func(p []byte) // nil if the body is of no interest
	hasHead bool
}

func (rl *relay) serve(q *request) error {
	rl.ResponseWriter = q.w
	for _, name := range [...]string{"If-Match", "If-None-Match"} {
		for i, tags := range q.r.Header[name] {
			q.r.Header[name][i] = rules.OriginTags(tags)
		}
	}
	err := q.next.ServeHTTP(rl, q.r)
	if err != nil {
		rl.head(statusOf(err), err)
	} else {
		rl.head(unhandled, nil)
	}
	return err
}

// head runs before the client sees anything.
func (rl *relay) head(status int, err error) {
	if !rl.hasHead {
		rl.hasHead = true
		rl.onHead(status, err)
		hideCacheOnly(rl.Header())
	}
}

func hideCacheOnly(header http.Header) {
	for _, name := range rules.CacheOnlyFields {
		delete(header, name)
	}
}

// WriteHeader implements http.ResponseWriter.
func (rl *relay) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		rl.head(status, nil)
	}
	rl.ResponseWriter.WriteHeader(status)
}

// Write implements http.ResponseWriter.
func (rl *relay) Write(p []byte) (int, error) {
	if rl.head(http.StatusOK, nil); rl.onBody != nil {
		rl.onBody(p)
	}
	return rl.ResponseWriter.Write(p)
}

// ReadFrom implements io.ReaderFrom.
func (rl *relay) ReadFrom(r io.Reader) (int64, error) {
	if rl.head(http.StatusOK, nil); rl.onBody != nil {
		return io.Copy(struct{ io.Writer }{rl}, r)
	}
	return rl.ResponseWriterWrapper.ReadFrom(r)
}

// FlushError lets http.ResponseController flush.
func (rl *relay) FlushError() error {
	rl.head(http.StatusOK, nil)
	return http.NewResponseController(rl.ResponseWriter).Flush()
}

// pass sends on a request that the cache has no business with, apart from what
// a write makes out of date.
func (h *Handler) pass(q *request, reason outcome.Reason) error {
	out := outcome.Outcome{Status: outcome.Bypass, Forward: outcome.ForwardBypass, Reason: reason}
	if reason == outcome.Method {
		out.Forward = outcome.ForwardMethod
	}
	afterWrite := h.watchWrite(q)
	rl := relay{onHead: func(status int, _ error) {
		if afterWrite != nil {
			afterWrite(status)
		}
		if !h.plan.BeforeCache || !q.reportedByLaterCache() {
			h.announce(q, &out)
		}
	}}
	return rl.serve(q)
}

func (q *request) reportedByLaterCache() bool {
	_, reported := q.repl.Get(statusPlaceholder)
	return reported
}

// directTrip is a trip without the lock, for a key whose responses are not
// shared. It watches for one that is.
type directTrip struct {
	trip
	relay
	q       *request
	found   *store.Entry // the marker; nil if the request did not find one
	verdict verdict
	copied  *spool.Body
	size    int64
}

// direct sends a request to the origin as it is, under the origin limit.
func (h *Handler) direct(q *request, marker *store.Entry) error {
	d := &directTrip{q: q, found: marker}
	d.begin(q)
	defer d.ticket.Abort()
	defer d.probe.giveBack()
	if !d.turn.Take(q.r.Context(), h.limits, false, h.settings.QueueTimeout) {
		return h.refuse(q, http.StatusServiceUnavailable, outcome.Overloaded)
	}
	defer d.turn.Release()
	defer func() {
		if d.copied != nil {
			d.copied.Close(errUnwanted)
		}
	}()
	d.send(q.r)
	d.onHead = d.takeHead
	err := d.serve(q)
	if d.onBody != nil && (err == nil || d.verdict.err != nil) {
		d.finish()
	}
	return err
}

func (d *directTrip) takeHead(status int, err error) {
	q, out := d.q, d.q.forwarded()
	d.answeredWith(status)
	d.turn.Release() // from here the client sets the pace
	if q.visitor.BypassCookie {
		out = outcome.Outcome{Status: outcome.Bypass, Forward: outcome.ForwardBypass, Reason: outcome.BypassCookie}
	} else {
		d.verdict = d.judgeHead(status, err)
		d.weigh(status)
		out.Reason, out.Stored = d.verdict.reason, d.verdict.reason == outcome.None
	}
	d.h.announce(q, &out)
}

// judgeHead stops early at a response that is plainly as private as the last.
func (d *directTrip) judgeHead(status int, err error) verdict {
	if respond.IsBare(d.before) && d.stale == nil && !rules.IsOriginError(status) {
		if reason := d.byPolicy(status, d.Header(), time.Now()).Reason; forbidsSharing(reason) {
			return verdict{reason: reason}
		}
	}
	return d.judge(status, store.DiffHeader(d.before, d.Header()), err)
}

// weigh acts on the verdict as far as the head allows.
func (d *directTrip) weigh(status int) {
	q, v := d.q, &d.verdict
	switch {
	case v.reason == outcome.StatusCode && (q.visitor.Conditional || status == unhandled), q.r.Context().Err() != nil:
		if v.reason = outcome.StatusCode; d.found != nil { // it says nothing about the page
			v.reason = d.found.Reason
		}
	case v.reason != outcome.None:
		d.renewMarker()
	case d.found != nil && d.found.Reason == outcome.TooLarge && v.length < 0:
		v.reason, d.onBody = outcome.TooLarge, d.takeBody
	case q.visitor.Unkeyed || q.r.Method == http.MethodHead || q.visitor.Conditional && status != http.StatusOK ||
		v.meta.Header.Mentions("Content-Encoding") || v.length > maxCopied:
		v.reason = outcome.Unkeyed
		d.clearMarker()
	default:
		if d.onBody = d.takeBody; v.err != nil {
			v.length = 0
		}
		d.copied = spool.New(spool.Options{Budget: d.h.budget, Site: d.key.Host, Length: v.length, Keep: true, Limit: min(maxCopied, d.h.settings.MaxObjectSize)})
	}
}

func (d *directTrip) takeBody(p []byte) {
	if d.size += int64(len(p)); d.copied != nil {
		_, _ = d.copied.Write(p) // finish finds out
	}
}

func (d *directTrip) finish() {
	v := &d.verdict
	if d.q.r.Method == http.MethodHead || d.size < v.length || d.q.r.Context().Err() != nil && d.size != v.length {
		return
	}
	var body []byte
	whole := false
	if d.copied != nil && trailersIn(d.Header()) == nil {
		body, whole = d.copied.Bytes()
	}
	switch {
	case whole:
		d.commit(v, d.complete(v, body, false))
	case d.size > d.h.settings.MaxObjectSize:
		v.reason = outcome.TooLarge
		d.renewMarker()
	default:
		d.clearMarker()
	}
}

// renewMarker writes at most once in half a marker's life. A request that was
// released by a fetch has the fetch's.
func (d *directTrip) renewMarker() {
	marker := d.found
	if marker == nil {
		marker, _ = d.h.store.Lookup([]byte(d.key.ID), d.selects, time.Now())
	}
	if marker == nil || marker.Kind == store.HitForMiss && marker.Remaining(time.Now()) < marker.Freshness.Remaining/2 {
		d.commit(&d.verdict, nil)
	}
}

func (d *directTrip) clearMarker() {
	if marker, h := d.found, d.h; marker != nil {
		h.store.Delete(marker)
	}
}
