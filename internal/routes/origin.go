package routes

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// Upstream returns the name of the upstream that a request will reach after the
// cache. It returns "" if the request reaches none, or first meets a cache in a
// deeper block. It must be called on r's goroutine, before the later handlers
// run. It changes nothing in r and does not read its body.
func (p *Plan) Upstream(r *http.Request) string {
	switch {
	case p.script.varies:
		run := dryRun{request: p.scratchCopy(r)}
		run.routes(p.script.routes)
		return run.upstream
	case len(p.script.upstreams) == 1:
		return p.script.upstreams[0]
	}
	return ""
}

// Upstreams returns, in order, the names that Upstream can return apart from "".
func (p *Plan) Upstreams() []string { return slices.Clone(p.script.upstreams) }

// upstreamName names a proxy by its addresses, so that sites with the same
// upstream get the same name. Only {env.*} placeholders are expanded, so that
// visitors cannot make up names.
func upstreamName(proxy *reverseproxy.Handler, site string) string {
	var addresses []string
	for _, u := range proxy.Upstreams {
		addresses = append(addresses, strings.TrimPrefix(u.Dial, "tcp/"))
	}
	bySite := false
	for _, source := range modulesIn(proxy.DynamicUpstreams) {
		switch s := source.(type) {
		case *reverseproxy.AUpstreams, *reverseproxy.SRVUpstreams:
			addresses = append(addresses, fmt.Sprint(s))
		case *reverseproxy.MultiUpstreams: // its sources are in the list too
		default:
			addresses, bySite = append(addresses, caddy.GetModuleName(source)), true
		}
	}
	for i, address := range addresses {
		addresses[i] = expandEnv(address, strings.TrimSpace)
	}
	slices.Sort(addresses)
	name := strings.Join(slices.Compact(addresses), ",")
	// The same placeholder or plugin can lead to another server on another site.
	if bySite || name == "" || strings.Contains(name, "{") {
		return strings.TrimSpace(name + " for " + site)
	}
	return name
}
