package respond

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

// StatusHeader is the field that says what the cache did (RFC 9211).
const StatusHeader = "Cache-Status"

// changeLists are pooled to keep them off the stack. The collector shrinks the stack
// of an idle connection, and growing it again costs more than a hit does.
var changeLists = sync.Pool{New: func() any { return new([24]store.Change) }}

// writeHeader gives the response its header fields.
func (rp *Response) writeHeader() {
	header := rp.W.Header()
	if rp.usesPrepared() {
		rp.prepared().apply(header)
	} else {
		list := changeLists.Get().(*[24]store.Change)
		store.ApplyChanges(header, rp.changes(list[:0]))
		clear(list[:])
		changeLists.Put(list)
	}
	if rp.ForSurrogate {
		rp.meta.SurrogateHeader.Apply(header)
	}
	if rp.status == http.StatusPartialContent {
		rp.writeContentRange(header)
	}
}

func (rp *Response) writeContentRange(header http.Header) {
	var buffer [64]byte
	b := strconv.AppendInt(append(buffer[:0], "bytes "...), rp.rangeStart, 10)
	b = strconv.AppendInt(append(b, '-'), rp.rangeStart+rp.length-1, 10)
	b = strconv.AppendInt(append(b, '/'), rp.rangeTotal, 10)
	text := string(strconv.AppendInt(b, rp.length, 10))
	values := []string{text[:len(b)], text[len(b):]}
	header["Content-Range"], header["Content-Length"] = values[:1:1], values[1:]
}

func (rp *Response) age() int64 { return int64(rp.meta.Age(rp.Now) / time.Second) }

// changes lists the stored changes to the header, and the cache's own. It makes
// two allocations: one for the value slices, one for the text.
func (rp *Response) changes(list []store.Change) []store.Change {
	list, values := rp.header.Changes(list, 4)
	set := func(name, value string) {
		values[0] = value
		list, values = append(list, store.Change{Name: name, Values: values[:1:1], Add: name == StatusHeader}), values[1:]
	}
	var buffer [128]byte
	b := rp.Outcome.Append(buffer[:0])
	ageAt := len(b)
	if age := rp.age(); age > 0 || rp.Outcome.HasTTL || rp.Outcome.Collapsed {
		b = strconv.AppendInt(b, age, 10)
	}
	lengthAt := len(b)
	text := string(strconv.AppendInt(b, rp.length, 10))

	set(StatusHeader, text[:ageAt])
	if rp.meta.HandlerError {
		return list // Caddy's error routes make the rest
	}
	if lengthAt > ageAt {
		set("Age", text[ageAt:lengthAt])
	}
	if rp.coding != rp.meta.Coding {
		list = rp.recoded(list)
	}
	if rp.preconditionAnswered() {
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

// recoded corrects the fields that describe the bytes as the origin sent them.
func (rp *Response) recoded(list []store.Change) []store.Change {
	return slices.DeleteFunc(list, func(c store.Change) bool {
		if c.Name == "Etag" && len(c.Values) > 0 {
			c.Values[0] = rp.field(c.Name)
		}
		return c.Name == "Content-Digest" || c.Name == "Repr-Digest" || c.Name == "Content-Md5"
	})
}
