// Package rig runs scenarios through a real Caddy, against a scripted origin.
//
// Its Caddyfiles may be written on one line: "; " ends a line, and so do the
// spaces inside braces. ORIGIN, DIR, PORT, PORT2 and TLS are filled in.
package rig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard" // the Caddy that users have
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/breakwater-cache/breakwater" // plus the cache
	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const asCaddy = "BREAKWATER_TEST_AS_CADDY"

// binary, if set, is a built caddy that the tests run in place of their own.
var binary = os.Getenv("BREAKWATER_TEST_BINARY")

// Main is TestMain for packages that use the rig. It lets the test binary stand
// in for the caddy command, race detector included.
func Main(m *testing.M) {
	if os.Getenv(asCaddy) != "" {
		caddycmd.Main()
		return
	}
	home, err := os.MkdirTemp("", "bw")
	if err != nil {
		panic(err)
	}
	_ = os.Setenv("XDG_DATA_HOME", home)
	_ = os.Setenv("XDG_CONFIG_HOME", home)
	code := m.Run()
	_ = os.RemoveAll(home)
	os.Exit(code)
}

// Command is the caddy command with these arguments.
func Command(args ...string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.Command(cmp.Or(binary, self), args...)
	cmd.Env = append(os.Environ(), asCaddy+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Caddy is a running Caddy, and a client of its first port.
type Caddy struct {
	*Client
	Admin       *Client
	Origin      *Origin
	Process     *servers.Process // nil if it runs in the test's own
	Dir         string
	Port, Port2 int
	// Global is more lines for the global options.
	Global string
	// Env is more environment for a process.
	Env []string

	t         testing.TB
	adminPort int
	tls       string
}

// New prepares a Caddy without starting it.
func New(t testing.TB, origin *Origin) *Caddy {
	c := &Caddy{t: t, Origin: origin, Dir: servers.Dir(t), Port: servers.Port(), Port2: servers.Port(), adminPort: servers.Port()}
	cert, key := servers.Certificate(t, c.Dir)
	c.tls = "tls " + cert + " " + key
	c.Client, c.Admin = NewClient(t, "http://"+servers.Loopback(c.Port)), NewClient(t, "http://"+c.AdminAddress())
	c.Admin.Transport.DisableKeepAlives = true // each load replaces the admin server
	return c
}

// Start runs a site in this process. Caddy is a singleton, so such tests take turns.
func Start(t testing.TB, site string, steps ...Step) *Caddy {
	t.Helper()
	c := New(t, NewOrigin(t))
	if len(steps) > 0 {
		c.Origin.Script(steps...)
	}
	return c.Run(site)
}

// Proxy is Start for a cache block with these options in front of the origin.
func Proxy(t testing.TB, options string, steps ...Step) *Caddy {
	t.Helper()
	return Start(t, ProxySite(options), steps...)
}

// ProxySite is the site that Proxy runs.
func ProxySite(options string) string { return "cache { " + options + " }; reverse_proxy ORIGIN" }

// Run loads a config until the test ends: in this process, unless a binary is being tested.
func (c *Caddy) Run(site string) *Caddy {
	c.t.Helper()
	if binary != "" {
		return c.Spawn(site)
	}
	return c.RunHere(site)
}

// RunHere is Run for a test that needs Caddy in its own process.
func (c *Caddy) RunHere(site string) *Caddy {
	c.t.Helper()
	c.t.Cleanup(c.Stop)
	require.NoError(c.t, c.Reload(site))
	return c
}

// Stop stops a Caddy that runs in this process.
func (c *Caddy) Stop() {
	c.Transport.CloseIdleConnections()
	assert.NoError(c.t, caddy.Stop())
}

// Spawn runs a config in a process of its own.
func (c *Caddy) Spawn(site string) *Caddy {
	c.t.Helper()
	cmd := Command("run", "--config", servers.Write(c.t, c.Dir, "Caddyfile", c.Caddyfile(site)))
	cmd.Env = append(cmd.Env, c.Env...)
	_ = os.Remove(filepath.Join(c.Dir, "log")) // an earlier process may have left one
	process := servers.Start(c.t, cmd)
	c.Process = process.Await(c.t, "tcp", servers.Loopback(c.Port))
	c.AwaitLog("serving initial configuration")
	c.t.Cleanup(func() {
		output := process.Output() + c.Log()
		if c.t.Failed() {
			c.t.Logf("Caddy's log ends:\n%s", output[max(0, len(output)-3000):])
		}
		assert.False(c.t, strings.Contains(output, "DATA RACE") || strings.Contains(output, "panic"), output)
	})
	c.Transport.CloseIdleConnections()
	return c
}

// Reload loads another config.
func (c *Caddy) Reload(site string) error {
	config, err := Adapt(c.Caddyfile(site))
	if err != nil {
		return err
	}
	return c.LoadJSON(string(config))
}

// LoadJSON loads a config in Caddy's own format, and returns once only it is served.
func (c *Caddy) LoadJSON(config string) (err error) {
	if c.Process == nil {
		err = caddy.Load([]byte(config), true)
	} else if r := c.Admin.Send("POST", "/load", config, "Content-Type: application/json", "Cache-Control: must-revalidate"); r.Status != 200 {
		err = errors.Join(fmt.Errorf("%d %s", r.Status, r.Body), r.Err)
	}
	// Caddy closes the old listeners in the background, with any connection
	// that they have not accepted yet.
	servers.Until(c.t, "the old listeners are closed", func() bool {
		return max(servers.Listeners(c.Port), servers.Listeners(c.Port2), servers.Listeners(c.adminPort)) <= 1
	})
	// An admin listener that has not begun to serve by the next load is never closed.
	if servers.Listeners(c.adminPort) == 1 {
		c.Admin.Get("/config/admin")
	}
	c.Transport.CloseIdleConnections()
	return err
}

// Adapt turns a Caddyfile into JSON.
func Adapt(caddyfile string) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(caddyfile), map[string]any{"filename": "Caddyfile"})
	return config, err
}

// Caddyfile completes a site's directives, or whole site blocks if they name PORT.
func (c *Caddy) Caddyfile(site string) string {
	if !strings.Contains(site, ":PORT") {
		site = ":PORT { " + site + " }"
	}
	if replaces := strings.Contains(site, "handle_response") || strings.Contains(site, "intercept"); replaces && c.Origin.server != nil {
		servers.AvoidDialRace(c.Origin.server)
	}
	global := fmt.Sprintf("{ admin %s; persist_config off; auto_https disable_redirects; skip_install_trust; default_bind 127.0.0.1; "+
		"grace_period 2s; storage file_system DIR/data; log { output file DIR/log { roll_disabled }; format json }; %s }\n", c.AdminAddress(), c.Global)
	return Unfold(strings.NewReplacer(
		"ORIGIN", c.Origin.Address, "DIR", c.Dir, "PORT2", strconv.Itoa(c.Port2), "PORT", strconv.Itoa(c.Port), "TLS", c.tls,
	).Replace(global + site + "\n"))
}

// Unfold puts a one-line Caddyfile on lines.
func Unfold(text string) string {
	return strings.NewReplacer("{ ", "{\n", " }", "\n}", "; ", "\n").Replace(text)
}

// AdminAddress is where the admin API listens.
func (c *Caddy) AdminAddress() string { return servers.Loopback(c.adminPort) }

// Write makes a file under DIR, and returns its path.
func (c *Caddy) Write(name, content string) string { return servers.Write(c.t, c.Dir, name, content) }

// Log is all that Caddy has logged.
func (c *Caddy) Log() string {
	text, _ := os.ReadFile(filepath.Join(c.Dir, "log"))
	return string(text)
}

// AwaitLog waits until the log has some text.
func (c *Caddy) AwaitLog(text string) {
	c.t.Helper()
	servers.Until(c.t, "the log says "+text, func() bool { return strings.Contains(c.Log(), text) })
}

// Ask calls the admin API, with a POST if there is a body.
func (c *Caddy) Ask(path, body string, answer any) {
	c.t.Helper()
	method := "GET"
	if body != "" {
		method = "POST"
	}
	r := c.Admin.Send(method, path, body)
	require.Equal(c.t, 200, r.Status, "%s %v", r.Body, r.Err)
	require.NoError(c.t, json.Unmarshal([]byte(r.Body), answer))
}

// Purge posts to /cache/purge.
func (c *Caddy) Purge(body string) {
	c.t.Helper()
	c.Ask("/cache/purge", body, new(any))
}

// Stats gets /cache/stats.
func (c *Caddy) Stats() (s admin.Stats) {
	c.t.Helper()
	c.Ask("/cache/stats", "", &s)
	return s
}

// Inspect gets /cache/entry for a path.
func (c *Caddy) Inspect(path string) (in admin.Inspection) {
	c.t.Helper()
	c.Ask("/cache/entry?url="+url.QueryEscape(c.URL(path)), "", &in)
	return in
}

// AwaitWaiters is the barrier at which exactly n requests wait for a fetch.
func (c *Caddy) AwaitWaiters(n int) {
	c.t.Helper()
	servers.Until(c.t, fmt.Sprint(n, " requests wait"), func() bool { return c.Stats().Waiting == int64(n) })
}

// AwaitStored waits until a response is stored for a path, without asking for it.
func (c *Caddy) AwaitStored(path string) {
	c.t.Helper()
	servers.Until(c.t, path+" is stored", func() bool { return len(c.Inspect(path).Variants) > 0 })
}

// AwaitExpiry waits until nothing fresh is stored for a path, without asking for it.
func (c *Caddy) AwaitExpiry(path string) {
	c.t.Helper()
	servers.Until(c.t, path+" has expired", func() bool {
		variants := c.Inspect(path).Variants
		return len(variants) == 0 || !variants[0].Fresh
	})
}

// AwaitRedis waits until the store's breaker is closed, or open.
func (c *Caddy) AwaitRedis(up bool) {
	c.t.Helper()
	servers.Until(c.t, fmt.Sprint("Redis is up: ", up), func() bool {
		health := c.Stats().Stores[0].Redis
		return health.Up == up && (health.Cause == "") == up && (!up || health.PendingPurges == 0)
	})
}
