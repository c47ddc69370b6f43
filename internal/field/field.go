// Package field is a request matcher for the fields of a query or form. Some
// applications send edits and idle polls to one URL, and say which in the body.
package field

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/names"
)

// Matcher matches a request that has any of the listed fields.
type Matcher struct {
	// Where to look: "query", "form" for a URL-encoded or multipart body, or "path".
	In string `json:"in"`
	// Each is a name, name=value or a path, in which * stands for any text.
	Fields []string `json:"fields"`

	patterns names.Set
}

// CaddyModule returns the Caddy module information.
func (Matcher) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.cache_field", New: func() caddy.Module { return new(Matcher) }}
}

// UnmarshalCaddyfile parses `cache_field query|form|path <field>...`.
func (m *Matcher) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	for d.Next() {
		if previous := m.In; !d.Args(&m.In) || previous != "" && previous != m.In {
			return d.Err("write `cache_field query|form|path <field>...`, with the same kind on each line")
		}
		m.Fields = append(m.Fields, d.RemainingArgs()...)
		if err := m.Provision(caddy.Context{}); err != nil {
			return d.WrapErr(err)
		}
	}
	return nil
}

// Provision implements caddy.Provisioner.
func (m *Matcher) Provision(caddy.Context) error {
	if m.In != "query" && m.In != "form" && m.In != "path" || len(m.Fields) == 0 {
		return fmt.Errorf("cache_field needs query, form or path, then at least one field; got %q", m.In)
	}
	var patterns []string
	for _, f := range m.Fields {
		switch {
		case m.In != "path" && !strings.Contains(f, "="):
			f += "=*"
		case m.In != "path":
		case !strings.HasPrefix(f, "/") && !strings.HasPrefix(f, "*"):
			return fmt.Errorf("cache_field: %q is not a path; start it with / or *", f)
		default:
			f = strings.ToLower(f)
		}
		patterns = append(patterns, f)
	}
	m.patterns = names.NewSet(patterns...)
	return nil
}

// MatchWithError implements caddyhttp.RequestMatcherWithError.
func (m *Matcher) MatchWithError(r *http.Request) (bool, error) {
	switch m.In {
	case "path": // Caddy's own matcher cleans the path anew for each pattern
		return m.patterns.Has(strings.ToLower(caddyhttp.CleanPath(r.URL.Path, true))), nil
	case "form":
		return slices.ContainsFunc(Form(r), func(f Field) bool { return m.patterns.Has(f.Name + "=" + f.Value) }), nil
	}
	// A query is matched for every hit, so it is searched in place.
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if pair == "" {
			continue
		}
		if !strings.Contains(pair, "=") {
			pair += "="
		}
		if m.patterns.Has(unescape(pair)) {
			return true, nil
		}
	}
	return false, nil
}

var (
	_ caddyhttp.RequestMatcherWithError = (*Matcher)(nil)
	_ caddy.Provisioner                 = (*Matcher)(nil)
	_ caddyfile.Unmarshaler             = (*Matcher)(nil)
)
