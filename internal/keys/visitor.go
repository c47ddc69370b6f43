// Package keys decides what of a request identifies its response, and removes
// the rest from fetches whose result may be shared.
package keys

import (
	"iter"
	"net/http"
	"net/textproto"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// Rules is the part of the configuration that shapes keys.
type Rules struct {
	IgnoreQuery   names.Set
	SortQuery     bool
	IgnoreCookies names.Set
	BypassCookies names.Set
	Cookies       names.Set
	Headers       []string
	Extra         []string
}

// Visitor is what a request's header says about how it may be cached.
type Visitor struct {
	Credentialed   bool
	BypassCookie   bool
	Upgrade        bool
	Conditional    bool // it has a range or a precondition
	Unkeyed        bool // it has something that a shared fetch leaves out
	forwarded      bool
	AcceptEncoding []string
}

// overrideFields make some frameworks serve another URL or method than the one
// in the key.
var overrideFields = []string{"X-Original-Url", "X-Rewrite-Url", "X-Http-Method-Override", "X-Http-Method", "X-Method-Override"}

// forwardedFields change the URL that an origin believes it was asked for.
var forwardedFields = []string{
	"X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Scheme", "X-Forwarded-Ssl",
}

// Scan reads a request's header in one pass.
func (k *Rules) Scan(r *http.Request) Visitor {
	v := Visitor{Credentialed: r.TLS != nil && len(r.TLS.PeerCertificates) > 0}
	for name, values := range r.Header {
		switch name {
		case "User-Agent", "Accept", "Accept-Language", "Referer", "Priority", "Cache-Control",
			"Upgrade-Insecure-Requests", "X-Forwarded-For":
		case "Accept-Encoding":
			v.AcceptEncoding = values
		case "Connection": // a proxy drops the fields that it names
			v.Unkeyed = v.Unkeyed || len(values) != 1 || !strings.EqualFold(values[0], "keep-alive") && !strings.EqualFold(values[0], "close")
		case "Cookie":
			k.scanCookies(&v, values)
		case "Upgrade":
			// An offer of h2c is one that Caddy never takes up for a proxied request.
			v.Upgrade = len(values) != 1 || !strings.EqualFold(values[0], "h2c")
		case "If-None-Match", "If-Modified-Since", "Range", "If-Range", "If-Match", "If-Unmodified-Since":
			v.Conditional = true
		default:
			if !strings.HasPrefix(name, "Sec-") {
				v.scanUncommon(name)
			}
		}
	}
	return v
}

func (v *Visitor) scanUncommon(name string) {
	for _, field := range overrideFields {
		v.Unkeyed = v.Unkeyed || name == field
	}
	for _, field := range forwardedFields {
		v.forwarded = v.forwarded || name == field
	}
	v.Credentialed = v.Credentialed || IsCredentialField(name)
}

// IsCredentialField reports whether a canonical field name is one that is
// commonly used to say who the visitor is.
func IsCredentialField(name string) bool {
	switch name {
	case "Remote-User", "Remote-Email", "Remote-Name", "Remote-Groups", "X-Remote-User",
		"X-Forwarded-User", "X-Forwarded-Email", "X-Forwarded-Groups", "X-Forwarded-Preferred-Username",
		"X-Forwarded-Client-Cert", "X-Client-Cert", "X-Ssl-Client-Cert", "Client-Cert",
		"Tailscale-User-Login", "X-Ms-Client-Principal", "X-Wp-Nonce", "X-Access-Key", "X-Functions-Key", "X-Rapidapi-Key", "Ocp-Apim-Subscription-Key":
		return true
	}
	for word := range strings.SplitSeq(name, "-") {
		switch word {
		case "Authorization", "Auth", "Authentication", "Authenticated", "Authentik", "Webauth", "Oidc", "Jwt",
			"Token", "Apikey", "Apitoken", "Authtoken", "Accesstoken", "Secret", "Password", "Session", "Sessionid":
			return true
		}
	}
	return strings.HasSuffix(name, "Api-Key")
}

type cookieRole uint8

const (
	credentialCookie cookieRole = iota
	bypassCookie
	keyCookie
	ignoredCookie
)

func (k *Rules) role(name string) cookieRole {
	switch {
	case k.BypassCookies.Has(name):
		return bypassCookie
	case k.Cookies.Has(name):
		return keyCookie
	case k.IgnoreCookies.Has(name):
		return ignoredCookie
	}
	return credentialCookie
}

func (k *Rules) scanCookies(v *Visitor, lines []string) {
	for name := range cookies(lines) {
		switch k.role(name) {
		case bypassCookie:
			v.BypassCookie, v.Credentialed = true, true
		case credentialCookie:
			v.Credentialed = true
		case ignoredCookie:
			v.Unkeyed = true
		case keyCookie:
		}
	}
}

// CredentialCookies yields the names of the cookies that make a request
// credentialed without any option saying so.
func (k *Rules) CredentialCookies(header http.Header) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, pair := range cookies(header["Cookie"]) {
			// A cookie without "=" is all value, and so perhaps a secret.
			if name != pair && k.role(name) == credentialCookie && !yield(name) {
				return
			}
		}
	}
}

// cookies yields each cookie's name and its whole text. net/http's parser
// drops malformed cookies, which an origin may well accept.
func cookies(lines []string) iter.Seq2[string, string] {
	return func(yield func(name, pair string) bool) {
		for _, rest := range lines {
			for rest != "" {
				var pair string
				pair, rest, _ = strings.Cut(rest, ";")
				pair = textproto.TrimString(pair)
				if name, _, _ := strings.Cut(pair, "="); pair != "" && !yield(name, pair) {
					return
				}
			}
		}
	}
}

// sharedCookies is the Cookie field of a shared fetch.
func (k *Rules) sharedCookies(lines []string) []string {
	var kept []string
	for name, pair := range cookies(lines) {
		if k.role(name) != ignoredCookie {
			kept = append(kept, pair)
		}
	}
	if kept == nil {
		return nil
	}
	return []string{strings.Join(kept, "; ")}
}
