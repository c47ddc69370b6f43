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
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// access is how much a request has to do with the cache.
type access uint8

const (
	shared     access = iota // it reads and fills its key's entries
	assetsOnly               // it has cookies, and may read the anonymous entry of a public asset
	private                  // it reads nothing, but meets the Bloom guard and every origin limit
	passed                   // it meets only the adaptive limit
)

// request is one client's way through the cache.
type request struct {
	h    *Handler
	w    http.ResponseWriter
	r    *http.Request
	next caddyhttp.Handler
	repl *caddy.Replacer
	sent keys.Sent

	visitor keys.Visitor
	access  access
	reason  outcome.Reason    // why the access is not shared
	client  *rules.Directives // nil unless honor_client is on
	id      []byte
	key     store.Key // empty until completeKey
	vary    string    // the fields that the key's responses are known to vary by

	now           time.Time
	arrived       time.Time // when it missed memory
	purgeSeq      uint64    // the latest purge at that time
	entry         *store.Entry
	stale         *store.Entry // the entry, if it is a response that is not fresh enough
	probe         *bloomProbe
	waiting       waiting
	answer        answer
	forwardedOnce bool  // the later handlers have had the request itself
	err           error // for ServeHTTP to return

	buffers *buffers
}

type buffers struct {
	id    [512]byte
	keyed [8]string
}

// requests keeps the hit path free of this allocation, and its stack small.
// Nothing may hold on to a request after its handler has returned.
var requests = sync.Pool{New: func() any { return &request{buffers: new(buffers)} }}

func (h *Handler) newRequest(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) *request {
	q := requests.Get().(*request)
	q.h, q.w, q.r, q.next, q.repl = h, w, r, next, detach.Replacer(r)
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	q.sent = keys.Sent{Method: original.Method, RequestURI: original.RequestURI, URL: original.URL}
	return q
}

// release gives back all that the request holds. It also runs after a panic.
func (q *request) release() {
	q.answer.Close()
	q.waiting.leave()
	q.probe.giveBack()
	buffers := q.buffers
	*q = request{}
	q.buffers = buffers
	requests.Put(q)
}

func isRead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// identify adds to the visitor what its header alone does not show.
func (q *request) identify() {
	if q.h.plan.Authenticated(q.r, q.asSent, q.repl) {
		q.visitor.Identity = keys.HasPassword
	}
	if q.h.settings.HonorClient {
		q.client = new(rules.ParseRequest(q.r.Header))
	}
}

// passReason returns why the cache has no business with a GET or HEAD, or None.
func (q *request) passReason() outcome.Reason {
	switch r := q.r; {
	case q.visitor.OtherMethod:
		return outcome.Method
	case q.visitor.Upgrade:
		return outcome.Upgrade
	case r.ContentLength > 0 || r.ContentLength < 0 && r.ProtoMajor < 3: // HTTP/3 says -1 for none too
		return outcome.RequestBody
	case q.matches(&q.h.bypass), q.visitor.Identity != keys.Anonymous && q.matches(&q.h.onWriteByGET):
		return outcome.BypassRule
	case q.client != nil && q.client.NoStore:
		return outcome.Client
	}
	return outcome.None
}

// privateReason returns why a request may read no entry at all, or None.
func (q *request) privateReason() outcome.Reason {
	switch v := &q.visitor; {
	case v.BypassCookie:
		return outcome.BypassCookie
	case v.Identity == keys.HasPassword && !q.h.keys.SharedCredentials:
		return outcome.Credentials
	case v.Precondition:
		return outcome.Precondition
	}
	return outcome.None
}

func (q *request) pass(reason outcome.Reason) state {
	q.access, q.reason = passed, reason
	return forward
}

// makeID gives the request its key. refusal names the later rule, if any, that is
// sure to turn it away.
func (q *request) makeID(refusal string) state {
	q.id = q.h.keys.ID(q.buffers.id[:], q.r, q.sent, &q.visitor, q.repl, refusal)
	if len(q.id) > keys.MaxLength {
		return q.pass(outcome.KeyTooLong)
	}
	if q.visitor.Identity == keys.HasCookies && !q.h.keys.SharedCredentials {
		q.access, q.reason = assetsOnly, outcome.Credentials
	}
	return lookup
}

// completeKey makes the key that the stores take, which a hit does without.
func (q *request) completeKey() {
	if q.key.Site != nil {
		return
	}
	q.key.ID, q.key.Credentialed = string(q.id), q.h.keys.Credentialed(&q.visitor)
	q.key.Host = store.PurgeHost(q.r.Host)
	q.key.URI = store.PurgeURI(q.sent.URL.Path, q.h.keys.Query(q.sent.URL.RawQuery))
	q.key.Site = &q.h.plain
	if q.r.TLS != nil {
		q.key.Site = &q.h.tls
	}
}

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

func (q *request) asSent() *http.Request { return detach.AsSent(q.r) }

// url is the URL that the client asked for.
func (q *request) url() *url.URL {
	u := *q.sent.URL
	u.Scheme, u.Host = "http", q.r.Host
	return &u
}

// variant is the request's store.Selector.
func (q *request) variant(fields string) store.Variant { return q.h.keys.Variant(q.r.Header, fields) }

// clientForbids reports whether the client's own Cache-Control rules an entry out.
func (q *request) clientForbids(e *store.Entry, now time.Time) bool {
	return q.client != nil && q.client.Forbid(e.Age(now), e.Remaining(now))
}

// mayBeAsset reports whether a visitor with cookies should expect a public asset.
func (q *request) mayBeAsset() bool {
	if isAsset, noted := q.h.app.runtime.assets.Noted(q.id, time.Now()); noted {
		return isAsset
	}
	return keys.LooksLikeAsset(q.r.Header, q.sent.URL.Path)
}
