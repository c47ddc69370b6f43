package tiered

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFloodOfWritesIsPacedAndEndsInARemoval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pacer{spent: map[uint64]time.Time{}, floods: map[uint64]bool{}}
		purges := make(chan bool, 1e4)
		purge := func(soft bool) { purges <- soft }
		count := func() map[bool]int {
			synctest.Wait()
			bySoft := map[bool]int{}
			for len(purges) > 0 {
				bySoft[<-purges]++
			}
			return bySoft
		}
		for range 1000 {
			p.pace(1, false, purge)
		}
		assert.Equal(t, map[bool]int{false: 1000}, count(), "these cost no fetch")
		for range 1000 {
			p.pace(1, true, purge)
		}
		assert.Equal(t, map[bool]int{false: writeBurst, true: 1}, count())
		for range 105 {
			time.Sleep(writeInterval / 10)
			p.pace(1, true, purge)
		}
		assert.Equal(t, map[bool]int{true: 10}, count())
		p.pace(2, true, purge)
		assert.Equal(t, map[bool]int{false: 1}, count(), "another URL is not held up")
		time.Sleep(2 * writeInterval)
		assert.Equal(t, map[bool]int{true: 1, false: 1}, count())
		p.pace(1, true, purge)
		assert.Equal(t, map[bool]int{false: 1}, count())

		for url := range uint64(maxPacedURLs + 10) {
			p.pace(10+url, true, func(bool) {})
		}
		assert.Less(t, len(p.spent), maxPacedURLs)
		assert.Contains(t, p.spent, uint64(1), "writes to other URLs do not renew its allowance")
	})
}
