package store

import (
	"context"
	"encoding/binary"
	"flag"
	"hash/crc32"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

var writeGolden = flag.Bool("write-golden", false, "write the golden files of a new format version")

var goldenMeta = Meta{
	ID: 0x0102030405060708, Position: Position{Epoch: 77, Seq: 5}, Status: 203, Compressible: true,
	Header: DiffHeader(http.Header{"Server": {"Caddy"}}, http.Header{"Etag": {`"1"`}, "Link": {"a", "b"}}),
	Vary:   "Accept", Variant: Variant{1, 2, 3}, VariantLabel: "Accept absent", Tags: "a b", Replay: `{"vars":{"log_skip":true}}`,
	RefreshAhead: time.Second, Keep: time.Hour, Inactive: 2 * time.Hour,
	Freshness: rules.Freshness{
		Remaining: time.Minute, Age: 3 * time.Second, WhileRevalidate: 4 * time.Second, IfError: 5 * time.Second,
		Source: rules.SharedMaxAge, SharedMaxAge: true, MustRevalidate: true,
	},
}

func encode(e *Entry) []byte {
	value, _ := Encode(context.Background(), e) // a body in memory cannot fail
	return value
}

func decodeAlone(value []byte) (*Entry, error) { return Decode(value, Meta{}, nil) }

func TestSurrogateFieldsTravelInTheHeaderText(t *testing.T) {
	want := goldenMeta
	want.Asset, want.SurrogateHeader = true, Header("").With("Surrogate-Control", "max-age=5").With("Xkey", "a")
	value := encode(NewEntry(want, coding.Identity, nil))
	assert.Contains(t, string(value), string(want.Header+want.SurrogateHeader))
	e, err := decodeAlone(value)
	require.NoError(t, err)
	assert.Equal(t, want, e.Meta)
}

func TestDecodingBorrowsTheBody(t *testing.T) {
	meta, account := goldenMeta, NewAccount(0, func() {})
	meta.Length = 1 << 20
	value := encode(NewEntry(meta, coding.Identity, make([]byte, meta.Length)))
	require.True(t, account.Borrow(minReaderLimit))
	_, err := Decode(value, Meta{}, account)
	require.ErrorIs(t, err, ErrNoRoom)
	account.Return(minReaderLimit)
	_, err = Decode(value, Meta{}, account)
	require.NoError(t, err)
	assert.Zero(t, account.Outside())
}

// The golden files are what released versions have stored. They never change.
func TestFormatVersion1(t *testing.T) {
	for name, body := range map[string]string{"plain": "short", "packed": strings.Repeat("long ", 200)} {
		path, want := "testdata/v1-"+name+".bin", goldenMeta
		want.Length = int64(len(body))
		encoded := encode(NewEntry(want, coding.Identity, []byte(body)))
		if *writeGolden {
			require.NoError(t, os.WriteFile(path, encoded, 0o644))
		}
		golden, err := os.ReadFile(path)
		require.NoError(t, err)
		e, err := decodeAlone(golden)
		require.NoError(t, err)
		got, _ := e.Bytes(coding.Identity)
		assert.Equal(t, want, e.Meta)
		assert.Equal(t, body, string(got))
		if name == "plain" { // a compressor may change its output
			assert.Equal(t, golden, encoded)
		}
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	value := encode(NewEntry(goldenMeta, coding.Identity, []byte("body")))
	for i := range value {
		damaged := slices.Clone(value)
		damaged[i] ^= 0x10
		_, err := decodeAlone(damaged)
		require.Error(t, err, "byte %d", i)
		_, err = decodeAlone(value[:i])
		require.Error(t, err, "cut at %d", i)
	}
}

// The fuzzer's values get a good checksum, or none would be parsed.
func FuzzDecode(f *testing.F) {
	value := encode(NewEntry(goldenMeta, coding.Identity, []byte("body")))
	f.Add(value[:len(value)-crc32.Size])
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := decodeAlone(binary.BigEndian.AppendUint32(slices.Clone(data), crc32.Checksum(data, castagnoli)))
		if err != nil {
			return
		}
		e.Header.Apply(http.Header{})
		again, err := decodeAlone(encode(e))
		if held, body := e.Compact(); err == nil {
			assert.Equal(t, e.Meta, again.Meta)
		} else {
			assert.True(t, held == coding.Identity && body.Size() != e.Length, "only a wrong length fails to come back")
		}
	})
}
