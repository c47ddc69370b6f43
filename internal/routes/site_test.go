package routes_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	_ "github.com/caddyserver/caddy/v2/modules/standard"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

func init() {
	caddy.RegisterModule(new(cache))
	caddy.RegisterModule(new(php))
	caddy.RegisterModule(new(pluginSource))
	httpcaddyfile.RegisterHandlerDirective("cache", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h.Next()
		return &cache{Label: strings.Join(h.RemainingArgs(), " ")}, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("cache", httpcaddyfile.After, "encode")
	httpcaddyfile.RegisterHandlerDirective("php", func(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
		h.Next()
		env := map[string]string{}
		if args := h.RemainingArgs(); len(args) == 2 {
			env[args[0]] = args[1]
		}
		return &php{Env: env}, nil
	})
	httpcaddyfile.RegisterDirectiveOrder("php", httpcaddyfile.Before, "file_server")
}

type serveFunc func(http.ResponseWriter, *http.Request, caddyhttp.Handler) error

// cache stands in for the cache handler. It does what a test puts in serve.
type cache struct {
	Label string `json:"label,omitempty"`
	serve serveFunc
}

func (*cache) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.cache", New: func() caddy.Module { return new(cache) }}
}

func (c *cache) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if c.serve == nil {
		return next.ServeHTTP(w, r)
	}
	return c.serve(w, r, next)
}

// php stands in for FrankenPHP's handler.
type php struct {
	Env    map[string]string `json:"env,omitempty"`
	Served map[string]int    // run-time state, as a careless plugin keeps it
}

func (*php) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.php", New: func() caddy.Module { return new(php) }}
}

func (p *php) ServeHTTP(_ http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	p.Served = map[string]int{r.URL.Path: 1}
	return nil
}

// pluginSource is a source of dynamic upstreams that is not Caddy's own.
type pluginSource struct{}

func (*pluginSource) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.reverse_proxy.upstreams.plugin", New: func() caddy.Module { return new(pluginSource) }}
}

func (*pluginSource) UnmarshalCaddyfile(*caddyfile.Dispenser) error { return nil }

func (*pluginSource) GetUpstreams(*http.Request) ([]*reverseproxy.Upstream, error) { return nil, nil }

// site is a provisioned server that does not listen.
type site struct {
	server *caddyhttp.Server
	places []routes.Place
}

// newSite provisions a site for a.test. In its body, "; " stands for a new line.
func newSite(t *testing.T, body string) site {
	t.Helper()
	return provision(t, "Caddyfile", "http://a.test {; "+body+"; }")
}

func provision(t *testing.T, filename, sites string) site {
	t.Helper()
	text := fmt.Sprintf("{; admin off; auto_https off; storage file_system %s; log {; output discard; }; }; %s", t.TempDir(), sites)
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(strings.ReplaceAll(text, "; ", "\n")), map[string]any{"filename": filename})
	require.NoError(t, err)
	var config caddy.Config
	require.NoError(t, json.Unmarshal(adapted, &config))
	ctx, err := caddy.ProvisionContext(&config)
	require.NoError(t, err)
	app, err := ctx.App("http")
	require.NoError(t, err)
	server := app.(*caddyhttp.App).Servers["srv0"]
	return site{server, routes.Locate(server)}
}

// plan returns the plan of the site's first cache.
func (s site) plan() *routes.Plan { return s.places[0].Plan(routes.Options{}) }

// onCache sets what the site's first cache does.
func (s site) onCache(serve serveFunc) { s.places[0].Handler.(*cache).serve = serve }

// get sends a request with the given field names and values.
func (s site) get(target string, fields ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	r.Host = "a.test"
	for i := 0; i < len(fields); i += 2 {
		r.Header.Add(fields[i], fields[i+1])
	}
	w := httptest.NewRecorder()
	s.server.ServeHTTP(w, r)
	return w
}

// newOrigin starts a server that always answers with this status and these
// field names and values. It returns the address.
func newOrigin(t *testing.T, status int, fields ...string) string {
	origin := httptest.NewUnstartedServer(answer(status, fields...))
	servers.AvoidDialRace(origin)
	origin.Start()
	t.Cleanup(origin.Close)
	return origin.Listener.Addr().String()
}

func answer(status int, fields ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(fields); i += 2 {
			w.Header().Add(fields[i], fields[i+1])
		}
		w.WriteHeader(status)
		w.Write([]byte("body"))
	}
}

// newRoot returns a directory that holds these files.
func newRoot(t *testing.T, names ...string) string {
	root := t.TempDir()
	for _, name := range names {
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(name), 0o600))
	}
	return root
}

// headerSpy calls a function just before the response's header is written.
type headerSpy struct {
	http.ResponseWriter
	before func(status int)
}

func (s *headerSpy) WriteHeader(status int) {
	s.before(status)
	s.ResponseWriter.WriteHeader(status)
}
