package memory

import (
	"context"
	"fmt"
	"hash/maphash"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

// tested gives a store the methods that these tests and storetest.Read call.
type tested struct{ *Store }

func (s tested) Put(e *store.Entry) error { return s.Store.Put(context.Background(), e) }

func (s tested) Get(_ context.Context, key *store.Key, selector store.Selector) (*store.Entry, string) {
	return s.Lookup([]byte(key.ID), selector, time.Now())
}

func (s tested) page(uri, body string, edits ...func(*store.Meta)) *store.Entry {
	return storetest.PageAt(store.Position{Local: s.PurgeSeq()}, uri, body, edits...)
}

func open(t testing.TB, size int64) tested {
	s := New(size, purgelog.New(0))
	t.Cleanup(s.Close)
	return tested{s}
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestWeightsCoverTheHeapAndTheIndexFollowsEvictions(t *testing.T) {
	for _, keysPerURL := range []int{1, 2, 9} {
		before := liveHeap()
		s := open(t, 8e6)
		for i := range 40_000 {
			i %= 30_000
			require.NoError(t, s.Put(s.page(fmt.Sprint("/", i/keysPerURL), "tiny", func(m *store.Meta) { m.Key.ID = fmt.Sprint(i) })))
		}
		s.pages.CleanUp()
		assert.Less(t, liveHeap()-before, pageBudget(8e6), "%d keys a URL", keysPerURL)
		indexed := 0
		for i := range s.urls.shards {
			for _, link := range s.urls.shards[i].first {
				indexed += link.slots
			}
			for _, others := range s.urls.shards[i].others {
				indexed += len(others)
			}
		}
		assert.Equal(t, s.Usage().Pages, indexed)
		assert.Equal(t, s.Usage().Bytes, s.pageBytes.Load())
		assert.True(t, s.Full())
	}
}

func TestIndexFollowsEveryKeyOfAURL(t *testing.T) {
	s, random := open(t, 1e7), rand.New(rand.NewPCG(1, 2))
	held := map[string]*store.Entry{}
	ids := func(entries []*store.Entry) (ids []uint64) {
		for _, e := range entries {
			ids = append(ids, e.ID)
		}
		return ids
	}
	for range 2000 {
		id := fmt.Sprint(random.IntN(4))
		if old := held[id]; old != nil && random.IntN(3) > 0 {
			s.remove(old)
			delete(held, id)
		} else {
			kind := []store.Kind{store.Page, store.Negative}[random.IntN(2)]
			held[id] = s.page("/", "page", func(m *store.Meta) { m.Key.ID, m.Kind = id, kind })
			require.NoError(t, s.Put(held[id]))
		}
		require.ElementsMatch(t, ids(slices.Collect(maps.Values(held))), ids(s.Entries("example.com", "/")))
		require.Equal(t, len(held) > 0, s.Holds("example.com", "/"))
	}
}

func TestKeysWhoseHashesCollideStayApart(t *testing.T) {
	s := open(t, 1e7)
	mine, theirs := s.page("/mine", "mine"), s.page("/theirs", "theirs")
	hash := maphash.String(s.seed, mine.Key.ID)
	sl := s.enter(hash, slotOf([]*store.Entry{theirs}))
	s.pages.Set(hash, sl)
	assert.Empty(t, storetest.Read(t, s, "/mine", ""))
	require.NoError(t, s.Put(mine))
	assert.Equal(t, "mine", storetest.Read(t, s, "/mine", ""))
	assert.False(t, s.Holds("example.com", "/theirs"))
}

func TestAddedEncodingIsWeighed(t *testing.T) {
	s := open(t, 1e7)
	e := s.page("/", strings.Repeat("text", 1000))
	require.NoError(t, s.Put(e))
	s.pages.CleanUp()
	before := s.Usage().Bytes
	_, err := e.Recode(t.Context(), coding.Gzip, true)
	require.NoError(t, err)
	s.Reweigh(e)
	s.pages.CleanUp()
	assert.Greater(t, s.Usage().Bytes, before)
}

func TestReadingKeepsAnExpiredEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, 1e7)
		for _, uri := range []string{"/read", "/unread"} {
			require.NoError(t, s.Put(s.page(uri, "page", func(m *store.Meta) { m.Keep = 100 * time.Hour })))
		}
		for range 6 {
			time.Sleep(45 * time.Minute)
			assert.Contains(t, storetest.Read(t, s, "/read", ""), "page")
		}
		assert.Empty(t, storetest.Read(t, s, "/unread", ""))
	})
}

func TestEntriesOutliveTheLogsMemory(t *testing.T) {
	s := open(t, 1e7)
	require.NoError(t, s.Put(s.page("/kept", "page")))
	require.NoError(t, s.Put(s.page("/purged", "page", storetest.Tagged("0"))))
	forgotten := s.page("/slow", "page")
	before := liveHeap()
	for i := range 150_000 {
		require.NoError(t, s.Purge([]store.Purge{{Match: store.MatchTag, Value: fmt.Sprint(i)}}))
	}
	assert.Less(t, liveHeap()-before, int64(12e6))
	assert.Equal(t, "page", storetest.Read(t, s, "/kept", ""))
	assert.Empty(t, storetest.Read(t, s, "/purged", ""))
	assert.ErrorIs(t, s.Put(forgotten), store.ErrPurged, "a fetch older than the log cannot be cleared")
}

func TestLeastUsedVariantMakesRoom(t *testing.T) {
	s := open(t, 1e7)
	common := s.page("/", "common", storetest.Varied("A", "common"))
	require.NoError(t, s.Put(common))
	hit(t, s, "/", "common")
	for i := range 40 {
		require.NoError(t, s.Put(s.page("/", "rare", storetest.Varied("A", fmt.Sprint(i)))))
	}
	assert.Len(t, s.Entries("example.com", "/"), store.MaxVariants)
	assert.Equal(t, "common", storetest.Read(t, s, "/", "common"))
	assert.Empty(t, storetest.Read(t, s, "/", "8"))
	assert.Equal(t, "rare", storetest.Read(t, s, "/", "9"))
}
