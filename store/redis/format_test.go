package redis

import (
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
	"github.com/breakwater-cache/breakwater/store"
)

var writeGolden = flag.Bool("write-golden", false, "write the golden files of a new format version")

var goldenMeta = store.Meta{
	ID: 0x0102030405060708, Position: store.Position{Epoch: 77, Seq: 5}, Status: 203, Compressible: true,
	Header: store.DiffHeader(http.Header{"Server": {"Caddy"}}, http.Header{"Etag": {`"1"`}, "Link": {"a", "b"}}),
	Vary:   "Accept", Variant: store.Variant{1, 2, 3}, VariantLabel: "Accept absent", Tags: "a b", Sequel: `{"vars":{"log_skip":true}}`,
	Lead: time.Second, Keep: time.Hour, Inactive: 2 * time.Hour,
	Freshness: rules.Freshness{
		Remaining: time.Minute, Age: 3 * time.Second, WhileRevalidate: 4 * time.Second, IfError: 5 * time.Second,
		Source: rules.SharedMaxAge, SharedMaxAge: true, MustRevalidate: true,
	},
}

// The golden files are what released versions have stored. They never change.
func TestFormatVersion1(t *testing.T) {
	for name, body := range map[string]string{"plain": "short", "packed": strings.Repeat("long ", 200)} {
		path, want := "testdata/v1-"+name+".bin", goldenMeta
		want.Length = int64(len(body))
		encoded := encode(store.NewEntry(want, coding.Identity, []byte(body)))
		if *writeGolden {
			require.NoError(t, os.WriteFile(path, encoded, 0o644))
		}
		golden, err := os.ReadFile(path)
		require.NoError(t, err)
		e, err := decode(golden, store.Meta{})
		require.NoError(t, err)
		got, _ := e.Body(coding.Identity)
		assert.Equal(t, want, e.Meta)
		assert.Equal(t, body, string(got))
		if name == "plain" { // a compressor may change its output
			assert.Equal(t, golden, encoded)
		}
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	value := encode(store.NewEntry(goldenMeta, coding.Identity, []byte("body")))
	for i := range value {
		damaged := slices.Clone(value)
		damaged[i] ^= 0x10
		_, err := decode(damaged, store.Meta{})
		require.Error(t, err, "byte %d", i)
		_, err = decode(value[:i], store.Meta{})
		require.Error(t, err, "cut at %d", i)
	}
}

// The fuzzer's values get a good checksum, or none would be parsed.
func FuzzDecode(f *testing.F) {
	value := encode(store.NewEntry(goldenMeta, coding.Identity, []byte("body")))
	f.Add(value[:len(value)-crc32.Size])
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := decode(binary.BigEndian.AppendUint32(slices.Clone(data), crc32.Checksum(data, castagnoli)), store.Meta{})
		if err != nil {
			return
		}
		e.Header.Apply(http.Header{})
		again, err := decode(encode(e), store.Meta{})
		if held, body := e.Held(); err == nil {
			assert.Equal(t, e.Meta, again.Meta)
		} else {
			assert.True(t, held == coding.Identity && int64(len(body)) > e.Length, "only a wrong length fails to come back")
		}
	})
}
