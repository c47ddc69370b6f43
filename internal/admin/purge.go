package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// A purge touches no entry, so counting what it matches is extra work, and is bounded.
const (
	quickLooks = 2000
	// lookOnDisk is how many looks in memory one at a file is worth.
	lookOnDisk    = 40
	countPatience = time.Second
	// maxItemized is the most items for which an answer says whether each has matched.
	maxItemized = 16
)

// quickCounts keeps a script's stream of purges from paying for counts.
var quickCounts = rate.NewLimiter(10, 50)

// PurgeResult is the answer to POST /cache/purge.
type PurgeResult struct {
	purge.Result
	Soft    bool `json:"soft"`
	Matched int  `json:"matched"`
	// Exact is false if entries that were not looked at may have matched too.
	Exact     bool     `json:"exact"`
	Unmatched []string `json:"unmatched,omitempty"`
}

func servePurge(b Backend, r *http.Request) (any, error) {
	var request purge.Request
	if err := decode(r, &request); err != nil {
		return nil, err
	}
	q := queryOf(r)
	thorough := q.choice("count", "all") != ""
	purges, err := request.Records(b.NormalizedURIs)
	q.fail(err)
	if q.err != nil {
		return nil, q.err
	}
	result := PurgeResult{Soft: request.Soft}
	if thorough || quickCounts.Allow() {
		c := newCensus(&request, purges, b, thorough)
		result.Exact = c.take(b.Stores())
		result.Matched, result.Unmatched = c.matched, c.unmatched()
	}
	result.Result, err = b.Purge(request)
	return result, err
}

// census counts the entries that a purge is about to match.
type census struct {
	purges   []store.Purge
	all      matcher
	items    []item // those that have matched nothing so far
	live     scopes
	matched  int
	looks    int // that are left, or less than 0 for as many as there is time for
	deadline time.Time
}

type item struct {
	text string
	matcher
}

// matcher is a purge log of its own, so that it matches exactly as the store's will.
type matcher struct{ log *purgelog.Log }

func matcherOf(purges []store.Purge) matcher {
	m := matcher{purgelog.New(0)}
	_ = m.log.Append(purges) // it has no journal
	return m
}

func (m matcher) matches(e *store.Entry) bool {
	purged, softAt := m.log.Since(0, &e.Key, e.Tags)
	return purged || !softAt.IsZero()
}

func newCensus(request *purge.Request, purges []store.Purge, b Backend, thorough bool) *census {
	c := &census{purges: purges, all: matcherOf(purges), live: scopesOf(b.Blocks()), looks: quickLooks, deadline: time.Now().Add(countPatience)}
	if thorough {
		c.looks = -1
	}
	if parts := split(request); len(parts) <= maxItemized {
		for _, p := range parts {
			purges, _ := p.request.Records(b.NormalizedURIs) // the whole has been checked
			c.items = append(c.items, item{p.text, matcherOf(purges)})
		}
	}
	return c
}

// part is one item of a request, as a request of its own.
type part struct {
	kind, text string
	request    purge.Request
}

func split(r *purge.Request) (parts []part) {
	add := func(kind string, texts []string, alone func([]string) purge.Request) {
		for i, text := range texts {
			parts = append(parts, part{kind, text, alone(texts[i : i+1])})
		}
	}
	add("url", r.URLs, func(one []string) purge.Request { return purge.Request{URLs: one} })
	add("prefix", r.Prefixes, func(one []string) purge.Request { return purge.Request{Prefixes: one} })
	add("tag", r.Tags, func(one []string) purge.Request { return purge.Request{Tags: one} })
	add("group", r.Groups, func(one []string) purge.Request { return purge.Request{Groups: one} })
	add("host", r.Hosts, func(one []string) purge.Request { return purge.Request{Hosts: one} })
	add("pattern", r.Regexps, func(one []string) purge.Request { return purge.Request{Regexps: one} })
	return parts
}

// take reports whether it has seen every entry that could match.
func (c *census) take(stores []Store) (exact bool) {
	if !slices.ContainsFunc(c.purges, func(p store.Purge) bool { return p.Match != store.MatchURI || p.Host == "" || store.IsAlias(p.Value) }) {
		return c.takeURLs(stores)
	}
	exact = true
	for i, s := range stores {
		ended := s.Memory.Each(func(e *store.Entry) bool {
			c.count(e)
			return c.spend(1)
		})
		exact = exact && ended && s.Redis == nil
		if s.Disk != nil && !sharesDisk(stores, i) {
			_, more, err := s.Disk.Walk(0, func(e *store.Entry) bool {
				if e != nil && !inMemory(stores, e) {
					c.count(e)
				}
				return c.spend(lookOnDisk)
			})
			exact = exact && !more && err == nil
		}
	}
	return exact
}

// takeURLs looks whole URLs up, which needs no walk.
func (c *census) takeURLs(stores []Store) (exact bool) {
	exact = true
	seen := map[uint64]bool{}
	for _, p := range c.purges {
		for _, s := range stores {
			held, note := s.entries(p.Host, p.Value, c.looks < 0)
			for _, e := range held {
				if !seen[e.ID] && e.Kind != store.HitForMiss {
					seen[e.ID] = true
					c.count(e.Entry)
				}
			}
			exact = exact && note == "" && (s.Redis == nil && s.Disk == nil || c.looks < 0)
		}
		if !c.spend(1) {
			return false
		}
	}
	return exact
}

// spend reports whether the count may go on.
func (c *census) spend(looks int) bool {
	if c.looks >= 0 {
		c.looks = max(0, c.looks-looks)
	}
	return c.looks != 0 && time.Now().Before(c.deadline)
}

func (c *census) count(e *store.Entry) {
	if c.live.has(e) && c.all.matches(e) {
		c.matched++
		c.items = slices.DeleteFunc(c.items, func(i item) bool { return i.matches(e) })
	}
}

func (c *census) unmatched() (texts []string) {
	for _, i := range c.items {
		texts = append(texts, i.text)
	}
	return texts
}

// DescribePurge puts a purge in a few words, such as "tag post-42 and 2 more (soft)".
func DescribePurge(r *purge.Request) string {
	text := "everything"
	if parts := split(r); !r.All && len(parts) > 0 {
		text = parts[0].kind + " " + Readable(strings.ToValidUTF8(hideSecrets(withoutLogin(parts[0].text)), "?"))
		if len(parts) > 1 {
			text += fmt.Sprintf(" and %d more", len(parts)-1)
		}
	}
	if r.Host != "" {
		text += " of " + r.Host
	}
	if r.Soft {
		text += " (soft)"
	}
	return text
}

func withoutLogin(text string) string {
	if u, err := purge.ParseURL(text); err == nil && u.User != nil {
		u.User = nil
		return u.String()
	}
	return text
}
