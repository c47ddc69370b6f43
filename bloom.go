package breakwater

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/ids"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/traffic"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// bloomGuard rations the requests for ids that are not known to
// exist. Sources go out of date, so it refuses such a request only when others
// like it keep getting 404.
type bloomGuard struct {
	config.BloomSettings
	matchers  routes.Matchers
	loader    *ids.Loader
	allowance *ids.Allowance // nil with `probe 0`
}

func (g *bloomGuard) start(h *Handler, name string) {
	if g.loader != nil { // it is inherited, and another block has started it
		return
	}
	match, _ := json.Marshal(g.Match) // it cannot fail, since it was parsed from JSON
	identity := [3]string{name, string(match), g.ID}
	if g.Probe > 0 {
		g.allowance = share(h.app, [2]any{identity, g.Probe}, func() *ids.Allowance { return ids.NewAllowance(g.Probe) })
	}
	g.loader = &ids.Loader{
		Options: g.Options,
		Set:     share(h.app, identity, func() *ids.Set { return ids.NewSet(g.Capacity, g.ErrorRate) }),
		Listed:  share(h.app, [2]any{identity, fmt.Sprintf("%#v", g.Sources)}, func() *ids.Listed { return new(ids.Listed) }),
		Pattern: g.Pattern,
		IDOf:    g.idReader(),
		Logger:  h.logger.With(zap.String("cache", name)),
	}
	openRedis := func() *redis.Store {
		h.app.start() // the stores open after the guards have started
		return h.redis
	}
	for _, key := range g.RedisKeys {
		g.loader.Redis = append(g.loader.Redis, &ids.RedisFilter{Key: key, Store: openRedis, Logger: g.loader.Logger})
	}
	g.loader.Start(h.app.ctx)
}

// idOf returns a request's id, or "" if the guard does not cover it.
func (g *bloomGuard) idOf(r *http.Request) string {
	captured, matched, _ := g.matchers.Match(r)
	if !matched {
		return ""
	}
	return detach.Replacer(captured).ReplaceAll(g.ID, "")
}

// idReader returns idOf for bare URLs, to be used by one goroutine at a time.
func (g *bloomGuard) idReader() func(*url.URL) string {
	u := new(url.URL)
	r := caddyhttp.PrepareRequest(&http.Request{Method: http.MethodGet, URL: u, Header: http.Header{}}, caddy.NewReplacer(), nil, nil)
	original := detach.Original(r).URL
	return func(listed *url.URL) string {
		*u = url.URL{Path: cmp.Or(listed.Path, "/"), RawPath: listed.RawPath, RawQuery: listed.RawQuery}
		*original, r.Host = *u, listed.Host
		return g.idOf(r)
	}
}

// askBloomGuards has the first guard that covers a request refuse it, or give it
// a probe. It returns the status and reason of a refusal, or outcome.None.
func (q *request) askBloomGuards() (status int, reason outcome.Reason) {
	h := q.h
	if len(h.guards) == 0 {
		return 0, outcome.None
	}
	sent := q.asSent()
	if ids.Downloading(sent.URL) { // a guard is reading its source from this site
		return 0, outcome.None
	}
	for _, g := range h.guards {
		if id := g.idOf(sent); id != "" {
			status, reason = h.vet(q, g, id)
			if reason != outcome.Overloaded {
				status = cmp.Or(g.Reject, status)
			}
			return status, reason
		}
	}
	return 0, outcome.None
}

// vet returns the status and reason of a refusal, or outcome.None.
func (h *Handler) vet(q *request, g *bloomGuard, id string) (status int, reason outcome.Reason) {
	switch {
	case g.Pattern != nil && !g.Pattern.MatchString(id):
		return http.StatusNotFound, outcome.Pattern
	case g.loader.Knows(id):
		if g.allowance != nil {
			q.probe = &bloomProbe{guard: g, who: ids.Requester{Client: traffic.AddressOf(q.r).Client()}}
		}
		return 0, outcome.None
	case g.allowance == nil:
		g.loader.NoteFlood()
		return http.StatusNotFound, outcome.UnknownID
	}
	who := ids.Requester{Client: traffic.AddressOf(q.r).Client(), Shape: traffic.ShapeOf(q.sent.Method, q.sent.URL)}
	err := g.allowance.Borrow(q.r.Context(), who, h.settings.QueueTimeout, func() bool { return g.loader.Has(id) })
	switch {
	case err == nil:
		q.probe = &bloomProbe{guard: g, who: who, unknownID: id}
	case errors.Is(err, ids.ErrSpent):
		g.loader.NoteFlood()
		// The page may exist, and a 404 would make a search engine drop it.
		return http.StatusTooManyRequests, outcome.UnknownID
	case !errors.Is(err, ids.ErrKnown):
		return http.StatusServiceUnavailable, outcome.Overloaded
	}
	return 0, outcome.None
}

// bloomProbe tells a guard what became of a request that it let through. For an
// unknown id it holds a borrowed token. The fetch takes the probe over from the
// request, so that hanging up does not return the token. Its methods accept nil.
type bloomProbe struct {
	guard     *bloomGuard
	who       ids.Requester
	unknownID string // empty if the id was known, so that no token was borrowed
	found     atomic.Bool
	ended     atomic.Bool
}

// settle ends the probe with the origin's status. It spends the token if the
// page is absent, or if the client left before the origin answered.
func (p *bloomProbe) settle(status int) {
	p.learn(status)
	p.end(rules.IsNegative(status) || status == rules.StatusClientGone)
}

// learn remembers the id if a response's status shows that it exists.
func (p *bloomProbe) learn(status int) {
	if p == nil || status/100 != 2 && status != http.StatusNotModified {
		return
	}
	p.found.Store(true)
	if p.unknownID != "" {
		p.guard.loader.Set.Learn(p.unknownID)
	}
}

// giveBack ends the probe without spending its token, unless it has ended.
func (p *bloomProbe) giveBack() { p.end(false) }

func (p *bloomProbe) end(missed bool) {
	if p == nil {
		return
	}
	result := ids.Undecided
	if missed {
		result = ids.Missed
	} else if p.found.Load() {
		result = ids.Found
	}
	switch alreadyEnded := p.ended.Swap(true); {
	case alreadyEnded:
	case p.unknownID != "":
		p.guard.allowance.Settle(p.who, result)
	case result == ids.Found:
		p.guard.allowance.Credit(p.who.Client)
	}
}

// addIDs tells the guards, here and on the other nodes, that ids exist.
func (rt *runtime) addIDs(known redis.IDs) error {
	var err error
	for _, s := range rt.addToGuards(known) {
		if s.redis != nil {
			err = cmp.Or(err, s.redis.Announce(known))
		}
	}
	return err
}

// addToGuards adds ids on this node. It returns the stores of the cache blocks
// whose guards cover any of them.
func (rt *runtime) addToGuards(known redis.IDs) (storages []*storage) {
	for _, a := range rt.apps() {
		for _, h := range a.handlers {
			if known.Name != "" && known.Name != h.plain.Name {
				continue
			}
			if took := h.add(known); took && a.ready.Load() && !slices.Contains(storages, h.storage) {
				storages = append(storages, h.storage)
			}
		}
	}
	return storages
}

func (h *Handler) add(known redis.IDs) (took bool) {
	for _, g := range h.guards {
		list, idOf := slices.Clone(known.IDs), g.idReader()
		for _, text := range known.URLs {
			if u, err := url.Parse(text); err == nil {
				list = append(list, idOf(u))
			}
		}
		for _, id := range list {
			if id != "" {
				g.loader.Set.Add(id)
				took = true
			}
		}
	}
	return took
}
