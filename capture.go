package breakwater

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
)

// grace is how long clients wait for the body after its headers. Most bodies
// arrive within it, and are then compressed once and sent in one piece.
const grace = 5 * time.Millisecond

// maxHints bounds the 1xx responses that wait for a slow client.
const maxHints = 4

// Header implements http.ResponseWriter.
func (f *fetch) Header() http.Header { return f.header }

// WriteHeader implements http.ResponseWriter.
func (f *fetch) WriteHeader(status int) {
	f.touch()
	f.mu.Lock()
	defer f.mu.Unlock()
	if status >= http.StatusOK {
		f.takeHead(status, nil)
	} else if f.owned && len(f.hints) < maxHints {
		f.hints = append(f.hints, hint{status, store.DiffHeader(f.before, f.header)})
		f.tellOwner()
	}
}

// takeNews returns the hints that the fetch's own client has yet to send, and
// whether the answer has come after them.
func (f *fetch) takeNews() (hints []hint, answered bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	hints, f.hints = f.hints, nil
	return hints, f.answered
}

func (f *fetch) takeHead(status int, err error) {
	if f.verdict != nil || f.ended {
		return
	}
	f.answeredWith(status)
	added := store.DiffHeader(f.before, f.header)
	if status == http.StatusNotModified && f.stale != nil {
		v, renewed := f.revalidated(added)
		f.verdict = &v
		f.end(renewed)
		return
	}
	v := f.judge(status, added, err)
	f.verdict, f.keeping = &v, v.reason == outcome.None || v.shareable
	if err != nil {
		v.length = 0
	}
	f.body = spool.New(spool.Options{
		Budget: f.h.budget, Site: f.key.Host, Length: v.length, Keep: f.keeping, Limit: f.h.settings.MaxObjectSize, Deserted: f.cancel,
	})
	if f.start = f.body.Open(context.Background()); !f.keeping || !f.body.Kept() {
		f.stopKeeping()
	}
	if v.reason == outcome.Stream {
		f.publish(nil)
		return
	}
	f.grace = f.after(grace, func() { f.publish(nil) })
}

// stopKeeping turns to relaying the body at its readers' pace, which must hold
// neither the lock nor a turn at the origin.
func (f *fetch) stopKeeping() {
	if v := f.verdict; f.keeping && v.reason == outcome.None {
		v.reason = outcome.Memory
	}
	f.keeping = false
	f.turn.Release()
	f.settle(nil)
}

// Write implements http.ResponseWriter.
func (f *fetch) Write(p []byte) (int, error) {
	defer f.touch()
	body := f.makeRoom(len(p))
	if body == nil {
		return 0, errUnwanted
	}
	return body.Write(p)
}

// makeRoom returns the body, or nil if the fetch has ended.
func (f *fetch) makeRoom(n int) *spool.Body {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.takeHead(http.StatusOK, nil); f.ended {
		return nil
	}
	if f.keeping && !f.body.Reserve(n) {
		if f.body.Size()+int64(n) > f.h.settings.MaxObjectSize {
			f.verdict.reason = cmp.Or(f.verdict.reason, outcome.TooLarge)
		}
		f.stopKeeping()
		f.publish(nil)
	}
	if !f.keeping {
		f.progress.Store(notWaiting) // the readers set the pace
	}
	return f.body
}

// endless gives up on storing a body of unknown length that is still arriving
// after fetch_timeout. It is a stream, whatever its type.
func (f *fetch) endless() {
	if f.keeping && !f.ended {
		f.verdict.reason = cmp.Or(f.verdict.reason, outcome.Stream)
		if f.idle() > f.h.settings.FetchTimeout/2 {
			f.verdict.reason, f.verdict.failure = outcome.OriginError, rules.Timeout
		}
		f.stopKeeping()
		f.body.Release()
	}
}

// Flush implements http.Flusher. Readers get each write as it comes anyway.
func (f *fetch) Flush() { f.WriteHeader(http.StatusOK) }

// finish handles the return of the handlers.
func (f *fetch) finish(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	aborted := errors.Is(err, detach.ErrAborted)
	if aborted && err != detach.ErrAborted { // a bare abort has been logged by its handler
		f.h.logger.Error("a handler panicked during a fetch", zap.Error(err))
	}
	switch {
	case f.ended:
		return
	case f.verdict != nil || aborted:
	case err != nil:
		f.takeHead(statusOf(err), err)
		err = nil
	default:
		f.takeHead(unhandled, nil)
		f.verdict.meta.Status = http.StatusOK
	}
	if f.ended {
		return
	} else if err != nil || f.body.Short() {
		f.failLocked(broken, detach.ErrAborted)
		return
	}
	var e *store.Entry
	if f.trailers = trailersIn(f.header); f.trailers != nil && f.verdict.reason == outcome.None {
		f.verdict.reason = outcome.Trailers
	}
	if body, whole := f.body.Bytes(); whole && f.trailers == nil {
		e = f.complete(f.verdict, body, !f.answered)
		if e != nil {
			f.body.StoredAs(e)
		}
	}
	f.end(e)
}

func trailersIn(header http.Header) (trailers http.Header) {
	announced := "," + strings.ToLower(strings.ReplaceAll(strings.Join(header["Trailer"], ","), " ", "")) + ","
	for name, values := range header {
		if strings.HasPrefix(name, http.TrailerPrefix) || len(announced) > 2 && strings.Contains(announced, ","+strings.ToLower(name)+",") {
			if trailers == nil {
				trailers = http.Header{}
			}
			trailers[name] = values
		}
	}
	return trailers
}
