package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Pull runs the handlers for a detached request on a goroutine of their own, and
// returns their response's body once the watcher has seen its head. They write no
// faster than the body is read. It fails if the request's context ends first.
func Pull(header http.Header, r *http.Request, next caddyhttp.Handler, watcher Watcher) (io.ReadCloser, error) {
	body, pipe := io.Pipe()
	p := &pulled{PipeWriter: pipe, header: header, watcher: watcher, answered: make(chan error, 2)}
	ctx := r.Context()
	context.AfterFunc(ctx, func() { pipe.CloseWithError(ctx.Err()) }) // FastCGI ignores the context
	go func() {
		var err error
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("a handler panicked: %v", cause)
			}
			pipe.CloseWithError(err)
			p.answered <- errors.Join(err, io.ErrUnexpectedEOF) // this counts only if there was no head
		}()
		_, err = new(Writer).Serve(p, r, next, p)
	}()
	select {
	case err := <-p.answered:
		return body, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// pulled stands in for the client of Pull's handlers.
type pulled struct {
	*io.PipeWriter
	header   http.Header
	watcher  Watcher
	answered chan error
}

func (p *pulled) Header() http.Header { return p.header }
func (*pulled) WriteHeader(int)       {}
func (*pulled) Flush()                {}

func (p *pulled) Head(status int, err error) bool {
	relay := p.watcher.Head(status, err)
	p.answered <- nil
	return relay
}
