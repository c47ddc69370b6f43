package breakwater

import (
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// maxRounds bounds the flights that a request waits for. It needs another when
// the answer is a different variant, or has been purged.
const maxRounds = 3

// statusClientGone is Caddy's status for a request that its client gave up.
const statusClientGone = 499

var errOthersFetch = errors.New("the origin failed another request for this page")

// decision is what a request does about a fetch's answer.
type decision uint8

const (
	take       decision = iota
	takeStale           // its own stale copy
	takeStatus          // the failure's status, and nothing else of it
	waitAgain
	goDirect
	giveUp // its client has gone
)

// await gets a request its response from a fetch: its own, or one that it shares.
func (h *Handler) await(q *request) error {
	if h.sharedFetchIsGuarded(q) {
		return h.pass(q, outcome.Guarded)
	}
	for range maxRounds {
		w := waiter{request: q}
		next, err := w.round()
		switch next {
		case goDirect:
			return h.direct(q, nil)
		case waitAgain:
		default:
			return err
		}
	}
	return h.direct(q, nil)
}

// sharedFetchIsGuarded reports whether a guard that the request does not meet
// would meet its fetch, which lacks some of its headers and parameters.
func (h *Handler) sharedFetchIsGuarded(q *request) bool {
	if len(h.plan.Guards) == 0 {
		return false
	}
	shared, cancel := detach.Request(q.r, nil, h.plan, h.keys.Share)
	defer cancel()
	if q.stale != nil {
		rules.AskIfChanged(shared.Header, q.stale.Header.Fields())
	}
	guarded, _ := h.plan.Trace(shared)
	return guarded
}

// waiter is a request during one round of waiting.
type waiter struct {
	*request
	flight *flight // nil if it skips the lock
	own    *fetch  // nil if it has not started one
	left   bool
}

func (w *waiter) round() (decision, error) {
	h := w.h
	if w.skipsLock() {
		w.fetchAlone(forClient)
	} else {
		w.flight, w.own = h.locks.join(w.request, forClient)
	}
	defer func() {
		if w.leave(); w.own != nil {
			w.own.disown()
		}
	}()
	if w.own == nil && h.needNotWait(w.request) {
		w.leave()
		return takeStale, h.sendStale(w.request, outcome.Outcome{Status: outcome.Updating, Reason: outcome.Refreshing})
	}
	start := time.Now()
	h.counters.Waiting.Add(1)
	f, next := w.wait()
	h.counters.Waiting.Add(-1)
	if f != w.own || f == nil {
		h.counters.LockWaitSeconds.Observe(time.Since(start).Seconds())
	}
	return w.act(f, next)
}

// skipsLock reports whether no other request could use this one's response.
func (q *request) skipsLock() bool {
	if q.stale == nil {
		return !q.h.settings.Lock
	}
	validatedEachTime := q.stale.Freshness.Remaining <= 0 && q.stale.Failure() == nil && !q.h.mayServeStale(q, rules.Updating)
	return !q.h.settings.Lock || validatedEachTime || q.forbids(q.stale, time.Now())
}

func (w *waiter) fetchAlone(p purpose) {
	w.own = newFetch(w.request, p)
	w.own.launch(w.request)
}

// leave lets go of the start of the body, which the waiter has opened or does
// not want.
func (w *waiter) leave() {
	if w.left {
		return
	}
	if w.left = true; w.flight != nil {
		w.h.locks.leave(w.flight)
	}
	if w.own != nil {
		w.own.leave()
	}
}

// wait returns when there is a decision. The fetch is nil if none has answered.
func (w *waiter) wait() (*fetch, decision) {
	s := w.h.settings
	var shared chan struct{}
	var stalled, impatient <-chan time.Time
	if w.flight != nil {
		shared = w.flight.answered
	}
	if w.own == nil {
		stalled, impatient = time.After(0), time.After(s.LockTimeout)
	} else if w.stale != nil {
		impatient = time.After(s.FetchTimeout)
	}
	for {
		var mine chan struct{}
		if w.own != nil {
			mine, stalled = w.own.news, nil
		}
		select {
		case <-mine:
			hints, answered := w.own.takeNews()
			for _, hint := range hints {
				w.sendHint(hint)
			}
			if answered {
				return w.own, w.decide(w.own)
			}
		case <-shared:
			shared = nil
			if f := w.flight.winner; f != w.own {
				// With a fetch of its own under way, it settles for no less than a page.
				if next := w.decide(f); w.own == nil || next == takeStale || next == take && f.answer.failure == 0 {
					return f, next
				}
			}
		case <-stalled:
			var wait time.Duration
			if w.own, wait = w.h.locks.takeOver(w.flight, w.request); w.own == nil {
				stalled = time.After(wait)
			}
		case <-impatient:
			if w.h.mayServeStale(w.request, rules.Timeout|rules.Updating) {
				w.stale.NoteFailure(rules.Timeout)
				return nil, takeStale
			} else if w.own == nil && !isClosed(w.flight.answered) {
				w.fetchAlone(pastLockTimer)
			}
		case <-w.r.Context().Done():
			return nil, giveUp
		}
	}
}

func (w *waiter) decide(f *fetch) decision {
	a, q := &f.answer, w.request
	switch {
	case a.reason == outcome.Overloaded:
		if w.h.mayServeStale(q, rules.Updating|rules.Error|rules.Timeout) {
			return takeStale
		}
		return takeStatus
	case a.failure != 0 && (a.reason != outcome.Incomplete || a.body == nil) && w.h.mayServeStale(q, a.failure):
		return takeStale
	case a.meta.Kind == store.Marker, a.reason == outcome.TooLarge && q.r.Header["Range"] != nil:
		return goDirect
	case f == w.own:
		return take
	case q.arrived.Local > f.position.Local && w.h.memory.PurgedSince(f.position, &q.key, a.meta.Tags):
		return waitAgain
	case a.shareable && q.variant(a.meta.Vary) == a.meta.Variant:
		return take
	case a.failure != 0 && a.reason != outcome.Incomplete && !q.visitor.Credentialed, a.failure != 0 && a.err != nil:
		return takeStatus
	case a.shareable:
		q.vary = a.meta.Vary
		return waitAgain
	}
	return goDirect
}

func (w *waiter) act(f *fetch, next decision) (decision, error) {
	h, q := w.h, w.request
	out := q.forwarded()
	switch next {
	case giveUp:
		h.report(q, &out)
		q.w.WriteHeader(statusClientGone)
	case takeStale:
		if out.Status, out.Reason = outcome.Stale, outcome.LockTimeout; f != nil {
			if out.Reason = f.answer.reason; f.answer.err == nil && out.Reason != outcome.Overloaded {
				out.ForwardStatus = f.answer.meta.Status
			}
		}
		w.leave()
		return next, h.sendStale(q, out)
	case takeStatus, take:
		return w.takeAnswer(f, next == take, out)
	case waitAgain, goDirect:
	}
	return next, nil
}

func (w *waiter) takeAnswer(f *fetch, whole bool, out outcome.Outcome) (decision, error) {
	h, q, a := w.h, w.request, &f.answer
	if a.reason == outcome.Overloaded {
		return take, h.refuse(q, http.StatusServiceUnavailable, outcome.Overloaded)
	}
	rp := &q.reply
	*rp = reply{header: a.ownHeader, now: time.Now(), outcome: out, err: a.err}
	rp.outcome.Reason, rp.outcome.Stored = a.reason, a.reason == outcome.None
	if f != w.own || a.adopted {
		rp.header, rp.outcome.Collapsed, rp.outcome.Stored = a.meta.Header, true, false
		if whole && a.failure == 0 {
			rp.outcome.Status = outcome.Hit
		}
	} else if a.revalidated {
		rp.outcome.Status, rp.outcome.ForwardStatus = outcome.Revalidated, http.StatusNotModified
	}
	switch {
	case !whole || a.entry == nil && a.body == nil:
		h.announce(q, &rp.outcome)
		if _ = detach.ReplaySequel(q.r, a.meta.Sequel); errors.Is(a.err, detach.ErrAborted) {
			panic(http.ErrAbortHandler)
		} else if a.err != nil {
			return take, a.err
		}
		return take, caddyhttp.Error(a.meta.Status, errOthersFetch)
	case a.entry != nil:
		w.leave()
		return take, h.sendEntry(q, a.entry)
	}
	return w.stream(f)
}

// stream sends a body that is still arriving.
func (w *waiter) stream(f *fetch) (decision, error) {
	h, q, a, rp := w.h, w.request, &f.answer, &w.reply
	rp.meta, rp.length = &a.meta, a.length
	if q.wantsRange(rp.meta) && a.reason == outcome.None && (a.length < 0 || a.meta.Coding != coding.Identity) {
		// A range needs the decoded length, which only the whole body has.
		for settled := f.whenSettled(); !isClosed(settled); {
			if f != w.own && f.idle() >= h.settings.LockAge {
				return waitAgain, nil
			}
			select {
			case <-settled:
			case <-time.After(h.settings.LockAge - f.idle()%h.settings.LockAge):
			case <-q.r.Context().Done():
				return w.act(nil, giveUp)
			}
		}
		if w.leave(); f.whole == nil {
			return goDirect, nil
		}
		return take, h.sendEntry(q, f.whole)
	}
	// Passing the origin's own coding through saves work for each byte.
	accept := coding.ParseAccept(q.visitor.AcceptEncoding)
	if rp.coding = a.meta.Coding; rp.coding == coding.Identity || accept[rp.coding] == 0 || h.plan.BodyIsRead {
		rp.coding = h.chooseCoding(q, rp.meta)
	}
	if rp.reader = a.body.OpenAs(q.r.Context(), a.meta.Coding, rp.coding); rp.reader == nil {
		rp.coding = coding.Identity // there may be no memory for an encoder
		rp.reader = a.body.OpenAs(q.r.Context(), a.meta.Coding, rp.coding)
	}
	if w.leave(); rp.reader == nil {
		return waitAgain, nil // the start of the body has gone by
	}
	defer rp.reader.Close()
	if rp.coding != a.meta.Coding {
		rp.length = -1
	}
	rp.trailers = func() http.Header { return f.trailers }
	return take, h.send(q)
}

func (q *request) sendHint(hint hint) {
	header := q.w.Header()
	saved := header.Clone()
	hint.header.Apply(header)
	hideCacheOnly(header)
	q.w.WriteHeader(hint.status)
	clear(header)
	maps.Copy(header, saved)
}
