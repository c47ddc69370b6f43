package breakwater

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/relay"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

func (h *Handler) slices() slice.Store { return slice.Store{Cache: h.cache, Settings: h.settings} }

// openSliced opens the answer's sliced body, and waits for its first byte.
func (q *request) openSliced() error {
	a := &q.answer
	reader, err := q.h.responder.OpenSliced(&a.Response, a.entry, func(start, end int64) *slice.Reader {
		var origin slice.Origin
		// The handlers may have changed a request that has been through them.
		if !q.forwardedOnce && !q.onlyIfCached() {
			origin = q.newRepeater()
		}
		return q.h.slices().Open(q.r.Context(), a.entry, origin, spool.SentFrom(start), end)
	})
	q.waiting.leave()
	if reader == nil {
		return err
	}
	if err := reader.Ready(); err != nil {
		a.Close()
		return err
	}
	if waited, fetched := reader.Waited(); waited && a.Outcome.Status == outcome.Hit && a.Outcome.Forward == "" {
		a.Outcome = outcome.Outcome{Status: outcome.Hit, Forward: outcome.ForwardPartial, Collapsed: !fetched}
		if fetched {
			a.Outcome.Status = outcome.Miss
		}
	}
	return nil
}

func (q *request) onlyIfCached() bool { return q.client != nil && q.client.OnlyIfCached }

// cannotOpenSliced finds another way for a request whose first slice could not be had.
func (q *request) cannotOpenSliced(err error) state {
	q.entry, q.stale = nil, nil
	switch {
	case q.r.Context().Err() != nil:
		return q.clientGone()
	case q.forwardedOnce: // the stale file was to stand in for the origin's failure
		q.err = caddyhttp.Error(http.StatusBadGateway, err)
		return done
	case q.onlyIfCached():
		return q.refuse(http.StatusGatewayTimeout, outcome.Client)
	case errors.Is(err, slice.ErrShed):
		return q.refuse(http.StatusServiceUnavailable, outcome.Overloaded)
	case errors.Is(err, slice.ErrGone):
		q.completeKey()
		return q.lookAgain(new(fetch.Response))
	}
	q.completeKey()
	return forward
}

// resumeFor returns the way for a client to go on with a fetch's body if it falls
// behind the others, or if the body turns out to need slices.
func (q *request) resumeFor(f *fetch.Fetch) spool.Resume {
	r := f.Answer()
	if r.Length >= 0 && r.Length <= slice.Size || r.Share != fetch.Everyone && r.Store != fetch.Put {
		return nil
	}
	stored, origin := q.h.slices(), q.newRepeater()
	return func(ctx context.Context, sent spool.Sent) (io.ReadCloser, error) {
		if head := f.Whole(); head != nil && head.Sliced {
			return stored.Open(ctx, head, origin, sent, -1), nil
		}
		return stored.Refetch(ctx, origin, &r.Meta, r.Length, sent)
	}
}

// seeksFarAhead reports whether the origin would give the request its range sooner
// than a body that arrives in one piece.
func (q *request) seeksFarAhead(r *fetch.Response) bool {
	field, _ := rules.ByteRanges(q.r.Header)
	first, _, single := rules.SingleRange(field, r.Length)
	return single && first > r.Body.Size()+2*slice.Size && slice.TakesRanges(&r.Meta)
}

// seek is a probe that differs from a shared fetch only in its range. If the body
// is large and shareable, the probe's response is the first run of its slices, so
// the requests that wait for the same place need no second round trip.
type seek struct {
	q      *request
	fill   *sharedRequest
	ticket store.Ticket
	origin *repeater
	reader *slice.Reader
	stored bool
}

// newSeek returns nil for any other probe. It must be called before the probe is sent.
func (q *request) newSeek(fill *sharedRequest) *seek {
	if q.r.Header["Range"] == nil || q.access != shared || q.stale != nil || q.visitor.QueryDiffers || q.r.Host != fill.r.Host {
		return nil
	}
	for _, name := range [...]string{"Cookie", "Cache-Control"} {
		if !slices.Equal(q.r.Header[name], fill.r.Header[name]) {
			return nil
		}
	}
	return &seek{q: q, fill: fill, ticket: q.h.cache.Begin(&q.key), origin: q.newRepeater()}
}

// share gives the waiters the body of a 206, and stores the head that it stands for
// if a tier can keep the slices. It returns nil, and does nothing, unless the body
// is large and can be fetched in parts.
func (s *seek) share() *relay.Detour {
	q, x := s.q, s.fill.exchange
	x.Ticket = s.ticket
	r, part := x.Part(q.w.Header())
	if r.Run == nil {
		return nil
	}
	s.reader = q.h.slices().Open(q.r.Context(), r.Entry, s.origin, spool.SentFrom(part.Start), part.End)
	if r.Store == fetch.Put {
		s.stored = s.ticket.Commit(r.Entry, nil) == nil
	}
	r.Adopted = true
	s.fill.fetch.Drop(r)
	s.fill.cancel()
	return &relay.Detour{In: r.Run, Out: func(w http.ResponseWriter) error {
		defer s.reader.Close()
		return respond.CopySliced(w, q.r, s.reader)
	}}
}

func (s *seek) end() {
	if s == nil {
		return
	}
	s.ticket.Abort()
	if s.reader != nil {
		_ = s.reader.Close() // it never fails
	}
}
