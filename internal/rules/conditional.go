package rules

import (
	"cmp"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// maxRanges bounds the parts of a multipart response. More get the whole body.
const maxRanges = 64

// Fields returns the first value of a response's canonical field, or "".
type Fields func(name string) string

// Precondition evaluates a GET's conditions against a response. It returns 304
// or, if the response is to be sent, 0. If-Match and If-Unmodified-Since are for
// the origin alone (RFC 9111 section 4.3.2).
func Precondition(request http.Header, response Fields) int {
	if tags, ok := request["If-None-Match"]; ok {
		if anyTagMatches(tags, response("Etag")) {
			return http.StatusNotModified
		}
	} else if since, ok := parseDate(request["If-Modified-Since"]); ok {
		if modified, ok := parseDate([]string{cmp.Or(response("Last-Modified"), response("Date"))}); ok && !modified.After(since) {
			return http.StatusNotModified
		}
	}
	return 0
}

// ByteRanges returns a request's Range field and how many ranges it has, or
// nothing if the whole body is to be sent.
func ByteRanges(request http.Header) (field string, count int) {
	const unit = "bytes="
	field = request.Get("Range")
	count = strings.Count(field, ",") + 1
	if len(field) < len(unit) || !strings.EqualFold(field[:len(unit)], unit) || count > maxRanges {
		return "", 0
	} else if !strings.HasPrefix(field, unit) {
		field = unit + field[len(unit):]
	}
	return field, count
}

// SingleRange returns the bytes that a field from ByteRanges asks for, if it is
// one plain range that a body of this length satisfies.
func SingleRange(field string, length int64) (first, last int64, ok bool) {
	from, to, found := strings.Cut(strings.TrimPrefix(field, "bytes="), "-")
	start, startErr := strconv.ParseUint(cmp.Or(from, "0"), 10, 62)
	end, endErr := strconv.ParseUint(cmp.Or(to, "0"), 10, 62)
	first, last = int64(start), length-1
	switch {
	case from == "":
		first = max(0, length-int64(end))
	case to != "":
		last = min(last, int64(end))
	}
	return first, last, found && startErr == nil && endErr == nil && first <= last
}

// CompleteLength returns the size of the whole body of which a 206 has a part,
// or -1.
func CompleteLength(header http.Header) int64 {
	_, size, _ := strings.Cut(header.Get("Content-Range"), "/")
	if n, err := strconv.ParseUint(size, 10, 62); err == nil {
		return int64(n)
	}
	return -1
}

// IfRangeHolds reports whether the client's part came from exactly this body.
func IfRangeHolds(request http.Header, response Fields) bool {
	condition := request["If-Range"]
	if len(condition) == 0 {
		return true
	}
	if date, ok := parseDate(condition); ok {
		modified, ok := parseDate([]string{response("Last-Modified")})
		return ok && modified.Equal(date)
	}
	etag := response("Etag")
	return etag != "" && condition[0] == etag && !strings.HasPrefix(etag, "W/")
}

func anyTagMatches(lines []string, etag string) bool {
	if etag != "" && slices.Contains(lines, etag) { // what browsers send
		return true
	}
	for tag := range members(lines, ",") {
		if tag == "*" {
			return true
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
	if i := strings.LastIndexByte(core, '+'); i >= 0 && slices.Contains(codingNames, core[i+1:]) {
		core = core[:i]
	}
	return strings.TrimSuffix(strings.TrimSuffix(core, "-gzip"), "-zstd")
}

// Confirms reports whether a 304 with this entity tag, if any, is about the
// stored response (RFC 9111 section 4.3.4).
func Confirms(etag, stored string) bool {
	return etag == "" || stored == "" || tagCore(etag) == tagCore(stored)
}

// TagForCoding is the entity tag of a body that the cache has re-encoded.
// Different bytes may not share a strong tag.
func TagForCoding(etag, coding string) string {
	if !strings.HasPrefix(etag, `"`) {
		return etag
	}
	return strings.TrimSuffix(etag, `"`) + "+" + coding + `"`
}

// TagCodings yields, for each tag in a list that TagForCoding made of etag, its
// coding. For etag itself it yields "".
func TagCodings(lines []string, etag string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for tag := range members(lines, ",") {
			mark, made := strings.CutPrefix(strings.TrimPrefix(tag, "W/"), strings.TrimSuffix(etag, `"`))
			if made && (mark == `"` || strings.HasPrefix(mark, "+")) && !yield(strings.Trim(mark, `+"`)) {
				return
			}
		}
	}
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
