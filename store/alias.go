package store

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"unicode/utf8"
)

// MaxPlainURI is the length of the longest URI that needs no alias.
const MaxPlainURI = 256

// URIAlias returns a short text that a purge can give in place of a URI, so that
// visitors do not decide how large a record is. Most URIs are their own alias:
// all but the long ones, and those that JSON cannot carry.
func URIAlias(uri string) string {
	if len(uri) <= MaxPlainURI && utf8.ValidString(uri) {
		return uri
	}
	sum := sha256.Sum256([]byte(uri))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:16])
}

// IsAlias reports whether the value of a URI purge stands for another text.
func IsAlias(value string) bool { return strings.HasPrefix(value, "#") }
