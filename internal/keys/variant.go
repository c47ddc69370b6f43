package keys

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// Snapshot is a request's header as it was: names and values in turn. It is
// cheaper than a copy, and only responses that vary read it.
type Snapshot []string

// SnapshotOf takes a snapshot.
func SnapshotOf(header http.Header) Snapshot {
	s := make(Snapshot, 0, 2*len(header))
	for name, values := range header {
		for _, value := range values {
			s = append(s, name, value)
		}
	}
	return s
}

// Header returns what a response that varies by these fields needs of the header.
func (s Snapshot) Header(fields string) http.Header {
	if fields == "" {
		return nil
	}
	header := make(http.Header, len(s)/2)
	for pair := range slices.Chunk(s, 2) {
		header[pair[0]] = append(header[pair[0]], pair[1])
	}
	return header
}

// varied is the value of a field as the origin sees it in a shared fetch.
func (k *Rules) varied(header http.Header, name string) (value string, present bool) {
	lines := header[name]
	switch name {
	case "Cookie":
		lines = k.sharedCookies(lines)
	case "Accept-Encoding":
		return fetchedCoding(lines), true
	case rules.FirstLanguage:
		lines = header["Accept-Language"]
	}
	return rules.NormalizeVaried(name, lines), len(lines) > 0
}

// Variant returns the variant that a request selects. It is a digest, so it has
// a fixed size and gives no credential away.
func (k *Rules) Variant(header http.Header, fields string) (variant store.Variant) {
	if fields == "" {
		return variant
	}
	var buffer [256]byte
	text := buffer[:0]
	for name := range strings.SplitSeq(fields, ",") {
		value, present := k.varied(header, name)
		text = appendPart(text, flag(present), name, value)
	}
	digest := sha256.Sum256(text)
	return store.Variant(digest[:])
}

// maxLabelValue is how much of each field a variant's label shows.
const maxLabelValue = 60

// VariantLabel describes the variant that a request selects, for people.
func (k *Rules) VariantLabel(header http.Header, fields string) string {
	if fields == "" {
		return ""
	}
	var parts []string
	for name := range strings.SplitSeq(fields, ",") {
		switch value, present := k.varied(header, name); {
		case !present:
			parts = append(parts, name+" absent")
		case isDescriptiveField(name):
			parts = append(parts, name+": "+strconv.Quote(value[:min(len(value), maxLabelValue)]))
		default:
			parts = append(parts, name+" hidden")
		}
	}
	return strings.Join(parts, ", ")
}

// isDescriptiveField reports whether a field is sure to hold no credential.
func isDescriptiveField(name string) bool {
	return name == "Origin" || name == "User-Agent" || name == "X-Requested-With" || name == rules.FirstLanguage ||
		strings.HasPrefix(name, "Accept") || strings.HasPrefix(name, "Sec-Ch-") || strings.HasPrefix(name, "Sec-Fetch-")
}

// WithoutCredentials takes out of a list from rules.VaryFields the fields that a
// personal key has already. A variant's digest has no secret to protect them.
func (b *Builder) WithoutCredentials(fields string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(fields, ","), func(name string) bool {
		return name == "Cookie" || b.IsCredential(name)
	}), ",")
}
