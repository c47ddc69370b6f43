package breakwater

import (
	"net/http"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// userEntries names one user's entries in one cache, under `credentials per_user`.
type userEntries struct {
	cache  *tiered.Cache
	secret *keys.Secret
	user   string // a digest under that secret, or "" for every user
}

// seal takes the credentials out of a personal key.
func (q *request) seal() state {
	q.secret = q.h.cache.Secret()
	switch {
	case q.secret == nil: // the fleet has yet to answer
		q.id, q.access, q.reason = nil, private, outcome.Credentials
		return guard
	case len(q.sent.RequestURI) > keys.MaxLength:
		q.id = nil
		return q.pass(outcome.KeyTooLong)
	}
	q.id = keys.Seal(q.buffers.sealed[:], q.id, q.secret)
	return lookup
}

// nameUser completes a personal key. The key names no user if the credentials that
// let the request in are not among those that the cache can see.
func (q *request) nameUser() {
	user := q.h.keys.UserOf(q.r, &q.visitor, q.repl)
	q.oneUser = user.Certain()
	if digests := user.Digests(q.secret); len(digests) > 0 && (q.oneUser || q.visitor.Identity == keys.HasCookies) {
		q.key.User = digests[0]
	}
}

// userEntries returns what the request's write, or its 401, makes out of date. It
// must be called before the later handlers have changed the request.
func (q *request) userEntries() (entries []userEntries) {
	h := q.h
	if !h.keys.Personal(&q.visitor) {
		return nil
	}
	secret := h.cache.Secret()
	if secret == nil { // this node cannot yet tell the others who the user is
		return []userEntries{{cache: h.cache}}
	}
	user := h.keys.UserOf(q.r, &q.visitor, q.repl)
	for _, digest := range user.Digests(secret) {
		entries = append(entries, userEntries{h.cache, secret, digest})
	}
	return entries
}

func dropUsers(list ...userEntries) {
	for _, e := range list {
		if e.cache.Secret() != e.secret { // the fleet has changed it meanwhile
			e.user = ""
		}
		_ = e.cache.Purge(store.PurgeOfUser(e.user)) // a failure is replayed
	}
}

// warnOfKeyedCredentials speaks up where a key names a credential to no effect.
func (h *Handler) warnOfKeyedCredentials() {
	for _, name := range h.keys.Headers {
		if h.keys.Credentials == keys.Private && h.keys.IsCredential(http.CanonicalHeaderKey(name)) {
			h.logger.Warn("requests with this header are not cached, although `key_headers` names it; add `credentials per_user`",
				zap.String("cache", h.plain.Name), zap.String("header", name))
		}
	}
}
