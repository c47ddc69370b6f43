package stats

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

func TestTallyFindsTheCommonAmongEndlessJunk(t *testing.T) {
	var tally Tally
	for i := range 100_000 {
		if tally.Add(fmt.Sprint("junk", i)); i%10 == 0 {
			tally.Add("theme")
		}
	}
	assert.Equal(t, "theme", tally.Top(1)[0].Name)
	assert.LessOrEqual(t, len(tally.Top(1000)), tallySize)
}

// BenchmarkCountHit is all the counting that a hit does, on every core at once.
func BenchmarkCountHit(b *testing.B) {
	c := New("bench")
	var entryHits atomic.Uint64
	b.RunParallel(func(pb *testing.PB) {
		for hit := (&outcome.Outcome{Status: outcome.Hit}); pb.Next(); {
			c.Count(hit)
			c.BodyBytes.Add(1000)
			entryHits.Add(1)
		}
	})
}
