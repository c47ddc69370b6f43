package breakwater

import (
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/admit"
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
	openID  []byte    // id before it was sealed or reduced
	key     store.Key // empty until completeKey
	vary    string    // the fields that the key's responses are known to vary by
	reduced *reduction

	effect    effect
	isGraphQL bool
	byBody    bool // its key has its body
	body      []byte
	secret    *keys.Secret // set if its key is personal
	oneUser   bool         // that key is surely one person's

	now           time.Time
	arrived       time.Time // when it missed memory
	purgeSeq      uint64    // the latest purge at that time
	entry         *store.Entry
	stale         *store.Entry // the entry, if it is a response that is not fresh enough
	unfit         *store.Entry // one that does not hold for the parameters that the key lacks
	probe         *bloomProbe
	waiting       waiting
	answer        answer
	forwardedOnce bool  // the later handlers have had the request itself
	err           error // for ServeHTTP to return

	buffers *buffers
}

type buffers struct {
	id     [2 << 10]byte
	sealed [32]byte
	keyed  [8]string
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

// identify adds to the visitor what its header alone does not show.
func (q *request) identify() {
	if q.h.plan.Authenticated(q.r, q.asSent, q.repl) {
		q.visitor.Identity = keys.HasPassword
	}
	if q.h.settings.HonorClient {
		q.client = new(rules.ParseRequest(q.r.Header))
	}
}

// passReason returns why the cache has no business with a read, or None.
func (q *request) passReason() outcome.Reason {
	switch r := q.r; {
	case q.visitor.Upgrade:
		return outcome.Upgrade
	case !q.byBody && (r.ContentLength > 0 || r.ContentLength < 0 && r.ProtoMajor < 3): // HTTP/3 says -1 for none too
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
	case q.h.keys.Credentials == keys.Private && (v.Identity == keys.HasPassword || v.Identity == keys.HasCookies && q.byBody):
		return outcome.Credentials
	case v.Precondition, v.Conditional && q.byBody:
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
	if q.byBody { // AppendBody has it, and with no other header a digest is saved
		q.visitor.Keyed = slices.DeleteFunc(q.visitor.Keyed, func(name string) bool { return name == "Content-Type" })
	}
	q.id = q.h.keys.ID(q.buffers.id[:], q.r, q.sent, &q.visitor, q.repl, refusal)
	if q.byBody {
		if !q.readBody() {
			return q.pass(outcome.RequestBody)
		}
		q.id = keys.AppendBody(q.id, q.r, q.body)
	}
	if q.isGraphQL { // its two media types for JSON give errors different statuses
		q.id = keys.AppendFields(q.id, q.r.Header, "Accept")
	}
	q.openID = q.id
	switch k := q.h.keys; {
	case k.Personal(&q.visitor):
		return q.seal()
	case len(q.id) > keys.MaxLength:
		return q.pass(outcome.KeyTooLong)
	case q.visitor.Identity == keys.HasCookies && k.Credentials == keys.Private:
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
	if q.isGraphQL { // so that a mutation reaches the queries that came by GET
		q.key.URI = store.PurgeURI(q.sent.URL.Path, "")
	}
	q.key.Site = &q.h.plain
	if q.r.TLS != nil {
		q.key.Site = &q.h.tls
	}
	if q.secret != nil {
		q.nameUser()
	}
}

// terms are what the request adds to the rules for its response.
func (q *request) terms() admit.Terms {
	terms := admit.Terms{OneUser: q.oneUser, GraphQL: q.isGraphQL, Forwards: q.visitor.QueryForwarded}
	if q.reduced != nil {
		terms.NoVarySearch = q.reduced.rule.Text
	}
	return terms
}

// begin prepares to judge the response to the request, or to a copy of it.
func (q *request) begin() *admit.Exchange {
	return q.h.block.Begin(q.h.cache, &q.key, q.terms(), q.r, q.sent.URL.Path, q.w.Header())
}

// matches is for matchers that make the cache do less, so an error counts as a match.
func (q *request) matches(m *routes.Matchers) bool {
	matched, err := q.match(m)
	return matched || err != nil
}

// match tries the URL as rewritten and as sent: try_files turns every page's
// path into /index.php before the cache sees it.
func (q *request) match(m *routes.Matchers) (bool, error) {
	if m.Empty() {
		return false, nil
	}
	if _, matched, err := m.Match(q.r); matched || err != nil {
		return matched && err == nil, err
	}
	sent := q.asSent()
	if sent == q.r {
		return false, nil
	}
	_, matched, err := m.Match(sent)
	q.r.Body = sent.Body
	return matched && err == nil, err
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
