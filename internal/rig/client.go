package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// Client asks one server. It follows no redirect, keeps no cookie and decodes nothing.
type Client struct {
	Base      string
	Transport *http.Transport
	// RoundTripper replaces Transport, if set.
	RoundTripper http.RoundTripper
	// Fields are sent with every request that does not have them.
	Fields []string

	t testing.TB
}

// NewClient returns a client of the server at base.
func NewClient(t testing.TB, base string) *Client {
	transport := &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 64, ForceAttemptHTTP2: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // the rig made the certificate
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &Client{Base: base, Transport: transport, t: t}
}

// From returns a client whose connections come from another loopback address.
func (c *Client) From(ip string) *Client {
	other := NewClient(c.t, c.Base)
	other.Transport.DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}).DialContext
	return other
}

// URL completes a path.
func (c *Client) URL(path string) string { return c.Base + path }

// Open starts a request, and leaves its body to the caller.
func (c *Client) Open(ctx context.Context, method, path, body string, lines ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.URL(path), strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	SetFields(request.Header, lines)
	for _, line := range c.Fields {
		if name, value, _ := strings.Cut(line, ": "); request.Header.Get(name) == "" {
			request.Header.Set(name, value)
		}
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	if c.RoundTripper != nil {
		return c.RoundTripper.RoundTrip(request)
	}
	return c.Transport.RoundTrip(request)
}

// Do makes a whole request.
func (c *Client) Do(ctx context.Context, method, path, body string, lines ...string) *Response {
	ctx, cancel := context.WithTimeout(ctx, servers.Patience)
	defer cancel()
	response, err := c.Open(ctx, method, path, body, lines...)
	if err != nil {
		return &Response{t: c.t, Err: err, Header: http.Header{}}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return &Response{t: c.t, Status: response.StatusCode, Header: response.Header, Trailer: response.Trailer, Body: string(text), Proto: response.ProtoMajor, Err: err}
}

// Send is Do without a context.
func (c *Client) Send(method, path, body string, lines ...string) *Response {
	return c.Do(context.Background(), method, path, body, lines...)
}

// Get makes a GET with "Name: value" lines.
func (c *Client) Get(path string, lines ...string) *Response {
	return c.Send("GET", path, "", lines...)
}

// AwaitBody asks for a path until it has this body.
func (c *Client) AwaitBody(path, body string) *Response {
	c.t.Helper()
	var last *Response
	servers.Until(c.t, fmt.Sprintf("%s is %q", path, body), func() bool {
		last = c.Get(path)
		return last.Body == body
	})
	return last
}

// Response is a whole response, or the error that ended it.
type Response struct {
	Status, Proto   int
	Header, Trailer http.Header
	Body            string
	Err             error

	t testing.TB
}

// CacheStatus is all of the Cache-Status field.
func (r *Response) CacheStatus() string { return strings.Join(r.Header["Cache-Status"], ", ") }

// Is requires a status, a body unless that is "", and parts of Cache-Status. On a
// busy machine a miss's header can leave before its body is stored, so the part
// "stored" is also met by a fetch that gives no reason against storing.
func (r *Response) Is(status int, body string, parts ...string) *Response {
	r.t.Helper()
	require.NoError(r.t, r.Err)
	require.Equal(r.t, status, r.Status, "%s: %s", r.CacheStatus(), r.Body[max(0, len(r.Body)-600):])
	if body != "" {
		require.True(r.t, body == r.Plain(), "want %.200q, got %.200q (%s)", body, r.Plain(), r.CacheStatus())
	}
	for _, part := range parts {
		if part != "stored" || !fetchedToStore.MatchString(r.CacheStatus()) {
			require.Contains(r.t, r.CacheStatus(), part)
		}
	}
	return r
}

var fetchedToStore = regexp.MustCompile(`Breakwater; fwd=(uri-miss|vary-miss|stale|request)$`)

// Has requires "Name: value" lines. An empty value requires the field to be absent.
func (r *Response) Has(lines ...string) *Response {
	r.t.Helper()
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ":")
		require.Equal(r.t, strings.TrimSpace(value), strings.Join(r.Header.Values(name), ", "), name)
	}
	return r
}

// Plain is the body, decoded.
func (r *Response) Plain() string {
	c, _ := coding.Parse(r.Header.Get("Content-Encoding"))
	plain, err := coding.Decode(c, []byte(r.Body), 1<<30)
	if err != nil {
		return "undecodable: " + err.Error()
	}
	return string(plain)
}

// Crowd is requests that run at once.
type Crowd struct {
	// Cancel makes them all hang up.
	Cancel func()

	running   sync.WaitGroup
	responses []*Response
}

// Crowd starts n GETs. A # in the path stands for each one's number.
func (c *Client) Crowd(n int, path string, lines ...string) *Crowd {
	return c.CrowdSending(n, "GET", path, "", lines...)
}

// CrowdSending is Crowd with a method and a body.
func (c *Client) CrowdSending(n int, method, path, body string, lines ...string) *Crowd {
	ctx, cancel := context.WithCancel(context.Background())
	crowd := &Crowd{Cancel: cancel, responses: make([]*Response, n)}
	for i := range n {
		crowd.running.Go(func() {
			crowd.responses[i] = c.Do(ctx, method, strings.ReplaceAll(path, "#", fmt.Sprint(i)), body, lines...)
		})
	}
	c.t.Cleanup(func() {
		cancel()
		crowd.running.Wait()
	})
	return crowd
}

// Wait returns the responses.
func (c *Crowd) Wait() []*Response {
	c.running.Wait()
	return c.responses
}

// Are is Is for every response.
func (c *Crowd) Are(status int, body string, parts ...string) {
	for _, r := range c.Wait() {
		r.t.Helper()
		r.Is(status, body, parts...)
	}
}
