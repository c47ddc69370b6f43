package routes_test

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDigestChangesWithWhatShapesTheResponse(t *testing.T) {
	for _, c := range []struct{ body, one, other string }{
		{"reverse_proxy %s", "a:1", "a:2"},
		{"reverse_proxy a:1 {; header_up X %s; }", "1", "2"},
		{"reverse_proxy a:1 {; transport http {; tls_server_name %s; }; }", "x", "y"},
		{"reverse_proxy a:1 {; transport http {; %s; }; }", "compression off", "dial_timeout 1s"},
		{"reverse_proxy a:1 {; transport http {; network_proxy url http://%s; }; }", "p:1", "p:2"},
		{"reverse_proxy {; dynamic multi {; a %s 80; }; }", "x", "y"},
		{"reverse_proxy a:1 {; handle_response {; respond %s; }; }", "x", "y"},
		{"reverse_proxy a:1 {; @e status %s; replace_status @e 200; }", "404", "500"},
		{"php_fastcgi a:1 {; env MODE %s; }", "x", "y"},
		{"file_server {; hide %s; }", "/srv/a", "/srv/b"},
		{"file_server {; hide %s; }", "a", "a /srv/Caddyfile.old"},
		{"file_server {; precompressed %s; }", "gzip", "zstd"},
		{"root * %s; file_server", "/a", "/b"},
		{"header X %s; file_server", "1", "2"},
		{"header %s 1; file_server", "X", ">X"},
		{"request_header X %s; file_server", "1", "2"},
		{"vars x %s; file_server", "1", "2"},
		{"map {path} {x} {; default %s; }; file_server", "1", "2"},
		{"uri query %s 1; file_server", "a", "b"},
		{"uri path_regexp %s x; file_server", "a", "b"},
		{"basic_auth {; %s $2a$04$hash; }; file_server", "ann", "bob"},
		{"forward_auth %s {; uri /; }; file_server", "a:1", "a:2"},
		{"@m not path %s; respond @m x", "/a", "/b"},
		{"@m header %s; respond @m x", "!X", "X *"},
		{"@m expression `{path} == '%s'`; respond @m x", "/a", "/b"},
		{"@m path_regexp %s; respond @m x", "a", "b"},
		{"@m url_pattern %s; respond @m x", "/a", "/b"},
		{"@m remote_ip %s; respond @m x", "10.0.0.1", "10.0.0.2"},
		{"%[1]s /a* {; header X 1; }; %[1]s {; respond x; }", "handle", "route"},
	} {
		t.Run(c.body, func(t *testing.T) {
			digest := func(value string) [32]byte {
				return newSite(t, "cache; "+fmt.Sprintf(c.body, value)).places[0].Digest()
			}
			first := digest(c.one)
			assert.Equal(t, first, digest(c.one))
			assert.NotEqual(t, first, digest(c.other))
		})
	}
}

func TestDigestFollowsNamedRoutes(t *testing.T) {
	digest := func(upstream string) [32]byte {
		return provision(t, "Caddyfile", "&(app) {; reverse_proxy "+upstream+"; }; http://a.test {; cache; invoke app; }").places[0].Digest()
	}
	assert.NotEqual(t, digest("a:1"), digest("a:2"))
}

func TestDigestCountsEnvironmentByValue(t *testing.T) {
	place := newSite(t, "cache; reverse_proxy {env.BACKEND}").places[0]
	t.Setenv("BACKEND", "staging:80")
	staging := place.Digest()
	t.Setenv("BACKEND", "production:80")
	assert.NotEqual(t, staging, place.Digest())
}

func TestDigestIgnoresWhatCannotChangeTheResponse(t *testing.T) {
	const block = "handle /a/* {; cache; rewrite /a/x /y; @m {; path /a/b; method GET; query x=1; host a.test; }; respond @m x; reverse_proxy a:1 a:2; }"
	for name, pair := range map[string][2]string{
		"cache options": {"cache x; handle /a {; cache y; file_server; }", "cache z; handle /a {; file_server; }"},
		"logging":       {"cache; file_server", "cache; log {; output discard; }; log_skip /x; log_name n; log_append /y k v; file_server"},
		"tuning": {"cache; reverse_proxy a:1 a:2", "cache; reverse_proxy a:2 a:1 {; lb_policy cookie; lb_retries 2; fail_duration 1s; flush_interval -1; " +
			"transport http {; dial_timeout 9s; keepalive off; max_conns_per_host 3; }; }"},
		"sibling blocks": {"root * /srv; " + block, "root * /srv; handle /a/b/c/* {; rewrite * /z; header X 1; }; " + block + "; handle {; file_server; }"},
		"merged routes":  {"root * /srv; handle {; cache; file_server; }", "root * /srv; handle /x {; respond x; }; handle {; cache; file_server; }"},
	} {
		t.Run(name, func(t *testing.T) {
			want := newSite(t, pair[0]).places[0].Digest()
			for range 5 {
				assert.Equal(t, want, newSite(t, pair[1]).places[0].Digest())
			}
		})
	}
}

func TestDigestIgnoresOtherSitesAndTheCaddyfilePath(t *testing.T) {
	const body = " {; cache; rewrite /x /y; handle /a {; respond a; }; handle {; file_server; }; }"
	const other = "http://longer-name.test {; handle /a {; respond 1; }; handle {; respond 2; }; }; "
	for _, address := range []string{"http://a.test", ":80"} {
		alone := provision(t, "/etc/caddy/Caddyfile", address+body)
		among := provision(t, "/opt/prod.caddyfile", other+address+body)
		assert.Equal(t, alone.places[0].Digest(), among.places[0].Digest(), address)
	}
}

func TestDigestIsSteadyWhileRequestsRun(t *testing.T) {
	s := newSite(t, "cache; encode gzip; reverse_proxy "+newOrigin(t, 200)+" {; lb_policy round_robin; fail_duration 1s; }")
	want := s.places[0].Digest()
	var requests sync.WaitGroup
	for range 20 {
		requests.Go(func() { assert.Equal(t, 200, s.get("/").Code) })
		assert.Equal(t, want, s.places[0].Digest())
	}
	requests.Wait()
	assert.Equal(t, want, s.places[0].Digest())
}

func TestDigestIgnoresAPluginsState(t *testing.T) {
	s := newSite(t, "cache; php MODE a")
	want := s.places[0].Digest()
	s.get("/")
	assert.Equal(t, want, s.places[0].Digest())
	assert.NotEqual(t, want, newSite(t, "cache; php MODE b").places[0].Digest())
}
