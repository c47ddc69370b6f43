package slice

import (
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// Resumable reports whether the rest of a body can be fetched by itself: the
// origin takes ranges, and has a validator that changes whenever the bytes do.
func Resumable(m *store.Meta, length int64) bool {
	if m.Status != http.StatusOK || m.Coding != coding.Identity || length < 0 {
		return false
	}
	return TakesRanges(m) && HasStrongValidator(m.Header.Get)
}

// TakesRanges reports whether the origin says that it answers range requests.
func TakesRanges(m *store.Meta) bool {
	return httpguts.HeaderValuesContainsToken([]string{m.Header.Get("Accept-Ranges")}, "bytes")
}

// HasStrongValidator applies RFC 9110 section 8.8. A date is strong only once its
// second is over, since the file could change again within it.
func HasStrongValidator(field rules.Fields) bool {
	if strongTag(field) {
		return true
	}
	modified, modifiedErr := http.ParseTime(field("Last-Modified"))
	date, dateErr := http.ParseTime(field("Date"))
	return modifiedErr == nil && dateErr == nil && date.After(modified)
}

func strongTag(field rules.Fields) bool {
	tag := field("Etag")
	return tag != "" && !strings.HasPrefix(tag, "W/")
}

// SameVersion reports whether two responses with strong validators have the same bytes.
func SameVersion(a, b rules.Fields) bool {
	return a("Etag") == b("Etag") && a("Content-Encoding") == b("Content-Encoding") &&
		(strongTag(a) || a("Last-Modified") == b("Last-Modified"))
}

// Span is the bytes from Start up to, but not including, End.
type Span struct{ Start, End int64 }

func (s Span) field() string { return fmt.Sprintf("bytes=%d-%d", s.Start, s.End-1) }

// ContentRange returns the one part that a 206 has, and the whole body's length.
func ContentRange(header http.Header) (part Span, length int64, ok bool) {
	_, err := fmt.Sscanf(header.Get("Content-Range"), "bytes %d-%d/%d", &part.Start, &part.End, &length)
	ok = err == nil && 0 <= part.Start && part.Start <= part.End && part.End < length && length == rules.CompleteLength(header)
	part.End++
	return part, length, ok
}
