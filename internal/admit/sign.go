package admit

import (
	"cmp"
	"net/http"
	"time"

	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// Sign is what a response that is not stored suggests about its URL.
type Sign struct {
	// Conclusive is false of an error, or an answer to one request's condition.
	Conclusive bool
	// Storable means that a shared fetch would probably be stored.
	Storable bool
	// Asset means that visitors with cookies could probably share it too.
	Asset bool
	// Sized means that the header shows the whole body to be small enough.
	Sized  bool
	Reason outcome.Reason // why it is not storable
}

// Sign judges the response to a request that went to the origin as it was sent.
// A 206 or 304 stands for the 200 that a shared fetch would get.
func (x *Exchange) Sign(status int, header http.Header) Sign {
	switch {
	case rules.IsOriginError(status):
		return Sign{Reason: outcome.OriginError}
	case status == fetch.Unhandled, status == rules.StatusClientGone,
		status == http.StatusPreconditionFailed, status == http.StatusRequestedRangeNotSatisfiable:
		return Sign{Reason: outcome.StatusCode}
	case x.mayBeBadSignature(status):
		return Sign{Reason: outcome.QueryMatters}
	}
	fields := header
	if !respond.IsBare(x.headerBeforeCache) {
		fields = store.DiffHeader(x.headerBeforeCache, header).Fields()
	}
	whole, length := status, declaredLength(status, fields)
	switch status {
	case http.StatusPartialContent:
		whole, length = http.StatusOK, rules.CompleteLength(fields)
	case http.StatusNotModified:
		whole, length = http.StatusOK, -1
	}
	j := x.judge(whole, fields)
	if !x.Admit(whole, rules.NoVarySearchOf(fields)) {
		return Sign{Reason: cmp.Or(j.Reason, outcome.QueryMatters)}
	}
	if length > x.block.Settings.MaxObjectSize && !x.mayFitDisk(status, fields, length) {
		j.Reason = cmp.Or(j.Reason, outcome.TooLarge)
	}
	s := Sign{Conclusive: true, Storable: j.Reason == outcome.None, Reason: j.Reason}
	if s.Storable {
		s.Sized = length >= 0 && fields["Content-Encoding"] == nil
		s.Asset = whole == http.StatusOK && j.isAsset(status == http.StatusNotModified || rules.IsAsset(rules.MediaType(j.visible)))
	}
	return s
}

// Refutes reports whether the response shows that a hit-for-miss entry is out of
// date. A header alone cannot refute what only a whole body showed.
func (s Sign) Refutes(e *store.Entry) bool {
	foundInBody := e.Reason == outcome.TooLarge || e.Reason == outcome.Trailers || e.Reason == outcome.Stream
	return s.Storable && (s.Sized || !foundInBody)
}

// DueForRenewal reports whether a hit-for-miss entry has less than half its life left.
func DueForRenewal(e *store.Entry, now time.Time) bool {
	return e.Remaining(now) < e.Freshness.Remaining/2
}

// Confirms reports whether a response only repeats the `private` or `no-store` that a
// recent hit-for-miss entry records, so that it need not be judged. e may be nil.
func Confirms(header http.Header, e *store.Entry, now time.Time) bool {
	if e == nil || e.Kind != store.HitForMiss || DueForRenewal(e, now) || header["Cdn-Cache-Control"] != nil {
		return false
	}
	d := rules.ParseCacheControl(header["Cache-Control"])
	return d.Private && e.Reason == outcome.Private || d.NoStore && e.Reason == outcome.NoStore
}

// confirmations is how many responses must have confirmed a hit-for-miss entry
// before the next ones are expected to.
const confirmations = 16

// IsConfirmed reports whether a request for an entry's URL needs no Exchange, as long
// as Confirms holds. The entry's Hits count the confirmations, and e may be nil.
func IsConfirmed(e *store.Entry, now time.Time) bool {
	return e != nil && e.Kind == store.HitForMiss && e.Hits.Load() >= confirmations && !DueForRenewal(e, now)
}
