package stats

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

func TestNotesKeepTheLastReason(t *testing.T) {
	var notes Notes
	notes.Set("a.test", "/", outcome.Private)
	notes.Set("a.test", "/", outcome.NoStore)
	assert.Equal(t, outcome.NoStore, notes.Get("a.test", "/"))
	assert.Equal(t, outcome.None, notes.Get("b.test", "/"))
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
