package memory

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

// putMany stores pages of 4 KB whose URIs have this format.
func (s tested) putMany(t *testing.T, format string, n int, edits ...func(*store.Meta)) {
	for i := range n {
		require.NoError(t, s.Put(s.page(fmt.Sprintf(format, i), strings.Repeat("x", 4000), edits...)))
		if i%64 == 0 || i == n-1 {
			for _, c := range s.caches() {
				c.CleanUp()
			}
		}
	}
	s.balance()
	s.userPages.CleanUp()
}

func TestInventedUsersEvictNoSharedPage(t *testing.T) {
	for _, pages := range []int{100, 3000} { // the second fills the store
		s := open(t, 8e6)
		s.putMany(t, "/%d", pages)
		before := s.pages.EstimatedSize()
		s.putMany(t, "/0@page%d", 3000)
		s.putMany(t, "/0@error%d", 1000, func(m *store.Meta) { m.Kind = store.Negative })
		s.putMany(t, "/0@private%d", 1000, storetest.HitForMiss)
		assert.Equal(t, before, s.pages.EstimatedSize())
		assert.Zero(t, s.negatives.EstimatedSize())
		assert.LessOrEqual(t, s.Usage().Bytes, int64(8e6))
		assert.Greater(t, s.Usage().UserBytes, int64(8e6/25))
	}
}

func TestUsersHaveTheRoomThatSharedPagesLeave(t *testing.T) {
	s := open(t, 8e6)
	s.putMany(t, "/@%d", 3000)
	assert.Greater(t, s.Usage().UserBytes, int64(8e6*0.8))
	s.putMany(t, "/%d", 1000)
	assert.Equal(t, 1000, s.pages.EstimatedSize())
	assert.LessOrEqual(t, s.Usage().Bytes, int64(8e6))
}

func TestEntriesOutliveThePurgesOfInventedUsers(t *testing.T) {
	s := open(t, 8e6)
	s.userSweeper.stop() // so that nothing depends on its timing
	for _, uri := range []string{"/", "/@kept", "/@purged"} {
		require.NoError(t, s.Put(s.page(uri, "page")))
	}
	require.NoError(t, s.Purge(store.PurgeOfUser("purged")))
	for i := range 140 {
		var purges []store.Purge
		for j := range 1000 {
			purges = append(purges, store.PurgeOfUser(fmt.Sprint(i, " ", j))...)
		}
		require.NoError(t, s.Purge(purges))
	}
	for uri, want := range map[string]string{"/": "page", "/@kept": "page", "/@purged": ""} {
		assert.Equal(t, want, storetest.Read(t, s, uri, ""), uri)
	}
}
