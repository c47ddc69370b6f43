package memory

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

// hit reads an entry and counts that, as a request does.
func hit(t *testing.T, s tested, uri, value string) *store.Entry {
	e, _ := s.Get(t.Context(), storetest.Key(uri), storetest.Selecting(value))
	require.NotNil(t, e)
	e.Hits.Add(1)
	return e
}

func TestEntryWithATinyBodyTakesUnder700Bytes(t *testing.T) {
	const entries = 20_000
	before, s := liveHeap(), open(t, 1e9)
	for i := range entries {
		uri := fmt.Sprint("/posts/", i)
		require.NoError(t, s.Put(s.page(uri, strings.Repeat("x", 100))))
		hit(t, s, uri, "")
	}
	s.pages.CleanUp()
	assert.Less(t, (liveHeap()-before)/entries, int64(700))
}

func TestTinyEntryGrowsWithItsHitsOnceItIsPopular(t *testing.T) {
	s := open(t, 1e7)
	require.NoError(t, s.Put(s.page("/", "page")))
	small := s.Footprint()
	require.Equal(t, "page", storetest.Read(t, s, "/", ""), "a read is not yet a hit")
	for i := range uint64(growAfter + 2) {
		require.Equal(t, i+1, hit(t, s, "/", "").Hits.Load())
	}
	assert.Same(t, hit(t, s, "/", ""), hit(t, s, "/", ""))
	assert.Greater(t, s.Footprint(), small)
}

func TestTinyEntryKeepsItsSoftPurgeAndItsFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, 1e7)
		for _, uri := range []string{"/purged", "/expired"} {
			require.NoError(t, s.Put(s.page(uri, "page")))
		}
		require.NoError(t, s.Purge([]store.Purge{{Match: store.MatchPrefix, Value: "/purged", Soft: true}}))
		s.sweep()
		time.Sleep(time.Second)
		assert.Equal(t, "stale page", storetest.Read(t, s, "/purged", ""))
		time.Sleep(time.Hour)
		hit(t, s, "/expired", "").NoteFailure(0)
		assert.NotNil(t, hit(t, s, "/expired", "").Failure())
	})
}
