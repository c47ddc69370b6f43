package respond

import (
	"net/http"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
)

// minHitsPerSecond is the rate from which preparing a header saves work, given that
// it lasts only until Age or the ttl changes.
const minHitsPerSecond = 4

// preparedHeader is the header that the hits of a hot entry share for up to a second.
type preparedHeader struct {
	preparedKey
	changes []store.Change
	onBare  []store.Change // has the same effect on a bare header, with fewer lookups
}

// preparedKey is all that a header depends on, besides its entry and coding.
type preparedKey struct {
	age, ttl, length int64
	status           int
	reason           outcome.Reason
}

func (rp *Response) usesPrepared() bool {
	return rp.hot && rp.Outcome.HasTTL && rp.Outcome.Forward == "" && rp.Header == "" && !rp.meta.HandlerError &&
		!rp.responder.HeaderIsEdited && rp.entry.Hits.Load() > minHitsPerSecond*uint64(rp.age()-int64(rp.meta.Freshness.Age/time.Second))
}

func (rp *Response) prepared() *preparedHeader {
	key := preparedKey{age: rp.age(), ttl: outcome.WholeSeconds(rp.Outcome.TTL), status: rp.status, reason: rp.Outcome.Reason}
	slot := int(rp.coding)
	if rp.status == rp.meta.Status {
		key.length = rp.length
	} else {
		slot += int(coding.Count)
	}
	if p, ok := rp.entry.Prepared(slot).(*preparedHeader); ok && p.preparedKey == key {
		return p
	}
	p := &preparedHeader{preparedKey: key, changes: rp.changes(nil)}
	p.onBare = slices.Clone(p.changes)
	for i := range p.onBare {
		c := &p.onBare[i]
		again := slices.ContainsFunc(p.changes[:i], func(earlier store.Change) bool { return earlier.Name == c.Name })
		c.Add = c.Add && (again || c.Name == "Server" || c.Name == "Alt-Svc")
	}
	grew := rp.entry.SetPrepared(slot, p)
	if grew {
		rp.responder.Memory.Reweigh(rp.entry)
	}
	return p
}

func (p *preparedHeader) apply(header http.Header) {
	if IsBare(header) {
		store.ApplyChanges(header, p.onBare)
	} else {
		store.ApplyChanges(header, p.changes)
	}
}

// IsBare reports whether a response's header has only Caddy's own fields.
func IsBare(header http.Header) bool {
	n := len(header)
	return n <= 2 && header["Server"] != nil && (n == 1 || header["Alt-Svc"] != nil)
}
