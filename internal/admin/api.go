// Package admin is the cache's side of Caddy's admin API and metrics.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/limit"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/store/disk"
	"github.com/breakwater-cache/breakwater/store/memory"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// MaxBody is the size of the largest request body.
const MaxBody = 16 << 20

// App is the cache's Caddy app.
type App interface{ Backend() Backend }

// Backend is the running cache.
type Backend interface {
	Blocks() []Block
	Stores() []Store
	Purge(purge.Request) (purge.Result, error)
	Purges() uint64
	AddIDs(redis.IDs) error
	NormalizedURIs(*url.URL) []string
	LastReason(host, uri string) outcome.Reason
}

// Block is one cache handler.
type Block struct {
	Name, Site, Route string
	Settings          *config.Settings
	Guards            []routes.Guard
	Filters           []Filter
	Counters          *stats.Counters
	Cookies           *advice.Cookies
	Churn             *advice.Headers
	Origins           []*limit.Origin // the limits that its requests can meet
	Store             int             // its index in Stores
}

// Filter is one Bloom guard.
type Filter struct {
	Settings *config.BloomSettings
	Loader   *ids.Loader
	IDOf     func(*url.URL) string
	Knows    func(id string) bool
}

// Store is a memory tier and the Redis behind it, if any.
type Store struct {
	Memory   *memory.Store
	Disk     *disk.Store
	Redis    *redis.Store
	InFlight int64
}

// API serves /cache/* on Caddy's admin endpoint.
type API struct{}

// CaddyModule returns the Caddy module information.
func (API) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.cache", New: func() caddy.Module { return new(API) }}
}

// Routes implements caddy.AdminRouter.
func (API) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{
		route(http.MethodGet, "/cache/stats", func(b Backend, _ *http.Request) (any, error) { return statsOf(b), nil }),
		route(http.MethodGet, "/cache/check", func(b Backend, _ *http.Request) (any, error) { return check(b), nil }),
		route(http.MethodGet, "/cache/entry", func(b Backend, r *http.Request) (any, error) { return inspect(b, r.URL.Query().Get("url")) }),
		route(http.MethodPost, "/cache/bloom", serveBloom),
		route(http.MethodPost, "/cache/purge", func(b Backend, r *http.Request) (any, error) {
			var request purge.Request
			if err := decode(r, &request); err != nil {
				return nil, err
			}
			return b.Purge(request)
		}),
	}
}

// route finds the cache for each request: admin modules are made before apps.
// An error that does not carry a status is the client's.
func route(method, path string, serve func(Backend, *http.Request) (any, error)) caddy.AdminRoute {
	return caddy.AdminRoute{Pattern: path, Handler: caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		if r.Method != method {
			w.Header().Set("Allow", method)
			return caddy.APIError{HTTPStatus: http.StatusMethodNotAllowed, Err: fmt.Errorf("use %s", method)}
		}
		app, err := caddy.ActiveContext().AppIfConfigured("cache")
		if err != nil || len(app.(App).Backend().Blocks()) == 0 {
			return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("the running config has no cache; add `cache` to a site")}
		}
		answer, err := serve(app.(App).Backend(), r)
		if _, hasStatus := errors.AsType[caddy.APIError](err); hasStatus {
			return err
		} else if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: err}
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(answer)
	})}
}

func decode(r *http.Request, into any) error {
	decoder := json.NewDecoder(transform.NewReader(http.MaxBytesReader(nil, r.Body, MaxBody), unicode.BOMOverride(transform.Nop)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("reading the JSON body: %w", err)
	}
	if decoder.More() {
		return errors.New("the body has more than one JSON value")
	}
	return nil
}

var _ caddy.AdminRouter = API{}
