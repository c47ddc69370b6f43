package traffic

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShapes(t *testing.T) {
	for target, want := range map[string]Shape{
		"/": "GET /", "/a-slug/": "GET /*", "/?s=1": "GET / ?s", "/xmlrpc.php": "GET /*.php",
		"/posts/7?z=1&a=2&z=3": "GET /posts/* ?a&z", "/assets/a/b.css?ver=1": "GET /assets/*.css ?ver",
	} {
		u, err := url.Parse(target)
		require.NoError(t, err)
		assert.Equal(t, want, ShapeOf("GET", u))
	}
}

func TestCountsDecay(t *testing.T) {
	counts, start := NewCounts[string](1024, time.Second), time.Now()
	assert.InDelta(t, 8, counts.Add("a", 8, start), 0.01)
	assert.InDelta(t, 2, counts.Get("a", start.Add(2*time.Second)), 0.01)
	assert.InDelta(t, 1, counts.Add("a", 1, start.Add(time.Hour)), 0.01)
	assert.Zero(t, counts.Get("b", start.Add(time.Hour)))
}

func TestRecentKeepsWhatIsUsed(t *testing.T) {
	recent := Recent[int, int]{Size: 10}
	recent.Put(-1, 7)
	for i := range 1000 {
		recent.Put(i, i)
		value, _ := recent.Get(-1)
		require.Equal(t, 7, value)
		require.LessOrEqual(t, len(recent.newer)+len(recent.older), 20)
	}
	_, kept := recent.Get(0)
	assert.False(t, kept)
}
