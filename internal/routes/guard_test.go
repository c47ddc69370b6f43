package routes_test

import (
	"net/http"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

func TestGuards(t *testing.T) {
	const csp, sendID = "header Content-Security-Policy nonce-{uuid}; ", "reverse_proxy a:1 {; header_up X-Request-Id {uuid}; }"
	for body, why := range map[string]string{
		"reverse_proxy {; dynamic multi {; a {header.X} 80; }; }":                             "upstream is chosen",
		"reverse_proxy {; dynamic multi {; multi {; srv {cookie.x}; }; }; }":                  "upstream is chosen",
		"reverse_proxy a:1 {; transport http {; forward_proxy_url {header.X}; }; }":           "upstream is chosen",
		"reverse_proxy a:1 {; transport http {; network_proxy url {header.X}; }; }":           "upstream is chosen",
		"reverse_proxy {; dynamic multi {; plugin; }; }":                                      "trust reverse_proxy",
		"reverse_proxy a:1 {; replace_status {header.X}; }":                                   "output",
		"reverse_proxy a:1 {; handle_response {; copy_response {; status {header.X}; }; }; }": "output",
		"handle {; request_body {; set {cookie.x}; }; reverse_proxy a:1; }":                   "passes on",
		"respond {http.request.cookie.a:b}":                                                   "output",
		"php USER {cookie.user}":                                                              "passes on",
		"reverse_proxy {; dynamic multi {; a x 80; }; }":                                      "",
		"reverse_proxy a:1 a:2 {; lb_policy header X; }":                                      "",
		"reverse_proxy a:1 a:2 {; lb_policy cookie; }":                                        "",

		"reverse_proxy a:1 {; header_up X-Nonce {uuid}; }":                                   "X-Nonce",
		"vars n {uuid}; reverse_proxy a:1 {; header_up X-Nonce {vars.n}; }":                  "X-Nonce",
		"map {host} {n} {; default {uuid}; }; reverse_proxy a:1 {; header_up X-Nonce {n}; }": "X-Nonce",
		"handle {; request_header X-Nonce {uuid}; reverse_proxy a:1; }":                      "X-Nonce",
		"request_header X-Nonce {uuid}; reverse_proxy a:1":                                   "X-Nonce",
		"php_fastcgi a:1 {; env NONCE {uuid}; }":                                             "NONCE",
		"php NONCE {uuid}":                                                                   "NONCE",
		csp + sendID:                                                                         "Content-Security-Policy",
		"vars n {uuid}; header >Content-Security-Policy {vars.n}; " + sendID:                 "Content-Security-Policy",
		csp + "request_header X-Request-Id {uuid}; reverse_proxy a:1":                        "Content-Security-Policy",
		"header Content-Security-Policy {header.X-Request-Id}; reverse_proxy a:1":            "Content-Security-Policy",
		sendID:                                  "",
		"header X-Request-Id {uuid}; " + sendID: "",
		csp + "reverse_proxy a:1":               "",
		"php_fastcgi a:1 {; env HTTP_X_REQUEST_ID {uuid}; }":   "",
		"reverse_proxy a:1 {; header_up Traceparent {uuid}; }": "",
	} {
		t.Run(body, func(t *testing.T) {
			guards := newSite(t, "cache; "+body).plan().Guards
			if why == "" {
				assert.Empty(t, guards)
			} else if assert.Len(t, guards, 1) {
				assert.Contains(t, guards[0].Why, why)
			}
		})
	}
}

func TestTrustedSourceOfUpstreamsIsNoGuard(t *testing.T) {
	place := newSite(t, "cache; reverse_proxy {; dynamic plugin; }").places[0]
	assert.Empty(t, place.Plan(routes.Options{Trusted: names.NewSet("reverse_proxy")}).Guards)
}

func TestDetachedRequestSharesTheIDThatTheOriginGets(t *testing.T) {
	s := newSite(t, "cache; header >X-Request-Id {uuid}; reverse_proxy a:1 {; header_up X-Request-Id {uuid}; }")
	var sent string
	s.onCache(func(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
		detached, cancel := detach.Request(r, w, s.plan(), func(_, _ *http.Request) {})
		defer cancel()
		sent, _ = detach.Replacer(detached).GetString("http.request.uuid")
		w.WriteHeader(http.StatusOK)
		return nil
	})
	shown := s.get("/").Header().Get("X-Request-Id")
	assert.NotEmpty(t, shown)
	assert.Equal(t, shown, sent)
}
