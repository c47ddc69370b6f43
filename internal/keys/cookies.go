package keys

import (
	"iter"
	"net/http"
	"net/textproto"
	"strings"
)

type cookieRole uint8

const (
	unknownCookie cookieRole = iota
	bypassCookie
	keyCookie
	ignoredCookie
)

func (k *Rules) role(name string) cookieRole {
	switch {
	case k.BypassCookies.Has(name):
		return bypassCookie
	case k.Cookies.Has(name):
		return keyCookie
	case k.IgnoreCookies.Has(name), k.ThirdPartyCookies.Has(name) && !isRailsSession(name):
		return ignoredCookie
	}
	return unknownCookie
}

// isRailsSession keeps an application that is named like a vendor's prefix from
// losing its session.
func isRailsSession(name string) bool {
	return strings.HasPrefix(name, "_") && strings.HasSuffix(name, "_session")
}

func (k *Rules) scanCookies(v *Visitor, lines []string) {
	for name := range cookies(lines) {
		switch k.role(name) {
		case bypassCookie:
			v.BypassCookie, v.Identity = true, max(v.Identity, HasCookies)
		case unknownCookie:
			v.Identity = max(v.Identity, HasCookies)
		case ignoredCookie, keyCookie:
		}
	}
}

// UnknownCookies yields the name and value of each cookie that no option
// accounts for. One without "=" is all value, and so has no name.
func (k *Rules) UnknownCookies(header http.Header) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for name, pair := range cookies(header["Cookie"]) {
			if k.role(name) != unknownCookie {
				continue
			}
			_, value, named := strings.Cut(pair, "=")
			if !named {
				name, value = "", pair
			}
			if !yield(name, value) {
				return
			}
		}
	}
}

// cookies yields each cookie's name and its whole text. net/http's parser
// drops malformed cookies, which an origin may well accept.
func cookies(lines []string) iter.Seq2[string, string] {
	return func(yield func(name, pair string) bool) {
		for _, rest := range lines {
			for rest != "" {
				var pair string
				pair, rest, _ = strings.Cut(rest, ";")
				pair = textproto.TrimString(pair)
				name, _, _ := strings.Cut(pair, "=")
				if pair != "" && !yield(name, pair) {
					return
				}
			}
		}
	}
}

// sharedCookies is the Cookie field of a shared fetch: the cookies in the key
// and, unless credentials are private, the visitor's own.
func (k *Rules) sharedCookies(lines []string) []string {
	var kept []string
	for name, pair := range cookies(lines) {
		if role := k.role(name); role == keyCookie || role == unknownCookie && k.Credentials != Private {
			kept = append(kept, pair)
		}
	}
	if kept == nil {
		return nil
	}
	return []string{strings.Join(kept, "; ")}
}
