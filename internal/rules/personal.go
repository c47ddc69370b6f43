package rules

import (
	"net/http"
	"slices"
	"strings"
	"unicode"
)

// IsCredentialField reports whether a canonical field name is one that is
// commonly used to prove who the visitor is.
func IsCredentialField(name string) bool {
	switch name {
	case "Remote-User", "Remote-Email", "Remote-Name", "Remote-Groups", "X-Remote-User",
		"X-Forwarded-User", "X-Forwarded-Email", "X-Forwarded-Groups", "X-Forwarded-Preferred-Username",
		"Sec-User", "Sec-Userid", "Sec-Username", "Sec-Roles", "Sec-Email", "Sec-Org",
		"Tailscale-User-Login", "X-Ms-Client-Principal", "X-Access-Key", "X-Functions-Key", "X-Rapidapi-Key", "Ocp-Apim-Subscription-Key":
		return true
	}
	for word := range strings.SplitSeq(name, "-") {
		switch word {
		case "Authorization", "Auth", "Authentication", "Authenticated", "Authentik", "Webauth", "Oidc", "Jwt",
			"Token", "Apikey", "Apitoken", "Authtoken", "Accesstoken", "Secret", "Password", "Session", "Sessionid",
			"Csrf", "Csrftoken", "Xsrf", "Nonce", "Cert", "Sid":
			return true
		}
	}
	return strings.HasSuffix(name, "Api-Key")
}

// IsForgeryGuard reports whether a field or cookie, by its name, only shows that a
// request came from the site's own page.
func IsForgeryGuard(name string) bool {
	return hasWord(name, "csrf", "xsrf", "nonce", "antiforgery", "requestverification")
}

// CookieKind is how surely a cookie tells one visitor from all others.
type CookieKind uint8

// The kinds, from the surest.
const (
	SessionCookie CookieKind = iota
	TokenCookie
	RandomCookie
	SettingCookie // many visitors may have the same, as with theme=dark
)

// KindOfCookie goes by the last word of a cookie's name, and then by its value.
// Elsewhere in a name those words prove nothing, as in session_count.
func KindOfCookie(name, value string) CookieKind {
	isFlag := slices.Contains([]string{"true", "false", "yes", "no", "null", "undefined", "deleted", "guest", "anonymous"}, strings.ToLower(value))
	lower := strings.TrimSuffix(strings.ToLower(name), "_id")
	switch last := lower[strings.LastIndexAny(lower, "_-.")+1:]; {
	case isFlag, IsForgeryGuard(name):
	case last == "session", last == "sess", last == "sid", strings.HasSuffix(last, "sessid"), strings.HasSuffix(last, "sessionid"):
		return SessionCookie
	case last == "token", last == "jwt", last == "user", last == "uid", last == "userid":
		return TokenCookie
	case LooksRandom(value):
		return RandomCookie
	}
	return SettingCookie
}

// MayNameUser reports whether a canonical request field that is no known credential
// has the name of one, such as X-App-Key or X-User-Id.
func MayNameUser(name string) bool {
	if name == "Idempotency-Key" || name == "X-Idempotency-Key" {
		return false
	}
	name = strings.TrimSuffix(name, "-Id")
	last := name[strings.LastIndexByte(name, '-')+1:]
	return last == "Key" || last == "Accesskey" || last == "User" || last == "Username"
}

// LooksRandom reports whether a value has a long run in which letters and digits mix.
func LooksRandom(value string) bool {
	const minRun, minChanges = 16, 5
	run, changes, wasDigit := 0, 0, false
	for _, c := range value {
		isDigit := '0' <= c && c <= '9'
		if !isDigit && c != '-' && !unicode.IsLetter(c) {
			run, changes = 0, 0
			continue
		}
		if run > 0 && isDigit != wasDigit {
			changes++
		}
		run, wasDigit = run+1, isDigit
		if run >= minRun && changes >= minChanges {
			return true
		}
	}
	return false
}

func hasWord(name string, words ...string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}

// isOrdinaryField is true of the fields that are on most responses, and need no closer look.
func isOrdinaryField(name string) bool {
	switch name {
	case "Cache-Control", "Content-Length", "Content-Type", "Date", "Etag", "Last-Modified", "Server", "Vary", "Via":
		return true
	}
	return false
}

// IsSecretField reports whether a response field hands one visitor a token, a session or an id.
func IsSecretField(name string) bool {
	return !isOrdinaryField(name) && (isVisitorID(name) || isToken(name))
}

func isVisitorID(name string) bool {
	owner, isID := strings.CutSuffix(name, "-Id")
	switch owner[strings.LastIndexByte(owner, '-')+1:] {
	case "User", "Guest", "Visitor", "Customer", "Member", "Anonymous", "Device", "Cart", "Basket":
		return isID
	}
	return false
}

// isToken is false of a token that names the next page of a list, which is the same for everyone.
func isToken(name string) bool {
	return IsCredentialField(name) && !strings.Contains(name, "Page") && !strings.Contains(name, "Continuation")
}

// isSecret reports whether a field must not be in the response's entry. One user's
// entry may have that user's id, but no token.
func (x *Exchange) isSecret(name string) bool {
	return IsSecretField(name) && (!x.OneUser || isToken(name)) && !describesExchange(name)
}

func (x *Exchange) hasSecret() bool {
	for name := range x.Header {
		if x.isSecret(name) {
			return true
		}
	}
	return hasNonce(x.Header) || hasNonce(x.Visible)
}

// ownFields returns the fields that only the client who asked may get.
func (x *Exchange) ownFields(header http.Header) (names []string) {
	for name := range header {
		if !isOrdinaryField(name) && (describesExchange(name) || x.isSecret(name)) {
			names = append(names, name)
		}
	}
	return names
}

// hasNonce reports whether a page's scripts are allowed by a value that has to
// be new for each response.
func hasNonce(header http.Header) bool {
	for _, name := range [...]string{"Content-Security-Policy", "Content-Security-Policy-Report-Only"} {
		if slices.ContainsFunc(header[name], HasNonce) {
			return true
		}
	}
	return false
}

// HasNonce reports whether a Content-Security-Policy has a nonce.
func HasNonce(policy string) bool { return strings.Contains(strings.ToLower(policy), "'nonce-") }

// IsHealthPath reports whether a path is one at which applications commonly
// report their health or metrics. An ordinary word such as "health" counts only
// at the top of the site or of its API, so that /category/health is a page.
func IsHealthPath(path string) bool {
	path = strings.ToLower(strings.Trim(path, "/"))
	if first, _, _ := strings.Cut(path, "/"); first == "actuator" || first == "healthz" || first == "livez" || first == "readyz" {
		return true
	}
	slash := strings.LastIndexByte(path, '/')
	parent, last := path[:max(slash, 0)], path[slash+1:]
	switch strings.TrimSuffix(strings.TrimSuffix(last, ".php"), ".json") {
	case "healthz", "livez", "readyz", "healthcheck", "health-check", "health_check", "_health", "_status", "_ping",
		"liveness", "readiness", "__heartbeat__", "__lbheartbeat__", "server-status", "nginx_status", "fpm-status", "fpm-ping":
		return true
	case "health", "healthy", "ready", "live", "alive", "ping", "up", "status", "heartbeat", "metrics":
		return isServicePrefix(parent)
	}
	return false
}

// isServicePrefix is true of "", "api/v2", "q/health" and the like.
func isServicePrefix(prefix string) bool {
	for segment := range strings.FieldsFuncSeq(prefix, func(r rune) bool { return r == '/' }) {
		switch strings.TrimRight(segment, "0123456789.") {
		case "api", "v", "-", "_", "q", "_ah", "health", "status", "internal", "system", "management":
		default:
			return false
		}
	}
	return true
}

// IsAsset reports whether a media type is a style sheet, script, image, font or
// media file: the kinds that do not depend on who is logged in.
func IsAsset(mediaType string) bool {
	kind, subtype, _ := strings.Cut(mediaType, "/")
	switch kind {
	case "image", "font", "audio", "video":
		return true
	}
	switch subtype {
	case "css", "javascript", "x-javascript", "ecmascript", "wasm", "font-woff", "font-woff2", "x-font-woff",
		"x-font-ttf", "x-font-opentype", "vnd.ms-fontobject":
		return true
	}
	return false
}
