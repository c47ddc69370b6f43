package rules

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNoVarySearchThatSaysNothingOrIsInvalid(t *testing.T) {
	for _, field := range []string{
		"", "params=()", "params=?0", "key-order=?0", "other", `key-order="yes", params=("a")`, `params="a"`, "params=(a)", `params=("%")`,
		`params=("a"), except=("b")`, `params=?0, except=("b")`, "except", `except="a"`, `params=("a"`,
	} {
		assert.Nil(t, ParseNoVarySearch(field), field)
	}
}
