package breakwater

import (
	"context"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// A page with No-Vary-Search is stored under its reduced URL: the one without the
// parameters that do not matter. A request for that URL needs nothing special. Any
// other finds the entry by its path's rule, and takes it only if it has that rule.

// reduction is a request's move from its own key to that of its reduced URL.
type reduction struct {
	rule  *rules.NoVarySearch
	query string    // as the key has it now
	own   store.Key // the key that it had
}

func noVarySearchOf(header store.Header) string {
	if strings.Count(string(header), rules.NoVarySearchField) <= 1 {
		return header.Get(rules.NoVarySearchField)
	}
	return rules.NoVarySearchOf(header.Fields())
}

// mayReduce is false where Caddy's own routes may answer two queries differently.
func (q *request) mayReduce() bool {
	return q.sent.URL.RawQuery != "" && q.access == shared && q.reduced == nil && !q.isGraphQL && !q.h.plan.ReadsQuery
}

// reduce moves a request that has missed to its reduced URL's key, and reports whether it did.
func (q *request) reduce() bool {
	paths := &q.h.app.runtime.paths
	if paths.Empty() || !q.mayReduce() || q.entry != nil && q.entry.Kind != store.Page {
		return false
	}
	q.completeKey()
	host, path, query := q.key.Host, q.sent.URL.Path, q.h.keys.Query(q.sent.URL.RawQuery)
	rule := paths.Rule(host, path)
	if rule == nil {
		return false
	}
	q.reduced = &reduction{rule, keys.ReducedQuery(query, rule), q.key}
	key := q.reduced.key(q.openID, path, q.secret)
	e, vary := q.h.cache.Lookup([]byte(key.ID), q.variant, q.now)
	if key.ID == q.key.ID || e != nil && !q.admits(&e.Meta) || e == nil && (q.entry != nil || paths.Exempted(host, path, query)) {
		q.reduced = nil
		return false
	}
	q.key, q.id, q.entry, q.vary = key, []byte(key.ID), e, vary
	return true
}

func (r *reduction) key(openID []byte, path string, secret *keys.Secret) store.Key {
	key, id := r.own, keys.Reduced(openID, r.rule)
	if secret != nil {
		id = keys.Seal(nil, id, secret)
	}
	key.ID, key.URI = string(id), store.PurgeURI(path, r.query)
	return key
}

// admits reports whether a response under the request's key holds for the parameters
// that the key lacks.
func (q *request) admits(m *store.Meta) bool {
	return q.reduced == nil && !q.visitor.QueryForwarded || q.meetsTerms(m)
}

func (q *request) meetsTerms(m *store.Meta) bool {
	if terms := q.terms(); !terms.Admit(m.Status, noVarySearchOf(m.Header)) {
		return false
	}
	// A node that lacked the rule has purged only the URL that it was given.
	return q.reduced == nil || !q.h.cache.PurgedSince(m.Position.Local, &q.reduced.own, "")
}

// learnFromTier takes the rule from an entry that another node or an earlier process
// stored, and reports whether the request has moved to another key.
func (q *request) learnFromTier() bool {
	e := q.entry
	if e == nil || e.Kind != store.Page || q.reduced != nil || q.h.plan.ReadsQuery || !e.Header.Mentions(rules.NoVarySearchField) {
		return false
	}
	q.h.app.runtime.paths.Learn(q.key.Host, q.sent.URL.Path, noVarySearchOf(e.Header))
	q.entry = nil
	if !q.reduce() {
		q.entry = e
		return false
	}
	q.h.forget(e)
	return true
}

// forget takes an entry for an unreduced URL out of memory, since a purge of the
// reduced one would miss it. In the other tiers it only teaches its rule.
func (h *Handler) forget(e *store.Entry) {
	_ = h.cache.Memory().Delete(context.Background(), e) // it never fails
}

// learnRule acts on what a fetch's response says in No-Vary-Search.
func (s *sharedRequest) learnRule(r *fetch.Response) {
	h, paths, terms := s.h, &s.h.app.runtime.paths, &s.exchange.Terms
	if h.plan.ReadsQuery || r.Meta.Status == 0 || r.Failure != 0 {
		return
	}
	host, path, field := s.key.Host, s.url.Path, noVarySearchOf(r.Meta.Header)
	if terms.NoVarySearch != "" && !terms.Admit(r.Meta.Status, field) {
		paths.Exempt(host, path, h.keys.Query(s.url.RawQuery))
	}
	if r.Meta.Status/100 != 2 {
		return
	}
	rule, e := paths.Learn(host, path, field), r.Entry
	if rule == nil || s.openID == nil || e == nil || e.Sliced || !r.Stored() && !r.Adopted {
		return
	}
	meta, reduced := e.Meta, reduction{rule, keys.ReducedQuery(h.keys.Query(s.url.RawQuery), rule), s.key}
	meta.Key, meta.ID = reduced.key(s.openID, path, s.secret), 0
	if meta.Key.ID != s.key.ID {
		_ = h.cache.Put(e.Renewed(meta)) // if that fails, it is purged or something newer is stored
		h.forget(e)
	}
}
