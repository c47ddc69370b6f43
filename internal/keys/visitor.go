// Package keys decides what of a request identifies its response. Whatever it
// does not know to be harmless goes into the key.
package keys

import (
	"net/http"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Rules is the part of the configuration that shapes keys.
type Rules struct {
	Credentials Credentials

	IgnoreQuery  names.Set
	ForwardQuery names.Set // those of IgnoreQuery that a shared fetch keeps
	SortQuery    bool

	ThirdPartyCookies names.Set
	IgnoreCookies     names.Set
	BypassCookies     names.Set
	Cookies           names.Set

	InertHeaders  names.Set // canonical names
	IgnoreHeaders []string
	Headers       []string
	Extra         []string
}

// Identity is how much a request says about who sent it.
type Identity uint8

// The identities, from the least telling to the most.
const (
	Anonymous   Identity = iota
	HasCookies           // cookies that no option accounts for, or a header that may name a user
	HasPassword          // a credential header, a certificate, or a login in Caddy
)

// Visitor is what a request's header says about how it may be cached.
type Visitor struct {
	Identity       Identity
	BypassCookie   bool
	Upgrade        bool
	OtherMethod    bool // a header asks the origin to treat it as another method
	Precondition   bool // it has If-Match or If-Unmodified-Since
	Conditional    bool // it has a range, or asks whether its copy is current
	QueryDiffers   bool // a shared fetch leaves out or reorders part of its query; ID sets this
	QueryForwarded bool // a shared fetch has parameters that the key lacks; ID sets this
	Surrogate      bool // it comes from a CDN or another cache
	Prefers        rules.Preference
	AcceptEncoding []string
	// Keyed are the names of the headers that go into the key.
	Keyed []string

	instructsCaches bool // its Cache-Control could make a cache behind this one answer differently
}

// Altered reports whether a shared fetch would ask the origin something else
// than this request does.
func (v *Visitor) Altered() bool { return v.Conditional || v.QueryDiffers || v.instructsCaches }

// Scan reads a request's header in one pass. Keyed is built in buffer.
func (b *Builder) Scan(r *http.Request, buffer []string) Visitor {
	v := Visitor{Keyed: buffer[:0]}
	if certificateOf(r) != nil {
		v.Identity = HasPassword
	}
	for name, values := range r.Header {
		if b.scanField(&v, name, values) || b.keyHeaders.has(name) {
			v.Keyed = append(v.Keyed, name)
		}
	}
	return v
}

// scanField notes what one field says, and reports whether it belongs in the key.
func (b *Builder) scanField(v *Visitor, name string, values []string) (keyed bool) {
	switch name {
	case "Accept":
		if !b.ignoresAccept {
			v.Prefers = rules.ParseAccept(values)
		}
		return v.Prefers == rules.PrefersOther
	case "Accept-Encoding":
		v.AcceptEncoding = values
		return false
	case "Authorization": // no option can make it inert
		v.Identity = HasPassword
		return b.Credentials == PerUser
	case "Cookie":
		b.scanCookies(v, values)
		return false
	case "Connection":
		return dropsFields(values)
	case "Upgrade":
		// An offer of h2c is one that Caddy never takes up for a proxied request.
		v.Upgrade = len(values) != 1 || !strings.EqualFold(values[0], "h2c")
		return false
	case "If-None-Match", "If-Modified-Since", "Range", "If-Range":
		v.Conditional = true
		return false
	case "If-Match", "If-Unmodified-Since":
		v.Precondition = true
		return false
	case "Cache-Control":
		v.instructsCaches = instructsCaches(values)
	case "Cdn-Loop", "Surrogate-Capability":
		v.Surrogate = true
	case "X-Http-Method-Override", "X-Http-Method", "X-Method-Override":
		v.OtherMethod = v.OtherMethod || !slices.Equal(values, []string{http.MethodGet})
	}
	switch {
	case b.InertHeaders.Lists(name), b.ignoreHeaders.lists(name):
		return false
	case rules.IsCredentialField(name):
		v.Identity = HasPassword
		return b.Credentials == PerUser
	case b.mayNameUser(name):
		v.Identity = max(v.Identity, HasCookies)
		return true
	case b.InertHeaders.Has(name):
		return false
	}
	return changesURL(name) || !b.ignoreHeaders.has(name)
}

// IsCredential reports whether Scan takes a canonical field for a credential.
func (b *Builder) IsCredential(name string) bool {
	return rules.IsCredentialField(name) && !b.InertHeaders.Lists(name) && !b.ignoreHeaders.lists(name)
}

// mayNameUser reports whether a field that would be in any key also makes it personal.
func (b *Builder) mayNameUser(name string) bool {
	return b.Credentials == PerUser && rules.MayNameUser(name) && !b.InertHeaders.Has(name) && !b.ignoreHeaders.lists(name)
}

// KeyedByDefault reports whether a header from Visitor.Keyed is there only because
// nothing is known about it.
func (b *Builder) KeyedByDefault(name string) bool {
	return name != "Accept" && name != "Connection" && !changesURL(name) && !b.keyHeaders.has(name) && !b.IsCredential(name) && !b.mayNameUser(name)
}

// dropsFields reports whether a Connection field names others, which a proxy
// then keeps from the origin.
func dropsFields(lines []string) bool {
	for _, line := range lines {
		for token := range strings.SplitSeq(line, ",") {
			token = strings.TrimSpace(token)
			harmless := func(name string) bool { return strings.EqualFold(token, name) }
			if !slices.ContainsFunc([]string{"keep-alive", "close", "upgrade", "http2-settings", "te"}, harmless) {
				return true
			}
		}
	}
	return false
}

// instructsCaches is false of what browsers send on a reload, which can only
// make a response fresher.
func instructsCaches(lines []string) bool {
	d := rules.ParseCacheControl(lines)
	return d.OnlyIfCached || d.MaxStale.Set || d.StaleIfError.Set
}

// changesURL is true of the fields that change the URL that an origin believes
// it was asked for. Only their exact name takes them out of the key.
func changesURL(name string) bool {
	switch name {
	case "Forwarded", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Prefix", "X-Forwarded-Scheme",
		"X-Forwarded-Ssl", "X-Original-Url", "X-Rewrite-Url":
		return true
	}
	return false
}

// fieldSet matches header names, in any case, against a list with stars.
type fieldSet struct {
	exact, patterns names.Set
}

func newFieldSet(list []string) fieldSet {
	var exact, patterns []string
	for _, name := range list {
		if strings.Contains(name, "*") {
			patterns = append(patterns, strings.ToLower(name))
		} else {
			exact = append(exact, http.CanonicalHeaderKey(name))
		}
	}
	return fieldSet{names.NewSet(exact...), names.NewSet(patterns...)}
}

// lists reports whether a canonical name is in the list as it is.
func (s *fieldSet) lists(name string) bool { return s.exact.Lists(name) }

func (s *fieldSet) has(name string) bool {
	return s.lists(name) || !s.patterns.Empty() && s.patterns.Has(strings.ToLower(name))
}
