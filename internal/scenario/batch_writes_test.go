package scenario

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// batchedSite is a Caddy with batch_writes, and the way in which its clients connect.
type batchedSite struct {
	*rig.Caddy
	t      *testing.T
	secure bool
}

func newBatchedSite(t *testing.T, secure bool, wrappers, options string) *batchedSite {
	s := &batchedSite{rig.New(t, rig.NewOrigin(t)), t, secure}
	s.Global = fmt.Sprintf("servers { protocols h1 h2; listener_wrappers { %s }; %s }", wrappers, options)
	if secure {
		s.Base = fmt.Sprint("https://localhost:", s.Port)
	}
	return s
}

func (s *batchedSite) block(directives string) string {
	if s.secure {
		return "https://localhost:PORT { TLS; " + directives + " }"
	}
	return directives
}

// plainAndTLS runs a scenario on a site that has not been started.
func plainAndTLS(t *testing.T, options string, scenario func(*testing.T, *batchedSite)) {
	for name, secure := range map[string]bool{"plain": false, "tls": true} {
		t.Run(name, func(t *testing.T) { scenario(t, newBatchedSite(t, secure, "batch_writes; tls", options)) })
	}
}

// wire is an HTTP/1.1 client's connection.
type wire struct {
	net.Conn
	in *bufio.Reader
	t  *testing.T
}

// dial sends a preamble beneath TLS, as a load balancer does.
func (s *batchedSite) dial(preamble string) *wire {
	conn, err := net.Dial("tcp", servers.Loopback(s.Port))
	require.NoError(s.t, err)
	io.WriteString(conn, preamble)
	return s.over(conn)
}

func (s *batchedSite) over(conn net.Conn) *wire {
	s.t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(servers.Patience))
	w := &wire{Conn: conn, t: s.t}
	if s.secure {
		w.Conn = tls.Client(conn, &tls.Config{ServerName: "localhost", InsecureSkipVerify: true})
	}
	w.in = bufio.NewReader(w.Conn)
	return w
}

func (w *wire) ask(request string, lines ...string) *wire {
	_, err := io.WriteString(w, request+" HTTP/1.1\r\n"+strings.Join(append(lines, "Host: localhost"), "\r\n")+"\r\n\r\n")
	require.NoError(w.t, err)
	return w
}

func (w *wire) head(status int) *http.Response {
	response, err := http.ReadResponse(w.in, nil)
	require.NoError(w.t, err)
	require.Equal(w.t, status, response.StatusCode)
	return response
}

func (w *wire) closeWrite() {
	require.NoError(w.t, w.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

func requireRest(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.True(t, want == string(got), "want %d bytes, %.40q; got %d, %.40q", len(want), want, len(got), got)
}

func bodyOfThePathsSize(w http.ResponseWriter, r *http.Request, version string) {
	var size int
	fmt.Sscanf(r.URL.Path, "/%d", &size)
	rig.Body(200, noise(size), aMinute, "Content-Type: image/png")(w, r, version)
}

func TestBatchedResponsesArriveWhole(t *testing.T) {
	plainAndTLS(t, "", func(t *testing.T, s *batchedSite) {
		s.Origin.Script(bodyOfThePathsSize)
		s.Write("files/file", noise(300_000))
		s.Run(s.block("handle /file { root DIR/files; file_server }; handle { cache { disk DIR/disk; max_size 2MB }; reverse_proxy ORIGIN }"))
		sizes := []int{1, 4000, 16_384, 65_300, 65_536, 200_000, 1_200_000}
		pipelined := s.dial("")
		for _, size := range sizes {
			pipelined.ask(fmt.Sprint("GET /", size))
		}
		pipelined.ask("GET /file", "Connection: close")
		for _, size := range append(sizes, 300_000) {
			requireRest(t, pipelined.head(200).Body, noise(size))
		}
		requireRest(t, pipelined.in, "")

		crowds := map[int]*rig.Crowd{}
		for _, size := range sizes {
			crowds[size] = s.Crowd(3, fmt.Sprint("/", size), "Host: localhost")
		}
		for size, crowd := range crowds {
			crowd.Are(200, noise(size))
			assert.Equal(t, s.secure, crowd.Wait()[0].Proto == 2)
		}
	})
}

func TestBatchedEventsAreNotHeldBack(t *testing.T) {
	plainAndTLS(t, "", func(t *testing.T, s *batchedSite) {
		events := make(chan string)
		s.Origin.Script(func(w http.ResponseWriter, r *http.Request, _ string) {
			w.Header().Set("Content-Type", "text/event-stream")
			for {
				http.NewResponseController(w).Flush()
				select {
				case event := <-events:
					io.WriteString(w, event)
				case <-r.Context().Done():
					return
				}
			}
		})
		s.Run(s.block(rig.ProxySite("")))
		response, err := s.Open(t.Context(), "GET", "/", "")
		require.NoError(t, err)
		defer response.Body.Close()
		for _, size := range []int{1, 10, 70_000, 1, 5000} {
			event := "data: " + strings.Repeat("x", size) + "\n\n"
			events <- event
			requireRest(t, io.LimitReader(response.Body, int64(len(event))), event)
		}
	})
}

func TestBatchedWebSocketsEchoAndAreClosedByAReload(t *testing.T) {
	plainAndTLS(t, "", func(t *testing.T, s *batchedSite) {
		s.Origin.Script(func(w http.ResponseWriter, r *http.Request, _ string) {
			websocket.Server{Handler: func(ws *websocket.Conn) { io.Copy(ws, ws) }}.ServeHTTP(w, r)
		})
		s.Run(s.block(rig.ProxySite("")))
		config, err := websocket.NewConfig("ws://localhost/", "http://localhost")
		require.NoError(t, err)
		conn := s.dial("")
		ws, err := websocket.NewClient(config, conn)
		require.NoError(t, err)
		for _, size := range []int{1, 200, 100_000, 1} {
			io.WriteString(ws, noise(size))
			requireRest(t, io.LimitReader(ws, int64(size)), noise(size))
		}
		require.NoError(t, s.Reload(s.block("respond new")))
		last, err := io.ReadAll(conn)
		require.NoError(t, err)
		// If Caddy closes the origin's side first, its proxy may hang up before it writes the frame.
		assert.True(t, len(last) == 0 || strings.HasPrefix(string(last), "\x88"), "%q is no closing frame", last)
	})
}

func TestBatchedTunnelsCanBeHalfClosed(t *testing.T) {
	plainAndTLS(t, "", func(t *testing.T, s *batchedSite) {
		heard := make(chan string, 1)
		s.Origin.Script(func(w http.ResponseWriter, r *http.Request, _ string) {
			conn, buffered, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tunnel\r\n\r\n")
			if r.URL.Path == "/origin-first" {
				io.WriteString(conn, noise(100_000))
				conn.(*net.TCPConn).CloseWrite()
			}
			text, _ := io.ReadAll(buffered)
			heard <- string(text)
			io.WriteString(conn, noise(100_000))
		})
		s.Run(s.block(rig.ProxySite("")))
		for _, path := range []string{"/origin-first", "/client-first"} {
			w := s.dial("").ask("GET "+path, "Connection: Upgrade", "Upgrade: tunnel")
			w.head(101)
			if path == "/origin-first" {
				requireRest(t, w.in, noise(100_000))
			}
			io.WriteString(w, "goodbye")
			w.closeWrite()
			assert.Equal(t, "goodbye", <-heard)
			if path == "/client-first" {
				requireRest(t, w.in, noise(100_000))
			}
		}
	})
}

func TestBatchedAnswersToUploads(t *testing.T) {
	plainAndTLS(t, "", func(t *testing.T, s *batchedSite) {
		s.Run(s.block("respond /refused no 413; respond {http.request.body}"))
		w := s.dial("").ask("POST /", "Expect: 100-continue", "Content-Length: 5")
		w.head(100)
		io.WriteString(w, "hello")
		requireRest(t, w.head(200).Body, "hello")

		// net/http closes its half when it leaves a large body unread.
		requireRest(t, w.ask("POST /refused", "Content-Length: 9000000").head(413).Body, "no")
		requireRest(t, w.in, "")
	})
}

func TestBatchedWritesTimeOut(t *testing.T) {
	stall := func(t *testing.T, s *batchedSite) {
		ended := make(chan struct{})
		s.Origin.Script(func(w http.ResponseWriter, _ *http.Request, _ string) {
			defer close(ended)
			io.Copy(w, rand.NewChaCha8([32]byte{}))
		})
		s.Run(s.block("reverse_proxy ORIGIN"))
		w := s.dial("").ask("GET /")
		select {
		case <-ended:
		case <-time.After(servers.Patience):
			t.Fatal("the stalled client still holds its request")
		}
		rest, err := io.ReadAll(w.in)
		assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the connection is still open")
		assert.False(t, strings.HasSuffix(string(rest), "\r\n0\r\n\r\n"), "the body looks whole")
	}
	plainAndTLS(t, "timeouts { write_idle 300ms }", stall)
	t.Run("write", func(t *testing.T) { stall(t, newBatchedSite(t, false, "batch_writes", "timeouts { write 300ms }")) })
}

func TestABatchedDownloadOutlivesAReload(t *testing.T) {
	plainAndTLS(t, "", func(t *testing.T, s *batchedSite) {
		gate, first, second := rig.NewGate(), noise(100_000), noise(30_000)
		s.Global += "; grace_period 1m"
		s.Origin.Script(rig.Flushed(rig.Body(200, first), gate.Then(rig.More(second))))
		s.Run(s.block("reverse_proxy ORIGIN"))
		response, err := s.Open(t.Context(), "GET", "/", "")
		require.NoError(t, err)
		defer response.Body.Close()
		require.NoError(t, s.Reload(s.block("respond new")))
		s.dial("").ask("GET /").head(200)
		gate.Open()
		requireRest(t, response.Body, first+second)
	})
}

func TestBatchWritesBesideOtherWrappers(t *testing.T) {
	const proxy = "proxy_protocol { allow 127.0.0.1/32 }"
	const preamble = "PROXY TCP4 192.0.2.7 192.0.2.8 1000 443\r\n"
	for _, wrappers := range []string{"batch_writes; " + proxy + "; http_redirect; tls", proxy + "; http_redirect; batch_writes; tls"} {
		t.Run(wrappers, func(t *testing.T) {
			s := newBatchedSite(t, true, wrappers, "")
			s.Origin.Script(bodyOfThePathsSize)
			s.Run(s.block("header Client {remote_host}; " + rig.ProxySite("")))
			response := s.dial(preamble).ask("GET /200000", "Connection: close").head(200)
			assert.Equal(t, "192.0.2.7", response.Header.Get("Client"))
			requireRest(t, response.Body, noise(200_000))
			s.secure = false
			assert.Equal(t, "https://localhost/a", s.dial(preamble).ask("GET /a").head(308).Header.Get("Location"))
		})
	}
}

func TestBatchWritesMustComeBeforeTLS(t *testing.T) {
	check := func(secure bool, wrappers string) error {
		s := newBatchedSite(t, secure, wrappers, "")
		config, err := rig.Adapt(s.Caddyfile(s.block("respond ok")))
		if err != nil {
			return err
		}
		return validate(config)
	}
	for _, wrappers := range []string{"batch_writes", "http_redirect; tls; batch_writes", "batch_writes; tls; batch_writes"} {
		assert.ErrorContains(t, check(true, wrappers), "write batch_writes and then tls", wrappers)
		assert.NoError(t, check(false, wrappers), wrappers)
	}
	for _, wrappers := range []string{"batch_writes 64KB", "batch_writes { size 1 }"} {
		assert.ErrorContains(t, check(false, wrappers), "takes no arguments or options", wrappers)
	}
}
