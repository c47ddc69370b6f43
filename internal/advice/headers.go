package advice

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
)

// A header churns if at least churning of its last window misses each had a
// value that none of the others had.
const (
	window   = 32
	churning = 30
	// maxChurning bounds the names that are reported, and so the log lines.
	maxChurning = 8
)

// Headers notices a keyed request header that differs in nearly every request,
// such as a request id that Breakwater does not know. It ends all hits.
type Headers struct {
	mu       sync.Mutex
	recent   map[string]*values
	churning []string
}

type values struct {
	hashes [window]uint32
	count  int
}

var valueSeed = maphash.MakeSeed()

// Miss records a header of a request that missed. It returns true, once, when
// the header is found to churn.
func (h *Headers) Miss(name, value string) (found bool) {
	if len(name) > maxNameLength || !h.mu.TryLock() { // a sample will do
		return false
	}
	defer h.mu.Unlock()
	if len(h.churning) == maxChurning || slices.Contains(h.churning, name) {
		return false
	}
	v := h.recent[name]
	if v == nil {
		h.makeRoom()
		v = &values{}
		h.recent[strings.Clone(name)] = v
	}
	v.hashes[v.count%window] = uint32(maphash.String(valueSeed, value))
	v.count++
	if v.count%window != 0 {
		return false
	}
	slices.Sort(v.hashes[:])
	if len(slices.Compact(v.hashes[:])) < churning {
		return false
	}
	h.churning = append(h.churning, strings.Clone(name))
	return true
}

// makeRoom starts afresh when invented names have filled the table.
func (h *Headers) makeRoom() {
	if h.recent == nil || len(h.recent) >= maxNames {
		h.recent = map[string]*values{}
	}
}

// Churning returns the headers that have been found to churn.
func (h *Headers) Churning() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.churning)
}

// MayIgnore reports whether it is safe to suggest ignoring a header. One that
// names a user or a tenant differs in every request for a good reason.
func MayIgnore(name string) bool { return isPlainName(name) && !identityWords.MatchString(name) }
