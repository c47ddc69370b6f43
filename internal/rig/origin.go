package rig

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// Origin is a scripted origin. It numbers the bodies of each path v1, v2, ...
type Origin struct {
	Address string

	t      testing.TB
	server *httptest.Server

	mu           sync.Mutex
	script       []Step
	requests     []*http.Request
	versions     map[string]int
	active, peak int
}

// Step answers one request. version is the number that its body should have.
type Step func(w http.ResponseWriter, r *http.Request, version string)

// NewOrigin starts an origin that answers 200 with no cache headers.
func NewOrigin(t testing.TB) *Origin {
	o := &Origin{t: t, script: []Step{Reply(200)}, versions: map[string]int{}}
	o.server = httptest.NewServer(o)
	o.Address = o.server.Listener.Addr().String()
	t.Cleanup(o.Stop)
	return o
}

// Script sets the answers to the next requests. The last one repeats.
func (o *Origin) Script(steps ...Step) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.script = steps
}

func (o *Origin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	o.mu.Lock()
	step := o.script[0]
	if len(o.script) > 1 {
		o.script = o.script[1:]
	}
	o.requests = append(o.requests, r.Clone(r.Context()))
	o.versions[r.URL.Path]++
	o.active++
	o.peak = max(o.peak, o.active)
	version := fmt.Sprint("v", o.versions[r.URL.Path])
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.active--
	}()
	step(w, r, version)
}

// Count is the number of requests so far.
func (o *Origin) Count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.requests)
}

// Active is the number of requests being answered now.
func (o *Origin) Active() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.active
}

// Peak is the most requests that were being answered at once.
func (o *Origin) Peak() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.peak
}

// Last is the latest request.
func (o *Origin) Last() *http.Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.requests[len(o.requests)-1]
}

// AwaitCount waits until there have been at least n requests.
func (o *Origin) AwaitCount(n int) {
	o.t.Helper()
	servers.Until(o.t, fmt.Sprint("the origin has had ", n, " requests"), func() bool { return o.Count() >= n })
}

// Stop makes the origin refuse connections.
func (o *Origin) Stop() {
	_ = o.server.Config.Close()
}

// SetFields adds "Name: value" lines to a header.
func SetFields(header http.Header, lines []string) {
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		header.Add(name, value)
	}
}

// Reply answers with a status, header lines and the numbered body.
func Reply(status int, lines ...string) Step { return Body(status, "", lines...) }

// Body is Reply with a body of its own.
func Body(status int, body string, lines ...string) Step {
	return func(w http.ResponseWriter, _ *http.Request, version string) {
		SetFields(w.Header(), lines)
		text := cmp.Or(body, version)
		// With a length, the cache waits for the whole body, and so can say "stored".
		if _, goesOn := w.(flushed); !goesOn && status != http.StatusNotModified && w.Header().Get("Content-Length") == "" {
			w.Header().Set("Content-Length", fmt.Sprint(len(text)))
		}
		w.WriteHeader(status)
		_, _ = w.Write([]byte(text))
	}
}

// Echo answers with the values of request fields, separated by bars.
func Echo(fields string, lines ...string) Step {
	return func(w http.ResponseWriter, r *http.Request, _ string) {
		var values []string
		for name := range strings.FieldsSeq(fields) {
			values = append(values, r.Header.Get(name))
		}
		Body(200, "<"+strings.Join(values, "|")+">", lines...)(w, r, "")
	}
}

// Hang never answers.
func Hang(_ http.ResponseWriter, r *http.Request, _ string) { <-r.Context().Done() }

// Drop closes the connection.
func Drop(http.ResponseWriter, *http.Request, string) { panic(http.ErrAbortHandler) }

// Flushed sends a step's output at once, and goes on with the next.
func Flushed(steps ...Step) Step {
	return func(w http.ResponseWriter, r *http.Request, version string) {
		for _, step := range steps {
			step(flushed{w}, r, version)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

type flushed struct{ http.ResponseWriter }

func (f flushed) Unwrap() http.ResponseWriter { return f.ResponseWriter }

// More goes on with a body that has begun.
func More(text string) Step {
	return func(w http.ResponseWriter, _ *http.Request, _ string) { _, _ = w.Write([]byte(text)) }
}

// Gate is a barrier that holds answers back until it is opened.
type Gate chan struct{}

// NewGate returns a closed gate.
func NewGate() Gate { return make(Gate) }

// Open lets all answers through, from now on.
func (g Gate) Open() { close(g) }

// Then waits at the gate before a step.
func (g Gate) Then(step Step) Step {
	return func(w http.ResponseWriter, r *http.Request, version string) {
		select {
		case <-g:
			step(w, r, version)
		case <-r.Context().Done():
		}
	}
}
