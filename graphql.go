package breakwater

import (
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// shelfLife is how long the tiers keep what a persisted query stands for.
const shelfLife = 90 * 24 * time.Hour

// shelf keeps persisted queries as entries that no request selects. It implements graphql.Shelf.
type shelf struct{ q *request }

func (s shelf) key(hash string) *store.Key {
	q := s.q
	return &store.Key{ID: "\x00graphql " + hash, Host: store.PurgeHost(q.r.Host), URI: q.sent.URL.Path + "?persistedQuery=" + hash, Site: &q.h.plain}
}

func (s shelf) Load(hash string) []byte {
	ctx := s.q.r.Context()
	e, _ := s.q.h.cache.Get(ctx, s.key(hash), func(string) store.Variant { return store.Variant{} })
	if e == nil {
		return nil
	}
	data, _ := store.ReadAll(ctx, e.Body(coding.Identity)) // what cannot be read is not known
	return data
}

func (s shelf) Save(hash string, data []byte) {
	key, now := s.key(hash), time.Now()
	ticket := s.q.h.cache.Begin(key)
	_ = ticket.Commit(store.NewEntry(store.Meta{ // if that fails, it is purged or stored already
		Key: *key, Status: http.StatusOK, Length: int64(len(data)), Began: now, Received: now,
		Freshness: rules.Freshness{Remaining: shelfLife}, Position: ticket.Position(),
	}, coding.Identity, data), nil)
}
