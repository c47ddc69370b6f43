package breakwater

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// markerLife is how long requests skip the lock after an unshareable response.
const markerLife = 5 * time.Minute

// trip is one request to the origin, detached or not: what is needed to judge
// its response and to bring the store up to date.
type trip struct {
	h          *Handler
	key        store.Key
	asked      keys.Snapshot // the request's header, before later handlers change it
	before     http.Header   // the response's, likewise; other trips may share it
	deferred   routes.Deferred
	running    *http.Request // what later handlers get
	varsBefore []any
	accept     coding.Accept
	stale      *store.Entry
	probe      *probe
	late       bool // its client gave up on the lock, so its response is not stored

	began, sent time.Time
	position    store.Position
	ticket      store.Ticket
	turn        limit.Turn
}

// begin must be followed by the ticket's Commit or Abort.
func (t *trip) begin(q *request) {
	t.h, t.key = q.h, q.key
	t.asked, t.before = keys.SnapshotOf(q.r.Header), t.h.copyOf(q.w.Header())
	t.accept = coding.ParseAccept(q.visitor.AcceptEncoding)
	t.deferred, t.varsBefore = t.h.plan.Deferred(q.r, q.asSent), detach.Vars(q.r, t.h.plan.LaterVars)
	t.probe, q.probe = q.probe, nil
	t.ticket = t.h.store.Begin(&t.key)
	t.began, t.position = time.Now(), t.ticket.Position()
	if q.stale != nil && !t.h.store.Purged(q.stale) {
		t.stale = q.stale
	}
}

// copyOf returns a copy that nobody changes. The handlers before the cache leave
// most responses with the same header, so the last copy tends to do.
func (h *Handler) copyOf(header http.Header) http.Header {
	last := h.lastHeader.Load()
	if last == nil || !maps.EqualFunc(header, *last, slices.Equal) {
		last = new(header.Clone())
		h.lastHeader.Store(last)
	}
	return *last
}

func (t *trip) selects(fields string) store.Variant {
	return t.h.keys.Variant(t.asked.Header(fields), fields)
}

func (t *trip) send(r *http.Request) {
	t.running, t.sent = r, time.Now()
	t.h.counters.Fetches.Add(1)
}

// answeredWith does the accounting for a response's head.
func (t *trip) answeredWith(status int) {
	t.turn.Answered()
	t.probe.settle(status)
	t.h.counters.FetchSeconds.Observe(time.Since(t.sent).Seconds())
	if rules.IsOriginError(status) {
		t.h.counters.FetchErrors.Add(1)
	}
}

// commit brings the store up to date with a verdict: in memory now, and in Redis
// in the background. e is the entry to store, if any.
func (t *trip) commit(v *verdict, e *store.Entry) {
	var outdated *store.Entry
	switch {
	case v.reason.Unshareable() && v.failure == 0:
		e, outdated = t.marker(v.reason), t.stale
	case v.reason != outcome.None:
		e = nil
	case t.stale != nil && t.stale.Status != e.Status:
		outdated = t.stale
	}
	if (v.failure != 0 || v.reason == outcome.Memory) && t.stale != nil {
		t.stale.NoteFailure(v.failure)
	}
	if v.revalidated && !v.shareable && v.reason == outcome.None {
		t.ticket.MemoryOnly()
	}
	if err := t.ticket.Commit(e, outdated); err != nil {
		v.reason = cmp.Or(v.reason, declined[err])
	}
	if v.reason != outcome.None {
		// A streamed response was reported with its head, maybe before this was known.
		notes.Set(t.key.Host, t.key.URI, v.reason)
	}
}

var declined = map[error]outcome.Reason{
	store.ErrPurged: outcome.Purged, store.ErrSuperseded: outcome.Superseded,
}

func (t *trip) marker(reason outcome.Reason) *store.Entry {
	return store.NewEntry(store.Meta{
		Kind: store.HitForMiss, Key: t.key, Reason: reason, Began: t.began, Received: time.Now(), Position: t.position,
		Freshness: rules.Freshness{Remaining: min(markerLife, t.h.settings.Inactive)},
	}, coding.Identity, nil)
}
