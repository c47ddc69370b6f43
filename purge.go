package breakwater

import (
	"cmp"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/rules"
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

func (q *request) servePurge(uri string) error {
	h := q.h
	status, body := http.StatusOK, any(nil)
	request, err := purge.FromHTTP(q.sent.Method, q.r.Host, uri, q.r.Header)
	if !h.mayPurge(q.r) {
		status, body = http.StatusForbidden, map[string]string{"error": "this client may not purge"}
	} else if err == nil {
		body, err = h.app.runtime.purge(request, h.confinement(q))
	}
	if status == http.StatusOK && err != nil {
		status, body = http.StatusBadRequest, map[string]string{"error": err.Error()}
	}
	q.announce(&outcome.Outcome{Status: outcome.Bypass, Reason: outcome.Purge})
	q.w.Header().Set("Content-Type", "application/json")
	q.w.Header().Set("Cache-Control", "no-store")
	q.w.WriteHeader(status)
	return json.NewEncoder(q.w).Encode(body)
}

func (h *Handler) mayPurge(r *http.Request) bool {
	p := &h.settings.Purge
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if p.Token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(token), []byte(p.Token)) == 1 {
		return true
	}
	text, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	client, err := netip.ParseAddr(text)
	// Early data can be replayed from a forged address.
	return err == nil && (r.TLS == nil || r.TLS.HandshakeComplete) &&
		slices.ContainsFunc(p.Allow, func(allowed netip.Prefix) bool { return allowed.Contains(client.Unmap().WithZone("")) })
}

// confinement returns a function that keeps a purge to the request's site: its
// own cache blocks, and the same host under the other scheme.
func (h *Handler) confinement(q *request) func(store.Purge) []store.Purge {
	q.completeKey()
	site, host := q.key.Site, q.key.Host
	return func(p store.Purge) []store.Purge {
		in := func(realm store.Realm, host string) store.Purge {
			p := p
			p.Realm, p.Host = realm, cmp.Or(p.Host, host)
			return p
		}
		purges := []store.Purge{in(store.SiteRealm(site), "")}
		if h.Name != "" {
			// Other sites may have this name too, but not this host.
			purges = append(purges, in(store.NameRealm(site), host))
		}
		if h.namesHosts && site.Secure {
			return append(purges, in(store.RealmHTTP, host))
		} else if h.namesHosts {
			return append(purges, in(store.RealmHTTPS, host))
		}
		return purges
	}
}

// purge purges every store. confine may be nil.
func (rt *runtime) purge(request purge.Request, confine func(store.Purge) []store.Purge) (purge.Result, error) {
	purges, err := request.Records(rt.normalizedURIs)
	if err != nil {
		return purge.Result{}, err
	}
	if confine != nil {
		var confined []store.Purge
		for _, p := range purges {
			confined = append(confined, confine(p)...)
		}
		purges = confined
	}
	// Somebody has just changed these pages, so they may well be new.
	var known redis.IDs
	for _, text := range request.URLs {
		u, _ := purge.ParseURL(text) // Records has checked it
		known.URLs = append(known.URLs, u.String())
	}
	_ = rt.addIDs(known) // the purge reports the state of Redis
	rt.purges.Add(1)
	return purge.ResultOf(rt.purgeEverywhere(purges)), nil
}

// normalizedURIs implements purge.NormalizedURIs.
func (rt *runtime) normalizedURIs(u *url.URL) []string {
	uris := []string{store.PurgeURI(u.Path, u.RawQuery)}
	if u.RawQuery == "" {
		return uris
	}
	for _, a := range rt.ready() {
		for _, h := range a.queryFilters {
			if uri := store.PurgeURI(u.Path, h.keys.Query(u.RawQuery)); !slices.Contains(uris, uri) {
				uris = append(uris, uri)
			}
		}
	}
	return uris
}

// watchWrite returns what to do with the status of a request that may change
// the site, before its client sees the response. It is nil for other requests.
func (q *request) watchWrite() func(status int) {
	h, method := q.h, q.sent.Method
	unsafe := !purge.IsSafe(method) && !purge.IsMethod(method)
	purgesSite := unsafe && q.matches(&h.onWrite) || method == http.MethodGet && q.visitor.Identity != keys.Anonymous && q.matches(&h.onWriteByGET)
	if !unsafe && !purgesSite {
		return nil
	}
	target, confine := q.url(), h.confinement(q)
	return func(status int) {
		if unsafe && status >= http.StatusOK && status < http.StatusBadRequest {
			h.invalidate(target, status, q.w.Header())
		}
		if groups := rules.Groups(q.w.Header(), rules.GroupInvalidationField); unsafe && groups != nil {
			_, _ = h.app.runtime.purge(purge.OfGroups(target.Host, groups), confine)
		}
		if purgesSite && purge.Succeeded(status, q.w.Header()) {
			h.writes.Do(q.key.Host, func() { _, _ = h.app.runtime.purge(purge.Request{All: true}, confine) })
		}
	}
}

// invalidate drops what a successful unsafe request has made out of date (RFC
// 9111 section 4.4).
func (h *Handler) invalidate(target *url.URL, status int, header http.Header) {
	rt := h.app.runtime
	named := purge.Locations(target, header, h.settings.Purge.TrimLocation)
	if status == http.StatusCreated {
		created := target
		if header.Get("Location") != "" && len(named) > 0 {
			created = named[0]
		}
		_ = rt.addIDs(redis.IDs{URLs: []string{created.String()}}) // a failure is replayed
	}
	var uris []string
	for _, u := range append(named, target) {
		uris = append(uris, rt.normalizedURIs(u)...)
	}
	slices.Sort(uris)
	for _, uri := range slices.DeleteFunc(slices.Compact(uris), func(uri string) bool { return len(uri) > keys.MaxLength }) {
		for _, s := range rt.storages() {
			s.cache.Invalidate(store.PurgeHost(target.Host), uri)
		}
	}
}
