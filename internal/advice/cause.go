package advice

import (
	"hash/maphash"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// maxCulprits is how many cookies, or headers, a cause names.
const maxCulprits = 20

// Kind tells a response that was not stored from those that are stored in vain.
type Kind uint8

// The kinds.
const (
	NotStored     Kind = iota
	HeaderDiffers      // a header in the key is new in nearly every request
	QueryDiffers       // so is the query
	VaryDiffers        // so is a header that the response varies by
	Revalidated        // the response arrives expired, so every request asks the origin
)

// Cause is why a request went to the origin. It has names, and never a value.
type Cause struct {
	Kind    Kind
	Reason  outcome.Reason // None if the request is what differs
	Status  int
	Cookies []string
	Headers []string
	// Parameters are those whose values have differed. Uncached fills them in.
	Parameters []string
	// Cut is set if there were more cookies or headers than are named.
	Cut bool
	// Session is set if the request, or a cookie that the response sets, seems to
	// say who the visitor is.
	Session bool
	// Evidence, which may be nil, knows whether the cookies change the page.
	Evidence *Cookies

	variant uint32 // tells the requests of a VaryDiffers apart
}

// OfRequest reports whether a reason lies in the request, so that other visitors
// may get the same URL from the cache.
func OfRequest(r outcome.Reason) bool {
	switch r {
	case outcome.Method, outcome.Upgrade, outcome.RequestBody, outcome.NotQuery, outcome.BypassRule, outcome.BypassCookie,
		outcome.Guarded, outcome.KeyTooLong, outcome.Client, outcome.Precondition, outcome.Credentials:
		return true
	}
	return false
}

// AddCookie names a cookie. One without a value is left out, since what looks like
// its name may be a secret.
func (c *Cause) AddCookie(name, value string) {
	if strings.Trim(value, "=") != "" {
		c.Cookies = c.withName(c.Cookies, name)
	}
}

func (c *Cause) withName(names []string, name string) []string {
	switch {
	case name == "" || !isPlainName(name) || slices.Contains(names, name):
	case len(names) == maxCulprits:
		c.Cut = true
	default:
		return append(names, name)
	}
	return names
}

// AddVariant records that a page varies by some fields, and lacks the request's variant.
func (c *Cause) AddVariant(fields string, variant store.Variant) {
	c.Kind, c.variant = VaryDiffers, uint32(maphash.Comparable(valueSeed, variant))
	for name := range strings.SplitSeq(fields, ",") {
		if name == rules.FirstLanguage {
			name = "Accept-Language"
		}
		if name != "Accept-Encoding" { // the cache reduces it to a few values
			c.Headers = c.withName(c.Headers, name)
		}
	}
}

// AddCredentials names the headers that make a request its sender's own. It may have
// none, since a certificate or a login in Caddy does so too.
func (c *Cause) AddCredentials(header http.Header, isCredential func(name string) bool) {
	c.Session = true
	c.addHeaders(header, isCredential)
}

// AddUnknownCookies names a request's sessions or, if it has none, its other cookies.
func (c *Cause) AddUnknownCookies(cookies iter.Seq2[string, string]) {
	for name, value := range cookies {
		session := looksLikeSession(name, value)
		if session && !c.Session {
			c.Session, c.Cookies, c.Cut = true, nil, false
		}
		if session == c.Session {
			c.AddCookie(name, value)
		}
	}
}

func (c *Cause) addHeaders(header http.Header, picks func(name string) bool) {
	for name := range header {
		if picks(name) {
			c.Headers = c.withName(c.Headers, name)
		}
	}
	slices.Sort(c.Headers)
}

// AddResponse names the fields of a response that the cause's reason comes from.
// It asks for the header only if it needs it.
func (c *Cause) AddResponse(fields func() http.Header) {
	switch c.Reason {
	case outcome.SetCookie:
		for _, line := range fields()["Set-Cookie"] {
			pair, _, _ := strings.Cut(line, ";")
			name, value, _ := strings.Cut(pair, "=")
			name = strings.TrimSpace(name)
			c.Session = c.Session || looksLikeSession(name, value)
			c.AddCookie(name, value)
		}
	case outcome.Personal:
		header := fields()
		c.addHeaders(header, func(name string) bool {
			return rules.IsSecretField(name) || strings.HasPrefix(name, "Content-Security-Policy") && slices.ContainsFunc(header[name], rules.HasNonce)
		})
	case outcome.Private, outcome.NoStore, outcome.AlreadyStale:
		c.addHeaders(fields(), func(name string) bool {
			switch name {
			case "Cache-Control", "Cdn-Cache-Control", "Surrogate-Control", "X-Accel-Expires":
				return true
			}
			return c.Reason == outcome.AlreadyStale && (name == "Expires" || name == "Pragma")
		})
	}
}
