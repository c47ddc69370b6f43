package coding

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRoundTripWithinALimit(t *testing.T) {
	plain := bytes.Repeat([]byte("text "), 10_000)
	for c := Gzip; c < Count; c++ {
		coded := Encode(c, plain)
		assert.Less(t, len(coded), 1000, c)
		decoded, err := Decode(c, coded, int64(len(plain)))
		require.NoError(t, err)
		assert.Equal(t, plain, decoded)
		_, err = Decode(c, coded, int64(len(plain))-1)
		require.ErrorIs(t, err, ErrTooLarge)
		_, err = Decode(c, coded[:len(coded)-1], 1<<20)
		assert.Error(t, err, "%v cut short", c)
	}
}

func FuzzAccept(f *testing.F) {
	f.Add("gzip;q=0.5, br ; q=0, *;q=NaN, IDENTITY;q=1e9")
	f.Fuzz(func(t *testing.T, field string) {
		accept := ParseAccept([]string{field, "br;q=0"})
		chosen := accept.Choose([]Coding{Brotli, Gzip}, Identity)
		assert.True(t, chosen == Identity || chosen == Gzip && accept[Gzip] > 0, chosen)
	})
}
