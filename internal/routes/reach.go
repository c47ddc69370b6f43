package routes

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
)

// reach is the conditions for an earlier handler to have run.
type reach struct {
	conditions []condition
	changed    access // since they were evaluated
	asSent     bool   // nothing had rewritten the URL by then
}

// could reports whether the handler could have run, for a request as it is now
// and as it was sent.
func (c *reach) could(r *http.Request, sent func() *http.Request) bool {
	changed := c.changed
	if c.asSent && changed&(path|query|method) != 0 {
		r, changed = sent(), changed&^(path|query|method)
	}
	for i := range c.conditions {
		if c.conditions[i].holds(r, changed) == no {
			return false
		}
	}
	return true
}

// deferredHeader is an earlier header handler that acts on the response only
// after the cache has.
type deferredHeader struct {
	*reach
	ops *headers.RespHeaderOps
}

// Deferred is the changes to Cache-Control and Vary that earlier handlers will
// make to one request's response.
type Deferred []*headers.RespHeaderOps

// Deferred returns those that could apply to a request.
func (p *Plan) Deferred(r *http.Request, sent func() *http.Request) (d Deferred) {
	for _, h := range p.deferred {
		if h.could(r, sent) {
			d = append(d, h.ops)
		}
	}
	return d
}

// Values returns what they will write in a field of a response.
func (d Deferred) Values(name string, status int, response http.Header) (values []string) {
	for _, ops := range d {
		if ops.Require == nil || ops.Require.Match(status, response) {
			values = append(append(values, ops.Set.Values(name)...), ops.Add.Values(name)...)
		}
	}
	return values
}
