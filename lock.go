package breakwater

import (
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/cohort"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// maxRounds bounds the flights that a request waits for. It needs another when
// the answer is a different variant, or has been purged.
const maxRounds = 3

// waiting is a request's part in the lock.
type waiting struct {
	seat    fetch.Seat
	late    fetch.Seat // of the fetch that it makes for itself after lock_timeout
	probing bool       // seat.Own is reserved while the request goes to the origin as it is
	rounds  int
	retried bool // it has seen a fetch fail, and waits for the second try
}

// own is the fetch that sends the request, or nil.
func (w *waiting) own() *fetch.Fetch {
	if w.late.Own != nil {
		return w.late.Own
	}
	return w.seat.Own
}

// opened says that the request has opened a fetch's body, or wants none.
func (w *waiting) opened() {
	w.seat.Opened()
	w.late.Opened()
}

func (w *waiting) leave() {
	if w.seat.Own != nil {
		w.seat.Own.Drop(fetch.Response{Decision: fetch.Decision{Share: fetch.LookAgain}})
	}
	w.seat.Leave()
	w.late.Leave()
	w.seat, w.late, w.probing = fetch.Seat{}, fetch.Seat{}, false
}

func (q *request) lockID() string {
	if q.vary == "" {
		return q.key.ID
	}
	variant := q.variant(q.vary)
	return q.key.ID + "\x00" + string(variant[:])
}

func (q *request) intent(probe bool) fetch.Intent {
	cache := q.h.cache
	return fetch.Intent{
		Probe: probe, LockAge: q.h.settings.LockAge, PurgeSeq: cache.PurgeSeq(),
		Purged: func(seq uint64, tags string) bool { return cache.PurgedSince(seq, &q.key, tags) },
	}
}

// mustProbe reports whether the request may not be turned into a shared fetch:
// that would change it, and its URL is not yet known to give shareable responses.
func (q *request) mustProbe() bool {
	if q.stale != nil {
		return q.access == assetsOnly || !q.canUse(&q.stale.Meta)
	}
	return q.access == assetsOnly || q.visitor.Altered() && q.vary == ""
}

// leaseAge is the age of the lease that the request's fetch would ask for after a
// miss, or 0 if a miss may lead to no such fetch.
func (q *request) leaseAge() time.Duration {
	if !q.h.settings.Lock || q.r.Method == http.MethodHead || q.mustProbe() || q.onlyIfCached() {
		return 0
	}
	return q.h.settings.LockAge
}

func (q *request) joinFlight() {
	if q.skipsLock() {
		q.waiting.seat = fetch.Alone(q.h.cache.PurgeSeq())
	} else {
		q.waiting.seat = q.h.flights.Join(q.lockID(), q.intent(q.mustProbe()))
	}
}

// skipsLock reports whether no other request could use this one's response.
func (q *request) skipsLock() bool {
	if q.stale == nil {
		return !q.h.settings.Lock
	}
	validatedEachTime := q.stale.Freshness.Remaining <= 0 && q.stale.Failure() == nil && !q.mayServeStale(rules.Refreshing)
	return !q.h.settings.Lock || validatedEachTime || q.clientForbids(q.stale, q.now)
}

// sharedFetchIsGuarded reports whether a guard that the request does not meet
// would meet its fetch, which lacks some of its headers and parameters.
func (q *request) sharedFetchIsGuarded() bool {
	if len(q.h.plan.Guards) == 0 {
		return false
	}
	fetched, cancel := q.detach(nil)
	defer cancel()
	askIfChanged(fetched, q.stale)
	guarded, _ := q.h.plan.Trace(fetched)
	return guarded
}

// wait starts the fetch that the request's seat has reserved, if any, and waits
// for an answer that the request can act on.
func (q *request) wait() state {
	w, counters := &q.waiting, q.h.counters
	switch {
	case w.seat.Own != nil && q.mustProbe():
		return q.beginProbe()
	case w.seat.Own != nil:
		q.startFetch(w.seat.Own, forClient)
	case q.canServeStaleNow():
		return q.useStale(outcome.Outcome{Status: outcome.Updating, Reason: outcome.Refreshing})
	}
	start := time.Now()
	counters.Waiting.Add(1)
	f, next := q.await()
	counters.Waiting.Add(-1)
	if f == nil || f != w.own() {
		counters.LockWaitSeconds.Observe(time.Since(start).Seconds())
	}
	if f == nil {
		return next
	}
	cohort.Step()
	return q.act(f)
}

// beginProbe sends the request to the origin as it is, unless the last holder of
// the lock has stored the response since the request looked.
func (q *request) beginProbe() state {
	q.now = monotonicNow()
	if e, _ := q.h.cache.Lookup(q.id, q.variant, q.now); e != nil {
		q.entry = e
		if q.mayHit() {
			q.waiting.leave()
			return q.hit()
		}
	}
	q.waiting.probing = true
	return forward
}

// await returns the fetch whose answer to act on or, if there is none, the next state.
func (q *request) await() (*fetch.Fetch, state) {
	w, s := &q.waiting, q.h.settings
	flightAnswered := w.seat.Answered()
	var stalled, timeout <-chan time.Time
	if w.seat.Own == nil {
		stalled, timeout = time.After(0), time.After(s.LockTimeout)
	} else if q.stale != nil {
		timeout = time.After(s.FetchTimeout)
	}
	for {
		own := w.own()
		var ownAnswered <-chan struct{}
		var interim <-chan fetch.Interim
		if own != nil {
			ownAnswered, interim, stalled = own.Answered(), own.Interim(), nil
		}
		select {
		case response := <-interim:
			q.sendInterim(response)
		case <-ownAnswered:
			for len(interim) > 0 {
				q.sendInterim(<-interim)
			}
			if !own.IsTakeover() || own.Answer().Share != fetch.Refused || timeout == nil {
				return own, done
			}
			// An overloaded origin gets no second request, so the wait goes on.
			w.seat.Own, flightAnswered, stalled = nil, w.seat.Answered(), time.After(s.LockAge)
		case <-flightAnswered:
			flightAnswered = nil
			if winner := w.seat.Winner(); own == nil || winner != own && q.betterThanWaiting(winner) {
				return winner, done
			}
		case <-stalled:
			stalled = time.After(w.seat.TakeOver(q.intent(q.mustProbe())))
			if w.seat.Own != nil && q.mustProbe() {
				return nil, wait
			} else if w.seat.Own != nil {
				q.startFetch(w.seat.Own, forClient)
			}
		case <-timeout:
			timeout = nil
			if next := q.timedOut(); next != wait {
				return nil, next
			}
		case <-q.r.Context().Done():
			return nil, q.clientGone()
		}
	}
}

// timedOut gives a request that has waited long enough its stale page or a fetch
// of its own. The owner of a fetch waits on, so that long polls work.
func (q *request) timedOut() state {
	w := &q.waiting
	switch {
	case q.mayServeStale(rules.Timeout | rules.Refreshing):
		q.stale.NoteFailure(rules.Timeout)
		out := q.forwarded()
		out.Status, out.Reason = outcome.Stale, outcome.LockTimeout
		return q.useStale(out)
	case w.own() != nil || w.seat.Winner() != nil:
	case q.mustProbe():
		return forward
	default:
		w.late = fetch.Alone(q.h.cache.PurgeSeq())
		q.startFetch(w.late.Own, pastLockTimeout)
	}
	return wait
}

// betterThanWaiting reports whether a request that has its own fetch running
// should switch to another's answer. It does so only for a successful response
// or a stale copy.
func (q *request) betterThanWaiting(f *fetch.Fetch) bool {
	c := q.choose(f)
	return c == takeStale || c == takeResponse && f.Answer().Failure == 0
}

// choice is what a request does about a fetch's answer.
type choice uint8

const (
	takeResponse choice = iota
	takeStale
	takeStatus // the failure's status, and nothing else of it
	takeRefusal
	retry
	lookAgain
	goAlone
)

// choose checks an answer afresh for each client, since it was judged for another.
func (q *request) choose(f *fetch.Fetch) choice {
	a := f.Answer()
	own := f == q.waiting.own() && !a.Adopted
	switch {
	case a.Share == fetch.Refused && q.mayServeStale(whenShed):
		return takeStale
	case a.Share == fetch.Refused && q.access == shared:
		return takeRefusal
	case a.Failure != 0 && q.mayServeStale(a.Failure) && (!own || a.Failure != rules.CutShort):
		return takeStale
	case a.Share == fetch.LookAgain:
		return lookAgain
	case a.Share == fetch.HitForMiss:
		return goAlone
	case own:
		// The URL used to give shareable responses, so the fetch left out a range
		// or a parameter. Now that matters.
		if !q.canUse(&a.Meta) || a.Store == fetch.Mark && (q.visitor.QueryDiffers || q.r.Header["Range"] != nil) {
			return goAlone
		}
		return takeResponse
	}
	return q.chooseAsWaiter(f, a)
}

func (q *request) chooseAsWaiter(f *fetch.Fetch, a *fetch.Response) choice {
	switch {
	case q.purgeSeq > f.PurgeSeq() && q.h.cache.PurgedSince(f.PurgeSeq(), &q.key, a.Meta.Tags):
		return lookAgain
	case a.Share == fetch.NextTries, a.Share == fetch.Everyone && q.variant(a.Meta.Vary) != a.Meta.Variant:
		return lookAgain
	case a.Share == fetch.Everyone && q.canUse(&a.Meta) && q.admits(&a.Meta):
		return takeResponse
	case q.access != shared:
	case a.Share == fetch.RetryOnce && !q.waiting.retried:
		return retry
	case a.Share == fetch.RetryOnce, a.Share == fetch.StatusOnly:
		return takeStatus
	}
	return goAlone
}

func (q *request) act(f *fetch.Fetch) state {
	w, a := &q.waiting, f.Answer()
	switch q.choose(f) {
	case takeResponse:
		return q.useFetched(f)
	case takeStale:
		return q.useStaleInstead(a)
	case takeStatus:
		return q.failLike(f)
	case takeRefusal:
		return q.refuse(http.StatusServiceUnavailable, outcome.Overloaded)
	case retry:
		w.retried = true
		w.seat.Retry(q.intent(q.mustProbe()))
		return wait
	case lookAgain:
		return q.lookAgain(a)
	case goAlone:
	}
	return forward
}

func (q *request) lookAgain(a *fetch.Response) state {
	w := &q.waiting
	w.leave()
	if a.Share == fetch.Everyone {
		q.vary = a.Meta.Vary
	}
	// A flight that ended because its clients left does not count, or they could
	// break the lock by hanging up.
	if a.Share != fetch.LookAgain || q.access != shared || time.Since(q.arrived) > q.h.settings.LockTimeout {
		w.rounds++
	}
	if w.rounds >= maxRounds || q.access == assetsOnly && !q.mayBeAsset() {
		return forward
	}
	q.entry, q.stale = nil, nil
	return load
}
