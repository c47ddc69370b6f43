package store

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

func entryOfSize(size int) *Entry { return NewEntry(Meta{}, coding.Identity, make([]byte, size)) }

func TestHeldBodyCountsOnceAndOutlivesEviction(t *testing.T) {
	a, e := NewAccount(8<<20, func() {}), entryOfSize(3<<20)
	a.Stored(e)
	first, _ := a.Hold(e)
	second, ok := a.Hold(e)
	require.True(t, ok)
	assert.Equal(t, [2]int64{3 << 20, 0}, [2]int64{a.Held(), a.Outside()})
	a.Removed(e)
	first.Release()
	first.Release()
	assert.Equal(t, [2]int64{3 << 20, 3 << 20}, [2]int64{a.Held(), a.Outside()})

	_, ok = a.Hold(entryOfSize(2 << 20))
	assert.False(t, ok)
	second.Release()
	assert.Equal(t, [2]int64{}, [2]int64{a.Held(), a.Outside()})
}

func TestDownloadsLeaveRoomForOrdinaryPages(t *testing.T) {
	a := NewAccount(8<<20, func() {})
	require.True(t, a.Borrow(4<<20))
	_, large := a.Hold(entryOfSize(mediumSize + 1))
	_, ordinary := a.Hold(entryOfSize(ordinarySize))
	assert.Equal(t, [2]bool{false, true}, [2]bool{large, ordinary})
}

func TestConcurrentHoldsAndEvictionsBalance(t *testing.T) {
	a, e := NewAccount(8<<20, func() {}), entryOfSize(100_000)
	var running sync.WaitGroup
	for range 4 {
		running.Go(func() {
			for range 5000 {
				hold, _ := a.Hold(e)
				a.Stored(e)
				hold.Release()
				a.Removed(e)
			}
		})
	}
	running.Wait()
	assert.Equal(t, [2]int64{}, [2]int64{a.Held(), a.Outside()})
}
