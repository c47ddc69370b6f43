// Package breakwater is an HTTP cache for Caddy that keeps the origin alive
// through stampedes, floods of absent pages and mass expiry.
package breakwater

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/cli"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/field"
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
	settings *config.Settings

	bypass, onWrite, onWriteByGET routes.Matchers
	guards                        []*guard
	writes                        purge.Merger
	lastHeader                    atomic.Pointer[http.Header]

	// The rest depends on the whole route tree, and is set when the app starts.
	*tier
	responder   respond.Responder
	plan        *routes.Plan
	keys        *keys.Builder
	route       string
	namesHosts  bool
	plain, tls  store.Site
	limits      *limit.Limits
	counters    *stats.Counters
	queryFilter string // equal for blocks that filter queries alike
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
	h.app, h.logger = app.(*App), ctx.Logger()
	if h.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); h.server == nil {
		return errors.New("the cache handler works only in the routes of an HTTP server")
	}
	if h.Options, err = complete(h.Options, h.app.Options); err != nil {
		return err
	}
	if h.settings, err = h.Resolve(); err != nil {
		return err
	}
	if h.bypass, err = routes.LoadMatchers(ctx, h.Bypass); err != nil {
		return fmt.Errorf("bypass: %w", err)
	}
	if h.onWrite, err = routes.LoadMatchers(ctx, h.settings.Purge.OnWrite); err != nil {
		return fmt.Errorf("purge on_write: %w", err)
	}
	h.onWriteByGET = h.onWrite.Naming(http.MethodGet)
	for _, settings := range h.settings.Bloom {
		g := &guard{BloomSettings: settings}
		if g.matchers, err = routes.LoadMatchers(ctx, settings.Match); err != nil {
			return fmt.Errorf("bloom: %w", err)
		}
		h.guards = append(h.guards, g)
	}
	h.queryFilter = fmt.Sprint(h.settings.Keys.IgnoreQuery, h.settings.Keys.SortQuery)
	if !slices.ContainsFunc(h.app.handlers, func(other *Handler) bool { return other.server == h.server }) {
		h.server.RegisterConnContext(respond.ConnContext)
	}
	h.app.handlers = append(h.app.handlers, h)
	return nil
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

// start gives the handler its name and the state that outlives configurations.
func (h *Handler) start(name, site string, plan *routes.Plan) {
	s := h.settings
	h.plan, h.keys = plan, keys.NewBuilder(name, &s.Keys, plan)
	h.plain, h.tls = store.Site{ID: site, Name: name}, store.Site{ID: site, Name: name, Secure: true}
	h.counters = share(h.app, name, func() *stats.Counters { return stats.New(name) })
	h.limits = share(h.app, [3]any{name, s.OriginConcurrency, s.DegradedConcurrency}, func() *limit.Limits {
		return limit.New(s.OriginConcurrency, s.DegradedConcurrency)
	})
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

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
