package breakwater

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/redis"
)

const (
	// writePatience is how long a write whose client has left may take to be answered.
	writePatience = 3 * time.Second
	// editPatience is the same where on_write is set, and a whole site depends on the answer.
	editPatience = 30 * time.Second

	// maxUnanswered bounds the writes that wait for lateInvalidations.
	maxUnanswered = 1000
)

// lateInvalidations are the pauses between the invalidations of a write that was
// never answered. The origin may still finish it, at a time that nobody learns.
var lateInvalidations = [...]time.Duration{time.Second, 4 * time.Second, 25 * time.Second}

var unanswered atomic.Int64

// write is a request that may change the site. The front and every block that the
// request meets share one, so that it invalidates once.
type write struct {
	rt          *runtime
	method      string
	target      *url.URL
	destination string      // of a WebDAV request
	header      http.Header // of the response
	site        purge.Site
	confine     confinement
	sitePurger  *Handler // the block whose on_write matches, if any

	mu    sync.Mutex
	users []userEntries // the writer's, in each cache

	patience   atomic.Int64  // a time.Duration
	sent       atomic.Bool   // it does not wait for its turn
	toEndpoint atomic.Bool   // it is GraphQL, so its target is the path alone
	heard      chan struct{} // closed once the response's head has been acted on
}

// writeVar holds a request's *write.
const writeVar = "cache.write"

func writeOf(r *http.Request) *write {
	w, _ := caddyhttp.GetVar(r.Context(), writeVar).(*write)
	return w
}

// watchWrite returns what to do with the status of a request that may change
// the site, before its client sees the response. It is nil for other requests.
func (q *request) watchWrite() func(status int) {
	h, method := q.h, q.sent.Method
	unsafe := !purge.IsSafe(method) && !purge.IsMethod(method) && !q.onlyReads()
	purgesSite := unsafe && q.matches(&h.onWrite) || method == http.MethodGet && q.visitor.Identity != keys.Anonymous && q.matches(&h.onWriteByGET)
	if !unsafe && !purgesSite {
		return nil
	}
	w := writeOf(q.r)
	if w == nil {
		w = q.newWrite()
	}
	w.sent.Store(false)
	w.header, w.confine = q.w.Header(), w.confine.with(q.confinement())
	if q.isGraphQL {
		w.toEndpoint.Store(true)
	}
	w.addUsers(q.userEntries())
	if trim := h.settings.Purge.TrimLocation; trim != nil {
		w.site.TrimLocation = trim
	}
	if !h.onWrite.Empty() {
		w.patience.Store(int64(editPatience))
	}
	if purgesSite {
		w.sitePurger = h
	}
	return w.answered
}

// dismiss says that what looked like a write only reads. w may be nil.
func (w *write) dismiss() {
	if w != nil && !w.wasHeard() {
		close(w.heard)
	}
}

func (w *write) addUsers(more []userEntries) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, user := range more {
		if !slices.Contains(w.users, user) {
			w.users = append(w.users, user)
		}
	}
}

func (w *write) dropUsers() {
	w.mu.Lock()
	users := w.users
	w.mu.Unlock()
	dropUsers(users...)
}

// sendWrite says that the request has had its turn, and goes to the origin.
func (q *request) sendWrite() {
	if w := writeOf(q.r); w != nil {
		w.sent.Store(true)
	}
}

func (q *request) newWrite() *write {
	w := &write{
		rt: q.h.app.runtime, method: q.sent.Method, target: q.url(), destination: q.r.Header.Get("Destination"),
		site: purge.Site{Hosts: routes.HostsOf(q.h.plain.ID)}, heard: make(chan struct{}),
	}
	w.patience.Store(int64(writePatience))
	client := q.r.Context()
	caddyhttp.SetVar(client, writeVar, w)
	ctx, cancel := context.WithCancel(context.WithoutCancel(client))
	context.AfterFunc(client, func() {
		defer cancel()
		w.outliveClient()
	})
	*q.r = *q.r.WithContext(ctx) // in place, since Caddy's placeholders are bound to this pointer
	return w
}

// outliveClient waits for the answer to a write whose client has left. Most origins
// finish the write anyway, and only their answer says when, and what it changed.
func (w *write) outliveClient() {
	if !w.sent.Load() || w.wasHeard() {
		return
	}
	w.invalidateTarget() // the change may have been made already
	select {
	case <-w.heard:
	case <-time.After(time.Duration(w.patience.Load())):
		go w.invalidateLate()
	}
}

func (w *write) wasHeard() bool {
	select {
	case <-w.heard:
		return true
	default:
		return false
	}
}

func (w *write) invalidateLate() {
	waiting := unanswered.Add(1)
	defer unanswered.Add(-1)
	w.invalidateTarget()
	if waiting > maxUnanswered {
		return
	}
	for _, pause := range lateInvalidations {
		time.Sleep(pause)
		w.invalidateTarget()
	}
}

func (w *write) invalidateTarget() {
	w.dropUsers()
	if w.method != http.MethodGet {
		w.rt.invalidate(w.targets())
	}
}

func (w *write) targets() []*url.URL {
	if w.toEndpoint.Load() {
		return []*url.URL{w.target, {Host: w.target.Host, Path: w.target.Path}}
	}
	return []*url.URL{w.target}
}

// answered drops what the write has made out of date.
func (w *write) answered(status int) {
	if w.wasHeard() {
		return
	}
	defer close(w.heard)
	succeeded := status >= http.StatusOK && status < http.StatusBadRequest
	if succeeded || status == http.StatusUnauthorized {
		w.dropUsers()
	}
	if h := w.sitePurger; h != nil && purge.Succeeded(status, w.header) {
		rt, confine := w.rt, w.confine
		h.writes.Do(store.PurgeHost(w.target.Host), func() { _, _ = rt.purge(purge.Request{All: true}, confine) })
	}
	if w.method == http.MethodGet {
		return
	}
	if groups := rules.Groups(w.header, rules.GroupInvalidationField); groups != nil {
		_, _ = w.rt.purge(purge.OfGroups(w.target.Host, groups), w.confine) // it is within the limits
	}
	if succeeded {
		w.invalidateNamed(status)
	}
}

// invalidateNamed drops the URLs that a successful write names (RFC 9111 section 4.4).
func (w *write) invalidateNamed(status int) {
	named := w.site.InResponse(w.target, w.header)
	moved := w.site.Moved(w.method, w.target, w.destination, status)
	if status == http.StatusCreated {
		created := w.target
		if len(moved) > 0 {
			created = moved[0]
		} else if w.header.Get("Location") != "" && len(named) > 0 {
			created = named[0]
		}
		_ = w.rt.addIDs(redis.IDs{URLs: []string{created.String()}}) // a failure is replayed
	}
	w.rt.invalidate(slices.Concat(named, moved, w.targets()))
	for _, u := range moved {
		// Nobody can move the root, so an origin that says so has not understood.
		if directory := strings.TrimRight(u.Path, "/"); directory != "" && len(directory) < keys.MaxLength {
			below := store.Purge{Match: store.MatchPrefix, Host: store.PurgeHost(u.Host), Value: directory + "/"}
			_ = w.rt.purgeEverywhere(w.confine.apply(below)) // a failure is replayed
		}
	}
}

// invalidate drops these URLs from every store.
func (rt *runtime) invalidate(urls []*url.URL) {
	done := map[[2]string]bool{}
	for _, u := range urls {
		host := store.PurgeHost(u.Host)
		for _, uri := range rt.normalizedURIs(u) {
			if len(uri) > keys.MaxLength || done[[2]string{host, uri}] {
				continue
			}
			done[[2]string{host, uri}] = true
			for _, s := range rt.storages() {
				s.cache.Invalidate(host, uri)
			}
		}
	}
}
