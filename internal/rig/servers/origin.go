package servers

import "net/http/httptest"

// AvoidDialRace has an origin keep no idle connections. If a request gets one while it
// dials, Caddy's dialer reads the request's variables too late, and races with any
// routes that replace the response.
func AvoidDialRace(origin *httptest.Server) { origin.Config.SetKeepAlivesEnabled(false) }
