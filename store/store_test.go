package store

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

func FuzzHeaderChangesReplay(f *testing.F) {
	f.Add("a", "b", "c")
	f.Add("a", "a", "line\n=Injected:1")
	f.Fuzz(func(t *testing.T, old, first, second string) {
		before := http.Header{"A": {old}, "B": {old}, "Gone": {old}, "Same": {old}}
		after := http.Header{"A": {first, second}, "B": {old, second}, "New": {first}, "Same": {old}, "Suppressed": nil}
		replayed := before.Clone()
		DiffHeader(before, after).Apply(replayed)
		for _, header := range []http.Header{after, replayed} {
			for _, values := range header {
				for i := range values {
					values[i] = strings.ReplaceAll(values[i], "\n", " ") // as net/http sends it
				}
			}
		}
		assert.Equal(t, after, replayed)
		Header(second).Apply(http.Header{})
	})
}

func TestRecodedBodyIsKeptOnlyOnRequest(t *testing.T) {
	e := NewEntry(Meta{Length: 4}, coding.Identity, []byte("text"))
	for _, keep := range []bool{false, true} {
		assert.Equal(t, keep, e.AskedBefore(coding.Gzip))
		_, err := e.Recode(t.Context(), coding.Gzip, keep)
		_, held := e.Bytes(coding.Gzip)
		assert.Equal(t, keep, held, err)
	}
}

func TestAllocatedIsWhatTheRuntimeGives(t *testing.T) {
	for size := 1; size < 200_000; size += 1 + size/50 {
		assert.Equal(t, cap(slices.Grow([]byte(nil), size)), allocated(size), "%d bytes", size)
	}
}

func TestEntryKeepsNoneOfItsCallersMemory(t *testing.T) {
	body := []byte("body")
	e := NewEntry(Meta{Key: Key{ID: "id", Host: "host", URI: "/uri"}, Tags: "a b", Header: "+A:b\n"}, coding.Identity, body)
	clear(body)
	held, _ := e.Bytes(coding.Identity)
	assert.Equal(t, []string{"id", "host", "/uri", "a b", "b", "body"}, []string{e.Key.ID, e.Key.Host, e.Key.URI, e.Tags, e.Header.Get("A"), string(held)})
	assert.Equal(t, len(held), cap(held), "appending to the body cannot reach anything else")
}
