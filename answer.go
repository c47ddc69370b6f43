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
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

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

// decide checks an answer afresh for each waiter: it was judged for another.
func (w *waiter) decide(f *fetch) decision {
	a, q := &f.answer, w.request
	switch {
	case a.reason == outcome.Overloaded:
		if w.h.mayServeStale(q, rules.Updating|rules.Error|rules.Timeout, time.Now()) {
			return takeStale
		}
		return takeStatus
	case a.failure != 0 && (a.reason != outcome.Incomplete || a.body == nil) && w.h.mayServeStale(q, a.failure, time.Now()):
		return takeStale
	case a.meta.Kind == store.HitForMiss, a.reason == outcome.TooLarge && q.r.Header["Range"] != nil:
		return goDirect
	case f == w.own:
		return take
	case q.arrived > f.position.Local && w.h.store.PurgedSince(f.position.Local, &q.key, a.meta.Tags):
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
		return next, h.sendStale(q, out, time.Now())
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
	rp := q.newReply(out, time.Now())
	rp.Header = a.ownHeader
	rp.Outcome.Reason, rp.Outcome.Stored = a.reason, a.reason == outcome.None
	if f != w.own || a.adopted {
		rp.Header, rp.Outcome.Collapsed, rp.Outcome.Stored = a.meta.Header, true, false
		if whole && a.failure == 0 {
			rp.Outcome.Status = outcome.Hit
		}
	} else if a.revalidated {
		rp.Outcome.Status, rp.Outcome.ForwardStatus = outcome.Revalidated, http.StatusNotModified
	}
	switch {
	case !whole || a.entry == nil && a.body == nil:
		h.announce(q, &rp.Outcome)
		if _ = detach.ReplaySequel(q.r, a.meta.Replay); errors.Is(a.err, detach.ErrAborted) {
			panic(http.ErrAbortHandler)
		} else if a.err != nil {
			return take, a.err
		}
		return take, caddyhttp.Error(a.meta.Status, errOthersFetch)
	case a.entry != nil:
		w.leave()
		return take, h.sendEntry(q, a.entry, a.err)
	}
	return w.stream(f)
}

// stream sends a body that is still arriving.
func (w *waiter) stream(f *fetch) (decision, error) {
	h, q, a, rp := w.h, w.request, &f.answer, &w.reply
	if rp.WantsRange(&a.meta) && a.reason == outcome.None && (a.length < 0 || a.meta.Coding != coding.Identity) {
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
		return take, h.sendEntry(q, f.whole, a.err)
	}
	err := h.responder.OpenStream(rp, respond.Stream{Meta: &a.meta, Body: a.body, Length: a.length, Trailers: func() http.Header { return f.trailers }})
	w.leave()
	if err != nil {
		return waitAgain, nil // the start of the body has gone by
	}
	return take, h.send(q, &a.meta, a.err)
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
