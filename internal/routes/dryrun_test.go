package routes_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

func TestUpstream(t *testing.T) {
	t.Setenv("BACKEND", "env:1")
	root := "root * " + newRoot(t, "index.php", "app.css") + "; "
	for body, want := range map[string]map[string]string{
		"reverse_proxy b:1 a:1":                                             {"/": "a:1,b:1"},
		"reverse_proxy {env.BACKEND}":                                       {"/": "env:1"},
		"reverse_proxy {query.to}":                                          {"/?to=x": "{http.request.uri.query.to} for a.test:80"},
		"reverse_proxy {; dynamic a app 80; }":                              {"/": "app:80"},
		"file_server":                                                       {"/": ""},
		"respond /health ok; php":                                           {"/health": "", "/": "frankenphp"},
		root + "php_fastcgi unix//run/php.sock; file_server":                {"/app.css": "", "/post": "unix//run/php.sock", "/index.php": "unix//run/php.sock"},
		root + "route {; file_server {; pass_thru; }; reverse_proxy a:1; }": {"/app.css": "", "/post": "a:1"},
		"handle_path /api/* {; reverse_proxy /v1 a:1; }; handle {; reverse_proxy b:1; }": {"/api/v1": "a:1", "/api/v2": "", "/v1": "b:1"},
		"handle {; forward_auth auth:1 {; uri /; }; reverse_proxy a:1; }":                {"/": "a:1"},
		"handle /in {; cache; reverse_proxy a:1; }; handle {; reverse_proxy a:1; }":      {"/in": "", "/": "a:1"},
		"cache /x; reverse_proxy a:1": {"/x": "a:1"},
		"map {path} {to} {; /b b; }; @b vars {to} b; handle {; rewrite /a /b; reverse_proxy @b b:1; }": {"/a": "b:1", "/c": ""},
		"handle {; vars x {path}; request_header X {vars.x}; @m header X /a; reverse_proxy @m a:1; }":  {"/a": "a:1", "/b": ""},
		"@m expression `{http.request.body} == 'x'`; reverse_proxy @m a:1":                             {"/": "a:1"},
		"request_header Host b.test; reverse_proxy a:1":                                                {"/": "a:1"},
	} {
		t.Run(body, func(t *testing.T) {
			s := newSite(t, "cache; "+body)
			plan := s.plan()
			for target, name := range want {
				got := "not asked"
				s.onCache(func(_ http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
					body := r.Body
					got = plan.Upstream(r)
					assert.Equal(t, target, r.URL.RequestURI())
					assert.Empty(t, r.Header)
					assert.Empty(t, routes.Groups(r))
					assert.Nil(t, caddyhttp.GetVar(r.Context(), "x"))
					unread, _ := io.ReadAll(body)
					assert.Equal(t, "form", string(unread))
					return nil
				})
				r := httptest.NewRequest(http.MethodPost, target, strings.NewReader("form"))
				r.Host = "a.test"
				s.server.ServeHTTP(httptest.NewRecorder(), r)
				assert.Equal(t, name, got, target)
				if name != "" {
					assert.Contains(t, plan.Upstreams(), name)
				}
			}
		})
	}
}

func TestPlainSitesCostNothing(t *testing.T) {
	for _, body := range []string{"reverse_proxy a:1", "handle /a {; rewrite * /b; reverse_proxy a:1; }; handle {; reverse_proxy a:1; }"} {
		plan := newSite(t, "cache; "+body).plan()
		assert.Equal(t, []string{"a:1"}, plan.Upstreams())
		// None of these may so much as look at the request.
		assert.Zero(t, testing.AllocsPerRun(1, func() {
			plan.Upstream(nil)
			plan.Watch(nil)
			plan.ReplacedResponses(nil)
			plan.AppendLog(nil)
		}))
	}
}

func TestAppendLogMatchesTheLogWithoutTheCache(t *testing.T) {
	file, origin := filepath.Join(t.TempDir(), "access.log"), newOrigin(t, 200)
	s := newSite(t, "log {; output file "+file+`; }; cache; handle_path /a/* {; vars tier gold; log_append area a; log_append user {header.X-User}
		log_append tier tier; log_append <before {path}; log_append after {path}; log_append upstream {upstream_hostport}; log_append /no never 1
		rewrite * /index; reverse_proxy `+origin+"; }; handle {; log_append area other; respond x; }")
	plan := s.plan()
	logged := func(target, user string) map[string]any {
		s.get(target, "X-User", user)
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		lines := strings.Split(strings.TrimSpace(string(text)), "\n")
		var entry map[string]any
		require.NoError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &entry))
		for _, name := range []string{"ts", "duration", "size", "status", "resp_headers"} {
			delete(entry, name)
		}
		return entry
	}
	ann, bob, other := logged("/a/x", "ann"), logged("/a/x", "bob"), logged("/b", "ann")
	require.Equal(t, origin, ann["upstream"])

	s.onCache(func(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
		defer plan.AppendLog(r)
		detached, cancel := detach.Request(r, w, plan, func(_, _ *http.Request) {})
		defer cancel()
		detach.ShareUpstream(r, detached)
		return next.ServeHTTP(w, detached)
	})
	assert.Equal(t, ann, logged("/a/x", "ann"))

	s.onCache(func(_ http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
		plan.AppendLog(r)
		return nil
	})
	bob["upstream"] = nil
	assert.Equal(t, bob, logged("/a/x", "bob"))
	assert.Equal(t, other, logged("/b", "ann"))
}
