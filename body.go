package breakwater

import (
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/graphql"
	"github.com/breakwater-cache/breakwater/internal/peek"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	methodQuery = "QUERY"
	// maxKeyedBody is the size of the largest request body that goes into a key.
	// Every client that waits holds its own.
	maxKeyedBody = 64 << 10
)

// effect is whether a request may change the site.
type effect uint8

const (
	mayWrite effect = iota
	reads
	unparsed // it is GraphQL, so its document will tell
)

func isRead(method string) bool { return method == http.MethodGet || method == http.MethodHead }

// classifyMethod reports whether the request's method, and the options that speak
// of it, may let it be cached.
func (q *request) classifyMethod() bool {
	h, method := q.h, q.r.Method
	plain := isRead(method) && isRead(q.sent.Method)
	switch {
	case q.visitor.OtherMethod:
		return false
	case plain:
		q.isGraphQL = q.sent.URL.RawQuery != "" && q.matches(&h.graphQL) && graphql.InURL(q.sent.URL)
	case method != q.sent.Method || method != http.MethodPost && method != methodQuery:
		return false
	default:
		q.isGraphQL = q.matches(&h.graphQL)
		if isPost, _ := q.match(&h.post); !isPost && !q.isGraphQL && method == http.MethodPost {
			return false
		}
	}
	q.byBody, q.effect = !plain, unparsed
	if !q.isGraphQL {
		q.markRead()
	}
	return true
}

// readBody reports whether the whole body is small enough for a key.
func (q *request) readBody() (whole bool) {
	if q.r.ContentLength <= maxKeyedBody {
		q.body, whole = peek.Body(q.r, maxKeyedBody)
	}
	return whole
}

// onlyReads reports whether the request is known to change nothing. A GraphQL request
// is parsed only if it must be: one that has an entry has been a query before.
func (q *request) onlyReads() bool {
	if q.effect == unparsed {
		q.effect = mayWrite
		if (!q.byBody || q.readBody()) && q.h.documents.OnlyReads(q.r, q.body, shelf{q}) {
			q.markRead()
		}
	}
	return q.effect == reads
}

func (q *request) markRead() {
	q.effect = reads
	if q.byBody {
		writeOf(q.r).dismiss()
	}
}

// detach copies the request for a shared fetch.
func (q *request) detach(w http.ResponseWriter) (*http.Request, func()) {
	return detach.Request(q.r, w, q.h.plan, func(r, sent *http.Request) {
		q.h.keys.Share(r, sent)
		if q.byBody {
			detach.Keep(r, q.body)
		}
	})
}

// askIfChanged makes a fetch conditional on a stale entry, which may be nil. To any
// method but GET, an origin may answer a matching condition with 412.
func askIfChanged(r *http.Request, stale *store.Entry) {
	if stale != nil && r.Method == http.MethodGet {
		rules.AskIfChanged(r.Header, stale.Header.Fields())
	}
}
