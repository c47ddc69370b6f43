package edits

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/field"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// request is a request as a PHP application reads it.
type request struct {
	method string
	url    *url.URL
	sent   *http.Request // for its header and body
	purge  func(purge.Request)
}

// script returns the directory and the name of the PHP file that the path ends
// in. They are empty if another file could run in its place, as for /a.php/b.php.
func (q *request) script() (directory, name string) {
	p := q.url.Path
	if !strings.HasSuffix(p, ".php") || strings.Count(strings.ToLower(p), ".php") != 1 || path.Clean(p) != p {
		return "", ""
	}
	return path.Split(strings.TrimSuffix(p, ".php"))
}

// fields are those of a query, a form or both.
type fields []field.Field

func (q *request) query() fields { return field.Parse(q.url.RawQuery) }

// fields returns the query's fields and then the form's. certain is false if PHP
// may find others, which it would then prefer.
func (q *request) fields() (all fields, certain bool) {
	all = append(q.query(), field.Form(q.sent)...)
	switch rules.MediaType(q.sent.Header) {
	case "application/json":
		certain = true
	case field.URLEncoded:
		_, certain = field.Peek(q.sent)
	default: // PHP reads malformed multipart forms and media types in its own way
		certain = q.sent.ContentLength == 0
	}
	return all, certain && len(all) < field.MaxFields
}

// values returns every value that is given for a name.
func (f fields) values(name string) (values []string) {
	for _, each := range f {
		if phpName(each.Name) == name {
			values = append(values, each.Value)
		}
	}
	return values
}

// get returns the value that PHP takes for a name: the last.
func (f fields) get(name string) string {
	if values := f.values(name); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// only returns the value of a name if all that are given agree, or else "".
func (f fields) only(name string) string {
	if values := slices.Compact(f.values(name)); len(values) == 1 {
		return values[0]
	}
	return ""
}

func (f fields) has(name string) bool { return len(f.values(name)) > 0 }

var phpPunctuation = strings.NewReplacer(" ", "_", ".", "_", "[", "_")

// phpName is the name under which PHP files a field, so that "rest.route" cannot
// pass unseen for "rest_route".
func phpName(name string) string {
	name, _, _ = strings.Cut(name, "\x00")
	return phpPunctuation.Replace(strings.TrimLeft(name, " "))
}
