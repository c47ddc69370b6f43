package names

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func FuzzAgreesWithARegexp(f *testing.F) {
	for _, seed := range [][2]string{{"_ga_*", "_ga_1"}, {"*__uid", "9__uid"}, {"a*b*a", "aba"}, {"ab*ba", "aba"}, {"*", ""}, {"", ""}, {"a", "b"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if !utf8.ValidString(pattern) || !utf8.ValidString(name) {
			t.Skip()
		}
		expression := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`) + `$`)
		assert.Equal(t, expression.MatchString(name), NewSet(pattern).Has(name))
	})
}
