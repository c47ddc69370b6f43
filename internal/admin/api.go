// Package admin is the cache's side of Caddy's admin API and metrics.
package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/history"
	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/keys"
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
	Blocks() []*Block
	Stores() []Store
	Purge(purge.Request) (purge.Result, error)
	Purges() uint64
	AddIDs(redis.IDs) error
	NormalizedURIs(*url.URL) []string
	LastReason(host, uri string) (reason outcome.Reason, known bool)
	Node() *Node
}

// Node is what the cache has counted since the process started.
type Node struct {
	Started  time.Time
	Reloaded atomic.Pointer[time.Time] // Started, until there is a reload
	Total    stats.Tally
	Sites    stats.Sites
	Origins  stats.Origins
	Uncached advice.Uncached
	History  history.History
}

// Block is one cache handler.
type Block struct {
	Name, Site, Route string
	Scope             string // what its keys begin with
	Server            *caddyhttp.Server
	Settings          *config.Settings
	Guards            []routes.Guard
	Keys              *keys.Builder
	Forwarded         []string // the parameters that reach the origin, but not the key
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
		route(http.MethodGet, "/cache/stats", serveStats),
		route(http.MethodGet, "/cache/history", serveHistory),
		route(http.MethodGet, "/cache/uncached", serveUncached),
		route(http.MethodGet, "/cache/entries", serveEntries),
		route(http.MethodGet, "/cache/entry", func(b Backend, r *http.Request) (any, error) { return inspect(b, r.URL.Query().Get("url")) }),
		route(http.MethodGet, "/cache/check", serveCheck),
		route(http.MethodPost, "/cache/bloom", serveBloom),
		route(http.MethodPost, "/cache/purge", servePurge),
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
		var backend Backend
		if err == nil {
			backend = app.(App).Backend()
		}
		if backend == nil || len(backend.Blocks()) == 0 {
			return caddy.APIError{HTTPStatus: http.StatusNotFound, Err: errors.New("the running config has no cache; add `cache` to a site")}
		}
		answer, err := serve(backend, r)
		if _, hasStatus := errors.AsType[caddy.APIError](err); hasStatus {
			return err
		} else if err != nil {
			return caddy.APIError{HTTPStatus: http.StatusBadRequest, Err: err}
		}
		w.Header().Set("Content-Type", "application/json")
		if encoded, ok := answer.(json.RawMessage); ok {
			_, err = w.Write(encoded)
			return err
		}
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
