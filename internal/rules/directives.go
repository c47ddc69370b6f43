// Package rules holds the rules of HTTP caching (RFC 9111, 5861 and 9213) as
// pure functions: no I/O and no clock.
package rules

import (
	"iter"
	"net/http"
	"net/textproto"
	"strings"
	"time"

	"github.com/dunglas/httpsfv"
)

// maxDelta is the value that RFC 9111 section 1.2.2 gives to any larger one.
const maxDelta = 1 << 31

// Delta is a directive's number of seconds.
type Delta struct {
	Set   bool
	Value time.Duration
}

// lower keeps the most restrictive of repeated values.
func (d *Delta) lower(v time.Duration) {
	if !d.Set || v < d.Value {
		*d = Delta{true, v}
	}
}

// Directives is a parsed Cache-Control field, of a request or a response.
type Directives struct {
	Public, Private, NoStore, NoCache  bool
	MustRevalidate, MustUnderstand     bool
	NoTransform, OnlyIfCached          bool
	MaxAge, SharedMaxAge               Delta
	StaleWhileRevalidate, StaleIfError Delta
	MaxStale, MinFresh                 Delta
	NoCacheFields                      []string
}

// ParseCacheControl parses the lines of a Cache-Control field. Where the field
// is malformed it errs towards not reusing the response.
func ParseCacheControl(lines []string) Directives {
	var d Directives
	// Semicolons are a common slip, and "max-age=60; private" must stay private.
	for member := range members(lines, ",;") {
		name, value := splitDirective(member)
		d.set(name, value)
	}
	return d
}

// splitDirective returns the lower-case name and the unquoted argument. An
// argument that does not follow "=" directly comes back unparsable.
func splitDirective(member string) (name, value string) {
	end := strings.IndexAny(member, "= \t")
	if end < 0 {
		return strings.ToLower(member), ""
	}
	value = strings.TrimPrefix(member[end:], "=")
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	return strings.ToLower(member[:end]), value
}

func (d *Directives) set(name, value string) {
	switch name {
	case "public":
		d.Public = true
	case "private":
		d.Private = true
	case "no-store":
		d.NoStore = true
	case "no-cache":
		d.setNoCache(value)
	case "must-revalidate", "proxy-revalidate":
		d.MustRevalidate = true
	case "must-understand":
		d.MustUnderstand = true
	case "no-transform":
		d.NoTransform = true
	case "only-if-cached":
		d.OnlyIfCached = true
	}
	field := d.delta(name)
	if field == nil {
		return
	}
	seconds, valid := parseDelta(value)
	switch {
	case valid:
		field.lower(seconds)
	case name == "max-stale" && value == "":
		field.lower(maxDelta * time.Second)
	case name == "max-age" || name == "s-maxage":
		field.lower(0)
		d.MustRevalidate = true
	}
}

func (d *Directives) delta(name string) *Delta {
	switch name {
	case "max-age":
		return &d.MaxAge
	case "s-maxage":
		return &d.SharedMaxAge
	case "stale-while-revalidate":
		return &d.StaleWhileRevalidate
	case "stale-if-error":
		return &d.StaleIfError
	case "max-stale":
		return &d.MaxStale
	case "min-fresh":
		return &d.MinFresh
	}
	return nil
}

func (d *Directives) setNoCache(fields string) {
	if fields == "" || fields[0] == ' ' || fields[0] == '\t' {
		d.NoCache = true
		return
	}
	for name := range members([]string{fields}, ",") {
		d.NoCacheFields = append(d.NoCacheFields, http.CanonicalHeaderKey(name))
	}
}

// parseTargeted parses CDN-Cache-Control. RFC 9213 has a cache ignore the
// whole field when it is empty or malformed.
func parseTargeted(lines []string) (d Directives, valid bool) {
	if len(lines) == 0 {
		return d, false
	}
	dictionary, err := httpsfv.UnmarshalDictionary(lines)
	if err != nil || len(dictionary.Names()) == 0 {
		return d, false
	}
	for _, name := range dictionary.Names() {
		member, _ := dictionary.Get(name)
		item, _ := member.(httpsfv.Item)
		if field := d.delta(name); field != nil {
			seconds, isInteger := item.Value.(int64)
			if !isInteger || seconds < 0 {
				return Directives{}, false
			}
			field.lower(time.Duration(min(seconds, maxDelta)) * time.Second)
		} else if item.Value != false {
			d.set(name, "")
		}
	}
	return d, true
}

// SurrogateName is how Surrogate-Control addresses this cache.
const SurrogateName = "breakwater"

// parseSurrogateControl reads the directives that are not addressed to some
// other surrogate.
func parseSurrogateControl(lines []string) Directives {
	var d Directives
	for member := range members(lines, ",") {
		directive, target, targeted := strings.Cut(member, ";")
		if targeted && !strings.EqualFold(textproto.TrimString(target), SurrogateName) {
			continue
		}
		name, value := splitDirective(directive)
		lifetime, extension, extended := strings.Cut(value, "+")
		d.set(name, lifetime)
		if extended && name == "max-age" {
			d.set("stale-if-error", extension)
		}
	}
	return d
}

// parseDelta parses RFC 9111's delta-seconds: digits and nothing else.
func parseDelta(s string) (time.Duration, bool) {
	var n int64
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return 0, false
		}
		n = min(n*10+int64(s[i]-'0'), maxDelta)
	}
	return time.Duration(n) * time.Second, s != ""
}

// members yields the trimmed, non-empty members of a list field. Separators
// inside quotes do not count, unless the quote is never closed.
func members(lines []string, separators string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			start, quotesClose := 0, true
			for i := 0; i <= len(line); i++ {
				if i < len(line) && strings.IndexByte(separators, line[i]) < 0 {
					if line[i] == '"' && quotesClose {
						i, quotesClose = closingQuote(line, i)
					}
					continue
				}
				if member := textproto.TrimString(line[start:i]); member != "" && !yield(member) {
					return
				}
				start = i + 1
			}
		}
	}
}

func closingQuote(s string, open int) (int, bool) {
	for i := open + 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return i, true
		}
	}
	return open, false
}
