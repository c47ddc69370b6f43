package routes

import "net/http"

// reach is the conditions for an earlier handler to have run.
type reach struct {
	conditions []condition
	changed    access // what handlers may have changed since Caddy evaluated them
	asSent     bool   // nothing had rewritten the URL by then
	uncertain  bool   // the handler may not have run although they hold
}

// ran reports whether the handler has run, for a request as it is now and as
// it was sent.
func (c *reach) ran(r *http.Request, sent func() *http.Request) truth {
	changed := c.changed
	if c.asSent && changed&(path|query|method) != 0 {
		r, changed = sent(), changed&^(path|query|method)
	}
	result := yes
	if c.uncertain {
		result = maybe
	}
	for i := 0; i < len(c.conditions) && result != no; i++ {
		result = min(result, c.conditions[i].holds(r, changed))
	}
	return result
}
