package rules

import (
	"net/textproto"
	"path"
	"strconv"
	"strings"
)

// Preference is what an Accept field asks for, in so far as origins act on it.
type Preference uint8

// The preferences. A field that is not plainly one of the first four is Other,
// and counts by its whole text.
const (
	PrefersAnything Preference = iota
	PrefersHTML
	PrefersJSON
	PrefersImage
	PrefersOther
)

// ParseAccept classifies an Accept field by its first member. The rest must be
// the fallbacks that browsers and common libraries add, or an origin might
// choose one of them.
func ParseAccept(lines []string) Preference {
	if len(lines) == 0 {
		return PrefersAnything
	} else if len(lines) > 1 {
		return PrefersOther
	}
	first, rest, _ := strings.Cut(lines[0], ",")
	preference := preferenceFor(textproto.TrimString(first))
	if preference == PrefersImage && !strings.Contains(lines[0], "/*") {
		return PrefersOther // it insists on certain formats
	}
	for rest != "" && preference != PrefersOther {
		var member string
		member, rest, _ = strings.Cut(rest, ",")
		mediaType, parameters, _ := strings.Cut(member, ";")
		if !preference.fallsBackOn(textproto.TrimString(mediaType), strings.Contains(parameters, "q=0.")) {
			return PrefersOther
		}
	}
	return preference
}

func preferenceFor(mediaType string) Preference {
	switch {
	case mediaType == "text/html":
		return PrefersHTML
	case mediaType == "*/*":
		return PrefersAnything
	case mediaType == "application/json":
		return PrefersJSON
	case strings.HasPrefix(mediaType, "image/") && !strings.Contains(mediaType, ";"):
		return PrefersImage
	}
	return PrefersOther
}

// fallsBackOn reports whether a later member leaves a preference as it is. A
// lesser member has a weight under 1.
func (p Preference) fallsBackOn(mediaType string, lesser bool) bool {
	isImage := strings.HasPrefix(mediaType, "image/")
	switch {
	case mediaType == "*/*":
		return true
	case p == PrefersHTML:
		return isImage || mediaType == "application/xhtml+xml" || mediaType == "application/signed-exchange" ||
			mediaType == "application/xml" && lesser
	case p == PrefersJSON:
		return mediaType == "text/plain" || mediaType == "text/javascript"
	}
	return p == PrefersImage && (isImage || mediaType == "video/*")
}

// preferredLanguage returns the first of the members of Accept-Language that
// have the greatest weight.
func preferredLanguage(lines []string) (best string) {
	bestWeight := 0.0
	for member := range members(lines, ",") {
		language, parameter, weighted := strings.Cut(member, ";")
		weight := 1.0
		if weighted {
			_, text, _ := strings.Cut(parameter, "=")
			weight, _ = strconv.ParseFloat(textproto.TrimString(text), 64) // a malformed weight is 0
		}
		if weight > bestWeight {
			best, bestWeight = strings.ToLower(textproto.TrimString(language)), weight
		}
	}
	return best
}

// IsNegotiatedImage reports whether a response has an image format that only some
// clients can read, although its path did not ask for that format.
func IsNegotiatedImage(mediaType, urlPath string) bool {
	switch format, isImage := strings.CutPrefix(mediaType, "image/"); format {
	case "avif", "webp", "jxl", "heic":
		return isImage && !strings.EqualFold(path.Ext(urlPath), "."+format)
	}
	return false
}
