// Package names matches cookie, header and parameter names against lists in
// which * stands for any run of characters.
package names

import (
	"math"
	"math/bits"
	"slices"
	"strings"
)

// Set is a list of name patterns. The zero Set matches nothing.
type Set struct {
	exact    [][]string // by bucket; its length is a power of two
	patterns [][]string // each split at its stars
	initials uint64     // a bit for each first byte that a match can have, modulo 64
}

// NewSet compiles patterns.
func NewSet(patterns ...string) Set {
	s := Set{exact: make([][]string, 1<<bits.Len(uint(2*len(patterns))))}
	for _, p := range patterns {
		if strings.Contains(p, "*") {
			s.patterns = append(s.patterns, strings.Split(p, "*"))
		} else {
			s.exact[s.bucket(p)] = append(s.exact[s.bucket(p)], p)
		}
		s.initials |= initial(p)
		if strings.HasPrefix(p, "*") {
			s.initials = math.MaxUint64
		}
	}
	return s
}

// Empty reports whether the set has no patterns.
func (s Set) Empty() bool { return s.initials == 0 }

// Lists reports whether name is in the set as it is, and not only by a star.
func (s Set) Lists(name string) bool {
	return s.initials&initial(name) != 0 && slices.Contains(s.exact[s.bucket(name)], name)
}

// bucket hashes only three bytes and the length. Every header of every request is
// looked up, and hashing the whole name is a good part of a hit.
func (s Set) bucket(name string) int {
	n := len(name)
	if n == 0 {
		return 0
	}
	return (n*67 + int(name[0])*29 + int(name[n/2])*7 + int(name[n-1])) & (len(s.exact) - 1)
}

// Has reports whether any pattern matches the whole of name.
func (s Set) Has(name string) bool {
	if s.initials&initial(name) == 0 {
		return false
	}
	if s.Lists(name) {
		return true
	}
	for _, parts := range s.patterns {
		if matches(parts, name) {
			return true
		}
	}
	return false
}

func initial(name string) uint64 {
	if name == "" {
		return 1
	}
	return 1 << (name[0] % 64)
}

func matches(parts []string, name string) bool {
	rest, ok := strings.CutPrefix(name, parts[0])
	for i := 1; ok && i < len(parts)-1; i++ {
		_, rest, ok = strings.Cut(rest, parts[i])
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}
