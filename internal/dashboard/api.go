package dashboard

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

// endpoints are all of the admin API that the page can reach, and how long Caddy has
// to answer each. The first is short, because it is how the page notices a frozen Caddy.
var endpoints = map[string]time.Duration{
	"GET /cache/stats":    3 * time.Second,
	"GET /cache/history":  10 * time.Second,
	"GET /cache/uncached": 10 * time.Second,
	"GET /cache/entries":  10 * time.Second,
	"GET /cache/entry":    10 * time.Second,
	"GET /cache/check":    30 * time.Second,
	"POST /cache/purge":   30 * time.Second,
}

// maxCalls bounds the connections that a frozen Caddy can hold, since a Forward
// cannot be cancelled.
const maxCalls = 16

// Forward makes a request to the admin API. The status of an error is Caddy's, or 502
// if Caddy gave none.
type Forward func(method, uri string, body io.Reader) (answer []byte, status int, err error)

// api passes the page's requests on to Caddy.
type api struct {
	forward Forward
	calls   chan struct{} // one item for each that Caddy has not answered
}

func newAPI(forward Forward) *api {
	return &api{forward: forward, calls: make(chan struct{}, maxCalls)}
}

// reply is what the page gets.
type reply struct {
	status int
	body   []byte
}

// failure tells the page what went wrong. page/connection.js has words for each cause.
func failure(status int, cause string, err error) reply {
	body, _ := json.Marshal(map[string]string{"cause": cause, "error": err.Error()})
	return reply{status, body}
}

func (a *api) serve(w http.ResponseWriter, r *http.Request, patience time.Duration) {
	var answer reply
	if body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, admin.MaxBody)); err != nil {
		answer = failure(http.StatusBadRequest, "failing", fmt.Errorf("reading the request: %w", err))
	} else {
		answer = a.ask(r, body, patience)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.body)
}

func (a *api) ask(r *http.Request, body []byte, patience time.Duration) reply {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	method, uri, answered := r.Method, r.URL.RequestURI(), make(chan reply, 1)
	select {
	case a.calls <- struct{}{}:
		go func() {
			defer func() { <-a.calls }()
			answered <- a.call(method, uri, body)
		}()
	case <-ctx.Done():
	}
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
		return failure(http.StatusGatewayTimeout, "frozen", fmt.Errorf("no answer from Caddy within %v", patience))
	}
}

func (a *api) call(method, uri string, body []byte) reply {
	answer, status, err := a.forward(method, uri, bytes.NewReader(body))
	if err != nil {
		return failure(max(status, http.StatusBadRequest), causeOf(status, err), err)
	}
	return reply{status, answer}
}

// causeOf reads the error's text, because Caddy's client keeps nothing else of it.
func causeOf(status int, err error) string {
	switch text := err.Error(); {
	case status == http.StatusNotFound:
		return "no-cache"
	case status != http.StatusBadGateway:
		return "failing"
	case strings.Contains(text, "refused"), strings.Contains(text, "no such file"):
		return "stopped"
	}
	return "unreachable"
}
