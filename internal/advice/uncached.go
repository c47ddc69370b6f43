package advice

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

const (
	// When there are maxRows, the cheaper half is forgotten.
	maxRows      = 4096
	maxURILength = 1 << 10
	maxMethod    = 16
	maxHost      = 253
	// A request costs the origin at least leastCost, however quickly it is answered.
	leastCost    = 10 * time.Millisecond
	costHalfLife = 10 * time.Minute
	// Pages that are stored are a finding only once this many queries, or variants, were fetched.
	many = 20
)

// Page is what a request asked for. Host and URI are as in a store.Key.
type Page struct {
	Method, Host, URI    string
	Secure, Credentialed bool
}

// Row is what one URL has cost the origin for one cause. URLs that differ only in
// the values of their parameters share a row.
type Row struct {
	Page        // the latest
	Cause       // the latest, with the names of the earlier ones
	ManyQueries bool
	Requests    uint64
	Time        time.Duration
	Last        time.Time

	score    float64  // the cost in seconds as of Last, with older requests counting less
	variants []uint32 // the first that were fetched, up to many
}

type rowKey struct {
	method, host, path, parameters string
	// reason is None if it lies in the response, so that the latest one replaces it.
	reason                outcome.Reason
	kind                  Kind
	session, credentialed bool
}

// Uncached finds the requests that cost the origin most, in bounded memory.
type Uncached struct {
	mu   sync.Mutex
	rows map[rowKey]*Row
}

func (p Page) bounded() Page {
	p.Method, p.Host, p.URI = p.Method[:min(len(p.Method), maxMethod)], p.Host[:min(len(p.Host), maxHost)], p.URI[:min(len(p.URI), maxURILength)]
	return p
}

func keyOf(p Page, c *Cause) rowKey {
	path, _, _ := strings.Cut(p.URI, "?")
	key := rowKey{method: p.Method, host: p.Host, path: path, parameters: strings.Join(p.parameters(), "&"), kind: c.Kind, credentialed: p.Credentialed}
	if c.Kind == Revalidated { // it lies in the response too
		key.kind = NotStored
	}
	if OfRequest(c.Reason) {
		key.reason, key.session = c.Reason, c.Session
	}
	return key
}

// parameters returns the names in the page's query, sorted.
func (p Page) parameters() (names []string) {
	_, query, _ := strings.Cut(p.URI, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if name, _, hasValue := strings.Cut(pair, "="); hasValue {
			names = append(names, name)
		} else if pair != "" {
			names = append(names, "") // such as ?1699999999
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Add records a request that the origin took some time to answer.
func (u *Uncached) Add(page Page, cause Cause, took time.Duration, now time.Time) {
	page = page.bounded()
	key := keyOf(page, &cause)
	u.mu.Lock()
	defer u.mu.Unlock()
	row := u.rows[key]
	if row == nil {
		u.makeRoom(now)
		// The texts may be parts of a much longer request.
		row = &Row{Page: page, Last: now}
		row.Method, row.Host, row.URI = strings.Clone(page.Method), strings.Clone(page.Host), strings.Clone(page.URI)
		u.rows[keyOf(row.Page, &cause)] = row
	} else if row.URI != page.URI {
		if cause.Kind == QueryDiffers {
			cause.Parameters = differing(row.URI, page.URI)
		}
		row.URI, row.ManyQueries = strings.Clone(page.URI), true
	} else if cause.Kind == QueryDiffers {
		return
	}
	if cause.Kind == VaryDiffers && len(row.variants) < many && !slices.Contains(row.variants, cause.variant) {
		row.variants = append(row.variants, cause.variant)
	}
	row.Cause, row.Secure = row.merged(cause), page.Secure
	row.score = row.scoreAt(now) + max(took, leastCost).Seconds()
	row.Requests, row.Time, row.Last = row.Requests+1, row.Time+took, now
}

// differing returns the parameters that have other values in one URI than in another.
func differing(old, uri string) (names []string) {
	_, oldQuery, _ := strings.Cut(old, "?")
	_, query, _ := strings.Cut(uri, "?")
	oldPairs := strings.Split(oldQuery, "&")
	slices.Sort(oldPairs)
	for pair := range strings.SplitSeq(query, "&") {
		name, _, hasValue := strings.Cut(pair, "=")
		if _, same := slices.BinarySearch(oldPairs, pair); hasValue && !same && name != "" && isPlainName(name) {
			names = append(names, name)
		}
	}
	return names
}

// merged returns a new cause with the row's names too. It changes no list that a
// copy of the row may have.
func (r *Row) merged(c Cause) Cause {
	var old Cause
	if r.Reason == c.Reason {
		old = r.Cause
	}
	c.Cut, c.Session = c.Cut || old.Cut, c.Session || old.Session
	join := func(names, more []string) []string {
		for _, name := range more {
			if !slices.Contains(names, name) {
				names = c.withName(slices.Clip(names), strings.Clone(name))
			}
		}
		return names
	}
	c.Cookies, c.Headers, c.Parameters = join(old.Cookies, c.Cookies), join(old.Headers, c.Headers), join(old.Parameters, c.Parameters)
	return c
}

// isFinding is false while a page that is stored has been fetched in only a few forms.
func (r *Row) isFinding() bool {
	return (r.Kind != QueryDiffers || r.Requests >= many) && (r.Kind != VaryDiffers || len(r.variants) >= many)
}

func (r *Row) scoreAt(now time.Time) float64 {
	return r.score * math.Exp2(-float64(now.Sub(r.Last))/float64(costHalfLife))
}

func (u *Uncached) makeRoom(now time.Time) {
	if u.rows == nil {
		u.rows = map[rowKey]*Row{}
	}
	if len(u.rows) < maxRows {
		return
	}
	scores := make([]float64, 0, maxRows)
	for _, row := range u.rows {
		scores = append(scores, row.scoreAt(now))
	}
	slices.Sort(scores)
	maps.DeleteFunc(u.rows, func(_ rowKey, row *Row) bool { return row.scoreAt(now) <= scores[maxRows/2] })
}

// Stored forgets why a page's responses were not stored, now that one has been.
func (u *Uncached) Stored(page Page) {
	page = page.bounded()
	key := keyOf(page, &Cause{})
	u.mu.Lock()
	defer u.mu.Unlock()
	if row := u.rows[key]; row != nil && row.URI == page.URI {
		delete(u.rows, key)
	}
}

// Clear forgets everything.
func (u *Uncached) Clear() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.rows = nil
}

// Costliest returns the rows of a host, or of all if that is "", the costliest first.
func (u *Uncached) Costliest(host string, now time.Time) []Row {
	return u.pick(now, func(key *rowKey) bool { return host == "" || key.host == host })
}

// Of returns the rows that a GET of a URL would fall under, the costliest first.
func (u *Uncached) Of(host, uri string, now time.Time) []Row {
	wanted := keyOf(Page{Method: http.MethodGet, Host: host, URI: uri}.bounded(), &Cause{})
	return u.pick(now, func(key *rowKey) bool {
		return key.path == wanted.path && key.host == wanted.host && key.parameters == wanted.parameters && key.method == wanted.method
	})
}

func (u *Uncached) pick(now time.Time, wanted func(*rowKey) bool) (rows []Row) {
	u.mu.Lock()
	for key, row := range u.rows {
		if wanted(&key) && row.isFinding() {
			rows = append(rows, *row)
		}
	}
	u.mu.Unlock()
	for i := range rows {
		rows[i].score = rows[i].scoreAt(now)
	}
	slices.SortFunc(rows, func(a, b Row) int { return cmp.Compare(b.score, a.score) })
	return rows
}
