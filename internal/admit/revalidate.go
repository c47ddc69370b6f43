package admit

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/store"
)

// revalidated judges the stale entry as a 304 has updated it.
func (x *Exchange) revalidated(added store.Header) fetch.Response {
	old, fields := x.Stale, added.Fields()
	if !rules.Confirms(fields.Get("Etag"), old.Header.Get("Etag")) {
		// The 304 is about some other version, so the clients have to ask again.
		return fetch.Response{Decision: fetch.Decision{Store: fetch.DropOld, Share: fetch.HitForMiss, Reason: outcome.StatusCode}}
	}
	merged := mergeHeaders(old, added, fields)
	j := x.judge(old.Status, merged.Fields())
	j.Vary = rules.JoinVary(j.Vary, old.Vary)
	r := x.describe(old.Status, &j, nil)
	r.Meta.Coding, r.Meta.Compressible, r.Meta.Tags = old.Coding, old.Compressible, cmp.Or(r.Meta.Tags, old.Tags)
	x.setHeaders(&r, merged, &j)
	x.decide(&r, &j)
	x.announceCodings(&r)
	if old.Sliced {
		r.Meta.Sliced, r.Meta.ID = true, slice.RenewedID(old)
	}
	r.Entry, r.Revalidated = old.Renewed(r.Meta), true
	if r.Store == fetch.Put && (r.Share != fetch.Everyone || old.Length < 0) {
		x.Ticket.MemoryOnly()
	}
	return r
}

// mergeHeaders lays a 304's fields over the stored ones. What it leaves out
// stands, even if a handler deleted it.
func mergeHeaders(old *store.Entry, added store.Header, fields http.Header) store.Header {
	stored := old.Header + old.SurrogateHeader
	updates := added.Without(func(name string) bool { return len(fields[name]) == 0 || !mayUpdate(old, name, fields.Get(name)) })
	merged := stored.Without(func(name string) bool { return name == "Date" || updates.Mentions(name) }) + updates
	if varied, wildcard := rules.VaryFields(fields); wildcard || varied != "" {
		if had, _ := rules.VaryFields(stored.Fields()); wildcard || rules.JoinVary(had, varied) != had {
			merged = merged.With("Vary", strings.Join(fields["Vary"], ", "))
		}
	}
	// X-Accel-Expires is not stored, but its lifetime stands unless the 304 gives another.
	if old.Freshness.Source == rules.AccelExpires && !updates.Mentions("X-Accel-Expires") {
		merged = merged.With("X-Accel-Expires", strconv.Itoa(int(old.Freshness.Remaining.Seconds())))
	}
	return merged
}

// mayUpdate keeps a 304 from changing how the stored bytes are read.
func mayUpdate(old *store.Entry, name, value string) bool {
	switch name {
	case "Content-Type":
		return onlyNamesUTF8(old, value)
	case "Content-Security-Policy", "Content-Security-Policy-Report-Only":
		return !rules.HasNonce(old.Header.Get(name)) // the stored page's scripts carry that nonce
	}
	return rules.Updates(name)
}

// onlyNamesUTF8 reports whether a Content-Type only adds a charset to the stored
// one, and the body is known to be in that charset.
func onlyNamesUTF8(old *store.Entry, contentType string) bool {
	body, held := old.Bytes(coding.Identity)
	return held && !old.Sliced && strings.EqualFold(strings.ReplaceAll(contentType, " ", ""), old.Header.Get("Content-Type")+";charset=utf-8") && utf8.Valid(body)
}
