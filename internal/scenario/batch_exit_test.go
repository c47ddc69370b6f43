//go:build unix

package scenario

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// narrow is a listener wrapper whose Unix sockets take only 20 KB until the
// client reads.
type narrow struct {
	net.Listener `json:"-"`
}

func init() { caddy.RegisterModule(narrow{}) }

func (narrow) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.listeners.narrow", New: func() caddy.Module { return new(narrow) }}
}

func (narrow) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (narrow) WrapListener(l net.Listener) net.Listener { return narrow{l} }

func (n narrow) Accept() (net.Conn, error) {
	conn, err := n.Listener.Accept()
	if socket, ok := conn.(*net.UnixConn); ok {
		socket.SetWriteBuffer(10_000)
	}
	return conn, err
}

// stalledAtTheEnd returns a client that has not read a response which net/http
// counts as sent. Most of it is in the wrapper's buffer.
func stalledAtTheEnd(t *testing.T, secure bool, grace string) (*batchedSite, *wire) {
	if os.Getenv("BREAKWATER_TEST_BINARY") != "" {
		t.Skip("only the test's own binary has the narrow wrapper")
	}
	s := newBatchedSite(t, secure, "narrow; batch_writes; tls", "")
	s.Global += "; grace_period " + grace
	s.Origin.Script(bodyOfThePathsSize)
	socket := filepath.Join(s.Dir, "socket")
	s.Spawn(s.block("bind 127.0.0.1 unix/" + socket + "; log; " + rig.ProxySite("")))
	conn, err := net.Dial("unix", socket)
	require.NoError(t, err)
	w := s.over(conn).ask("GET /50000")
	s.AwaitLog("handled request")
	return s, w
}

func (s *batchedSite) awaitExit() {
	select {
	case <-s.Process.Exited():
	case <-time.After(servers.Patience):
		s.t.Fatal("Caddy still runs")
	}
}

func TestBatchedBytesOutliveTheServer(t *testing.T) {
	for name, secure := range map[string]bool{"stop": true, "reload without the wrapper, and stop": false} {
		t.Run(name, func(t *testing.T) {
			s, w := stalledAtTheEnd(t, secure, "1m")
			if !secure {
				s.Global = ""
				require.NoError(t, s.Reload("respond new"))
				s.Get("/").Is(200, "new")
			}
			go s.Admin.Send("POST", "/stop", "")
			servers.Until(t, "Caddy waits for the client", func() bool {
				return strings.Contains(s.Log()+s.Process.Output(), "waiting for clients to read")
			})
			requireRest(t, w.head(200).Body, noise(50_000))
			requireRest(t, w.in, "")
			s.awaitExit()
		})
	}
}

func TestBatchedBytesDoNotOutlastTheGracePeriod(t *testing.T) {
	s, _ := stalledAtTheEnd(t, false, "200ms")
	go s.Admin.Send("POST", "/stop", "")
	s.awaitExit()
	s.AwaitLog("did not read the ends of their responses in time")
}
