package rules

import "net/http"

// StatusClientGone is Caddy's status for a request that its client gave up.
const StatusClientGone = 499

// IsNegative reports whether a status says that the resource does not exist.
func IsNegative(status int) bool {
	return status == http.StatusNotFound || status == http.StatusGone
}

// IsRedirect reports whether a status sends the client elsewhere.
func IsRedirect(status int) bool { return status/100 == 3 && status != http.StatusNotModified }

// IsOriginError reports whether a status speaks of the origin's health rather
// than of the resource.
func IsOriginError(status int) bool {
	return status >= 500 || status == http.StatusTooManyRequests
}

// isRefusal is true of the errors that depend on the moment or on who asks.
func isRefusal(status int) bool {
	return IsOriginError(status) || status == http.StatusUnauthorized || status == http.StatusForbidden
}

// NeverStored is true of answers to one request's range or condition, and those
// that RFC 6585 forbids storing.
func NeverStored(status int) bool {
	switch status {
	case 206, 304, 412, 416, 428, 429, 431, 511:
		return true
	}
	return status < 200
}

func cacheableByDefault(status int) bool {
	switch status {
	case 200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501:
		return true
	}
	return false
}
