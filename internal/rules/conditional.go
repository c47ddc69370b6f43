package rules

import (
	"net/http"
	"strings"
	"time"
)

// ConditionalFields are the request fields that ask for less than the whole,
// current response.
var ConditionalFields = []string{"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since", "If-Range", "Range"}

// maxRanges bounds the parts of a multipart response. More get the whole body.
const maxRanges = 64

// Precondition evaluates a GET's conditions against a response's header, in
// the order of RFC 9110 section 13.2.2. It returns 304, 412 or, if the
// response is to be sent, 0.
func Precondition(request, response http.Header) int {
	etag := response.Get("Etag")
	if tags, ok := request["If-Match"]; ok {
		if !anyTagMatches(tags, etag, true) {
			return http.StatusPreconditionFailed
		}
	} else if since, ok := parseDate(request["If-Unmodified-Since"]); ok {
		if modified, ok := parseDate(response["Last-Modified"]); ok && modified.After(since) {
			return http.StatusPreconditionFailed
		}
	}
	if tags, ok := request["If-None-Match"]; ok {
		if anyTagMatches(tags, etag, false) {
			return http.StatusNotModified
		}
	} else if since, ok := parseDate(request["If-Modified-Since"]); ok {
		if modified, ok := lastChange(response); ok && !modified.After(since) {
			return http.StatusNotModified
		}
	}
	return 0
}

func lastChange(response http.Header) (time.Time, bool) {
	if lines, ok := response["Last-Modified"]; ok {
		return parseDate(lines)
	}
	return parseDate(response["Date"])
}

// ByteRanges returns a request's Range field and how many ranges it has, or
// zero if the whole body is to be sent.
func ByteRanges(request http.Header) (field string, count int) {
	unit, ranges, _ := strings.Cut(request.Get("Range"), "=")
	count = strings.Count(ranges, ",") + 1
	if !strings.EqualFold(unit, "bytes") || count > maxRanges {
		return "", 0
	}
	return "bytes=" + ranges, count
}

// IfRangeHolds reports whether the client's part came from exactly this body.
func IfRangeHolds(request http.Header, etag, lastModified string) bool {
	condition := request.Get("If-Range")
	if condition == "" {
		return true
	}
	if date, ok := parseDate([]string{condition}); ok {
		modified, ok := parseDate([]string{lastModified})
		return ok && modified.Equal(date)
	}
	return condition == etag && !strings.HasPrefix(etag, "W/")
}

func anyTagMatches(lines []string, etag string, strong bool) bool {
	for tag := range members(lines, ",") {
		if tag == "*" {
			return true
		}
		if strong && (strings.HasPrefix(tag, "W/") || strings.HasPrefix(etag, "W/")) {
			continue
		}
		if etag != "" && tagCore(tag) == tagCore(etag) {
			return true
		}
	}
	return false
}

var codingNames = []string{"gzip", "br", "zstd", "identity"}

// tagCore is an entity tag without its weakness or any mark of an encoding:
// ours, or the "-gzip" that Caddy's encode and other servers add and remove.
func tagCore(tag string) string {
	core := strings.TrimSuffix(strings.TrimPrefix(tag, "W/"), `"`)
	return trimCoding(trimCoding(core, '+'), '-')
}

func trimCoding(core string, separator byte) string {
	for _, name := range codingNames {
		if rest, ok := strings.CutSuffix(core, name); ok && rest != "" && rest[len(rest)-1] == separator {
			return rest[:len(rest)-1]
		}
	}
	return core
}

// TagForCoding is the entity tag of a body that the cache has re-encoded.
// Different bytes may not share a strong tag.
func TagForCoding(etag, coding string) string {
	if !strings.HasPrefix(etag, `"`) {
		return etag
	}
	return strings.TrimSuffix(etag, `"`) + "+" + coding + `"`
}

// OriginTags undoes TagForCoding in a list of tags, for a request that the
// origin will evaluate.
func OriginTags(list string) string {
	for _, name := range codingNames {
		list = strings.ReplaceAll(list, "+"+name+`"`, `"`)
	}
	return list
}

// AskIfChanged makes a request conditional on a stored response's validators.
func AskIfChanged(request, stored http.Header) {
	if etag := stored.Get("Etag"); etag != "" {
		request.Set("If-None-Match", etag)
	}
	if modified := stored.Get("Last-Modified"); modified != "" {
		request.Set("If-Modified-Since", modified)
	}
}
