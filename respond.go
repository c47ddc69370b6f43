package breakwater

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/store"
)

// newReply starts the request's response afresh.
func (q *request) newReply(out outcome.Outcome, now time.Time) *respond.Response {
	q.reply = respond.Response{
		W: q.w, R: q.r, AcceptEncoding: q.visitor.AcceptEncoding, Conditional: q.visitor.Conditional, Outcome: out, Now: now,
	}
	return &q.reply
}

// sendStored sends an entry that was not fetched for this request.
func (h *Handler) sendStored(q *request, e *store.Entry, out outcome.Outcome, now time.Time) error {
	out.HasTTL, out.TTL = true, e.Remaining(now)
	q.newReply(out, now)
	return h.passIfNoRoom(q, h.sendEntry(q, e, nil))
}

// sendEntry sends the request's reply with an entry's body.
func (h *Handler) sendEntry(q *request, e *store.Entry, cause error) error {
	err := h.responder.OpenEntry(&q.reply, e)
	if errors.Is(err, store.ErrNoRoom) {
		return err
	} else if err != nil {
		return caddyhttp.Error(http.StatusBadGateway, err)
	}
	return h.send(q, &e.Meta, cause)
}

// passIfNoRoom sends a request to the origin if its entry could not be held.
func (h *Handler) passIfNoRoom(q *request, err error) error {
	if !errors.Is(err, store.ErrNoRoom) {
		return err
	}
	q.stale = nil
	return h.pass(q, outcome.Memory)
}

// send reports an open reply, and sends it.
func (h *Handler) send(q *request, meta *store.Meta, cause error) error {
	rp := &q.reply
	h.report(q, &rp.Outcome)
	if q.probe != nil { // it was not needed, and the client may be slow
		q.probe.adopt(meta.Status)
		q.probe.giveBack()
	}
	if meta.Replay != "" {
		cause = cmp.Or(cause, detach.ReplaySequel(q.r, meta.Replay))
	}
	if rp.Outcome.HasTTL || rp.Outcome.Collapsed {
		h.counters.BodyBytes.Add(uint64(rp.BodyBytes()))
	}
	return rp.Send(cause)
}

// refuse answers for the cache itself. The refusal is an error only if the server
// has handle_errors to show it: otherwise a flood would fill the error log.
func (h *Handler) refuse(q *request, status int, reason outcome.Reason) error {
	h.announce(q, &outcome.Outcome{Status: outcome.Rejected, Reason: reason})
	header := q.w.Header()
	header["Cache-Control"] = []string{"no-store"}
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header["Retry-After"] = []string{"5"}
	}
	if h.server.Errors != nil {
		return caddyhttp.HandlerError{StatusCode: status, Err: errors.New(reason.Meaning())}
	}
	q.w.WriteHeader(status)
	return nil
}
