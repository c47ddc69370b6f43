package rules

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var hopByHop = []string{
	"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
	"Proxy-Authenticate", "Proxy-Authentication-Info", "Proxy-Authorization",
}

// TagFields are the fields in which applications name a response's purge tags.
var TagFields = []string{"Surrogate-Key", "Xkey", "X-Cache-Tags", "Cache-Tags", "Purge-Cache-Tags", "Cache-Tag", "X-Magento-Tags"}

// SurrogateFields are addressed to caches. They go on to a CDN in front, and to
// no other client.
var SurrogateFields = append([]string{"Surrogate-Control"}, TagFields...)

// Unrelayed reports whether a field of a response stops at the cache: it is the
// cache's own, or describes one connection.
func Unrelayed(header http.Header, name string) bool {
	return slices.Contains(hopByHop, name) || name == "X-Accel-Expires" ||
		httpguts.HeaderValuesContainsToken(header["Connection"], name)
}

// Tags returns a response's purge tags, separated by single spaces.
func Tags(header http.Header) string {
	tags := Groups(header, GroupsField)
	for _, name := range TagFields {
		for _, line := range header[name] {
			tags = append(tags, strings.FieldsFunc(line, IsTagSeparator)...)
		}
	}
	slices.Sort(tags)
	return strings.Join(slices.Compact(tags), " ")
}

// IsTagSeparator reports whether r separates tags in a list.
func IsTagSeparator(r rune) bool { return r == ' ' || r == ',' || r == '\t' }

// First returns a field's first line, or "". Unlike Header.Get, it spends no time on
// a name that is canonical already.
func First(lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return lines[0]
}

// MediaType is the lower-case Content-Type without its parameters.
func MediaType(header http.Header) string {
	mediaType, _, _ := strings.Cut(First(header["Content-Type"]), ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// HasValidator reports whether a response can be revalidated.
func HasValidator(header http.Header) bool {
	return First(header["Etag"]) != "" || First(header["Last-Modified"]) != ""
}

// Updates reports whether a field of a 304 replaces the stored one (RFC 9111
// section 3.2). Those that say how to read the stored bytes do not, and Vary can
// only grow.
func Updates(name string) bool {
	switch name {
	case "Content-Type", "Content-Length", "Content-Encoding", "Content-Range", "Content-Md5", "Content-Digest", "Repr-Digest", "Etag", "Vary":
		return false
	}
	return true
}

// VaryFields returns the request fields that select a response: canonical,
// sorted and joined with commas. Accept-Encoding is left out, since the cache
// negotiates encodings itself.
func VaryFields(header http.Header) (fields string, wildcard bool) {
	var list []string
	for name := range members(header["Vary"], ", ") {
		if name == "*" {
			return "", true
		}
		if field := http.CanonicalHeaderKey(name); field != "Accept-Encoding" {
			list = append(list, field)
		}
	}
	slices.Sort(list)
	return strings.Join(slices.Compact(list), ","), false
}

// FirstLanguage stands in a list from VaryFields for the language that
// Accept-Language prefers. It is not canonical, so no real field has this name.
const FirstLanguage = "language"

// JoinVary returns the fields of two lists from VaryFields as one.
func JoinVary(a, b string) string {
	if a == "" || b == "" || a == b {
		return cmp.Or(a, b)
	}
	list := strings.Split(a+","+b, ",")
	slices.Sort(list)
	return strings.Join(slices.Compact(list), ",")
}

// VariesBy reports whether a list from VaryFields has a field.
func VariesBy(fields, name string) bool {
	for field := range strings.SplitSeq(fields, ",") {
		if field == name {
			return true
		}
	}
	return false
}

// NormalizeVaried reduces a request field to a form that is equal for requests
// that mean the same (RFC 9111 section 4.1). The order of members stays, as
// origins break ties by it.
func NormalizeVaried(name string, lines []string) string {
	switch name {
	case FirstLanguage:
		return preferredLanguage(lines)
	case "Accept-Language", "Accept-Charset":
		return strings.ToLower(strings.Join(strings.Fields(strings.Join(lines, ",")), ""))
	case "Cookie", "Authorization":
		return strings.Join(lines, "\n")
	}
	if len(lines) == 1 && !strings.Contains(lines[0], ",") {
		return lines[0]
	}
	return strings.Join(slices.Collect(members(lines, ",")), ",")
}
