package breakwater

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/breakwater-cache/breakwater/internal/graphql"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/redis"
)

// purgeTarget returns the URI that a request asks to purge, if this block takes
// purges and it is one.
func (q *request) purgeTarget() (uri string, isPurge bool) {
	if p := &q.h.settings.Purge; p.Open() {
		return purge.Target(q.sent.Method, q.sent.URL, p.Path)
	}
	return "", false
}

func (q *request) servePurge(uri string) error { return q.answerPurge(q.runPurge(uri, nil)) }

func (h *Handler) authorize(r *http.Request) error {
	return purge.Authorize(r, &h.settings.Purge, h.server)
}

// runPurge returns the status and the body of the answer. strayTo is set if no site
// has the request's host, and lists the blocks whose sites are purged instead.
func (q *request) runPurge(uri string, strayTo []*Handler) (status int, body any) {
	if err := q.h.authorize(q.r); err != nil {
		return http.StatusForbidden, errorBody(err)
	}
	request, err := purge.FromHTTP(q.sent.Method, q.r.Host, uri, q.r.Header)
	confine := q.confinement()
	switch {
	case err != nil:
	case strayTo != nil && request.NamesHost():
		err = fmt.Errorf("no site here has the host %q; send the page's own in Host", q.r.Host)
	case strayTo != nil:
		confine = wholeSites(strayTo)
	case q.h.namesHosts:
		err = purge.CheckHosts(q.r.Header, append(routes.HostsOf(q.h.plain.ID), q.r.Host, q.key.Host))
	}
	if err == nil {
		body, err = q.h.app.runtime.purge(request, confine)
	}
	if err != nil {
		return http.StatusBadRequest, errorBody(err)
	}
	return http.StatusOK, body
}

func errorBody(err error) any { return map[string]string{"error": err.Error()} }

func (q *request) answerPurge(status int, body any) error {
	q.announce(&outcome.Outcome{Status: outcome.Bypass, Reason: outcome.Purge})
	q.w.Header().Set("Content-Type", "application/json")
	q.w.Header().Set("Cache-Control", "no-store")
	q.w.WriteHeader(status)
	return json.NewEncoder(q.w).Encode(body)
}

// confinement is the areas that a purge may reach.
type confinement []area

// area is a realm, or one host in it.
type area struct {
	realm store.Realm
	host  string
}

func (c confinement) with(more confinement) confinement {
	for _, a := range more {
		if !slices.Contains(c, a) {
			c = append(c, a)
		}
	}
	return c
}

func (c confinement) apply(purges ...store.Purge) (confined []store.Purge) {
	for _, p := range purges {
		for _, a := range c {
			in := p
			in.Realm, in.Host = a.realm, cmp.Or(p.Host, a.host)
			confined = append(confined, in)
		}
	}
	return confined
}

// confinement keeps a purge to the request's site.
func (q *request) confinement() confinement {
	q.completeKey()
	return q.h.confinement(q.key.Site, q.key.Host)
}

// confinement is a site's own cache blocks, and the same host under the other scheme.
func (h *Handler) confinement(site *store.Site, host string) confinement {
	c := confinement{{store.SiteRealm(site), ""}}
	if h.Name != "" {
		// Other sites may have this name too, but not this host.
		c = append(c, area{store.NameRealm(site), host})
	}
	if h.namesHosts && site.Secure {
		return append(c, area{store.RealmHTTP, host})
	} else if h.namesHosts {
		return append(c, area{store.RealmHTTPS, host})
	}
	return c
}

// wholeSites is what purges to each host of these blocks' sites would reach.
func wholeSites(blocks []*Handler) (c confinement) {
	for _, h := range blocks {
		hosts := routes.HostsOf(h.plain.ID)
		for _, host := range hosts {
			c = c.with(h.confinement(&h.plain, store.PurgeHost(host)))
		}
		// A wildcard names no host, so the site under the other scheme is found by its names.
		for _, other := range h.app.handlers {
			if slices.Equal(routes.HostsOf(other.plain.ID), hosts) && (len(hosts) > 0 || other == h) {
				c = c.with(confinement{{store.SiteRealm(&other.plain), ""}})
			}
		}
	}
	return c
}

// purge purges every store. confine may be nil.
func (rt *runtime) purge(request purge.Request, confine confinement) (purge.Result, error) {
	purges, err := request.Records(rt.normalizedURIs)
	if err != nil {
		return purge.Result{}, err
	}
	if confine != nil {
		purges = confine.apply(purges...)
	}
	// Somebody has just changed these pages, so they may well be new.
	var known redis.IDs
	for _, text := range request.URLs {
		u, _ := purge.ParseURL(text) // Records has checked it
		known.URLs = append(known.URLs, u.String())
	}
	_ = rt.addIDs(known) // the purge reports the state of Redis
	rt.purges.Add(1)
	rt.figures.purged(&request)
	return purge.ResultOf(rt.purgeEverywhere(purges)), nil
}

// normalizedURIs implements purge.NormalizedURIs.
func (rt *runtime) normalizedURIs(u *url.URL) []string {
	uris := []string{store.PurgeURI(u.Path, u.RawQuery)}
	if u.RawQuery == "" {
		return uris
	}
	add := func(query string) {
		if uri := store.PurgeURI(u.Path, query); !slices.Contains(uris, uri) {
			uris = append(uris, uri)
		}
	}
	rule := rt.paths.Rule(store.PurgeHost(u.Host), u.Path)
	for _, a := range rt.ready() {
		if a.hasGraphQL && graphql.InURL(u) {
			add("")
		}
		for _, h := range a.queryFilters {
			query := h.keys.Query(u.RawQuery)
			add(query)
			if rule != nil {
				add(keys.ReducedQuery(query, rule))
			}
		}
	}
	return uris
}
