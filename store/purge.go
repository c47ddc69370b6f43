package store

import (
	"fmt"
	"hash/maphash"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Match is how a purge selects entries.
type Match string

// The ways to match.
const (
	MatchAll    Match = "all"
	MatchURI    Match = "uri"
	MatchPrefix Match = "prefix"
	MatchTag    Match = "tag"
)

// Purge selects entries to remove or, if Soft, to expire.
type Purge struct {
	Match Match  `json:"match"`
	Value string `json:"value,omitempty"`
	Host  string `json:"host,omitempty"` // empty for every host
	Realm Realm  `json:"realm,omitempty"`
	Soft  bool   `json:"soft,omitempty"`
}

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

func (s *Site) realms() [4]Realm {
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
		if inQuery = inQuery || c == '?'; c <= ' ' || c >= 0x7f || c == '%' || c == '#' || c == '*' || c == '+' && inQuery {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// generationSize is the marks in each half of a Log, which hold about 4 MB.
const generationSize = 1 << 16

// Log is a bounded, numbered history of purges. It does not touch entries:
// each is compared with the purges since its fetch began, in time that depends
// on neither the number of purges nor the number of entries.
//
// It keeps hashes, so a collision purges too much and never too little.
type Log struct {
	head atomic.Uint64

	mu          sync.RWMutex
	seed        maphash.Seed
	generations [2]generation // older, newer
}

type generation struct {
	after         uint64 // it holds the purges numbered after this
	marks         map[uint64]mark
	prefixLengths []int // sorted
}

// mark is the latest purges of one subject.
type mark struct {
	hard, soft uint64
	softAt     time.Duration // since logStart
}

var logStart = time.Now()

// NewLog returns a log that knows nothing up to and including number head.
func NewLog(head uint64) *Log {
	l := &Log{seed: maphash.MakeSeed()}
	l.head.Store(head)
	l.generations = [2]generation{{after: head}, {after: head, marks: map[uint64]mark{}}}
	return l
}

// Head is the number of the latest purge.
func (l *Log) Head() uint64 { return l.head.Load() }

// NextFloor is the number up to which the next Append forgets, or 0 if it
// forgets nothing. Entries last compared before that become misses.
func (l *Log) NextFloor() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if newer := &l.generations[1]; len(newer.marks) >= generationSize {
		return newer.after
	}
	return 0
}

// Append records purges under the next number.
func (l *Log) Append(purges []Purge) {
	l.mu.Lock()
	defer l.mu.Unlock()
	newer := &l.generations[1]
	if len(newer.marks) >= generationSize {
		l.generations = [2]generation{*newer, {after: l.Head(), marks: map[uint64]mark{}}}
	}
	number := l.Head() + 1
	for _, p := range purges {
		subject := subjectOf(p.Match, maphash.String(l.seed, p.Value))
		// The bare subject is marked too, so that a comparison tries hosts
		// and realms only for subjects that somebody purged.
		newer.marks[subject] = mark{hard: number}
		confined := l.confine(subject, p.Host, p.Realm)
		m := newer.marks[confined]
		if p.Soft {
			m.soft, m.softAt = number, time.Since(logStart)
		} else {
			m.hard = number
		}
		newer.marks[confined] = m
		if i, found := slices.BinarySearch(newer.prefixLengths, len(p.Value)); p.Match == MatchPrefix && !found {
			newer.prefixLengths = slices.Insert(newer.prefixLengths, i, len(p.Value))
		}
	}
	l.head.Store(number)
}

func subjectOf(match Match, valueHash uint64) uint64 { return valueHash + uint64(match[0]) }

func (l *Log) confine(subject uint64, host string, realm Realm) uint64 {
	type confined struct {
		subject uint64
		host    string
		realm   Realm
	}
	return maphash.Comparable(l.seed, confined{subject, host, realm})
}

// Admits reports whether an entry has escaped every hard purge, and expires it
// if a soft one matches. Only one log may be asked about an entry.
func (l *Log) Admits(e *Entry) bool {
	head, checked := l.Head(), e.checked.Load()
	if head == checked || e.Kind == Marker {
		return true
	}
	purged, softAt := l.Since(checked, &e.Key, e.Tags)
	if purged {
		return false
	}
	if !softAt.IsZero() {
		e.Expire(softAt)
	}
	e.checked.Store(head)
	return true
}

// Since reports whether a hard purge numbered after number matches, which it
// must assume if it has forgotten any. Otherwise it returns the time of a soft
// purge that matches, if there is one.
func (l *Log) Since(number uint64, key *Key, tags string) (purged bool, softAt time.Time) {
	if number >= l.Head() {
		return false, time.Time{}
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	if number < l.generations[0].after {
		return true, time.Time{}
	}
	for i := range l.generations {
		g := &l.generations[i]
		if i == 0 && number >= l.generations[1].after {
			continue
		}
		l.eachSubject(g, key, tags, func(subject uint64) {
			if g.marks[subject].hard <= number {
				return
			}
			for _, realm := range key.Site.realms() {
				for _, host := range [...]string{"", key.Host} {
					m := g.marks[l.confine(subject, host, realm)]
					purged = purged || m.hard > number
					if m.soft > number {
						softAt = logStart.Add(m.softAt)
					}
				}
			}
		})
	}
	return purged, softAt
}

// eachSubject visits every subject under which a key could have been purged.
func (l *Log) eachSubject(g *generation, key *Key, tags string, visit func(uint64)) {
	var hash maphash.Hash
	hash.SetSeed(l.seed)
	visit(subjectOf(MatchAll, hash.Sum64()))
	visit(subjectOf(MatchURI, maphash.String(l.seed, key.URI)))
	hashed := 0
	for _, length := range g.prefixLengths {
		if length > len(key.URI) {
			break
		}
		hash.WriteString(key.URI[hashed:length])
		hashed = length
		visit(subjectOf(MatchPrefix, hash.Sum64()))
	}
	for tags != "" {
		var tag string
		tag, tags, _ = strings.Cut(tags, " ")
		visit(subjectOf(MatchTag, maphash.String(l.seed, tag)))
	}
}
