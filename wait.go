package breakwater

import (
	"time"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// maxRounds bounds the flights that a request waits for. It needs another when
// the answer is a different variant, or has been purged.
const maxRounds = 3

// statusClientGone is Caddy's status for a request that its client gave up.
const statusClientGone = 499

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
			return h.passIfNoRoom(q, err)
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
	if w.own == nil && h.needNotWait(w.request, time.Now()) {
		w.leave()
		return takeStale, h.sendStale(w.request, outcome.Outcome{Status: outcome.Updating, Reason: outcome.Refreshing}, time.Now())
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
	validatedEachTime := q.stale.Freshness.Remaining <= 0 && q.stale.Failure() == nil && !q.h.mayServeStale(q, rules.Updating, time.Now())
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
			if w.h.mayServeStale(w.request, rules.Timeout|rules.Updating, time.Now()) {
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
