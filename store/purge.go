package store

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
)

// Match is how a purge selects entries.
type Match string

// The ways to match.
const (
	MatchAll    Match = "all"
	MatchURI    Match = "uri"
	MatchPrefix Match = "prefix"
	MatchTag    Match = "tag"
	// MatchGroup is MatchTag for a tag that not every release reads from a
	// response, such as a cache group.
	MatchGroup Match = "group"
	// MatchRegexp tries an RE2 pattern on the URI, with and without the host in front.
	MatchRegexp Match = "regexp"
	// MatchUser selects the entries of one Key.User, or of every user if the value
	// is empty. It takes no host or realm, and is never soft.
	MatchUser Match = "credentials"
)

// isBasic reports whether every release knows this way to match.
func (m Match) isBasic() bool {
	return m == MatchAll || m == MatchURI || m == MatchPrefix || m == MatchTag
}

// Purge selects entries to remove or, if Soft, to expire.
type Purge struct {
	Match Match  `json:"match"`
	Value string `json:"value,omitempty"`
	Host  string `json:"host,omitempty"` // empty for every host
	Realm Realm  `json:"realm,omitempty"`
	Soft  bool   `json:"soft,omitempty"`
}

// encodedPurge is a Purge as other nodes and later processes read it. A reader
// that does not know a match would purge nothing, so a newer kind is written as
// a purge of everything in its host and realm, which Only narrows.
type encodedPurge struct {
	purgeFields
	Only *purgeFields `json:"only,omitempty"`
}

// purgeFields is Purge without its methods.
type purgeFields Purge

// MarshalJSON implements json.Marshaler.
func (p Purge) MarshalJSON() ([]byte, error) {
	encoded := encodedPurge{purgeFields: purgeFields(p)}
	// A reader that does not know users has none of their entries to purge.
	if !p.Match.isBasic() && p.Match != MatchUser {
		encoded.Match, encoded.Value, encoded.Only = MatchAll, "", &purgeFields{Match: p.Match, Value: p.Value}
	}
	return json.Marshal(encoded)
}

// UnmarshalJSON implements json.Unmarshaler. An unknown match becomes MatchAll.
func (p *Purge) UnmarshalJSON(data []byte) error {
	var encoded encodedPurge
	err := json.Unmarshal(data, &encoded)
	*p = Purge(encoded.purgeFields)
	if encoded.Only != nil {
		p.Match, p.Value = encoded.Only.Match, encoded.Only.Value
	}
	if !p.Match.isBasic() && p.Match != MatchGroup && p.Match != MatchRegexp && p.Match != MatchUser {
		p.Match, p.Value = MatchAll, ""
	}
	return err
}

// PurgeOfURL returns the purges that remove one URL.
func PurgeOfURL(host, uri string) []Purge {
	return []Purge{{Match: MatchURI, Host: host, Value: uri}}
}

// PurgeOfUser returns the purges that remove all entries of one Key.User, or those
// of every user if it is empty. They remove no shared entry.
func PurgeOfUser(user string) []Purge { return []Purge{{Match: MatchUser, Value: user}} }

// Realm confines a purge. The empty realm is everything.
type Realm string

// The realms of the two schemes.
const (
	RealmHTTP  Realm = "http"
	RealmHTTPS Realm = "https"
)

// SiteRealm is all cache blocks of a site.
func SiteRealm(s *Site) Realm { return Realm("site " + s.ID) }

// NameRealm is all cache blocks with one name.
func NameRealm(s *Site) Realm { return Realm("name " + s.Name) }

// Realms lists every realm that contains the site.
func (s *Site) Realms() [4]Realm {
	scheme := RealmHTTP
	if s.Secure {
		scheme = RealmHTTPS
	}
	return [...]Realm{"", scheme, SiteRealm(s), NameRealm(s)}
}

// PurgeHost is the form of a host that purges compare.
func PurgeHost(hostport string) string {
	host := (&url.URL{Host: hostport}).Hostname()
	return strings.TrimSuffix(strings.ToLower(host), ".")
}

// PurgeURI is the form of a path and query that purges compare: decoded, so
// that one purge reaches every spelling.
func PurgeURI(path, rawQuery string) string {
	if path == "" {
		path = "/"
	}
	if rawQuery == "" {
		return path
	}
	if decoded, err := url.QueryUnescape(rawQuery); err == nil {
		rawQuery = decoded
	}
	return path + "?" + rawQuery
}

// EscapeURI returns a URI that has the given PurgeURI, and is safe to print.
func EscapeURI(purgeURI string) string {
	var escaped strings.Builder
	inQuery := false
	for _, c := range []byte(purgeURI) {
		inQuery = inQuery || c == '?'
		if c <= ' ' || c >= 0x7f || c == '%' || c == '#' || c == '*' || c == '+' && inQuery {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}
