package breakwater

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
)

// readyAfter is the hits after which a page's header is worth keeping ready.
const readyAfter = 256

// readyHeader is the header of a hot page's hits, until the next second.
type readyHeader struct {
	readyKey
	changes []store.Change
	onBare  []store.Change // the same, with fewer lookups, for a bare header
}

type readyKey struct {
	entry    uint64
	age, ttl int64
	status   int
	coding   coding.Coding
	reason   outcome.Reason
}

// readyHeaders is small and lossy: a page that loses its place makes its header again.
var readyHeaders [1024]atomic.Pointer[readyHeader]

// changeLists are not on the stack: the collector shrinks an idle connection's,
// and growing it again costs more than a hit does.
var changeLists = sync.Pool{New: func() any { return new([24]store.Change) }}

// writeHeader gives a response its header. With share set, that may use value
// slices that other responses have too.
func (rp *reply) writeHeader(header http.Header, share bool) {
	if !share || !rp.hot || rp.outcome.Forward != "" || rp.meta.HandlerError {
		list := changeLists.Get().(*[24]store.Change)
		store.ApplyChanges(header, rp.changes(list[:0]))
		clear(list[:])
		changeLists.Put(list)
	} else {
		rp.ready().apply(header)
	}
	if rp.status == http.StatusPartialContent {
		var buffer [64]byte
		b := strconv.AppendInt(append(buffer[:0], "bytes "...), rp.rangeStart, 10)
		b = strconv.AppendInt(append(b, '-'), rp.rangeStart+rp.length-1, 10)
		b = strconv.AppendInt(append(b, '/'), rp.rangeTotal, 10)
		text := string(strconv.AppendInt(b, rp.length, 10))
		values := []string{text[:len(b)], text[len(b):]}
		header["Content-Range"], header["Content-Length"] = values[:1:1], values[1:]
	}
}

func (rp *reply) ready() *readyHeader {
	key := readyKey{rp.meta.ID, rp.age(), outcome.WholeSeconds(rp.outcome.TTL), rp.status, rp.coding, rp.outcome.Reason}
	place := &readyHeaders[(key.entry+uint64(key.coding)+4*uint64(key.status))%uint64(len(readyHeaders))]
	ready := place.Load()
	if ready == nil || ready.readyKey != key {
		ready = &readyHeader{readyKey: key, changes: rp.changes(make([]store.Change, 0, 16))}
		for i, c := range ready.changes {
			again := slices.ContainsFunc(ready.changes[:i], func(earlier store.Change) bool { return earlier.Name == c.Name })
			c.Add = c.Add && (again || c.Name == "Server" || c.Name == "Alt-Svc")
			ready.onBare = append(ready.onBare, c)
		}
		place.Store(ready)
	}
	return ready
}

func (r *readyHeader) apply(header http.Header) {
	if isBare(header) {
		store.ApplyChanges(header, r.onBare)
	} else {
		store.ApplyChanges(header, r.changes)
	}
}

// isBare reports whether a response's header has only Caddy's own fields.
func isBare(header http.Header) bool {
	n := len(header)
	return n <= 2 && header["Server"] != nil && (n == 1 || header["Alt-Svc"] != nil)
}

func (rp *reply) age() int64 { return int64(rp.meta.Age(rp.now) / time.Second) }

// changes lists the stored changes to the header, and the cache's own. It makes
// two allocations: one for the value slices, one for the text.
func (rp *reply) changes(list []store.Change) []store.Change {
	list, values := rp.header.Changes(list, 4)
	set := func(name, value string) {
		values[0] = value
		list, values = append(list, store.Change{Name: name, Values: values[:1:1], Add: name == statusHeader}), values[1:]
	}
	var buffer [128]byte
	b := rp.outcome.Append(buffer[:0])
	ageAt := len(b)
	if age := rp.age(); age > 0 || rp.outcome.HasTTL || rp.outcome.Collapsed {
		b = strconv.AppendInt(b, age, 10)
	}
	lengthAt := len(b)
	text := string(strconv.AppendInt(b, rp.length, 10))

	if set(statusHeader, text[:ageAt]); rp.meta.HandlerError {
		return list // the error page is made anew
	}
	if lengthAt > ageAt {
		set("Age", text[ageAt:lengthAt])
	}
	if rp.coding != rp.meta.Coding {
		list = rp.recoded(list)
	}
	if rp.bodyless() {
		return slices.DeleteFunc(list, func(c store.Change) bool { return c.Name == "Content-Type" || c.Name == "Trailer" })
	}
	if rp.length >= 0 && rp.status != http.StatusNoContent && rp.status != http.StatusPartialContent {
		set("Content-Length", text[lengthAt:])
	}
	if rp.coding != coding.Identity {
		set("Content-Encoding", rp.coding.String())
	}
	return list
}

// recoded corrects the fields that speak of the origin's bytes.
func (rp *reply) recoded(list []store.Change) []store.Change {
	return slices.DeleteFunc(list, func(c store.Change) bool {
		if c.Name == "Etag" && len(c.Values) > 0 {
			c.Values[0] = rp.field(c.Name)
		}
		return c.Name == "Content-Digest" || c.Name == "Repr-Digest" || c.Name == "Content-Md5"
	})
}
