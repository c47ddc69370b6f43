package routes_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/routes"
)

func TestCheckPlaceholderAgreesWithCaddy(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, "https://a.test/x", nil)
	repl := caddy.NewReplacer()
	caddyhttp.PrepareRequest(r.WithContext(context.WithValue(r.Context(), http.LocalAddrContextKey, &net.TCPAddr{})), repl, httptest.NewRecorder(), nil)
	names := strings.Fields("system.os system.name time.now time.now.rfc3339 time.now.unix_ms time.today http.response.header.X http.response.headers.X")
	for rest := range strings.FieldsSeq(`method scheme proto proto_name host port hostport host.labels.0 host.labels.x hostname
		local local.host local.port local.ip remote remote.host remote.port remote.host/24 remote.host/24,64 remote_ip remote.ip
		duration duration_ms uuid body body_base64 header.X header headers.X cookie.x cookie
		uri uri_escaped uri.path uri.path_escaped uri.path.1 uri.path.x uri.path.file uri.path.dir uri.path.file.base uri.path.file.ext
		uri.query uri.query.a[b] uri.query_escaped uri.prefixed_query uri.host orig_method orig_uri orig_uri.path orig_uri.path.2
		orig_uri.path.file orig_uri.path.file_escaped orig_uri.path.file.ext orig_uri.path.dir orig_uri.query orig_uri.query.a orig_uri.prefixed_query
		tls.version tls.Version tls.cipher_suite tls.cipher tls.resumed tls.proto tls.proto_mutual tls.server_name tls.ech
		tls.client.fingerprint tls.client.public_key tls.client.public_key_sha256 tls.client.issuer tls.client.serial tls.client.subject
		tls.client.certificate_pem tls.client.certificate_der_base64 tls.client.cn
		tls.client.san.dns_names tls.client.san.emails.0 tls.client.san.ips tls.client.san.uris.x`) {
		names = append(names, "http.request."+rest)
	}
	for _, name := range names {
		_, known := repl.Get(name)
		assert.Equal(t, known, routes.CheckPlaceholder(name) == nil, name)
	}
}

func TestCheckPlaceholderSuggests(t *testing.T) {
	for wrong, right := range map[string]string{
		"remote_ip": "{http.request.remote.host}", "client_ip": "{http.vars.client_ip}", "headers.X-A": "{http.request.header.X-A}",
		"query.a": "{http.request.uri.query.a}", "shceme": "{http.request.scheme}", "nothing_like_it": "check its spelling",
	} {
		assert.ErrorContains(t, routes.CheckPlaceholder("http.request."+wrong), right)
	}
}

func TestOnlyThePlanChecksOtherNamespaces(t *testing.T) {
	assert.NoError(t, routes.CheckPlaceholder("geoip.country"))
	plan := newSite(t, "map {host} {tier} {; default a; }; cache; file_server").plan()
	assert.NoError(t, plan.CheckPlaceholders("{tier} {http.vars.x} {env.X} {http.request.header.X}"))
	assert.ErrorContains(t, plan.CheckPlaceholders("{geoip.country}"), "nor the output of a map")
	assert.ErrorContains(t, plan.CheckPlaceholders("a {http.request.remote_ip}"), "did you mean")
}
