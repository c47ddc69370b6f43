package disk

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store/storetest"
)

var entries = flag.Int("entries", 30_000, "how many entries TestIndexIsSmall has")

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools have let go of
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// The rows have no files, since starting reads none.
func TestIndexIsSmall(t *testing.T) {
	n := prepare(t)
	n.options.MaxSize = 1e11
	n.start()
	for i := range *entries {
		e := storetest.PageAt(storetest.Position(n), fmt.Sprint("/", i), "")
		r := rowOf(e, time.Now())
		r.blocks = 1
		_, err := n.tier.reserve(&r)
		require.NoError(t, err)
		require.NoError(t, n.tier.publish(r, e, nil))
	}
	n.stop()
	before, began := liveHeap(), time.Now()
	x, loaded, err := loadIndex(n.tier.path(indexName))
	took := time.Since(began)
	require.NoError(t, err)
	x.close()
	each := (liveHeap() - before) / int64(*entries)
	t.Logf("%d entries load in %v, and take %d bytes each", *entries, took, each)
	assert.Less(t, each, int64(100))
	assert.Equal(t, *entries, loaded.table.count)
}
