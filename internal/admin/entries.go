package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store"
)

// listPatience is the time after which a listing gives back what it has so far.
const listPatience = 40 * time.Millisecond

// Listing is the answer to GET /cache/entries.
type Listing struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next,omitempty"` // where the listing goes on
	Note    string  `json:"note,omitempty"`
}

// Entry is one stored response, with its URL.
type Entry struct {
	Address
	Variant
}

// cursor is a place in the walk over each store's memory, and then its disk.
type cursor struct {
	tier int // twice the store's index, plus one for its disk
	at   uint64
}

const cursorFormat = "%d-%x"

// lister gathers one page of a listing.
type lister struct {
	Listing
	host, prefix string
	limit        int
	live         scopes
	deadline     time.Time
}

func serveEntries(b Backend, r *http.Request) (any, error) {
	q := queryOf(r)
	l := lister{limit: int(q.number("limit", 100, 1, MaxLimit)), deadline: time.Now().Add(listPatience), live: scopesOf(b.Blocks())}
	var c cursor
	if after := q.Get("after"); after != "" {
		if _, err := fmt.Sscanf(after, cursorFormat, &c.tier, &c.at); err != nil || c.tier < 0 {
			q.fail(fmt.Errorf(`after must be the "next" of an earlier answer, not %q`, after))
		}
	}
	if prefix := q.Get("prefix"); prefix != "" {
		records, err := (&purge.Request{Prefixes: []string{prefix}}).Records(b.NormalizedURIs)
		if err != nil {
			return nil, err
		}
		l.host, l.prefix = records[0].Host, records[0].Value
	}
	if q.err != nil {
		return nil, q.err
	}
	l.walk(b.Stores(), c)
	slices.SortFunc(l.Entries, func(a, b Entry) int { return cmp.Or(cmp.Compare(a.URL, b.URL), cmp.Compare(a.Selected, b.Selected)) })
	l.Entries = first(l.Entries, len(l.Entries))
	return l.Listing, nil
}

func (l *lister) walk(stores []Store, c cursor) {
	for ; c.tier/2 < len(stores); c.tier, c.at = c.tier+1, 0 {
		s, more := stores[c.tier/2], false
		if c.tier%2 == 0 {
			c.at, more = s.Memory.Walk(c.at, func(entries []*store.Entry) bool { return l.takeFromMemory(s, entries) })
		} else if s.Disk != nil && !sharesDisk(stores, c.tier/2) {
			var err error
			c.at, more, err = s.Disk.Walk(c.at, func(e *store.Entry) bool { return l.takeFromDisk(stores, e) })
			if err != nil {
				l.Note = diskNote
			}
		}
		if more {
			l.Next = fmt.Sprintf(cursorFormat, c.tier, c.at)
			return
		}
	}
}

func (l *lister) wants(e *store.Entry) bool {
	return (l.host == "" || e.Key.Host == l.host) && strings.HasPrefix(e.Key.URI, l.prefix) && e.Kind != store.HitForMiss && l.live.has(e)
}

func (l *lister) add(e *store.Entry, tiers ...string) {
	l.Entries = append(l.Entries, Entry{addressOfKey(&e.Key), variantOf(e, tiers...)})
}

func (l *lister) hasRoom() bool { return len(l.Entries) < l.limit && time.Now().Before(l.deadline) }

// takeFromMemory takes all of a key's variants, and reports whether to go on.
func (l *lister) takeFromMemory(s Store, entries []*store.Entry) bool {
	for _, e := range entries {
		switch {
		case !l.wants(e):
		case !e.InMemory(): // memory has only its header
			l.add(e, "disk")
		case s.Disk != nil && s.Disk.Has(e):
			l.add(e, "memory", "disk")
		default:
			l.add(e, "memory")
		}
	}
	return l.hasRoom()
}

// takeFromDisk takes an entry that the walk over memory has not, and reports whether to go on.
func (l *lister) takeFromDisk(stores []Store, e *store.Entry) bool {
	if e != nil && l.wants(e) && !inMemory(stores, e) {
		l.add(e, "disk")
	}
	return l.hasRoom()
}

// inMemory reports whether memory has an entry from another tier, or a newer copy of it.
func inMemory(stores []Store, e *store.Entry) bool {
	return slices.ContainsFunc(stores, func(s Store) bool {
		return slices.ContainsFunc(s.Memory.Entries(e.Key.Host, e.Key.URI), func(held *store.Entry) bool {
			return held.ID == e.ID || held.Kind != store.HitForMiss && held.Key.ID == e.Key.ID && held.Variant == e.Variant
		})
	})
}

// sharesDisk reports whether a store has the same disk as an earlier one.
func sharesDisk(stores []Store, i int) bool {
	return slices.ContainsFunc(stores[:i], func(other Store) bool { return other.Disk == stores[i].Disk })
}
