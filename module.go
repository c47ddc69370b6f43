// Package breakwater is an HTTP cache for Caddy that keeps the origin alive
// through stampedes, floods of absent pages and mass expiry.
package breakwater

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/admit"
	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/cli"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/edits"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/field"
	"github.com/breakwater-cache/breakwater/internal/graphql"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/store"
)

func init() {
	caddy.RegisterModule(new(Handler))
	caddy.RegisterModule(new(App))
	caddy.RegisterModule(admin.API{})
	caddy.RegisterModule(field.Matcher{})
	httpcaddyfile.RegisterHandlerDirective("cache", parseDirective)
	httpcaddyfile.RegisterDirectiveOrder("cache", httpcaddyfile.After, "encode")
	httpcaddyfile.RegisterGlobalOption("cache", parseGlobalOption)
	cli.Register()
}

// Handler caches the responses of the handlers after it.
type Handler struct {
	config.Options

	app      *App
	server   *caddyhttp.Server
	logger   *zap.Logger
	written  config.Options // the block's own, without what it inherits
	settings *config.Settings

	bypass, onWrite, onWriteByGET routes.Matchers
	post, graphQL                 routes.Matchers
	guards                        []*bloomGuard
	writes                        purge.Merger
	application                   edits.Application // nil unless a preset knows its edits

	// The rest depends on the whole route tree, and is set when the app starts.
	*storage
	inherited   bool
	plan        *routes.Plan
	routes      [32]byte // a digest of the routes that shape its responses
	route       string   // its place, for people
	namesHosts  bool
	plain, tls  store.Site
	queryFilter string // equal for blocks that filter queries alike

	keys      *keys.Builder
	documents *graphql.Documents // nil without `graphql`
	block     admit.Block
	fetching  fetch.Config
	responder respond.Responder
	fixed     *limit.Origin // where no adaptive limit applies
	degraded  *limit.Cap

	counters *stats.Counters
	cookies  *advice.Cookies
	churn    *advice.Headers
}

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.cache", New: func() caddy.Module { return new(Handler) }}
}

// Provision checks the options. It opens no store, so `caddy validate` needs no Redis.
func (h *Handler) Provision(ctx caddy.Context) error {
	app, err := ctx.App("cache")
	if err != nil {
		return err
	}
	h.app, h.logger, h.written = app.(*App), ctx.Logger(), h.Options
	h.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	if h.server == nil {
		return errors.New("the cache handler works only in the routes of an HTTP server")
	}
	if err := h.resolve(h.app.Options); err != nil {
		return err
	}
	if err := h.loadMatchers(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(h.app.handlers, func(other *Handler) bool { return other.server == h.server }) {
		h.server.RegisterConnContext(respond.ConnContext)
	}
	h.app.handlers = append(h.app.handlers, h)
	return h.putInFront(ctx)
}

// resolve gives the handler its settings, with what it leaves out taken from base.
func (h *Handler) resolve(base config.Options) error {
	options, err := complete(h.written, base)
	if err != nil {
		return err
	}
	settings, err := options.Resolve()
	if err == nil {
		h.Options, h.settings = options, settings
	}
	return err
}

func (h *Handler) loadMatchers(ctx caddy.Context) (err error) {
	h.bypass, err = routes.LoadMatchers(ctx, h.Bypass)
	if err != nil {
		return fmt.Errorf("bypass: %w", err)
	}
	h.post, err = routes.LoadMatchers(ctx, h.Post)
	if err != nil {
		return fmt.Errorf("post: %w", err)
	}
	h.graphQL, err = routes.LoadMatchers(ctx, h.GraphQL)
	if err != nil {
		return fmt.Errorf("graphql: %w", err)
	}
	h.application = edits.Of(h.Preset)
	h.onWrite, err = routes.LoadMatchers(ctx, h.settings.Purge.OnWrite)
	if err != nil {
		return fmt.Errorf("purge on_write: %w", err)
	}
	for _, settings := range h.settings.Bloom {
		matchers, err := routes.LoadMatchers(ctx, settings.Match)
		if err != nil {
			return fmt.Errorf("bloom: %w", err)
		}
		h.guards = append(h.guards, &bloomGuard{BloomSettings: settings, matchers: matchers})
	}
	return nil
}

// inherit gives an inner or sibling cache the options of the site's. A name is
// not inherited, since it would make blocks with different routes share entries.
func (h *Handler) inherit(places map[*Handler][]routes.Place) error {
	if h.inherited || len(places[h]) != 1 {
		return nil
	}
	h.inherited = true
	parent, hasParent := places[h][0].Parent().(*Handler)
	if !hasParent {
		return nil
	}
	err := parent.inherit(places)
	base := parent.Options
	base.Name, base.Preset = h.app.Name, "" // the preset's options are in base already
	err = cmp.Or(err, h.resolve(base))
	if !h.written.BypassOff {
		h.bypass = h.bypass.Or(parent.bypass)
	}
	h.post, h.graphQL = h.post.Or(parent.post), h.graphQL.Or(parent.graphQL)
	h.onWrite = h.onWrite.Or(parent.onWrite)
	h.application = cmp.Or(h.application, parent.application)
	h.guards = slices.Concat(h.guards[:len(h.written.Bloom)], parent.guards)
	return err
}

// complete lays a block's options over the global ones, and both over the preset.
func complete(block, global config.Options) (config.Options, error) {
	options := block.Over(global)
	preset, err := presetOptions(options.Preset)
	if block.Preset != "" {
		return block.Over(preset.Over(global)), err
	}
	return options.Over(preset), err
}

func (h *Handler) checkPlaceholders(plan *routes.Plan) error {
	if err := plan.CheckPlaceholders(strings.Join(h.KeyExtra, " ")); err != nil {
		return fmt.Errorf("key_extra: %w", err)
	}
	for _, g := range h.guards {
		if err := plan.CheckPlaceholders(g.ID); err != nil {
			return fmt.Errorf("bloom id: %w", err)
		}
	}
	return nil
}

// scope is what two blocks must have in common to share entries. With a name,
// their routes may differ. The number changes with the rules of sharing, so that
// entries stored under older rules are never read.
func (h *Handler) scope() []byte {
	scope := fmt.Appendf(nil, "2 %q %x", h.plain.Name, h.SharingDigest(h.settings))
	if h.Name == "" {
		scope = append(scope, h.routes[:]...)
	}
	return scope
}

// start gives the handler its name and the state that outlives configs.
func (h *Handler) start(name, site string, plan *routes.Plan) {
	s := h.settings
	h.plain, h.tls = store.Site{ID: site, Name: name}, store.Site{ID: site, Name: name, Secure: true}
	h.plan, h.keys = plan, keys.NewBuilder(h.scope(), &s.Keys, plan)
	h.block.Settings, h.block.Plan, h.block.Keys = s, plan, h.keys
	h.onWriteByGET = h.onWrite.Naming(http.MethodGet)
	h.queryFilter = fmt.Sprint(s.Keys.IgnoreQuery, s.Keys.SortQuery)
	h.counters = share(h.app, name, func() *stats.Counters { return stats.New(name) })
	h.cookies = share(h.app, string(h.scope()), advice.NewCookies)
	h.churn = share(h.app, string(h.scope()), func() *advice.Headers { return new(advice.Headers) })
	if !h.graphQL.Empty() {
		h.documents, h.app.hasGraphQL = share(h.app, "", graphql.NewDocuments), true
	}
	h.warnOfKeyedCredentials()
	h.startLimits()
	for _, g := range h.guards {
		g.start(h, name)
	}
	for _, g := range plan.Guards {
		logger := h.logger.With(zap.String("cache", name), zap.String("route", g.Route), zap.String("guard", g.Why))
		if g.Harmless {
			logger.Info("requests that can reach this route pass this cache")
		} else {
			logger.Warn("requests that can reach this route are not cached; to cache them, put `cache` inside that block, after the guard")
		}
	}
}

func (h *Handler) use(s *storage) {
	h.storage = s
	h.responder = respond.Responder{
		Memory: s.cache.Memory(), Compress: h.settings.Compress, BodyIsRead: h.plan.BodyIsRead, HeaderIsEdited: h.plan.HeaderIsEdited,
	}
	h.block.Responder = &h.responder
	// Slow refreshes may take half of the places, which leaves the rest for other pages.
	slots := max(1, h.settings.DegradedConcurrency/2)
	h.fetching = fetch.Config{
		LockAge: h.settings.LockAge, Timeout: h.settings.FetchTimeout, MaxObjectSize: h.settings.MaxObjectSize,
		Budget: s.budget, Workers: make(fetch.Workers), Logger: h.logger,
		Unawaited: share(h.app, [2]any{h.plain.Name, slots}, func() *fetch.Slots { return fetch.NewSlots(slots) }),
	}
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
