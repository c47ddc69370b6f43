package routes

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	maphandler "github.com/caddyserver/caddy/v2/modules/caddyhttp/map"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// Options is what the walk needs of a cache block's configuration.
type Options struct {
	Trusted       names.Set // handler modules that are not guards
	IgnoredQuery  names.Set
	PerUser       bool // the key has the request's credentials
	ForwardsQuery bool // shared fetches keep some of those
}

// Plan is what the routes around a cache handler mean for it.
type Plan struct {
	Guards []Guard

	// These belong in the key, since earlier routes can set them differently
	// for different visitors.
	KeyVars         []string
	KeyHeaders      []string // may have stars
	KeyPlaceholders []string
	KeyGroups       []string

	// Maps are the earlier map handlers that a detached request can run again.
	// FixedOutputs are the outputs whose values it has to copy instead.
	Maps         []*maphandler.Handler
	FixedOutputs []string

	// AddedHeaders are request fields that later routes fill in per visitor.
	AddedHeaders []string

	// LaterVars are the variables that later routes set.
	LaterVars []string
	// LatePlaceholders are set by later routes, and read by earlier ones once
	// there is a response. A hit needs the values that its fetch had.
	LatePlaceholders []string

	ReadsQuery     bool // a route tells queries apart, so the origin cannot say which are alike
	SplitsHead     bool // later routes tell HEAD from GET
	BodyIsRead     bool // an earlier handler needs the body uncompressed
	HeaderIsEdited bool // an earlier handler may edit the response's header values in place
	AfterCache     bool // another cache handler comes earlier
	BeforeCache    bool // another cache handler comes later
	SendsUUID      bool // a later handler passes {http.request.uuid} to the origin
	afterPlugin    bool // an earlier module is not Caddy's own, and may set any placeholder
	authenticates  bool
	forwardAuths   []*reach
	deferred       []deferredHeader
	directives     []directive
	replacers      replacers
	intercepted    []*caddyhttp.ResponseMatcher
	script         script
	unplaced       bool
	fastCGI        bool
	httpUpstreams  []string

	later []route // nil if no request needs to be traced
}

// Guard is a later route that keeps the requests that can reach it uncached.
type Guard struct {
	Route string `json:"route"`
	Why   string `json:"why"`
	// Harmless is set if nothing is lost: the route only refuses or takes WebSockets, or a cache follows it in its block.
	Harmless bool `json:"harmless,omitempty"`
}

// walker holds what a walk has learned so far.
type walker struct {
	Options
	tree
	plan *Plan

	known           map[string]access // placeholders that the config sets
	readLate        []string          // placeholders that earlier routes read after the response
	visitorCaptures bool
	splitsHead      bool

	upstream
	downstream
	nonce
}

// Plan reads the routes around the place.
func (p Place) Plan(options Options) *Plan {
	w := &walker{
		Options: options,
		tree:    tree{server: p.server},
		plan:    &Plan{AddedHeaders: []string{"X-Forwarded-For"}},
		known:   map[string]access{"http.vars.root": vars, "http.vars.fs": vars},
	}
	if options.PerUser {
		w.known["http.auth.user.id"], w.known["http.request.header.Authorization"] = vars, header
	}
	w.entered = p.enteredGroups()
	w.readUpstream(p.frames)
	w.plan.script = w.writeScript(p)
	if w.replacesHost {
		plan := Unplaced("an earlier route replaces Host, which keys and purges need; set it with header_up instead")
		plan.script = w.plan.script
		return plan
	}
	if !slices.ContainsFunc(w.plan.deferred, deferredHeader.affectsCaching) {
		w.plan.deferred = nil
	}
	w.readDownstream(p.rest())
	for _, list := range []*[]string{&w.plan.KeyVars, &w.plan.KeyHeaders, &w.plan.KeyPlaceholders, &w.plan.KeyGroups, &w.plan.LaterVars, &w.plan.LatePlaceholders} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return w.plan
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
		if p.forwardAuths[i].ran(r, sent) != no {
			return true
		}
	}
	return false
}

// Login returns the id of the user whom an earlier handler has authenticated, or "".
func (p *Plan) Login(repl *caddy.Replacer) (id string) {
	if p.authenticates {
		id, _ = repl.GetString("http.auth.user.id")
	}
	return id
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
