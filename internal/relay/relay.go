// Package relay runs the handlers after the cache on a client's own goroutine,
// and lets the cache see the response's head before the client does.
package relay

import (
	"io"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Watcher is told of a response's head. err is set if the handlers returned an
// error in its place, and status is 0 if they wrote nothing. If the watcher
// returns false, the client gets nothing of the response.
type Watcher interface {
	Head(status int, err error) (relay bool)
}

// Writer is the response writer of those handlers.
type Writer struct {
	caddyhttp.ResponseWriterWrapper
	// Copy, if the watcher sets it, gets the body too.
	Copy io.Writer

	// Detour, if the watcher sets it, is the way that the body takes to the client.
	Detour *Detour

	watcher   Watcher
	hasHead   bool
	discarded bool
}

// Serve runs next. It reports whether the client was given the response.
func (w *Writer) Serve(client http.ResponseWriter, r *http.Request, next caddyhttp.Handler, watcher Watcher) (relayed bool, err error) {
	w.ResponseWriter, w.watcher = client, watcher
	err = w.serve(r, next)
	w.head(0, err)
	return !w.discarded, err
}

func (w *Writer) head(status int, err error) (relay bool) {
	if !w.hasHead {
		w.hasHead = true
		w.discarded = !w.watcher.Head(status, err)
	}
	return !w.discarded
}

// WriteHeader implements http.ResponseWriter.
func (w *Writer) WriteHeader(status int) {
	if w.Detour != nil {
		return
	}
	interim := status < http.StatusOK && status != http.StatusSwitchingProtocols
	if interim || w.head(status, nil) {
		w.ResponseWriter.WriteHeader(status)
	}
	if w.Detour != nil {
		w.Detour.start(w.ResponseWriter)
	}
}

// Write implements http.ResponseWriter.
func (w *Writer) Write(p []byte) (int, error) {
	if !w.head(http.StatusOK, nil) {
		return len(p), nil
	}
	if w.Detour != nil {
		return w.Detour.In.Write(p)
	}
	if w.Copy != nil {
		_, _ = w.Copy.Write(p) // the client's response does not depend on it
	}
	return w.ResponseWriter.Write(p)
}

// ReadFrom implements io.ReaderFrom.
func (w *Writer) ReadFrom(r io.Reader) (int64, error) {
	if !w.head(http.StatusOK, nil) || w.Copy != nil || w.Detour != nil {
		return io.Copy(struct{ io.Writer }{w}, r)
	}
	return w.ResponseWriterWrapper.ReadFrom(r)
}

// FlushError lets http.ResponseController flush.
func (w *Writer) FlushError() error {
	if !w.head(http.StatusOK, nil) || w.Detour != nil {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).Flush()
}
