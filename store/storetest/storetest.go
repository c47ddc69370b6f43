// Package storetest is the contract that every store keeps.
package storetest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// Cache is a whole store, such as a tiered.Cache.
type Cache interface {
	Reader
	Begin(*store.Key) store.Ticket
	Put(*store.Entry) error
	Delete(*store.Entry)
	Purge([]store.Purge) error
	Invalidate(host, uri string)
	Flush(context.Context)
}

// Reader is the part of a Cache that Read needs.
type Reader interface {
	Get(context.Context, *store.Key, store.Selector) (*store.Entry, string)
}

// Position is the position of a fetch that begins now.
func Position(c Cache) store.Position {
	ticket := c.Begin(Key("/position"))
	defer ticket.Abort()
	return ticket.Position()
}

// Open returns an empty store, and a function that returns a store that should
// have the same entries: the store itself, or a new node of its fleet.
type Open func(t *testing.T) (s Cache, reader func() Cache)

var site = &store.Site{ID: "example.com:443", Name: "blog", Secure: true}

// Key is a key on example.com. It is one user's if "@" and a name follow the URI.
func Key(uri string) *store.Key {
	key := &store.Key{ID: "key " + uri, Host: "example.com", Site: site}
	key.URI, key.User, key.Credentialed = strings.Cut(uri, "@")
	return key
}

// Selecting is the selector of a request whose varied fields have this value.
func Selecting(value string) store.Selector {
	return func(fields string) (v store.Variant) {
		if fields == "" {
			return v
		}
		digest := sha256.Sum256([]byte(fields + value))
		return store.Variant(digest[:])
	}
}

// Page is an entry whose fetch from s begins now. It is fresh for an hour.
func Page(s Cache, uri, body string, edits ...func(*store.Meta)) *store.Entry {
	return PageAt(Position(s), uri, body, edits...)
}

// PageAt is Page for a fetch that began at a position in the purge logs.
func PageAt(position store.Position, uri, body string, edits ...func(*store.Meta)) *store.Entry {
	now := time.Now()
	m := store.Meta{
		Key: *Key(uri), Status: http.StatusOK, Header: store.Header("").With("Content-Type", "text/plain"), Length: int64(len(body)),
		Began: now, Received: now, Position: position, Keep: time.Hour, Inactive: time.Hour,
		Freshness: rules.Freshness{Remaining: time.Hour, Source: rules.TTL},
	}
	for _, edit := range edits {
		edit(&m)
	}
	return store.NewEntry(m, coding.Identity, []byte(body))
}

// Varied makes a page the variant for a value of fields.
func Varied(fields, value string) func(*store.Meta) {
	return func(m *store.Meta) { m.Vary, m.Variant = fields, Selecting(value)(fields) }
}

// Tagged gives a page tags.
func Tagged(tags string) func(*store.Meta) { return func(m *store.Meta) { m.Tags = tags } }

// HitForMiss makes a page a hit-for-miss entry.
func HitForMiss(m *store.Meta) { m.Kind, m.Reason = store.HitForMiss, outcome.Private }

func negative(m *store.Meta) { m.Kind, m.Status = store.Negative, http.StatusNotFound }

// Read describes what a store has: a body, "hit-for-miss", or "" for nothing.
func Read(t testing.TB, s Reader, uri, value string) string {
	t.Helper()
	e, _ := s.Get(t.Context(), Key(uri), Selecting(value))
	if e == nil {
		return ""
	} else if e.Kind == store.HitForMiss {
		return "hit-for-miss"
	}
	body, err := e.Recode(t.Context(), coding.Identity, false)
	require.NoError(t, err)
	if e.Remaining(time.Now()) <= 0 {
		return "stale " + string(body)
	}
	return string(body)
}

// contract is one case's store.
type contract struct {
	*testing.T
	Cache
	reader func() Cache
}

func (c contract) put(uri, body string, edits ...func(*store.Meta)) *store.Entry {
	c.Helper()
	e := Page(c, uri, body, edits...)
	require.NoError(c, c.Put(e))
	c.Flush(c.Context())
	return e
}

// has checks pairs of a URI, perhaps with " value" after it, and what Read gives.
func (c contract) has(pairs ...string) {
	c.Helper()
	for _, s := range []Cache{c.Cache, c.reader()} {
		for i := 0; i < len(pairs); i += 2 {
			uri, value, _ := strings.Cut(pairs[i], " ")
			assert.Equal(c, pairs[i+1], Read(c, s, uri, value), pairs[i])
		}
	}
}

// Run checks a store against the contract.
func Run(t *testing.T, open Open) {
	for name, check := range map[string]func(contract){
		"keeps an entry whole": keepsWhole, "variants": variants, "newer wins": newerWins, "kinds replace each other": kinds,
		"retention": retention, "purges": purges, "purges reach fetches under way": underWay, "lock": lock,
		"users": users,
	} {
		t.Run(name, func(t *testing.T) {
			s, reader := open(t)
			check(contract{t, s, reader})
		})
	}
}

func keepsWhole(c contract) {
	body := strings.Repeat("text ", 1000)
	want := c.put("/{a} \r\n*", body, Tagged("x y"), func(m *store.Meta) { m.Compressible, m.Freshness.Age = true, time.Minute })
	got, _ := c.reader().Get(c.Context(), &want.Key, Selecting(""))
	require.NotNil(c, got)
	assert.WithinDuration(c, want.Received, got.Received, time.Second)
	meta := got.Meta
	meta.Began, meta.Received, meta.Position = want.Began, want.Received, want.Position
	assert.Equal(c, want.Meta, meta)
	assert.Equal(c, body, Read(c, c.reader(), want.Key.URI, ""))
	c.Delete(want)
	c.Flush(c.Context())
	assert.Empty(c, Read(c, c.reader(), want.Key.URI, ""))
}

func users(c contract) {
	for _, uri := range []string{"/a", "/a@ann", "/b@ann", "/a@bob", "/b@bob", "/c@bob"} {
		c.put(uri, uri, Tagged("of"+uri))
	}
	c.put("/gone@ann", "gone", negative)
	e, _ := c.reader().Get(c.Context(), Key("/a@bob"), Selecting(""))
	require.NotNil(c, e)
	assert.Equal(c, *Key("/a@bob"), e.Key)

	underWay := Page(c, "/c@ann", "old")
	require.NoError(c, c.Purge(store.PurgeOfUser("ann")))
	assert.ErrorIs(c, c.Put(underWay), store.ErrPurged)
	c.put("/b@ann", "new")
	c.has("/a", "/a", "/a@ann", "", "/b@ann", "new", "/gone@ann", "", "/a@bob", "/a@bob")

	c.Invalidate("example.com", "/b")
	require.NoError(c, c.Purge([]store.Purge{{Match: store.MatchTag, Value: "of/c@bob"}}))
	c.has("/b@ann", "", "/b@bob", "", "/c@bob", "", "/a@bob", "/a@bob")

	require.NoError(c, c.Purge(store.PurgeOfUser("")))
	c.has("/a", "/a", "/a@bob", "")
}

func variants(c contract) {
	for i := range store.MaxVariants {
		c.put("/", fmt.Sprint("for ", i), Varied("A", fmt.Sprint(i)))
	}
	c.put("/", "one more", Varied("A", "32"))
	c.has("/ 0", "", "/ 1", "for 1", "/ 31", "for 31", "/ 32", "one more", "/ more", "")
	c.put("/", "stale", Varied("A", "20"), func(m *store.Meta) { m.Freshness.Remaining = 0 })
	c.put("/", "another", Varied("A", "33"))
	c.has("/ 20", "", "/ 1", "for 1", "/ 33", "another")
	_, vary := c.reader().Get(c.Context(), Key("/"), Selecting("more"))
	assert.Equal(c, "A", vary)
	c.put("/", "by B", Varied("B", "1"))
	c.has("/ 0", "", "/ 1", "by B")
}

func newerWins(c contract) {
	older := Page(c, "/", "older", func(m *store.Meta) { m.Began = m.Began.Add(-time.Minute) })
	other := c.reader()
	c.put("/", "newer")
	require.ErrorIs(c, c.Put(older), store.ErrSuperseded)
	_ = other.Put(older) // another node's memory may take it, but not the fleet
	other.Delete(older)
	other.Flush(c.Context())
	c.has("/", "newer")
}

func kinds(c contract) {
	c.put("/", "", HitForMiss)
	c.has("/", "hit-for-miss")
	c.put("/", "page")
	c.has("/", "page")
	c.put("/", "gone", negative)
	c.has("/", "gone")
	c.put("/", "for a", Varied("A", "a"))
	c.put("/", "", HitForMiss)
	c.has("/ a", "for a", "/ b", "hit-for-miss")
}

func retention(c contract) {
	agedBy := func(d time.Duration) func(*store.Meta) {
		return func(m *store.Meta) { m.Received = m.Received.Add(-d) }
	}
	c.put("/stale", "page", agedBy(90*time.Minute))
	c.put("/dropped", "page", agedBy(3*time.Hour))
	c.has("/stale", "stale page", "/dropped", "")
}

func purges(c contract) {
	for _, scenario := range []struct {
		purge store.Purge
		want  [3]string
	}{
		{store.Purge{Match: store.MatchURI, Host: "example.com", Value: "/g"}, [3]string{"", "b", "c"}},
		{store.Purge{Match: store.MatchURI, Host: "other.test", Value: "/g"}, [3]string{"a", "b", "c"}},
		{store.Purge{Match: store.MatchPrefix, Value: "/g"}, [3]string{"", "", "c"}},
		{store.Purge{Match: store.MatchTag, Value: "t"}, [3]string{"a", "", "c"}},
		{store.Purge{Match: store.MatchTag, Value: "t1", Soft: true}, [3]string{"a", "b", "stale c"}},
		{store.Purge{Match: store.MatchAll, Realm: store.RealmHTTP}, [3]string{"a", "b", "c"}},
		{store.Purge{Match: store.MatchAll, Realm: store.SiteRealm(site)}, [3]string{}},
		{store.Purge{Match: store.MatchAll, Host: "example.com"}, [3]string{}},
	} {
		c.put("/g", "a")
		c.put("/g/1", "b", Tagged("s t"))
		c.put("/h", "c", Tagged("t1"))
		require.NoError(c, c.Purge([]store.Purge{scenario.purge}))
		c.has("/g", scenario.want[0], "/g/1", scenario.want[1], "/h", scenario.want[2])
	}
	c.put("/g", "a")
	c.put("/h", "c")
	c.Invalidate("example.com", "/g")
	c.has("/g", "", "/h", "c")
}

func underWay(c contract) {
	e := Page(c, "/", "old", Tagged("t"))
	require.NoError(c, c.Purge([]store.Purge{{Match: store.MatchTag, Value: "t"}}))
	require.ErrorIs(c, c.Put(e), store.ErrPurged)
	c.has("/", "")
	c.put("/", "new", Tagged("t"))
	c.has("/", "new")
}

func lock(c contract) {
	claim := store.Claim{Selector: Selecting(""), Age: time.Minute, Timeout: time.Minute, Idle: func() time.Duration { return 0 }}
	lock := func(s Cache) (store.Ticket, *store.Entry) {
		ticket := s.Begin(Key("/"))
		c.Cleanup(ticket.Abort)
		found, err := ticket.Lock(c.Context(), claim)
		require.NoError(c, err)
		return ticket, found
	}
	ticket, found := lock(c)
	require.Nil(c, found)
	e := PageAt(ticket.Position(), "/", "fetched")
	require.NoError(c, ticket.Commit(e, nil))
	require.NoError(c, ticket.Commit(nil, e), "only the first call counts")

	_, found = lock(c.reader())
	require.NotNil(c, found, "the lock looks again")
	claim.Replaces = e
	ticket, found = lock(c)
	require.Nil(c, found, "an entry is not its own refresh")
	ticket.Abort()
	_, found = lock(c.reader())
	require.Nil(c, found, "the lease is free again")
}
