package collector

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestMarginShrinksOnlyForWhatTheCachesHold(t *testing.T) {
	const mb = 1e6
	for name, c := range map[string]struct {
		live, footprint, maxSize int64
		want                     int
	}{
		"no cache":                  {500 * mb, 0, 0, 100},
		"half full":                 {510 * mb, 500 * mb, 1000 * mb, 100},
		"full":                      {910 * mb, 900 * mb, 1000 * mb, 32},
		"full, beside a large heap": {1800 * mb, 900 * mb, 1000 * mb, 50},
		"over its size":             {2000 * mb, 2000 * mb, 1000 * mb, minPercent},
		"tiny":                      {6 * mb, 1 * mb, 1 * mb, 100},
	} {
		assert.Equal(t, c.want, percentFor(c.live, c.footprint, c.maxSize), name)
	}
}

func TestSmallHeapBorrowsOnlyRoomThatTheCachesDoNotUse(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		live, footprint, maxSize int64
		want                     int
	}{
		"empty":              {8 * mib, 0, 256 * mib, 300},
		"empty, and huge":    {8 * mib, 0, 64_000 * mib, 300},
		"empty, and smaller": {8 * mib, 0, 64 * mib, 200},
		"empty, and small":   {8 * mib, 0, 16 * mib, 100},
		"filling":            {16 * mib, 8 * mib, 256 * mib, 150},
		"no longer small":    {40 * mib, 32 * mib, 256 * mib, 100},
		"no cache":           {8 * mib, 0, 0, 100},
		"not yet measured":   {0, 0, 256 * mib, 100},
	} {
		assert.Equal(t, c.want, percentFor(c.live, c.footprint, c.maxSize), name)
	}
}

type cache struct {
	bytes     []byte
	footprint atomic.Int64
}

func (c *cache) Footprint() int64 { return c.footprint.Load() }
func (c *cache) MaxSize() int64   { return int64(len(c.bytes)) }

func percent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestCollectorFollowsACacheUnlessSomebodyElseHasTunedIt(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(defaultPercent))
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	c := &cache{bytes: make([]byte, 64<<20)}
	Add(c)
	c.footprint.Store(c.MaxSize())
	servers.Until(t, "the margin has shrunk", func() bool {
		runtime.GC()
		return percent() < 50
	})
	Remove(c)
	assert.EqualValues(t, defaultPercent, percent())

	t.Setenv("GOMEMLIMIT", "1GiB")
	Add(c)
	assert.EqualValues(t, defaultPercent, percent())

	t.Setenv("GOMEMLIMIT", "")
	debug.SetGCPercent(150)
	Add(c)
	defer Remove(c)
	assert.EqualValues(t, 150, percent())
}
