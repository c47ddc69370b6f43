package fetch

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/spool"
)

// maxInterim bounds the 1xx responses that wait for a slow client.
const maxInterim = 4

// Header implements http.ResponseWriter.
func (f *Fetch) Header() http.Header { return f.header }

// WriteHeader implements http.ResponseWriter.
func (f *Fetch) WriteHeader(status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if status >= http.StatusOK {
		f.takeHead(status, nil)
		return
	}
	if f.phase != sent {
		return
	}
	f.Touch()
	if f.owner == ownerWaiting && len(f.interim) < maxInterim {
		f.safely(func() { f.interim <- Interim{status, f.job.Judge.Interim(f.header)} })
	}
}

// Flush implements http.Flusher. Readers get each write as it comes anyway.
func (f *Fetch) Flush() { f.WriteHeader(http.StatusOK) }

func (f *Fetch) takeHead(status int, err error) {
	if f.phase != sent {
		return
	}
	f.Touch()
	judged := f.safely(func() { f.response = f.job.Judge.Head(status, f.header, err) })
	if !judged {
		f.end(broken())
		return
	}
	r := &f.response
	if r.Revalidated || r.Share == HitForMiss {
		f.held.permit.Answered(http.StatusNotModified, nil)
		f.advance(ended)
		return
	}
	f.held.permit.Answered(r.Meta.Status, err)
	if r.Run != nil {
		f.held.run = r.Run
		f.keepStart(r.Pin)
		f.advance(relayedBody)
		return
	}
	keep := r.Store == Put || r.Share == Everyone
	f.held.body = spool.New(spool.Options{
		Budget: f.job.Budget, Site: f.job.Site, Length: r.Length, Keep: keep, Limit: f.job.MaxObjectSize,
		Patience: f.job.Timeout, Deserted: f.job.Cancel,
	})
	start := f.held.body.Open(context.Background())
	f.held.start, start.Expendable = start, true
	switch {
	case !keep:
		f.advance(relayedBody)
	case !f.held.body.Kept():
		f.stopKeeping(r.Length)
	default:
		f.advance(keptBody)
	}
}

// stopKeeping turns to streaming a body that has no room to grow to this size.
func (f *Fetch) stopKeeping(size int64) {
	if size > f.job.MaxObjectSize {
		f.response.Decline(Mark, outcome.TooLarge)
	} else {
		f.response.Decline(KeepOld, outcome.Memory)
		if f.job.Stale != nil {
			f.job.Stale.NoteFailure(0) // the next refresh would fare no better
		}
	}
	f.advance(relayedBody)
}

// Write implements http.ResponseWriter.
func (f *Fetch) Write(p []byte) (int, error) {
	body := f.makeRoom(len(p))
	if f.held.run != nil { // only the handlers' calls set it
		return f.writeRun(p)
	} else if body == nil {
		return 0, errUnwanted
	}
	n, err := body.Write(p)
	if errors.Is(err, spool.ErrTooLong) {
		f.stop(broken()) // the handler may ignore the error
	}
	return n, err
}

// makeRoom returns the body, or nil if the fetch has ended.
func (f *Fetch) makeRoom(n int) *spool.Body {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.takeHead(http.StatusOK, nil)
	if f.phase == buffering {
		f.Touch()
		kept := f.held.body.Reserve(n)
		if !kept {
			f.outgrow(n)
		}
	}
	if f.phase == done {
		return nil
	}
	return f.held.body
}

// endless gives up on a body of unknown length that is still arriving after
// fetch_timeout. It is a stream, whatever its type, unless it has stalled.
func (f *Fetch) endless() {
	if f.Idle() > f.job.Timeout/2 {
		f.response.Decline(KeepOld, outcome.OriginError)
		f.response.Failure = rules.Timeout
	} else {
		f.response.Decline(Mark, outcome.Stream)
	}
	f.advance(relayedBody)
}

// finish handles the return of the handlers.
func (f *Fetch) finish(err error) {
	if f.held.run != nil {
		f.finishRun(err)
		return
	}
	r, body, complete := f.takeBody(err)
	if !complete {
		return
	}
	// This may compress the body, so the fetch is not locked meanwhile.
	r = f.job.Judge.Body(r, body, !isClosed(f.answered))
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.phase == storing {
		f.response = r
		f.advance(ended)
	}
}

// takeBody returns the whole body if it is to become an entry. Otherwise it ends
// the fetch.
func (f *Fetch) takeBody(err error) (r Response, body []byte, complete bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.phase == sent {
		f.takeHead(Unhandled, err)
		err = nil
	}
	if f.phase == done {
		return r, nil, false
	}
	f.trailers = trailersIn(f.header)
	if f.phase == buffering && f.trailers == nil && err == nil {
		body, complete = f.held.body.Bytes()
	}
	switch {
	case complete:
		f.advance(gotBody)
	case err != nil, f.held.body.Short(), f.phase == buffering && f.trailers == nil:
		f.end(broken())
	default:
		f.response.Decline(Mark, outcome.Trailers)
		f.advance(ended)
	}
	return f.response, body, complete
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

// grace is how long clients wait for the rest of a body before they get its
// start. One that arrives within it is compressed once, is sent in one piece, and
// is known to be stored.
func grace(length int64) time.Duration {
	if length >= 0 && length <= 1<<20 {
		return 100 * time.Millisecond // an origin that knows so small a length has the body in hand
	}
	return 5 * time.Millisecond
}
