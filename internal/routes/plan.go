package routes

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/caddyserver/caddy/v2"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// Options is what the walk needs of a cache block's configuration.
type Options struct {
	Trusted      names.Set // handler modules that are not guards
	IgnoredQuery names.Set
}

// Plan is what the routes around a cache handler mean for it.
type Plan struct {
	Guards []Guard

	// What earlier routes can set differently for different visitors.
	KeyVars         []string
	KeyHeaders      []string // may have stars
	KeyPlaceholders []string
	KeyGroups       []string

	// Maps are the earlier map handlers that a detached request can run again.
	// The outputs of the others, in FixedOutputs, it has to copy.
	Maps         []*maphandler.Handler
	FixedOutputs []string

	// AddedHeaders are request fields that later routes fill in per visitor.
	AddedHeaders []string

	// LaterVars are the variables that later routes set.
	LaterVars []string
	// Replaced are placeholders for the Cache-Control of a response that a later route replaces.
	Replaced []string

	SplitsHead     bool // later routes tell HEAD from GET
	BodyIsRead     bool // an earlier handler needs the body uncompressed
	HeaderIsEdited bool // an earlier handler may edit the response's header values in place
	AfterCache     bool // another cache handler comes earlier
	BeforeCache    bool // another cache handler comes later
	afterPlugin    bool // an earlier module is not Caddy's own, and may set any placeholder
	authenticates  bool
	forwardAuths   []*reach
	deferred       []deferredHeader
	unplaced       bool
	fastCGI        bool
	httpUpstreams  []string

	later []route // nil when no request needs them looked at
}

// Guard is a later route that keeps the requests that can reach it uncached.
type Guard struct {
	Route string `json:"route"`
	Why   string `json:"why"`
	// Harmless is set if nothing is lost: the route only refuses, or a cache follows it in its block.
	Harmless bool `json:"harmless,omitempty"`
}

// walker holds what a walk has learned so far.
type walker struct {
	Options
	tree
	plan *Plan

	known           map[string]access // placeholders that the config sets
	visitorCaptures bool
	splitsHead      bool

	upstream
	downstream
}

// Plan reads the routes around the place.
func (p Place) Plan(options Options) *Plan {
	w := &walker{
		Options: options,
		tree:    tree{server: p.server},
		plan:    &Plan{AddedHeaders: []string{"X-Forwarded-For"}},
		known:   map[string]access{"http.vars.root": vars, "http.vars.fs": vars},
	}
	w.readUpstream(p.frames)
	if w.replacesHost {
		return Unplaced("an earlier route replaces Host, which keys and purges need; set it with header_up instead")
	}
	w.readDownstream(p.frames)
	for _, list := range []*[]string{&w.plan.KeyVars, &w.plan.KeyHeaders, &w.plan.KeyPlaceholders, &w.plan.KeyGroups, &w.plan.LaterVars} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return w.plan
}

// caddysOwn matches the start of the placeholders that Caddy itself has.
var caddysOwn = regexp.MustCompile(`^(env|file|system|time)\.|^http\.(vars|regexp|matchers|url_pattern|auth|response|reverse_proxy|error|intercept|handlers)\b|` +
	`^http\.request\.(header\.|cookie\.|tls\.|uri|orig_|host|port|scheme|method|proto|remote|local|body|uuid|duration)`)

// CheckPlaceholders finds one in text that nothing before the cache can have
// set. It would be empty for every request.
func (p *Plan) CheckPlaceholders(text string) error {
	for _, match := range placeholderPattern.FindAllStringSubmatch(text, -1) {
		if name := match[1]; !caddysOwn.MatchString(name) && !slices.Contains(p.KeyPlaceholders, name) && !p.unplaced && !p.afterPlugin {
			return fmt.Errorf("{%s} is not a placeholder, nor the output of a map before the cache; check its spelling", name)
		}
	}
	return nil
}

// Unplaced is the plan of a handler whose surroundings cannot be known. Every
// request meets its guard.
func Unplaced(why string) *Plan {
	return &Plan{unplaced: true, Guards: []Guard{{Route: everyRequest, Why: why}}, later: []route{{steps: []step{{guard: true}}}}}
}

// Authenticated reports whether an earlier route has, or could have,
// established who the visitor is.
func (p *Plan) Authenticated(r *http.Request, sent func() *http.Request, repl *caddy.Replacer) bool {
	if p.authenticates {
		if id, _ := repl.Get("http.auth.user.id"); id != nil {
			return true
		}
	}
	for i := range p.forwardAuths {
		if p.forwardAuths[i].could(r, sent) {
			return true
		}
	}
	return false
}

// FromFastCGI reports whether the response to a finished request came from a
// FastCGI upstream.
func (p *Plan) FromFastCGI(repl *caddy.Replacer) bool {
	if !p.fastCGI {
		return false
	}
	upstream, proxied := repl.GetString("http.reverse_proxy.upstream.hostport")
	return proxied && !slices.Contains(p.httpUpstreams, upstream)
}

// Groups returns the route groups that a request has used up. Caddy does not
// export the context key.
func Groups(r *http.Request) map[string]struct{} {
	groups, _ := r.Context().Value(caddy.CtxKey("route_group")).(map[string]struct{})
	return groups
}
