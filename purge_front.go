package breakwater

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/admit"
	"github.com/breakwater-cache/breakwater/internal/edits"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/relay"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// front shows a server's cache blocks the writes and purges that their routes
// would keep from them: those outside a matcher, and those sent to the server's
// own address.
type front struct {
	app    *App
	server *caddyhttp.Server
	sites  *routes.Front

	load         sync.Once
	blocks       []*Handler
	purgePaths   []string
	writesByGET  bool
	watchesEdits bool
}

// putInFront gives the handler's server a front, if the handler needs one.
func (h *Handler) putInFront(ctx caddy.Context) error {
	return routes.PutInFront(ctx, h.server, h.settings.Purge.Open(), func(sites *routes.Front) caddyhttp.MiddlewareHandler {
		return &front{app: h.app, server: h.server, sites: sites}
	})
}

func (f *front) loadBlocks() {
	f.app.start()
	for _, h := range f.app.handlers {
		if h.server != f.server {
			continue
		}
		f.blocks, f.writesByGET = append(f.blocks, h), f.writesByGET || !h.onWriteByGET.Empty()
		f.watchesEdits = f.watchesEdits || h.application != nil
		if path := h.settings.Purge.Path; path != "" && !slices.Contains(f.purgePaths, path) {
			f.purgePaths = append(f.purgePaths, path)
		}
	}
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	f.load.Do(f.loadBlocks)
	if f.onlyReads(r) {
		return next.ServeHTTP(w, r)
	}
	blocks, hasSite := f.sites.Blocks(r)
	if !hasSite {
		return f.serveStray(w, r, next)
	}
	var missed []*Handler
	for _, b := range blocks {
		if b.Narrow {
			missed = append(missed, b.Handler.(*Handler))
		}
	}
	if takers := purgeTakers(missed, r); len(takers) > 0 {
		chosen := max(0, slices.IndexFunc(takers, func(h *Handler) bool { return h.authorize(r) == nil }))
		return takers[chosen].servePurgeInFront(w, r, nil)
	}
	return f.serveWrite(missed, w, r, next)
}

func (f *front) onlyReads(r *http.Request) bool {
	if f.watchesEdits && edits.Possible(r.Method, r.URL) {
		return false
	}
	if r.Method != http.MethodGet {
		return purge.IsSafe(r.Method)
	}
	mayWrite := f.writesByGET && (r.Header["Cookie"] != nil || r.Header["Authorization"] != nil)
	return !mayWrite && !slices.ContainsFunc(f.purgePaths, func(path string) bool { return strings.HasPrefix(r.URL.Path, path) })
}

// purgeTakers returns the blocks to which a request is a purge. One that allows any
// address relies on the routes before it, so the request has to take those.
func purgeTakers(blocks []*Handler, r *http.Request) []*Handler {
	return slices.DeleteFunc(slices.Clone(blocks), func(h *Handler) bool {
		p := &h.settings.Purge
		_, isPurge := purge.Target(r.Method, r.URL, p.Path)
		return !isPurge || !p.Open() || purge.AllowsAnyAddress(p)
	})
}

// serveStray takes a request for a host that no site has. Drupal, Magento and API
// Platform address their purges to the proxy, so one goes to each site that allows it.
func (f *front) serveStray(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	takers := purgeTakers(f.blocks, r)
	if len(takers) == 0 || f.namedOnAnotherPort(r) {
		return next.ServeHTTP(w, r)
	}
	willing := slices.DeleteFunc(slices.Clone(takers), func(h *Handler) bool { return h.authorize(r) != nil })
	if len(willing) == 0 {
		return takers[0].servePurgeInFront(w, r, nil) // it refuses
	}
	return willing[0].servePurgeInFront(w, r, willing)
}

// namedOnAnotherPort is true of a request for an HTTPS site that comes over HTTP. It
// is meant for that site, and gets Caddy's redirect.
func (f *front) namedOnAnotherPort(r *http.Request) bool {
	app, _ := f.app.ctx.App("http") // it is running this request
	for _, server := range app.(*caddyhttp.App).Servers {
		if routes.NamesHost(server, r) {
			return true
		}
	}
	return false
}

func (h *Handler) servePurgeInFront(w http.ResponseWriter, r *http.Request, strayTo []*Handler) error {
	q := h.newRequest(w, r, nil)
	defer q.release()
	uri, _ := q.purgeTarget()
	return q.answerPurge(q.runPurge(uri, strayTo))
}

// serveWrite runs the server's routes, and watches the request for these blocks.
func (f *front) serveWrite(blocks []*Handler, w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	for _, h := range blocks {
		q := h.newRequest(w, r, next)
		q.visitor = h.keys.Scan(r, q.buffers.keyed[:])
		q.watchWrite()
		next = q.watchEdits()
		q.release()
	}
	watched := writeOf(r)
	if watched == nil {
		return next.ServeHTTP(w, r)
	}
	watched.sent.Store(true)
	_, err := new(relay.Writer).Serve(w, r, next, outsideWrite{watched, r, f.sites})
	return err
}

// outsideWrite is a write that may meet no cache block.
type outsideWrite struct {
	*write
	r     *http.Request
	sites *routes.Front
}

// Head implements relay.Watcher.
func (w outsideWrite) Head(status int, err error) (relay bool) {
	if err != nil {
		status = admit.StatusOf(err)
	}
	// Anybody can get a redirect from redir or forward_auth, so it proves no edit.
	if rules.IsRedirect(status) && !w.sites.ReachedOrigin(w.r) {
		w.sitePurger = nil
	}
	w.answered(status)
	return true
}
