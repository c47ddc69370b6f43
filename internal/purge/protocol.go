package purge

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// IsMethod reports whether a method is one that clients purge with.
func IsMethod(method string) bool { return method == "PURGE" || method == "BAN" }

// Target returns the URI that a request to a site asks to purge, if it is such
// a request. pathPrefix is the configured one for GET, if any.
func Target(method string, u *url.URL, pathPrefix string) (uri string, ok bool) {
	if IsMethod(method) {
		return u.RequestURI(), true
	}
	if pathPrefix == "" || method != http.MethodGet || !strings.HasPrefix(u.Path, pathPrefix) {
		return "", false
	}
	uri, ok = strings.CutPrefix(u.RequestURI(), pathPrefix)
	return uri, ok && strings.HasPrefix(uri, "/")
}

var (
	listFields    = []string{"Surrogate-Key", "Xkey", "Cache-Tag"}
	patternFields = []string{"X-Cache-Tags-Pattern", "X-Cache-Tags", "Cache-Tags", "Purge-Cache-Tags"}
	// These carry regular expressions, which would need a scan of every entry.
	regexpFields = []string{"Apiplatform-Ban-Regex", "X-Ban-Url", "X-Purge-Regex", "X-Url"}
)

// FromHTTP reads a purge request in any of the protocols that applications speak.
func FromHTTP(method, host, uri string, header http.Header) (Request, error) {
	r := Request{Soft: header.Get("Soft-Purge") == "1" || header.Get("Fastly-Soft-Purge") == "1"}
	host = "http://" + host
	for _, name := range regexpFields {
		if _, present := header[name]; present {
			return r, fmt.Errorf("%s is not supported; purge by URL, prefix or tag", name)
		}
	}
	byTag, err := r.readTags(header)
	switch style := strings.ToLower(header.Get("X-Purge-Method")); {
	case err != nil:
	case byTag && len(r.Tags) == 0 && !r.All:
		err = errors.New("the list of tags is empty")
	case byTag:
	case style == "tags" || method == "BAN":
		err = errors.New("no tags were given; send them in Cache-Tags, or use PURGE for a URL")
	case style == "regex":
		err = r.readRegexp(host, uri)
	case style != "" && style != "default" && style != "exact":
		err = fmt.Errorf("X-Purge-Method %q is not supported; use default, regex or tags", style)
	case strings.HasSuffix(uri, "/.*"):
		err = errors.New("a regular expression needs X-Purge-Method: regex; for a prefix, end the URL with * alone")
	case strings.HasSuffix(uri, "*"):
		r.Prefixes = []string{host + uri}
	default:
		r.URLs = []string{host + uri}
	}
	return r, err
}

func (r *Request) readTags(header http.Header) (present bool, err error) {
	for _, name := range listFields {
		for _, line := range header[name] {
			present = true
			r.Tags = append(r.Tags, strings.FieldsFunc(line, rules.IsTagSeparator)...)
		}
	}
	for _, name := range patternFields {
		for _, line := range header[name] {
			present = true
			for _, pattern := range strings.FieldsFunc(line, func(c rune) bool { return c == '|' || rules.IsTagSeparator(c) }) {
				if pattern == ".*" {
					r.All = true
				} else if tag, ok := literal(pattern); ok {
					r.Tags = append(r.Tags, tag)
				} else {
					return true, fmt.Errorf("the pattern %q is not supported; send literal tags separated by |, or .* for all", pattern)
				}
			}
		}
	}
	return present, nil
}

func (r *Request) readRegexp(host, uri string) error {
	decoded, err := url.PathUnescape(uri)
	if err != nil {
		decoded = uri
	}
	start, isPrefix := strings.CutSuffix(decoded, ".*")
	path, query, hasQuery := strings.Cut(start, "?")
	path, ok := literal(path)
	if _, plain := literal(query); !ok || !plain || !isPrefix {
		return fmt.Errorf("the pattern %q is not supported; send a literal path followed by .*", uri)
	}
	r.Prefixes = []string{host + (&url.URL{Path: path, RawQuery: query, ForceQuery: hasQuery}).RequestURI()}
	return nil
}

// literal returns the text that a regular expression stands for, if it is just
// text. A dot counts as itself: clients do not escape those in names.
func literal(pattern string) (string, bool) {
	var text strings.Builder
	escaped := false
	for _, c := range pattern {
		switch {
		case escaped && (unicode.IsLetter(c) || unicode.IsDigit(c)):
			return "", false
		case escaped || !strings.ContainsRune(`\^$*+?()[]{}|`, c):
			text.WriteRune(c)
			escaped = false
		case c == '\\':
			escaped = true
		default:
			return "", false
		}
	}
	return text.String(), !escaped
}
