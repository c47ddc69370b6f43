// Package names matches cookie, header and parameter names against lists in
// which * stands for any run of characters.
package names

import (
	"math"
	"strings"
)

// Set is a list of name patterns. The zero Set matches nothing.
type Set struct {
	exact    map[string]struct{}
	patterns [][]string // each split at its stars
	initials uint64     // a bit for each first byte that a match can have, modulo 64
}

// NewSet compiles patterns.
func NewSet(patterns ...string) Set {
	s := Set{exact: map[string]struct{}{}}
	for _, p := range patterns {
		if strings.Contains(p, "*") {
			s.patterns = append(s.patterns, strings.Split(p, "*"))
		} else {
			s.exact[p] = struct{}{}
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
	if s.initials&initial(name) == 0 {
		return false
	}
	_, listed := s.exact[name]
	return listed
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
