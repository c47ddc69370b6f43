package keys

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

const (
	// pathsSize is the bytes that Paths may take.
	pathsSize = 8 << 20
	// pathOverhead estimates the memory of a note without its rule.
	pathOverhead = 100
)

// Paths remembers what each path last said in No-Vary-Search. It only suggests where
// to look: whether an entry fits a request follows from the entry's own header.
type Paths struct {
	notes atomic.Pointer[otter.Cache[uint64, *rules.NoVarySearch]] // nil until an origin has said anything
}

var pathSeed = maphash.MakeSeed()

func pathHash(host, path, query string) uint64 {
	return maphash.Comparable(pathSeed, [...]string{host, path, query})
}

// Empty reports whether no origin has given a rule yet.
func (p *Paths) Empty() bool { return p.notes.Load() == nil }

// Rule returns a path's rule, or nil.
func (p *Paths) Rule(host, path string) *rules.NoVarySearch {
	notes := p.notes.Load()
	if notes == nil {
		return nil
	}
	rule, _ := notes.GetIfPresent(pathHash(host, path, ""))
	return rule
}

// Learn takes note of the field of a path's page, and returns the rule in it, or nil.
func (p *Paths) Learn(host, path, field string) *rules.NoVarySearch {
	known := p.Rule(host, path)
	if known != nil && known.Text == field {
		return known
	}
	rule := rules.ParseNoVarySearch(field)
	if rule != nil {
		p.open().Set(pathHash(host, path, ""), rule)
	} else if known != nil {
		p.open().Invalidate(pathHash(host, path, ""))
	}
	return rule
}

// Exempt notes that the response for one query did not follow its path's rule.
func (p *Paths) Exempt(host, path, query string) { p.open().Set(pathHash(host, path, query), nil) }

// Exempted reports whether there is such a note.
func (p *Paths) Exempted(host, path, query string) bool {
	_, found := p.open().GetIfPresent(pathHash(host, path, query))
	return found
}

func (p *Paths) open() *otter.Cache[uint64, *rules.NoVarySearch] {
	if p.notes.Load() == nil {
		p.notes.CompareAndSwap(nil, otter.Must(&otter.Options[uint64, *rules.NoVarySearch]{
			MaximumWeight: pathsSize,
			Weigher: func(_ uint64, rule *rules.NoVarySearch) uint32 {
				if rule == nil {
					return pathOverhead
				}
				return uint32(2*pathOverhead + 6*len(rule.Text)) // each name costs more than its text
			},
		}))
	}
	return p.notes.Load()
}
