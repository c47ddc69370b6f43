package edits

import (
	"net/http"
	"net/url"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// maxHeld is how much of a response is held back to be read.
const maxHeld = 2 << 20

// response is what the application answered.
type response struct {
	status int
	header http.Header
	body   []byte // decoded; empty unless the judge needs it, and cut short if it is long
}

func (r *response) succeeded() bool { return isSuccess(r.status) }

func isSuccess(status int) bool { return status >= 200 && status < 300 }

// redirect returns where a form or link leads after its work, or nil.
func (r *response) redirect() *url.URL {
	if r.status != http.StatusFound && r.status != http.StatusSeeOther {
		return nil
	}
	location, _ := url.Parse(r.header.Get("Location"))
	return location
}

// holder keeps a response from the client until it has been judged.
type holder struct {
	client    http.ResponseWriter
	needsBody bool
	judge     func(*response)

	status   int
	body     []byte
	released bool
}

// Header implements http.ResponseWriter.
func (h *holder) Header() http.Header { return h.client.Header() }

// Unwrap lets http.ResponseController reach the connection.
func (h *holder) Unwrap() http.ResponseWriter { return h.client }

// WriteHeader implements http.ResponseWriter.
func (h *holder) WriteHeader(status int) {
	switch {
	case status < http.StatusOK:
		h.client.WriteHeader(status)
	case h.status == 0:
		h.status = status
		if !h.needsBody || !isSuccess(status) {
			h.release()
		}
	}
}

// Write implements http.ResponseWriter.
func (h *holder) Write(p []byte) (int, error) {
	h.WriteHeader(http.StatusOK)
	if h.released {
		return h.client.Write(p)
	}
	h.body = append(h.body, p...)
	if len(h.body) >= maxHeld {
		h.release()
	}
	return len(p), nil
}

// FlushError lets http.ResponseController flush what has been released.
func (h *holder) FlushError() error {
	h.WriteHeader(http.StatusOK)
	if !h.released {
		return nil
	}
	return http.NewResponseController(h.client).Flush()
}

func (h *holder) release() {
	if h.released || h.status == 0 {
		return
	}
	h.released = true
	answer := &response{status: h.status, header: h.Header(), body: h.body}
	if encoding, _ := coding.Parse(answer.header.Get("Content-Encoding")); encoding != coding.Identity {
		answer.body, _ = coding.Decode(encoding, h.body, maxHeld) // what cannot be read proves nothing
	}
	h.judge(answer)
	h.client.WriteHeader(h.status)
	if len(h.body) > 0 {
		_, _ = h.client.Write(h.body) // if the client has left, there is nobody to tell
	}
	h.body = nil
}
