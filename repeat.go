package breakwater

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/admit"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/relay"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/store"
)

// repeater sends a client's request again for more of a large body, without the
// client's cookies, range and conditions. It implements slice.Origin.
type repeater struct {
	h      *Handler
	key    store.Key
	terms  admit.Terms
	path   string
	next   caddyhttp.Handler
	header http.Header // of the response, as the handlers before the cache left it
	turn   turn

	mu       sync.Mutex
	template *http.Request // it is only ever copied
}

// newRepeater must be called on the request's own goroutine, before the later
// handlers or the response have changed anything.
func (q *request) newRepeater() *repeater {
	q.completeKey()
	o := &repeater{h: q.h, key: q.key, terms: q.terms(), path: q.sent.URL.Path, next: q.next, header: q.w.Header().Clone()}
	template, cancel := q.detach(headerOnly(o.header))
	cancel() // its copies do not inherit that
	o.template, o.turn = template, q.turnFor(template, template.Method)
	return o
}

var errGuarded = errors.New("a route after the cache treats the request for a slice in its own way")

// Get implements slice.Origin.
func (o *repeater) Get(ctx context.Context, fields http.Header) (*slice.Reply, error) {
	h, x := o.h, &repetition{header: o.header.Clone(), turn: o.turn}
	o.mu.Lock()
	r, cancel := detach.Request(o.template, headerOnly(x.header), h.plan, func(r, _ *http.Request) { maps.Copy(r.Header, fields) })
	guarded, _ := h.plan.Trace(r)
	x.exchange = h.block.Begin(h.cache, &o.key, o.terms, r, o.path, x.header)
	o.mu.Unlock()
	context.AfterFunc(ctx, cancel)
	if guarded {
		return nil, errGuarded
	}
	if err := x.turn.take(r.Context()); err != nil {
		return nil, errors.Join(slice.ErrShed, err)
	}
	x.exchange.Send(r)
	body, err := relay.Pull(x.header, r, o.next, x)
	if err != nil {
		x.once.Do(func() {
			x.turn.Abandon()
			x.turn.Release()
		})
		return nil, err
	}
	x.reply.Body = body
	return &x.reply, nil
}

// repetition is one of a repeater's requests. It implements relay.Watcher.
type repetition struct {
	header   http.Header
	exchange *admit.Exchange
	turn     turn
	once     sync.Once // ends the turn
	reply    slice.Reply
}

// Head implements relay.Watcher.
func (x *repetition) Head(status int, err error) (relay bool) {
	if err != nil {
		status = admit.StatusOf(err)
	}
	x.once.Do(func() {
		x.turn.Answered(status, err)
		x.turn.Release() // from here the readers set the pace
	})
	x.reply.Status, x.reply.Header = status, store.DiffHeader(x.exchange.HeaderBeforeCache(), x.header).Fields()
	x.reply.Shareable = x.exchange.Shareable(status, x.reply.Header)
	return true
}
