package admit

import (
	"net/http"
	"strconv"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/store"
)

// minSliced is the length up to which a body that memory may keep stays in one piece.
const minSliced = 4 * slice.Size

// canSlice reports whether a response's bytes can be sent to everyone as they come.
func (x *Exchange) canSlice(m *store.Meta) bool {
	return !x.GraphQL && m.Status == http.StatusOK && m.Coding == coding.Identity && !m.Header.Mentions("Trailer")
}

func (x *Exchange) fitsDisk(m *store.Meta, length int64) bool {
	return length <= x.cache.MaxDiskBody() && x.canSlice(m)
}

// mayFitDisk is fitsDisk for a response that is not stored. One range is no reason
// to fetch all of a body that cannot be had in parts.
func (x *Exchange) mayFitDisk(status int, fields http.Header, length int64) bool {
	inParts := status == http.StatusPartialContent && slice.HasStrongValidator(x.dated(fields).Get)
	return length <= x.cache.MaxDiskBody() && fields["Content-Encoding"] == nil && (inParts || !x.ranged && status == http.StatusOK)
}

// dated adds the Date that a response from file_server gets only on its way out.
func (x *Exchange) dated(fields http.Header) http.Header {
	if fields["Date"] == nil {
		fields = fields.Clone()
		fields.Set("Date", x.sent.UTC().Format(http.TimeFormat))
	}
	return fields
}

// sliceIfLarge gives a response a head and a run, if its body is better kept in
// slices. Text that memory can keep stays in one piece, so that it is compressed.
func (x *Exchange) sliceIfLarge(r *fetch.Response, part slice.Span) {
	tooLarge := r.Length > x.block.Settings.MaxObjectSize
	quicker := r.Length > minSliced && len(x.block.Responder.Offers(&r.Meta)) == 0 && slice.Resumable(&r.Meta, r.Length)
	if r.Store == fetch.Put && x.canSlice(&r.Meta) && (tooLarge || quicker) {
		x.beginRun(r, slice.Source{Span: part})
	}
	if tooLarge && r.Run == nil {
		r.Decline(fetch.KeepOld, outcome.Memory)
	}
}

// Outgrown implements fetch.Judge.
func (x *Exchange) Outgrown(r *fetch.Response, size int64) {
	if r.Store == fetch.Put && x.fitsDisk(&r.Meta, size+1) {
		x.beginRun(r, slice.Source{Span: slice.Span{End: -1}, Backlog: size + 1, TooLarge: func() {
			_ = x.cache.Put(x.HitForMiss(outcome.TooLarge)) // if that fails, something newer is stored
		}})
	}
}

// Part judges a 206 as the 200 that it is a part of. The result has a run only if
// the body is large and shareable, and its other parts can be fetched later.
func (x *Exchange) Part(header http.Header) (r fetch.Response, part slice.Span) {
	part, length, single := slice.ContentRange(header)
	// The reply to an If-Range may leave out fields that the client already has.
	if !single || header["Content-Encoding"] != nil || header["Content-Type"] == nil {
		return r, part
	}
	whole := header.Clone()
	for _, name := range [...]string{"Content-Range", "Content-Digest", "Content-Md5"} {
		delete(whole, name)
	}
	whole["Content-Length"], whole["Accept-Ranges"] = []string{strconv.FormatInt(length, 10)}, []string{"bytes"}
	x.inParts = true
	r = x.head(http.StatusOK, whole, nil)
	x.inParts = false
	if slice.Resumable(&r.Meta, length) {
		x.sliceIfLarge(&r, part)
	}
	if length > x.block.Settings.MaxObjectSize && !x.fitsDisk(&r.Meta, length) {
		r.Decline(fetch.Mark, outcome.TooLarge)
	}
	return r, part
}

func (x *Exchange) beginRun(r *fetch.Response, source slice.Source) {
	slices, m := slice.Store{Cache: x.cache, Settings: x.block.Settings}, r.Meta
	m.Sliced, m.Length, m.Compressible = true, r.Length, false
	resumable := slice.Resumable(&m, m.Length)
	if old := x.Stale; resumable && old != nil && old.Sliced && old.Length == m.Length && old.Tags == m.Tags &&
		slice.Resumable(&old.Meta, old.Length) && slice.SameVersion(old.Header.Get, m.Header.Get) {
		m.ID = slice.RenewedID(old) // the origin ignored the condition, but the stored slices still hold
	}
	// A fetch that no client waits for brings all that it would bring unsliced, and
	// all of a body that cannot be completed later.
	source.Eager, source.Cancel = x.Background && (!resumable || !slices.DiskOnly(m.Length)), x.Cancel
	head := store.NewEntry(m, coding.Identity, nil)
	r.Run, r.Pin = slices.Begin(head, source)
	if r.Run == nil {
		return
	}
	r.Meta, r.Entry = head.Meta, head
	if !resumable {
		x.Ticket.MemoryOnly() // the run stores the head for good once the body is whole
	}
}

// Shareable reports whether a later part of a sliced body may be stored too.
func (x *Exchange) Shareable(status int, fields http.Header) bool {
	return status/100 == 2 && x.judge(http.StatusOK, fields).Reason == outcome.None
}
