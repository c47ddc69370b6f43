package disk

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (storetest.Cache, func() storetest.Cache) {
		n := start(t)
		return n, func() storetest.Cache {
			n.Flush(t.Context())
			return n.newCache()
		}
	})
}

func TestRestartKeepsEntriesAndPurges(t *testing.T) {
	n := start(t)
	want := n.put("/large", large, storetest.Tagged("x"), func(m *store.Meta) { m.DiskOnly, m.Key.Credentialed = true, true })
	for _, uri := range []string{"/kept", "/purged", "/invalidated\xff", "/soft", "/again"} {
		n.put(uri, "old")
	}
	n.put("/varied", "for a", storetest.Varied("A", "a"))
	n.put("/varied", "for b", storetest.Varied("A", "b"))
	require.NoError(t, n.purge(store.MatchPrefix, "/p"))
	require.NoError(t, n.purge(store.MatchURI, "/again"))
	require.NoError(t, n.Purge([]store.Purge{{Match: store.MatchURI, Value: "/soft", Soft: true}}))
	n.Invalidate("example.com", "/invalidated\xff")
	n.put("/again", "new")

	for range 2 {
		n.restart()
		for uri, want := range map[string]string{"/kept": "old", "/purged": "", "/invalidated\xff": "", "/soft": "stale old", "/again": "new", "/large": large} {
			assert.Equal(t, want, n.read(uri), uri)
		}
		assert.Equal(t, "for b", storetest.Read(t, n, "/varied", "b"))
	}
	entries, err := n.tier.Entries("example.com", "/large")
	require.NoError(t, err)
	require.Len(t, entries, 1)
	got := entries[0].Meta
	assert.WithinDuration(t, want.Received, got.Received, time.Second)
	got.Began, got.Received, got.Position = want.Began, want.Received, want.Position
	assert.Equal(t, want.Meta, got)
}

func TestLargeBodyStaysInItsFile(t *testing.T) {
	n := start(t)
	n.put("/", large)
	e, _ := n.Get(t.Context(), storetest.Key("/"), storetest.Selecting(""))
	require.False(t, e.InMemory())
	_, body := e.Source()
	for _, span := range [][2]int{{0, len(large)}, {5, 17}, {len(large) - 3, len(large)}, {9, 9}} {
		r, err := body.Open(t.Context(), int64(span[0]), int64(span[1]-span[0]))
		require.NoError(t, err)
		var got bytes.Buffer
		_, err = io.Copy(&got, r)
		require.NoError(t, err)
		assert.Equal(t, large[span[0]:span[1]], got.String())
		require.NoError(t, r.Close())
	}

	meta := e.Meta
	meta.ID, meta.Began, meta.Tags = 0, time.Now(), "renewed"
	require.NoError(t, n.tier.Put(t.Context(), e.Renewed(meta)))
	n.until("the old file has gone", func() bool { return len(n.files()) == 1 })
	_, err := body.Open(t.Context(), 0, 1)
	require.ErrorIs(t, err, store.ErrBodyLost)
	n.restart()
	assert.Equal(t, large, n.read("/"))
}

func TestPurgedAndExpiredFilesAreDeleted(t *testing.T) {
	n := start(t)
	n.put("/url", "page")
	n.put("/tag", "page", storetest.Tagged("t"))
	n.put("/kept", "page")
	n.put("/brief", "page", func(m *store.Meta) { m.Freshness.Remaining, m.Keep = 500*time.Millisecond, 0 })
	require.NoError(t, n.purge(store.MatchURI, "/url"))
	n.until("two files are left", func() bool { return len(n.files()) == 2 })
	require.NoError(t, n.purge(store.MatchTag, "t"))
	n.until("one file is left", func() bool { return len(n.files()) == 1 })
	assert.Equal(t, "page", n.read("/kept"))
	assert.False(t, n.tier.Holds("example.com", "/url"))
}

func TestEntriesOutliveThePurgesThatTheLogForgets(t *testing.T) {
	n := start(t)
	n.put("/kept", "page")
	n.put("/soft", "page")
	require.NoError(t, n.Purge([]store.Purge{{Match: store.MatchURI, Value: "/soft", Soft: true}}))
	for round := range 3 {
		var purges []store.Purge
		for i := range 1 << 15 {
			purges = append(purges, store.Purge{Match: store.MatchURI, Host: "h", Value: fmt.Sprint(round, i)})
		}
		require.NoError(t, n.Purge(purges))
		n.until("the entries have been compared", func() bool {
			n.tier.mu.Lock()
			defer n.tier.mu.Unlock()
			return n.tier.table.checked == n.PurgeSeq()
		})
	}
	for range 2 {
		assert.Equal(t, [2]string{"page", "stale page"}, [2]string{n.read("/kept"), n.read("/soft")})
		n.restart()
	}
}

func TestUseStaysWithinMaxSize(t *testing.T) {
	n := prepare(t)
	n.options.MaxSize = 2 * MinSize
	n.start()
	for i := range 600 {
		n.put(fmt.Sprint("/", i%500), large)
		if i%50 == 0 {
			require.LessOrEqual(t, n.bytes(), n.options.MaxSize)
		}
	}
	assert.Greater(t, n.tier.Usage().Entries, 250, "most of the room is used")
	assert.EqualValues(t, n.options.MaxSize/4, n.tier.MaxBody())
	assert.ErrorIs(t, n.tier.Put(t.Context(), storetest.Page(n, "/huge", strings.Repeat(large, 90))), errNoRoom)

	n.tier.Resize(MinSize)
	n.until("the tier has shrunk", func() bool { return n.bytes() <= MinSize })
	assert.Greater(t, n.tier.Usage().Entries, 100)
}

func TestScanEvictsNoPageThatIsRead(t *testing.T) {
	n := prepare(t)
	n.options.MaxSize = MinSize
	n.start()
	for i := range 40 {
		n.put(fmt.Sprint("/read/", i), large)
		n.read(fmt.Sprint("/read/", i))
	}
	inMemory := storetest.Page(n, "/memory", large)
	inMemory.Hits.Add(1)
	require.NoError(t, n.Put(inMemory))
	for i := range 900 {
		if i == 450 {
			n.restart()
		}
		require.NoError(t, n.Put(storetest.Page(n, fmt.Sprint("/scan/", i), large, func(m *store.Meta) {
			if i%2 == 0 {
				m.Kind, m.Status = store.Negative, 404
			}
		})))
		n.Flush(t.Context())
	}
	assert.NotZero(t, n.tier.Usage().Evictions)
	for i := range 40 {
		require.True(t, n.read(fmt.Sprint("/read/", i)) == large, i)
	}
	assert.True(t, n.read("/memory") == large, "hits in memory count too")
}

func TestNewFavouritesDisplaceOldOnes(t *testing.T) {
	n := prepare(t)
	n.options.MaxSize = MinSize
	n.start()
	misses := 0
	for _, set := range []string{"/old/", "/new/"} {
		for range 8 {
			misses = 0
			for i := range 100 {
				if uri := fmt.Sprint(set, i); n.read(uri) == "" {
					misses++
					n.put(uri, large)
				}
			}
		}
	}
	assert.Less(t, misses, 10)
}

func TestOneProcessOwnsADirectory(t *testing.T) {
	n := start(t)
	_, err := Open(n.options, zap.NewNop())
	require.ErrorContains(t, err, n.options.Directory+" is in use")

	_, err = Open(Options{Directory: filepath.Join(n.tier.path(lockName), "below"), MaxSize: MinSize}, zap.NewNop())
	require.ErrorContains(t, err, "cannot make the directory")
}

func TestFilesArePrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	n := start(t)
	n.put("/", "page")
	require.NoError(t, filepath.Walk(n.tier.root, func(path string, info fs.FileInfo, err error) error {
		assert.Zero(t, info.Mode().Perm()&0o077, path)
		return err
	}))
}

func TestOnlyItsOwnOrphansAreDeleted(t *testing.T) {
	n := start(t)
	n.put("/", "page")
	own := n.fileOf("/")
	foreign := []string{
		filepath.Join(n.options.Directory, indexName), n.tier.path("notes"), own + ".bak",
		filepath.Join(filepath.Dir(own), strings.Repeat("0", 24)),
	}
	for _, path := range foreign {
		require.NoError(t, os.WriteFile(path, []byte("mine"), 0o600))
	}
	n.tier.Abandon()
	n.restart()
	assert.Empty(t, n.read("/"))
	n.until("the orphan has gone", func() bool { return !exists(own) })
	n.stop()
	for _, path := range foreign {
		assert.FileExists(t, path)
	}
}
