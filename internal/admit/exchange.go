// Package admit judges the responses of the handlers after the cache. It joins
// the rules of HTTP with what the site's routes and options say, and comes to
// one decision for each response.
package admit

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// hitForMissLife is how long requests skip the lock after an unshareable response.
const hitForMissLife = 5 * time.Minute

// Block is what one cache block judges by.
type Block struct {
	Settings  *config.Settings
	Plan      *routes.Plan
	Keys      *keys.Builder
	Responder *respond.Responder
	// Retired is set while a new config has other routes under the same name,
	// and would take this block's entries for its own.
	Retired atomic.Bool

	bare atomic.Pointer[http.Header] // the last header that had only Caddy's own fields
}

// Exchange is one request to the origin, with what is needed to judge its
// response. It implements fetch.Judge.
type Exchange struct {
	// Stale is the entry that the request refreshes, if any.
	Stale *store.Entry
	// Ticket is the fetch's. A request that cannot store has none.
	Ticket store.Ticket
	// Late is set if the client gave up on the lock. Its response is not stored.
	Late bool

	Terms

	// Background is set if no client waits for the request.
	Background bool
	// Cancel ends the request, if it is a fetch.
	Cancel func()

	block *Block
	cache *tiered.Cache
	key   store.Key
	path  string // as the client sent it

	// These are from before the handlers after the cache changed anything.
	requestHeader     keys.Snapshot
	headerBeforeCache http.Header
	varsBefore        []any
	deferred          routes.Deferred
	accept            coding.Accept

	ranged  bool // the request has a Range
	inParts bool // the response is judged by Part, which sees to its size

	running     *http.Request // the request that those handlers have
	began, sent time.Time
}

// Begin records a request and its response's header as the cache receives them.
// It must be called on the request's own goroutine.
func (b *Block) Begin(cache *tiered.Cache, key *store.Key, terms Terms, r *http.Request, path string, response http.Header) *Exchange {
	return &Exchange{
		Terms: terms, block: b, cache: cache, key: *key, path: path, began: time.Now(), ranged: r.Header["Range"] != nil,
		requestHeader:     keys.SnapshotOf(r.Header),
		headerBeforeCache: b.copyOf(response),
		varsBefore:        detach.Vars(r, b.Plan.LaterVars),
		deferred:          b.Plan.Deferred(r, func() *http.Request { return detach.AsSent(r) }),
		accept:            coding.ParseAccept(r.Header["Accept-Encoding"]),
	}
}

// copyOf returns a copy of a header that must not be changed. Most headers have only
// Caddy's own fields before the cache, so one copy does for all of those.
func (b *Block) copyOf(header http.Header) http.Header {
	if !respond.IsBare(header) {
		return header.Clone()
	}
	last := b.bare.Load()
	if last == nil || !maps.EqualFunc(*last, header, slices.Equal) {
		last = new(header.Clone())
		b.bare.Store(last)
	}
	return *last
}

// Send is called as the request, or its detached copy, goes to the handlers.
func (x *Exchange) Send(running *http.Request) {
	x.block.Plan.Watch(running)
	x.running, x.sent = running, time.Now()
}

// HeaderBeforeCache returns the response's header as Begin saw it. It must not be changed.
func (x *Exchange) HeaderBeforeCache() http.Header { return x.headerBeforeCache }

// Selects is the request's store.Selector.
func (x *Exchange) Selects(fields string) store.Variant {
	return x.block.Keys.Variant(x.requestHeader.Header(fields), fields)
}

// Interim implements fetch.Judge.
func (x *Exchange) Interim(header http.Header) store.Header {
	return store.DiffHeader(x.headerBeforeCache, header).Without(func(name string) bool {
		return name == "X-Accel-Expires" || store.IsSurrogateField(name)
	})
}

// HitForMiss implements fetch.Judge.
func (x *Exchange) HitForMiss(reason outcome.Reason) *store.Entry {
	return store.NewEntry(store.Meta{
		Kind: store.HitForMiss, Key: x.key, Reason: reason, Began: x.began, Received: time.Now(),
		Freshness: rules.Freshness{Remaining: min(hitForMissLife, x.block.Settings.Inactive)},
	}, coding.Identity, nil)
}

// judged is the verdict of HTTP's rules, with the headers that it rests on.
type judged struct {
	rules.Verdict
	fields   http.Header // what the handlers after the cache added
	visible  http.Header // what the visitor gets, as far as caching goes
	replaced []rules.Head
	received time.Time
}

// judge applies the rules to a response whose later handlers added these fields.
func (x *Exchange) judge(status int, fields http.Header) judged {
	plan, repl := x.block.Plan, detach.Replacer(x.running)
	j := judged{fields: fields, visible: fields, received: time.Now()}
	for _, replaced := range plan.ReplacedResponses(x.running) {
		j.replaced = append(j.replaced, rules.Head(replaced))
	}
	exchange := rules.Exchange{
		Head: rules.Head{Status: status, Header: fields}, Replaced: j.replaced, Overwritten: plan.Overwritten(x.running),
		Configured: func(name string) []string { return plan.DirectiveValues(name, repl) },
		Path:       x.path, Credentialed: x.key.Credentialed, OneUser: x.OneUser, Sent: x.sent, Received: j.received,
	}
	if len(x.deferred) > 0 || !respond.IsBare(x.headerBeforeCache) {
		j.visible = x.withEarlier(fields)
		x.deferred.Apply(j.visible, status, repl)
		exchange.Visible = j.visible
	}
	j.Verdict = x.block.Settings.Policy.Judge(exchange)
	if j.visible["Content-Language"] != nil && !rules.VariesBy(j.Vary, "Accept-Language") {
		j.Vary = rules.JoinVary(j.Vary, rules.FirstLanguage)
	}
	if rules.IsNegotiatedImage(rules.MediaType(j.visible), x.path) {
		j.Vary = rules.JoinVary(j.Vary, "Accept")
	}
	if x.key.User != "" {
		j.Vary = x.block.Keys.WithoutCredentials(j.Vary)
	}
	for _, name := range plan.AddedHeaders {
		if rules.VariesBy(j.Vary, name) {
			j.Reason = cmp.Or(j.Reason, outcome.Vary)
		}
	}
	return j
}

// withEarlier adds what earlier handlers said about caching. They run again for
// every visitor, so a cookie or token of theirs is not stored, and does not count.
func (x *Exchange) withEarlier(fields http.Header) http.Header {
	whole := fields.Clone()
	for _, name := range routes.CachingFields {
		if earlier := x.headerBeforeCache[name]; earlier != nil && (name != "Content-Type" || whole[name] == nil) {
			whole[name] = append(whole[name], earlier...)
		}
	}
	return whole
}

// isAsset reports whether visitors with cookies may share a response of this type.
func (j *judged) isAsset(typeIsAsset bool) bool {
	return typeIsAsset && j.Dated && j.Remaining > 0 && !rules.VariesBy(j.Vary, "Cookie")
}

// StatusOf is the status that Caddy gives a handler's error.
func StatusOf(err error) int {
	if handlerErr, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handlerErr.StatusCode != 0 {
		return handlerErr.StatusCode
	}
	return http.StatusInternalServerError
}

// FailureOf returns the condition of use_stale that an origin's error meets, or
// 0 if the status is not one. err is set if a handler returned it.
func FailureOf(status int, err error) rules.Condition {
	switch {
	case !rules.IsOriginError(status):
		return 0
	case err == nil || status == http.StatusTooManyRequests:
		return rules.StatusCondition(status)
	case status == http.StatusGatewayTimeout:
		return rules.Timeout
	case strings.Contains(err.Error(), "malformed"):
		return rules.InvalidHeader
	}
	return rules.Error
}
