package rules

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Tags are stored with spaces between them, so each group must be exactly one.
func FuzzGroupsAreTags(f *testing.F) {
	f.Add(`"a b";x=1, "c,d", ""`)
	f.Add(`a, (b c), @1, %"d`)
	f.Fuzz(func(t *testing.T, line string) {
		for _, tag := range Groups(http.Header{GroupsField: {line}}, GroupsField) {
			assert.Equal(t, []string{tag}, strings.FieldsFunc(tag, IsTagSeparator))
		}
	})
}
