package purge

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/config"
	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// IsMethod reports whether a method is one that clients purge with.
func IsMethod(method string) bool {
	return method == "PURGE" || method == "BAN" || method == "PURGEKEYS" || method == "PURGETAGS"
}

// Target returns the URI that a request to a site asks to purge, if it is such
// a request. pathPrefix is the configured one, if any.
func Target(method string, u *url.URL, pathPrefix string) (uri string, ok bool) {
	isMethod := IsMethod(method)
	if pathPrefix != "" && (isMethod || method == http.MethodGet) && strings.HasPrefix(u.Path, pathPrefix) {
		if rest, cut := strings.CutPrefix(u.RequestURI(), pathPrefix); cut && strings.HasPrefix(rest, "/") {
			return rest, true
		}
	}
	if isMethod {
		return u.RequestURI(), true
	}
	return "", false
}

const (
	magentoField  = "X-Magento-Tags-Pattern"
	softXkeyField = "Xkey-Softpurge"
)

var (
	listFields    = []string{"Surrogate-Key", "Xkey", "Xkey-Purge", softXkeyField, "Cache-Tag"}
	patternFields = []string{"X-Cache-Tags-Pattern", "X-Cache-Tags", "Cache-Tags", "Purge-Cache-Tags", "Apiplatform-Ban-Regex", magentoField}
	groupFields   = []string{rules.GroupsField, rules.GroupInvalidationField}

	// knownFields are read here, or say nothing of what to purge.
	knownFields = names.NewSet(slices.Concat(listFields, patternFields, groupFields, config.InertHeaders, []string{
		"X-Purge-Method", "Soft-Purge", "Fastly-Soft-Purge", "Clear-Cache", "X-Url",
		"Surrogate-Capability", "X-Forwarded-*", "X-Original-*", "*-Token", "*-Secret", "*-Password", "*-Auth",
	})...)
	dialectWord = regexp.MustCompile(`(?i)purge|invalidat|regex|pattern|surrogate|xkey|cache|(^|[-_])(ban|tags?|keys|groups?|clear|flush|pool|prefix|ur[il]s?|paths?)($|[-_])|^x-key$`)
)

// FromHTTP reads a purge request in any of the protocols that applications speak.
func FromHTTP(method, host, uri string, header http.Header) (Request, error) {
	// To take an unknown dialect for a purge of its URL would report success, and leave the pages.
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if !knownFields.Has(name) && dialectWord.MatchString(name) {
			return Request{}, fmt.Errorf("the header %s is not supported; purge by URL, prefix, regular expression or tag", name)
		}
	}
	r := Request{Soft: header.Get("Soft-Purge") == "1" || header.Get("Fastly-Soft-Purge") == "1"}
	// These two send plain lists in fields that other clients fill with patterns.
	byTag, err := r.readTags(header, method == "PURGETAGS" || method == "BAN" && uri == "/tags")
	switch style := strings.ToLower(header.Get("X-Purge-Method")); {
	case err != nil:
	case header["Clear-Cache"] != nil:
		r = Request{All: true, Soft: r.Soft && !byTag}
	case byTag && len(r.Tags)+len(r.Groups) == 0 && !r.All:
		err = errors.New("the list of tags is empty")
	case byTag:
	case header["X-Url"] != nil:
		err = r.readURLBan(method, header["X-Url"])
	case style == "tags", method == "PURGEKEYS", method == "PURGETAGS", method == "BAN" && (uri == "/" || uri == "/tags"):
		err = errors.New("no tags were given; send them in Cache-Tags, or use PURGE for a URL")
	case style == "regex":
		r.readRegexp(host, uri)
	case style != "" && style != "default" && style != "exact":
		err = fmt.Errorf("X-Purge-Method %q is not supported; use default, regex or tags", style)
	default:
		err = r.readURL(method, host, uri)
	}
	return r, err
}

func (r *Request) readTags(header http.Header, plainLists bool) (present bool, err error) {
	sent := slices.DeleteFunc(slices.Concat(listFields, patternFields, groupFields), func(name string) bool { return header[name] == nil })
	for _, name := range sent {
		text := strings.Join(header[name], " ")
		switch {
		case slices.Contains(groupFields, name):
			r.Groups = append(r.Groups, rules.Groups(header, name)...)
		case slices.Contains(listFields, name), plainLists && !strings.ContainsAny(text, `|*\`):
			r.Tags = append(r.Tags, strings.FieldsFunc(text, rules.IsTagSeparator)...)
		default:
			tags, all, err := patternTags(text)
			if err != nil {
				return true, err
			}
			r.All = r.All || all
			if name == magentoField {
				r.Groups = append(r.Groups, tags...)
			} else {
				r.Tags = append(r.Tags, tags...)
			}
		}
	}
	r.Soft = r.Soft || slices.Equal(sent, []string{softXkeyField})
	return len(sent) > 0, nil
}

// readURLBan reads FOSHttpCache's ban. Its X-Content-Type could only narrow it, and is ignored.
func (r *Request) readURLBan(method string, patterns []string) error {
	switch {
	case method != "BAN":
		return errors.New("X-Url is a pattern for BAN; with PURGE, send the request to the URL itself")
	case slices.Contains(patterns, ".*"):
		r.All = true
	default:
		r.Regexps = patterns
	}
	return nil
}

// readRegexp reads a URI that is a regular expression. Most are only a prefix,
// which costs less.
func (r *Request) readRegexp(host, uri string) {
	decoded := unescaped(uri)
	start, isPrefix := strings.CutSuffix(decoded, ".*")
	path, query, hasQuery := strings.Cut(start, "?")
	path, plainPath := literal(path)
	if _, plainQuery := literal(query); isPrefix && plainPath && plainQuery {
		r.Prefixes = []string{"http://" + host + (&url.URL{Path: path, RawQuery: query, ForceQuery: hasQuery}).RequestURI()}
	} else {
		r.Host, r.Regexps = host, []string{"^" + decoded}
	}
}

func (r *Request) readURL(method, host, uri string) error {
	if directory, isAll := strings.CutSuffix(uri, "/purgeall"); isAll && method == "PURGE" {
		uri = directory + "/*" // Nginx Helper
	}
	if directory, isAll := strings.CutSuffix(uri, "/.*"); isAll && method == "BAN" {
		uri = directory + "/*" // Drupal's varnish_purge
	}
	switch {
	case strings.HasSuffix(uri, "/.*"):
		return errors.New("a regular expression needs X-Purge-Method: regex; for a prefix, end the URL with * alone")
	case method == "BAN" && strings.Contains(strings.TrimSuffix(uri, "*"), "*"):
		r.Host, r.Regexps = host, []string{"^" + strings.ReplaceAll(regexp.QuoteMeta(unescaped(uri)), `\*`, ".*") + "$"}
	case strings.HasSuffix(uri, "*"):
		r.Prefixes = []string{"http://" + host + uri}
	default:
		r.URLs = []string{"http://" + host + uri}
	}
	return nil
}

func unescaped(uri string) string {
	if decoded, err := url.PathUnescape(uri); err == nil {
		return decoded
	}
	return uri
}

// NamesHost reports whether the request is about one host's URLs. If not, its
// client may have sent it to the proxy's own address.
func (r *Request) NamesHost() bool { return len(r.URLs)+len(r.Prefixes) > 0 || r.Host != "" }

// CheckHosts refuses a ban whose X-Host pattern matches none of a site's hosts.
func CheckHosts(header http.Header, hosts []string) error {
	text := header.Get("X-Host")
	if text == "" || header["X-Url"] == nil {
		return nil
	}
	err := checkPattern(text)
	if err == nil && !slices.ContainsFunc(hosts, regexp.MustCompile(text).MatchString) {
		return fmt.Errorf("X-Host %q matches no host of this site; send the ban to the site that it is for", text)
	}
	return err
}
