package relay

import (
	"io"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Detour parts a response's body from its client, so that others can read the body
// at their own pace. The handlers write to In, while Out serves the client on
// another goroutine.
type Detour struct {
	In interface {
		io.Writer
		End(err error)
	}
	Out func(client http.ResponseWriter) error

	header http.Header // the handlers' own, since the client's is no longer theirs to touch
	done   chan struct{}
	sent   bool // Out has succeeded; it may be read once done is closed
}

func (d *Detour) start(client http.ResponseWriter) {
	// Earlier handlers may put the header off, and must see to it on this goroutine.
	_ = http.NewResponseController(client).Flush() // if the client has gone, Out finds that out
	d.header, d.done = client.Header().Clone(), make(chan struct{})
	go func() {
		defer close(d.done)
		defer func() { _ = recover() }() // the response is then aborted
		d.sent = d.Out(client) == nil
		_ = http.NewResponseController(client).Flush()
	}()
}

// Header implements http.ResponseWriter.
func (w *Writer) Header() http.Header {
	if w.Detour != nil && w.Detour.header != nil {
		return w.Detour.header
	}
	return w.ResponseWriter.Header()
}

// serve runs the handlers. After a detour, only Out decides whether the client's
// response is whole, since it can get the rest in other ways.
func (w *Writer) serve(r *http.Request, next caddyhttp.Handler) (err error) {
	defer func() {
		d := w.Detour
		if d == nil {
			return
		}
		cause := recover()
		if cause != nil {
			err = http.ErrAbortHandler
		}
		d.In.End(err)
		if d.done != nil {
			<-d.done
		}
		switch {
		case cause != nil && cause != http.ErrAbortHandler: //nolint:errorlint // net/http compares it so too
			panic(cause)
		case !d.sent:
			panic(http.ErrAbortHandler)
		}
		err = nil
	}()
	return next.ServeHTTP(w, r)
}
