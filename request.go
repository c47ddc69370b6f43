package breakwater

import (
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// decidedVar tells later cache handlers that an earlier one has the request.
const decidedVar = "cache.decided"

// request is one client's way through the cache.
type request struct {
	h    *Handler
	w    http.ResponseWriter
	r    *http.Request
	next caddyhttp.Handler
	repl *caddy.Replacer
	sent keys.Sent

	visitor keys.Visitor
	client  *rules.Directives // nil unless honor_client is on
	id      []byte
	key     store.Key // empty until completeKey
	vary    string    // the fields that the key's responses are known to vary by

	arrived uint64
	stale   *store.Entry
	probe   *probe
	reply   respond.Response

	idBuffer *[512]byte
}

// requests keeps the hit path free of this allocation, and its stack small.
// Nothing may hold on to a request after its handler has returned.
var requests = sync.Pool{New: func() any { return &request{idBuffer: new([512]byte)} }}

func (h *Handler) newRequest(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) *request {
	q := requests.Get().(*request)
	q.h, q.w, q.r, q.next, q.repl = h, w, r, next, detach.Replacer(r)
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	q.sent = keys.Sent{Method: original.Method, RequestURI: original.RequestURI, URL: original.URL}
	return q
}

func (q *request) recycle() {
	buffer := q.idBuffer
	*q = request{}
	q.idBuffer = buffer
	requests.Put(q)
}

// identify gives the request its key, or returns the reason for it to pass.
func (h *Handler) identify(q *request) outcome.Reason {
	r := q.r
	if !isRead(r.Method) || !isRead(q.sent.Method) {
		return outcome.Method
	}
	q.visitor = h.keys.Scan(r)
	guarded, refusal := h.plan.Trace(r)
	if guarded || h.plan.SplitsHead && r.Method == http.MethodHead {
		return outcome.Guarded
	}
	if h.plan.BeforeCache {
		caddyhttp.SetVar(r.Context(), decidedVar, true)
	}
	q.visitor.Credentialed = q.visitor.Credentialed || h.plan.Authenticated(r, q.asSent, q.repl)
	if h.settings.HonorClient {
		q.client = new(rules.ParseRequest(r.Header))
	}
	switch {
	case q.visitor.Upgrade:
		return outcome.Upgrade
	case r.ContentLength > 0 || r.ContentLength < 0 && r.ProtoMajor < 3: // HTTP/3 says -1 for none too
		return outcome.RequestBody
	case q.matches(&h.bypass), q.visitor.Credentialed && q.matches(&h.onWriteByGET):
		return outcome.BypassRule
	case q.client != nil && q.client.NoStore:
		return outcome.Client
	}
	if q.id = h.keys.ID(q.idBuffer[:], r, q.sent, &q.visitor, q.repl, refusal); len(q.id) > keys.MaxLength {
		return outcome.KeyTooLong
	}
	return outcome.None
}

func isRead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// matches tries the URL as rewritten and as sent: try_files turns every page's
// path into /index.php before the cache sees it. An error counts as a match.
func (q *request) matches(m *routes.Matchers) bool {
	if m.Empty() {
		return false
	}
	if _, matched, err := m.Match(q.r); matched || err != nil {
		return true
	}
	sent := q.asSent()
	if sent == q.r {
		return false
	}
	_, matched, err := m.Match(sent)
	q.r.Body = sent.Body
	return matched || err != nil
}

// completeKey makes the key that the stores take, which a hit does without.
func (q *request) completeKey() {
	if q.key.Site != nil {
		return
	}
	q.key.ID, q.key.Credentialed = string(q.id), q.visitor.Credentialed
	q.key.Host = store.PurgeHost(q.r.Host)
	q.key.URI = store.PurgeURI(q.sent.URL.Path, q.h.keys.Query(q.sent.URL.RawQuery))
	if q.key.Site = &q.h.plain; q.r.TLS != nil {
		q.key.Site = &q.h.tls
	}
}

func (q *request) asSent() *http.Request { return detach.AsSent(q.r) }

// url is the URL that the client asked for.
func (q *request) url() *url.URL {
	u := *q.sent.URL
	u.Scheme, u.Host = "http", q.r.Host
	return &u
}

func (q *request) variant(fields string) store.Variant { return q.h.keys.Variant(q.r.Header, fields) }

func (q *request) mayHit(e *store.Entry, now time.Time) bool {
	return e != nil && e.Kind != store.HitForMiss && e.Remaining(now) > 0 && !q.forbids(e, now)
}

// forbids reports whether the client's own Cache-Control rules an entry out.
func (q *request) forbids(e *store.Entry, now time.Time) bool {
	return q.client != nil && q.client.Forbid(e.Age(now), e.Remaining(now))
}

// forwarded is the outcome of a request that went on towards the origin.
func (q *request) forwarded() outcome.Outcome {
	switch {
	case q.stale != nil && q.stale.Remaining(time.Now()) > 0:
		return outcome.Outcome{Status: outcome.Expired, Forward: outcome.ForwardRequest}
	case q.stale != nil:
		return outcome.Outcome{Status: outcome.Expired, Forward: outcome.ForwardStale}
	case q.vary != "":
		return outcome.Outcome{Status: outcome.Miss, Forward: outcome.ForwardVaryMiss}
	}
	return outcome.Outcome{Status: outcome.Miss, Forward: outcome.ForwardURIMiss}
}
