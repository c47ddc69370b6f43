package redis

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// documentedACL returns the manual's ACL rules, for another prefix.
func documentedACL(t *testing.T, prefix string) string {
	manual, err := os.ReadFile("../../docs/fleet.md")
	require.NoError(t, err)
	rules := regexp.MustCompile("~breakwater:\\*[^`\n]*").Find(manual)
	require.NotEmpty(t, rules)
	return strings.ReplaceAll(string(rules), "breakwater:", prefix)
}

func TestDocumentedACLIsEnough(t *testing.T) {
	for _, program := range []string{"redis-server-6.2", "redis-server", "valkey-server"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			r := servers.StartLoneCluster(t, program, "user cache on >p "+documentedACL(t, "t:"))
			url := "redis+cluster://cache:p@" + r.Address()
			a, b := node(t, url, "t:"), node(t, url, "t:")
			put(t, a, "/", "page")
			assert.Equal(t, "page", state(t, b, "/"))
			require.NoError(t, a.Purge(everything))
			awaitGone(t, b, "/")
			assert.Empty(t, r.Do("ACL", "LOG").Val(), "nothing was denied")
		})
	}
}

func TestNodeIsVerifiedByItsOwnNameOrTheURLs(t *testing.T) {
	certFile, keyFile := servers.Certificate(t, servers.Dir(t)) // for localhost and 127.0.0.1
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(cert.Leaf)
	for _, c := range []struct {
		bound, announced, inURL string
		accepted                bool
	}{
		{"127.0.0.1", "localhost", "first.test", true},
		{"127.0.0.1", "127.0.0.1", "first.test", true},
		{"127.0.0.2", "127.0.0.2", "localhost", true},
		{"127.0.0.2", "127.0.0.2", "first.test", false},
	} {
		listener, err := tls.Listen("tcp", c.bound+":0", &tls.Config{Certificates: []tls.Certificate{cert}})
		require.NoError(t, err)
		defer listener.Close()
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.(*tls.Conn).Handshake()
				conn.Close()
			}
		}()
		dial := nodeDialer(&tls.Config{RootCAs: roots, ServerName: c.inURL}, servers.Patience)
		conn, err := dial(t.Context(), "tcp", fmt.Sprint(c.announced, ":", listener.Addr().(*net.TCPAddr).Port))
		assert.Equal(t, c.accepted, err == nil, "%v: %v", c, err)
		if err == nil {
			conn.Close()
		}
	}
}

func TestConnectionSetUpDoesNotCountAgainstTheTimeout(t *testing.T) {
	t.Parallel()
	// A new connection needs four round trips: HELLO, SELECT, EVALSHA and EVAL.
	link := servers.NewLink(t, servers.StartRedis(t).Address(), 150*time.Millisecond)
	m := start(t, Options{URL: "redis://" + link.Address + "/1", Prefix: "t:", Timeout: 750 * time.Millisecond}, tiered.Options{})
	m.awaitUp(t)
	var readers sync.WaitGroup
	for i := range 8 {
		readers.Go(func() { storetest.Read(t, m, fmt.Sprint("/", i), "") })
	}
	readers.Wait()
	assert.Equal(t, [2]uint64{8, 0}, [2]uint64{m.Health().Calls, m.Health().Errors})
}

// join is a node with the defaults that start shortens, and with a log to look at.
func join(t *testing.T, url string) (*member, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	s, err := Open(Options{URL: url, Prefix: "t:", Timeout: time.Second, Directory: t.TempDir()}, zap.New(core), func(IDs) {})
	require.NoError(t, err)
	m := &member{tiered.New(tiered.Options{MaxSize: 1e6, Tiers: []store.Tier{s}, Fleet: s}), s}
	t.Cleanup(m.Close)
	m.awaitUp(t)
	return m, logs
}

func TestFailedCallsAreLoggedWithoutAnOutage(t *testing.T) {
	r := servers.StartRedis(t)
	m, logs := join(t, r.URL())
	r.Do("ACL", "SETUSER", "default", "-evalsha")
	storetest.Read(t, m, "/1", "")
	storetest.Read(t, m, "/2", "")
	require.Equal(t, 1, logs.Len())
	assert.Equal(t, "the ACL user lacks a permission", logs.All()[0].ContextMap()["cause"])
}

func TestIdleNodeSendsUnderOneCommandASecond(t *testing.T) {
	t.Parallel()
	r := servers.StartRedis(t)
	m, _ := join(t, r.URL())
	processed := func() int {
		n, err := strconv.Atoi(regexp.MustCompile(`total_commands_processed:(\d+)`).FindStringSubmatch(r.Do("INFO", "stats").String())[1])
		require.NoError(t, err)
		return n
	}
	before, since := processed(), time.Now()
	<-time.After(idleCheck + 2*heartbeat)
	commands := processed() - before - 1 // the first INFO counts too
	assert.Less(t, float64(commands), time.Since(since).Seconds())
	assert.True(t, m.Available())
}
