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

// guard is a Bloom guard: it rations the requests for ids that are not known to
// exist. Sources go out of date, so it refuses such a request only when others
// like it keep getting 404.
type guard struct {
	config.BloomSettings
	matchers  routes.Matchers
	loader    *ids.Loader
	allowance *ids.Allowance // nil with `probe 0`
}

func (g *guard) start(h *Handler, name string) {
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
func (g *guard) idOf(r *http.Request) string {
	captured, matched, _ := g.matchers.Match(r)
	if !matched {
		return ""
	}
	return detach.Replacer(captured).ReplaceAll(g.ID, "")
}

// idReader returns idOf for bare URLs, to be used by one goroutine at a time.
func (g *guard) idReader() func(*url.URL) string {
	u := new(url.URL)
	r := caddyhttp.PrepareRequest(&http.Request{Method: http.MethodGet, URL: u, Header: http.Header{}}, caddy.NewReplacer(), nil, nil)
	original := detach.Original(r).URL
	return func(listed *url.URL) string {
		*u = url.URL{Path: cmp.Or(listed.Path, "/"), RawPath: listed.RawPath, RawQuery: listed.RawQuery}
		*original, r.Host = *u, listed.Host
		return g.idOf(r)
	}
}

// knows reports whether an id may exist.
func (*Handler) knows(g *guard, id string) bool { return g.loader.Knows(id) }

// askGuard has the first guard that covers a request refuse it, or give it a probe.
func (h *Handler) askGuard(q *request) (refused bool, err error) {
	if len(h.guards) == 0 {
		return false, nil
	}
	sent := q.asSent()
	if ids.Downloading(sent.URL) { // a guard is reading its source from this site
		return false, nil
	}
	for _, g := range h.guards {
		if id := g.idOf(sent); id != "" {
			status, reason := h.vet(q, g, id)
			if reason == outcome.None {
				break
			} else if reason != outcome.Overloaded {
				status = cmp.Or(g.Reject, status)
			}
			return true, h.refuse(q, status, reason)
		}
	}
	return false, nil
}

// vet returns the status and reason of a refusal, or outcome.None.
func (h *Handler) vet(q *request, g *guard, id string) (status int, reason outcome.Reason) {
	switch {
	case g.Pattern != nil && !g.Pattern.MatchString(id):
		return http.StatusNotFound, outcome.Pattern
	case h.knows(g, id):
		if g.allowance != nil {
			q.probe = &probe{guard: g, who: ids.Requester{Client: traffic.ClientOf(q.r)}}
		}
		return 0, outcome.None
	case g.allowance == nil:
		g.loader.NoteFlood()
		return http.StatusNotFound, outcome.UnknownID
	}
	who := ids.Requester{Client: traffic.ClientOf(q.r), Shape: traffic.ShapeOf(q.sent.Method, q.sent.URL)}
	err := g.allowance.Borrow(q.r.Context(), who, h.settings.QueueTimeout, func() bool { return g.loader.Has(id) })
	switch {
	case err == nil:
		q.probe = &probe{guard: g, who: who, unknownID: id}
	case errors.Is(err, ids.ErrSpent):
		g.loader.NoteFlood()
		// The page may exist, and a 404 would make a search engine drop it.
		return http.StatusTooManyRequests, outcome.UnknownID
	case !errors.Is(err, ids.ErrKnown):
		return http.StatusServiceUnavailable, outcome.Overloaded
	}
	return 0, outcome.None
}

// probe tells a guard what became of a request that it let through. For an
// unknown id it holds a borrowed token. The fetch takes the probe over from the
// request, so that hanging up does not return the token. Its methods accept nil.
type probe struct {
	guard     *guard
	who       ids.Requester
	unknownID string // empty if the id was known, so that no token was borrowed
	found     atomic.Bool
	ended     atomic.Bool
}

// settle ends the probe with the origin's status. It spends the token if the
// page is absent, or if the client left before the origin answered.
func (p *probe) settle(status int) {
	p.adopt(status)
	p.end(rules.IsNegative(status) || status == statusClientGone)
}

// adopt learns the id if a response's status shows that it exists.
func (p *probe) adopt(status int) {
	if p == nil || status/100 != 2 && status != http.StatusNotModified {
		return
	}
	p.found.Store(true)
	if p.unknownID != "" {
		p.guard.loader.Set.Learn(p.unknownID)
	}
}

// giveBack ends the probe without spending its token, unless it has ended.
func (p *probe) giveBack() { p.end(false) }

func (p *probe) end(missed bool) {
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
func addIDs(known redis.IDs) error {
	var err error
	for _, t := range addToGuards(known) {
		if t.redis != nil {
			err = cmp.Or(err, t.redis.Announce(known))
		}
	}
	return err
}

func addIDsHere(known redis.IDs) { addToGuards(known) }

// addToGuards adds ids on this node. It returns the stores of the cache blocks
// whose guards cover any of them.
func addToGuards(known redis.IDs) (tiers []*tier) {
	for _, a := range running.all() {
		for _, h := range a.handlers {
			if known.Name != "" && known.Name != h.plain.Name {
				continue
			}
			if took := h.add(known); took && a.ready.Load() && !slices.Contains(tiers, h.tier) {
				tiers = append(tiers, h.tier)
			}
		}
	}
	return tiers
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
