package admin

import (
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/breakwater-cache/breakwater/store"
)

// Address is a URL in the form that inspect and purge take, and in one for people.
type Address struct {
	URL     string `json:"url"`
	Display string `json:"display"`
}

func addressOf(secure bool, host, uri string) Address {
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	text := schemeOf(secure) + "://" + host + store.EscapeURI(hideSecrets(uri))
	return Address{text, Readable(text)}
}

func addressOfKey(key *store.Key) Address { return addressOf(key.Site.Secure, key.Host, key.URI) }

func schemeOf(secure bool) string {
	if secure {
		return "https"
	}
	return "http"
}

var secretParameter = regexp.MustCompile(`(?i)([?&](?:[^&=]*(?:token|secret|passw|signature|credential|api[-_]?key|access[-_]?key|sess|nonce)[^&=]*|` +
	`key|sig|sid|auth|authorization|jwt|pwd|pass|hmac)=)[^&]+`)

// hideSecrets replaces the values of the parameters whose names suggest a credential.
func hideSecrets(uri string) string {
	if i := strings.IndexByte(uri, '?'); i >= 0 {
		return uri[:i] + secretParameter.ReplaceAllString(uri[i:], "${1}hidden")
	}
	return uri
}

var escapedNonASCII = regexp.MustCompile(`(?i)(%[89a-f][0-9a-f])+`)

// Readable decodes the non-ASCII letters and signs in a URL. Whatever would be
// invisible, or could steer a terminal or the direction of text, stays escaped.
func Readable(escaped string) string {
	if !strings.Contains(escaped, "%") {
		return escaped
	}
	return escapedNonASCII.ReplaceAllStringFunc(escaped, func(run string) string {
		var readable strings.Builder
		decoded, _ := url.PathUnescape(run) // the pattern takes only whole escapes
		for i := 0; i < len(decoded); {
			r, size := utf8.DecodeRuneInString(decoded[i:])
			if r != utf8.RuneError && unicode.IsPrint(r) {
				readable.WriteRune(r)
			} else {
				readable.WriteString(run[3*i : 3*(i+size)])
			}
			i += size
		}
		return readable.String()
	})
}
