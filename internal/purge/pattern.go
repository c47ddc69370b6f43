package purge

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"

	"github.com/breakwater-cache/breakwater/internal/rules"
)

// The limits on regular expressions, each of which is tried on every entry.
const (
	MaxPatterns      = 100 // in one request
	MaxPatternLength = 1 << 10
	maxPatternSteps  = 2000 // once compiled; a{1000} is short, but not cheap
)

// checkPattern checks a regular expression for URLs.
func checkPattern(text string) error {
	if text == "" {
		return fmt.Errorf("a pattern is empty; write one such as %s", `\.css$`)
	} else if len(text) > MaxPatternLength {
		return fmt.Errorf("a pattern of %d bytes is too long; the limit is %d", len(text), MaxPatternLength)
	}
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return fmt.Errorf("the pattern %q is not RE2: %w", text, err)
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternSteps {
		return fmt.Errorf("the pattern %q compiles to over %d instructions; use smaller counts in {}", text, maxPatternSteps)
	}
	return nil
}

// tagBoundary is how clients say that a tag begins or ends: (^|,), ($|\,) or (,.+)?$ and the like.
var tagBoundary = regexp.MustCompile(`\((\?:)?([$^]\|(\\?[, ]|\\s)|(\\?[, ]|\\s)\|[$^])\)|\(,\.\+\)\?\$`)

// patternTags returns the tags in a regular expression that only lists some.
// all is set if it matches any.
func patternTags(pattern string) (tags []string, all bool, err error) {
	list := tagBoundary.ReplaceAllString(pattern, "")
	for _, item := range splitUnescaped(list, func(c rune) bool { return c == '|' || rules.IsTagSeparator(c) }) {
		item = strings.TrimLeft(item, "(")
		for strings.HasSuffix(item, ")") && !strings.HasSuffix(item, `\)`) {
			item = item[:len(item)-1]
		}
		text, plain := literal(item)
		if item == ".*" {
			all = true
		} else if !plain {
			return nil, false, fmt.Errorf("the tag pattern %q is not supported; send literal tags separated by |, or .* for all", item)
		}
		tags = append(tags, strings.FieldsFunc(text, rules.IsTagSeparator)...)
	}
	return tags, all, nil
}

// splitUnescaped splits a regular expression at the separators that have no backslash.
func splitUnescaped(pattern string, isSeparator func(rune) bool) (items []string) {
	start, escaped := 0, false
	for i, c := range pattern {
		if !escaped && isSeparator(c) {
			items, start = append(items, pattern[start:i]), i+1
		}
		escaped = !escaped && c == '\\'
	}
	return append(items, pattern[start:])
}

// literal returns the text that a regular expression stands for, if it is just
// text. A dot counts as itself: clients do not escape those in names.
func literal(pattern string) (string, bool) {
	var text strings.Builder
	escaped := false
	for _, c := range pattern {
		switch {
		case escaped && (unicode.IsLetter(c) || unicode.IsDigit(c)):
			return "", false
		case escaped || !strings.ContainsRune(`\^$*+?()[]{}|`, c):
			text.WriteRune(c)
			escaped = false
		case c == '\\':
			escaped = true
		default:
			return "", false
		}
	}
	return text.String(), !escaped
}
