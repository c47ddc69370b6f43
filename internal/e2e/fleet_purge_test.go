package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// linkedFleet is two nodes. The second reaches Redis by a link that can be cut.
type linkedFleet struct {
	redis     *servers.Redis
	link      *servers.Link
	origin    *rig.Origin
	near, far *rig.Caddy
}

func startLinkedFleet(t *testing.T, options string) linkedFleet {
	f := linkedFleet{redis: servers.StartRedis(t), origin: rig.NewOrigin(t)}
	f.link = servers.NewLink(t, f.redis.Address(), 0)
	f.near, f.far = startNode(t, f.origin, f.redis.URL(), options), startNode(t, f.origin, "redis://"+f.link.Address, options)
	f.near.AwaitRedis(true)
	f.far.AwaitRedis(true)
	return f
}

func (f linkedFleet) cut() {
	f.link.Cut()
	f.far.AwaitRedis(false)
}

// mend returns once the far node has sent what it had, and the near one has heard it.
func (f linkedFleet) mend() {
	f.link.Mend()
	f.far.AwaitRedis(true)
	f.near.Purge(`{"tags": ["barrier"]}`)
}

func TestNodeThatMissedAPurgeRevalidates(t *testing.T) {
	f := startLinkedFleet(t, "honor_client")
	f.origin.Script(rig.Reply(200, `ETag: "1"`))
	for _, path := range []string{"/purged", "/lenient", "/unchanged", "/failing"} {
		f.far.Get(path).Is(200, "v1")
	}
	f.cut()
	f.near.Purge(`{"urls": ["/purged", "/lenient"]}`)
	f.redis.Do("FLUSHALL")
	f.mend()

	gate := rig.NewGate()
	f.origin.Script(gate.Then(rig.Reply(200)))
	crowd := f.far.Crowd(5, "/purged")
	servers.Until(t, "the crowd waits", func() bool { return f.far.Stats().Waiting == 5 || f.far.Stats().Outcomes["HIT"] > 0 })
	gate.Open()
	crowd.Are(200, "v2")
	f.far.Get("/lenient", "Cache-Control: max-stale").Is(200, "v2")

	f.origin.Script(rig.Reply(304))
	f.far.Get("/unchanged").Is(200, "v1", "fwd-status=304")
	f.far.Get("/unchanged").Is(200, "v1", "hit")

	f.origin.Script(rig.Reply(503))
	f.far.Get("/failing").Is(200, "v1", "origin-error")
	f.far.AwaitLog("may have missed a purge")
}

func TestPendingPurgeSurvivesAKill(t *testing.T) {
	f := startLinkedFleet(t, "")
	f.near.Get("/purged").Is(200, "v1")
	f.near.Get("/written").Is(200, "v1")
	f.cut()
	require.Contains(t, f.far.Admin.Send("POST", "/cache/purge", `{"urls": ["/purged"]}`).Body, `"pending":true`)
	f.far.Send("PUT", "/written", "x").Is(200, "v2")
	f.far.Process.Kill()
	f.far.Spawn(fleetSite("redis://"+f.link.Address, ""))
	f.mend()
	f.near.Get("/purged").Is(200, "v2")
	f.near.Get("/written").Is(200, "v3")
}

func TestStrangersLongURLsPurgeNothingElse(t *testing.T) {
	f := startLinkedFleet(t, "")
	pairs := func(c *rig.Caddy) {
		for i := range 320 {
			path := fmt.Sprint("/", i, strings.Repeat("x", 7000))
			c.Get(path).Is(200, "")
			c.Send("POST", path, "").Is(200, "")
		}
	}
	f.near.Get("/").Is(200, "v1")
	f.far.Get("/").Is(200, "v1")
	f.cut()
	pairs(f.far)
	f.mend()
	f.near.Get("/").Is(200, "v1", "hit")
	f.far.Get("/").Is(200, "v1", "hit")
	pairs(f.near)
	size, _ := f.redis.Do("MEMORY", "USAGE", "breakwater:{log}", "SAMPLES", 0).Int()
	assert.Less(t, size, 640*500)
}

func TestFloodOfWritesLeavesAHotPageCached(t *testing.T) {
	const writes = 500
	var version, fetches atomic.Int64
	_, nodes := startFleet(t, 2, servers.StartRedis(t).URL(), "", func(w http.ResponseWriter, r *http.Request, _ string) {
		if r.Method == http.MethodGet {
			fetches.Add(1)
		}
		rig.Body(200, fmt.Sprint(version.Load()))(w, r, "")
	})
	for range writes {
		nodes[0].Get("/").Is(200, "")
		version.Add(1)
		nodes[0].Send("POST", "/", "").Is(200, "")
	}
	t.Logf("%d fetches for %d writes", fetches.Load(), writes)
	assert.Less(t, fetches.Load(), int64(writes/2))
	for _, node := range nodes {
		node.AwaitBody("/", fmt.Sprint(writes))
	}
}

// certificateFor writes a self-signed certificate for one address, and its key.
func certificateFor(t *testing.T, ip string) (certFile, keyFile string) {
	dir := servers.Dir(t)
	certFile, keyFile = servers.Certificate(t, dir)
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	require.NoError(t, err)
	template := pair.Leaf
	template.DNSNames, template.IPAddresses = nil, []net.IP{net.ParseIP(ip)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, template.PublicKey, pair.PrivateKey)
	require.NoError(t, err)
	return servers.Write(t, dir, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))), keyFile
}

func TestSentinelOverTLSVerifiesTheMasterByItsOwnName(t *testing.T) {
	// The Sentinel's certificate names 127.0.0.2, and the master's 127.0.0.1.
	dir := servers.Dir(t)
	masterCert, masterKey := servers.Certificate(t, dir)
	sentinelCert, sentinelKey := certificateFor(t, "127.0.0.2")
	var roots []byte
	for _, name := range []string{masterCert, sentinelCert} {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		roots = append(roots, text...)
	}
	rootsFile, masterPort, sentinelPort := servers.Write(t, dir, "roots.pem", string(roots)), servers.Port(), servers.Port()
	overTLS := func(port int, cert, key string) string {
		return fmt.Sprintf("tls-port %d\ntls-cert-file %s\ntls-key-file %s\ntls-ca-cert-file %s\ntls-auth-clients no", port, cert, key, rootsFile)
	}
	servers.StartRedis(t, overTLS(masterPort, masterCert, masterKey))
	servers.NewRedis(t, "redis-sentinel", "bind 127.0.0.1 127.0.0.2", overTLS(sentinelPort, sentinelCert, sentinelKey),
		"tls-replication yes", fmt.Sprintf("sentinel monitor cache 127.0.0.1 %d 1", masterPort)).Start()
	c := rig.New(t, rig.NewOrigin(t))
	c.Env = []string{"SSL_CERT_FILE=" + rootsFile}
	c.Spawn(fleetSite(fmt.Sprintf("rediss+sentinel://127.0.0.2:%d?master_name=cache", sentinelPort), "")).AwaitRedis(true)
	c.Get("/").Is(200, "v1")
	awaitInRedis(t, c, "/")
}

func TestEarlierReleaseSharesAFleet(t *testing.T) {
	binary := os.Getenv("BREAKWATER_TEST_RELEASED")
	if binary == "" {
		t.Skip("set BREAKWATER_TEST_RELEASED to a caddy with an earlier release of the cache")
	}
	redis, origin := servers.StartRedis(t), rig.NewOrigin(t)
	origin.Script(func(w http.ResponseWriter, r *http.Request, version string) {
		rig.Reply(200, "Cache-Tag: "+r.URL.EscapedPath()[:4])(w, r, version)
	})
	current, earlier := startNode(t, origin, redis.URL(), ""), rig.New(t, origin)
	earlier.Fields = current.Fields
	config := earlier.Write("Caddyfile", earlier.Caddyfile(fleetSite(redis.URL(), "")))
	earlier.Process = servers.Start(t, exec.Command(binary, "run", "--config", config)).Await(t, "tcp", servers.Loopback(earlier.Port))
	earlier.AwaitLog("serving initial configuration")
	nodes := []*rig.Caddy{current, earlier}
	for i, from := range nodes {
		from.AwaitRedis(true)
		to := nodes[1-i]
		to.AwaitRedis(true)
		byAPI := func(format string) func(string) {
			return func(path string) { from.Purge(fmt.Sprintf(format, path)) }
		}
		write := func(path string) { from.Send("PUT", path, "x").Is(200, "") }
		for path, purge := range map[string]func(string){
			"/url": byAPI(`{"urls": [%q]}`), "/pre": byAPI(`{"prefixes": [%.3q]}`), "/tag": byAPI(`{"tags": [%.4q]}`),
			"/all": byAPI(`{"all": true}%.0s`), "/soft": byAPI(`{"urls": [%q], "soft": true}`),
			"/write": write, "/long" + strings.Repeat("x", 2000): write,
			"/evicted": func(path string) {
				keys, _ := redis.Do("KEYS", "breakwater:{??????????????????????}*").Slice()
				redis.Do(append([]any{"DEL"}, keys...)...)
				write(path)
			},
		} {
			path += fmt.Sprint(i)
			to.Get(path).Is(200, "v1")
			to.Get(path).Is(200, "v1", "hit")
			awaitInRedis(t, from, path) // so the one release decodes what the other stored
			purge(path)
			servers.Until(t, fmt.Sprintf("node %d has heard of %.10s", 1-i, path), func() bool { return to.Get(path).Body != "v1" })
		}
	}
}
