package purge

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/config"
)

// relayFields show that a request came through a proxy or a tunnel. X-Forwarded-Proto
// is not among them, since purge clients send it to pick the HTTPS page.
var relayFields = []string{
	"X-Forwarded-For", "Forwarded", "Via", "X-Real-Ip", "X-Client-Ip", "X-Cluster-Client-Ip", "True-Client-Ip",
	"X-Original-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Server", "Cdn-Loop", "Cf-Connecting-Ip", "Cf-Ray",
	"Fastly-Client-Ip", "Fly-Client-Ip", "X-Envoy-External-Address", "X-Varnish", "Tailscale-Funnel-Request",
}

// Authorize returns why a request may not purge, or nil.
func Authorize(r *http.Request, p *config.PurgeSettings, server *caddyhttp.Server) error {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if p.Token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(token), []byte(p.Token)) == 1 {
		return nil
	}
	client, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	switch {
	// Early data can be replayed from a forged address.
	case !allows(p, client) || r.TLS != nil && !r.TLS.HandshakeComplete:
		return errors.New("this client may not purge")
	case fromWebPage(r):
		return errors.New("a web page may have made the browser send this; use the token, or a client that is not a browser")
	case AllowsAnyAddress(p):
		return nil
	}
	return checkRelay(r, p, server, client)
}

// AllowsAnyAddress reports whether a block leaves it to earlier routes to say who may purge.
func AllowsAnyAddress(p *config.PurgeSettings) bool {
	return slices.ContainsFunc(p.Allow, func(allowed netip.Prefix) bool { return allowed.Bits() == 0 })
}

func allows(p *config.PurgeSettings, address string) bool {
	ip := parseIP(address)
	return slices.ContainsFunc(p.Allow, func(allowed netip.Prefix) bool { return allowed.Contains(ip) })
}

// parseIP reads an address that may have a port. No range contains what it
// returns for other text.
func parseIP(text string) netip.Addr {
	text = strings.TrimSpace(text)
	ip, _ := netip.ParseAddr(text)
	if withPort, err := netip.ParseAddrPort(text); err == nil {
		ip = withPort.Addr()
	}
	return ip.Unmap().WithZone("")
}

// fromWebPage is true of what a browser sends, unless its user typed the URL. The
// site's own pages count too, since a comment can hold an image.
func fromWebPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "none" || r.Header["Sec-Purpose"] != nil
	}
	// Over plain HTTP a page can leave out all else. Referer says nothing, as WordPress sends one too.
	return r.Header["Origin"] != nil || r.Method == http.MethodGet && strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

// checkRelay keeps a proxy with an allowed address from lending it to its visitors.
func checkRelay(r *http.Request, p *config.PurgeSettings, server *caddyhttp.Server, client string) error {
	fields := slices.Concat(server.ClientIPHeaders, relayFields)
	sign := slices.IndexFunc(fields, func(name string) bool { return r.Header.Values(name) != nil })
	if sign < 0 {
		return nil
	}
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); !trusted {
		return fmt.Errorf("%s shows that a proxy relayed this; use the token, or list the proxy in trusted_proxies", fields[sign])
	}
	if server.TrustedProxiesStrict > 0 && parseIP(client) != parseIP(r.RemoteAddr) {
		return nil
	}
	// Caddy took the first address, which the visitor can write, or fell back on the proxy's.
	var chain []string
	for _, name := range server.ClientIPHeaders {
		for _, line := range r.Header.Values(name) {
			chain = append(chain, strings.Split(line, ",")...)
		}
	}
	if len(chain) == 0 || slices.ContainsFunc(chain, func(address string) bool { return !allows(p, address) }) {
		return errors.New("the proxy does not show that an allowed client sent this; use the token, or trusted_proxies_strict")
	}
	return nil
}
