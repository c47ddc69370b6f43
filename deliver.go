package breakwater

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// answer is what a request is about to be given: an entry, a fetch's body, or a refusal.
type answer struct {
	respond.Response
	entry   *store.Entry
	stream  *fetch.Fetch
	cause   error // what the handlers returned, if they ran for this request's fetch
	refusal int
}

func (q *request) setAnswer(out outcome.Outcome) *answer {
	a := &q.answer
	a.W, a.R, a.Now, a.Outcome, a.Header = q.h.plan.Writer(q.w), q.r, q.now, out, ""
	a.AcceptEncoding, a.Conditional, a.ForSurrogate = q.visitor.AcceptEncoding, q.visitor.Conditional, q.visitor.Surrogate
	a.entry, a.stream, a.cause, a.Owner = nil, nil, nil, false
	return a
}

// useStored answers with an entry that was not fetched for this request.
func (q *request) useStored(e *store.Entry, out outcome.Outcome) state {
	out.HasTTL, out.TTL = true, e.Remaining(q.now)
	q.setAnswer(out).entry = e
	return deliver
}

// useFetched answers with a fetch's response.
func (q *request) useFetched(f *fetch.Fetch) state {
	r := f.Answer()
	if r.Entry == nil && r.Body == nil {
		return q.failLike(f)
	}
	q.now = time.Now()
	a := q.setAnswer(q.outcomeOf(f))
	a.entry, a.cause = r.Entry, r.Err
	if !a.Outcome.Collapsed {
		a.Header, a.Owner = r.OwnHeader, !r.Revalidated
	} else if r.Failure == 0 {
		a.Outcome.Status = outcome.Hit
	}
	if r.Entry != nil {
		if !r.Entry.Sliced { // the seat keeps a sliced body's start
			q.waiting.leave()
		}
		return deliver
	}
	if a.WantsRange(&r.Meta) && q.seeksFarAhead(r) {
		return forward
	}
	// A range needs the decoded length, which only the whole body has.
	if a.WantsRange(&r.Meta) && r.Store == fetch.Put && (r.Length < 0 || r.Meta.Coding != coding.Identity) {
		return q.awaitWhole(f)
	}
	a.stream = f
	return deliver
}

func (q *request) outcomeOf(f *fetch.Fetch) outcome.Outcome {
	r, out := f.Answer(), q.forwarded()
	out.Reason = r.Reason
	if f != q.waiting.own() || r.Adopted {
		out.Collapsed = true
		return out
	}
	out.Stored = r.Stored()
	if r.Revalidated {
		out.Status, out.ForwardStatus = outcome.Revalidated, http.StatusNotModified
	}
	return out
}

func (q *request) awaitWhole(f *fetch.Fetch) state {
	lockAge := q.h.settings.LockAge
	for f == q.waiting.own() || f.Idle() < lockAge {
		select {
		case <-f.Settled():
			q.waiting.leave()
			q.answer.entry = f.Whole()
			if q.answer.entry == nil {
				return forward
			}
			return deliver
		case <-time.After(lockAge - f.Idle()%lockAge):
		case <-q.r.Context().Done():
			return q.clientGone()
		}
	}
	return q.lookAgain(f.Answer())
}

// deliver is the only state that sends a response from the cache.
func (q *request) deliver() state {
	h, a := q.h, &q.answer
	var meta *store.Meta
	var err error
	if f := a.stream; f != nil {
		r := f.Answer()
		meta = &r.Meta
		err = h.responder.OpenStream(&a.Response, respond.Stream{Meta: meta, Body: r.Body, Length: r.Length, Resume: q.resumeFor(f), Trailers: f.Trailers})
		q.waiting.opened()
	} else if a.entry.Sliced {
		meta = &a.entry.Meta
		if err := q.openSliced(); err != nil {
			return q.cannotOpenSliced(err)
		}
	} else {
		meta = &a.entry.Meta
		err = h.responder.OpenEntry(&a.Response, a.entry)
	}
	if err != nil {
		return q.cannotDeliver(err)
	}
	q.report(&a.Outcome)
	q.probe.learn(meta.Status)
	q.probe.giveBack() // the client may be slow to read
	if meta.Replay != "" {
		a.cause = cmp.Or(a.cause, detach.Replay(q.r, meta.Replay))
	}
	if a.Outcome.HasTTL || a.Outcome.Collapsed {
		h.counters.BodyBytes.Add(uint64(a.BodyBytes()))
	}
	q.err = a.Send(a.cause)
	h.plan.AppendLog(q.r)
	return done
}

// cannotDeliver finds another way for a request whose body could not be opened.
func (q *request) cannotDeliver(err error) state {
	switch {
	case q.r.Context().Err() != nil:
		return q.clientGone()
	case q.forwardedOnce: // the stale page was to stand in for the origin's failure
		q.err = caddyhttp.Error(http.StatusBadGateway, err)
		return done
	case errors.Is(err, store.ErrBodyLost) && q.waiting.rounds < maxRounds: // the disk will tell what it has now
		q.waiting.rounds++
		q.answer, q.entry, q.stale = answer{}, nil, nil
		return guard
	case errors.Is(err, respond.ErrStartGone):
		return q.lookAgain(q.answer.stream.Answer())
	}
	// The client may be slow, and must not keep alive what there is no room for.
	q.answer, q.entry, q.stale = answer{}, nil, nil
	q.access, q.reason = private, outcome.Memory
	return forward
}

var errOthersFetch = errors.New("the origin failed another request for this page")

// failLike ends a request with the status or error of a fetch that failed.
func (q *request) failLike(f *fetch.Fetch) state {
	r := f.Answer()
	q.announce(new(q.outcomeOf(f)))
	if wait := r.Meta.Header.Get("Retry-After"); wait != "" {
		q.w.Header().Set("Retry-After", wait)
	}
	_ = detach.Replay(q.r, r.Meta.Replay) // r.Err is the same error
	if errors.Is(r.Err, fetch.ErrAborted) {
		panic(http.ErrAbortHandler)
	}
	q.h.plan.AppendLog(q.r)
	q.err = caddyhttp.Error(r.Meta.Status, cmp.Or(r.Err, errOthersFetch))
	return done
}

func (q *request) clientGone() state {
	out := q.forwarded()
	out.Reason = outcome.ClientGone
	q.report(&out)
	q.w.WriteHeader(rules.StatusClientGone)
	return done
}

func (q *request) refuse(status int, reason outcome.Reason) state {
	q.setAnswer(outcome.Outcome{Status: outcome.Rejected, Reason: reason}).refusal = status
	return reject
}

// reject answers for the cache itself. The refusal is an error only if the server
// has handle_errors to show it, since a flood would otherwise fill the error log.
func (q *request) reject() state {
	status, out := q.answer.refusal, &q.answer.Outcome
	q.announce(out)
	header := q.w.Header()
	header["Cache-Control"] = []string{"no-store"}
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header["Retry-After"] = []string{"5"}
	}
	if q.h.server.Errors != nil {
		q.err = caddyhttp.HandlerError{StatusCode: status, Err: errors.New(out.Reason.Meaning())}
	} else {
		q.w.WriteHeader(status)
	}
	return done
}

// sendInterim passes a 1xx response on, and leaves the header as it was.
func (q *request) sendInterim(interim fetch.Interim) {
	header := q.w.Header()
	saved := header.Clone()
	interim.Header.Apply(header)
	q.w.WriteHeader(interim.Status)
	clear(header)
	maps.Copy(header, saved)
}
