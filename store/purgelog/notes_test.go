package purgelog

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

func TestDoubtCoversWhatWasFetchedBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New(0)
		before := storetest.PageAt(store.Position{}, "/", "")
		time.Sleep(time.Second)
		require.NoError(t, l.Append(WithCursor(nil, "1-1 n")))
		assert.False(t, l.CheckPurges(before) || before.SoftPurged() || l.Doubts(before), "a cursor purges nothing")
		require.NoError(t, l.Append(Doubt()))
		assert.False(t, l.CheckPurges(before))
		assert.True(t, before.SoftPurged() && l.Doubts(before))

		swept := before.Meta
		swept.Position.Local = l.Head()
		reread := before.Renewed(swept)
		reread.Expire(time.Now())
		assert.True(t, l.Doubts(reread))

		swept.Freshness.Remaining = time.Millisecond
		assert.True(t, l.Doubts(before.Renewed(swept)), "it was stale before the doubt, which so left no mark on it")

		after := storetest.PageAt(store.Position{Local: l.Head()}, "/", "")
		after.Expire(time.Now())
		assert.False(t, l.Doubts(after))
		assert.Equal(t, "1-1 n", l.Cursor())
	})
}
