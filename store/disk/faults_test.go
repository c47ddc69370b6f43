package disk

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

// damages spoil a file at a random place.
var damages = map[string]func(*rand.Rand, []byte) []byte{
	"flipped":   func(r *rand.Rand, b []byte) []byte { b[r.IntN(len(b))] ^= 1 << r.IntN(8); return b },
	"early":     func(r *rand.Rand, b []byte) []byte { b[r.IntN(120)] ^= 1 << r.IntN(8); return b },
	"truncated": func(r *rand.Rand, b []byte) []byte { return b[:r.IntN(len(b))] },
	"extended":  func(_ *rand.Rand, b []byte) []byte { return append(b, 'x') },
	"emptied":   func(_ *rand.Rand, b []byte) []byte { return b[:0] },
	"deleted":   func(*rand.Rand, []byte) []byte { return nil },
	"scribbled": func(r *rand.Rand, b []byte) []byte {
		for range 200 {
			b[r.IntN(len(b))] ^= byte(1 + r.IntN(255))
		}
		return b
	},
}

func spoil(t *testing.T, path string, seed uint64, damage func(*rand.Rand, []byte) []byte) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	content = damage(rand.New(rand.NewPCG(seed, 0)), content)
	if content == nil {
		require.NoError(t, os.Remove(path))
		return
	}
	require.NoError(t, os.WriteFile(path, content, 0o600))
	later := time.Now().Add(time.Second) // the file system's clock may not have moved yet
	require.NoError(t, os.Chtimes(path, later, later))
}

func TestDamagedFilesAreMissesThatHeal(t *testing.T) {
	n := start(t)
	var spoiled uint64
	for name, damage := range damages {
		for seed := range uint64(8) {
			body := [...]string{"small", large}[seed%2]
			n.put("/", body)
			if seed >= 4 {
				require.True(t, n.read("/") == body)
			}
			spoil(t, n.fileOf("/"), seed, damage)
			spoiled++
			require.Empty(t, n.read("/"), "%s, seed %d", name, seed)
		}
	}
	n.put("/", large)
	assert.True(t, n.read("/") == large)
	assert.Equal(t, spoiled, n.tier.Usage().Damaged)
	assert.Len(t, n.files(), 1)
}

func TestDamagedIndexBringsNoPurgedPageBack(t *testing.T) {
	n := prepare(t)
	n.system.heartbeat = time.Hour // so that no sweep deletes the purged files
	n.start()
	for i := range 100 {
		n.put(fmt.Sprint("/", i), "page", storetest.Tagged(fmt.Sprint(i%2)))
	}
	n.restart()
	require.NoError(t, n.Purge([]store.Purge{{Match: store.MatchTag, Value: "1", Soft: true}}))
	n.stop()
	for name, damage := range damages {
		for seed := range uint64(3) {
			other := prepare(t)
			require.NoError(t, os.CopyFS(other.options.Directory, os.DirFS(n.options.Directory)))
			spoil(t, other.options.Directory+"/"+rootName+"/"+indexName, seed, damage)
			other.start()
			for i := 1; i < 100; i += 2 {
				require.NotEqual(t, "page", other.read(fmt.Sprint("/", i)), "%s, seed %d", name, seed)
			}
			other.awaitUp(true)
			other.put("/new", "page")
			other.restart()
			require.Equal(t, "page", other.read("/new"), "%s, seed %d", name, seed)
			other.stop()
		}
	}
}

func TestDiskThatRefusesWritesIsStillRead(t *testing.T) {
	for _, cause := range []error{syscall.ENOSPC, syscall.EROFS} {
		n := start(t)
		n.put("/kept", "page")
		n.put("/replaced", "old")
		n.beforeOpen.Store(new(func(flag int) error {
			if flag&os.O_WRONLY != 0 {
				return cause
			}
			return nil
		}))
		require.ErrorIs(t, n.tier.Put(t.Context(), storetest.Page(n, "/replaced", "new")), cause)
		assert.Equal(t, cause.Error(), n.tier.Usage().Cause)
		assert.Zero(t, n.tier.MaxBody())
		assert.Equal(t, [2]string{"page", ""}, [2]string{n.read("/kept"), n.read("/replaced")})

		n.beforeOpen.Store(nil)
		n.awaitUp(true)
		n.put("/replaced", "new")
	}
}

func TestTenthOfTheFileSystemStaysFree(t *testing.T) {
	n := prepare(t)
	var spare atomic.Int64 // above the tenth, if the tier were empty
	spare.Store(5e6)
	n.system.space = func(string) (int64, int64, error) { return 1e11 + spare.Load() - n.bytes(), 1e12, nil }
	n.start()
	for i := range 200 {
		n.put(fmt.Sprint("/", i), large)
	}
	n.until("the entries fit", func() bool { return n.bytes() <= spare.Load() })
	assert.NotZero(t, n.tier.Usage().Entries)

	spare.Store(0)
	n.awaitUp(false)
	n.until("the tier has given way", func() bool { return len(n.files()) == 0 })
	spare.Store(5e6)
	n.awaitUp(true)
}

func TestHangingDiskIsGivenUpUntilItAnswers(t *testing.T) {
	n := prepare(t)
	n.start().put("/", "page")
	n.put("/deleted", "page")
	n.stop()
	n.system.patience = 500 * time.Millisecond
	n.start()
	answer := make(chan struct{})
	n.beforeOpen.Store(new(func(int) error {
		<-answer
		return nil
	}))
	assert.Empty(t, n.read("/"))
	assert.Equal(t, errSlow.Error(), n.tier.Usage().Cause)
	_, _, err := n.tier.Get(t.Context(), store.Query{Key: storetest.Key("/"), Selector: storetest.Selecting("")})
	require.ErrorIs(t, err, errOff, "later requests do not wait")
	require.NoError(t, n.tier.Delete(t.Context(), storetest.Page(n, "/deleted", "")))

	close(answer)
	n.until("the page is back", func() bool { return n.read("/") == "page" })
	assert.Empty(t, n.read("/deleted"))
}

func TestPurgeThatMissesTheIndexVoidsIt(t *testing.T) {
	n := prepare(t)
	n.system.heartbeat = time.Hour
	n.start().put("/purged", "page")
	n.put("/kept", "page")
	n.restart()
	n.system.patience = 500 * time.Millisecond
	n.restart()
	hang, err := n.tier.index.db.Begin(true)
	require.NoError(t, err)
	n.until("the purge is acknowledged", func() bool { return n.purge(store.MatchURI, "/purged") == nil })
	assert.Empty(t, n.crashed().read("/purged"))

	require.NoError(t, hang.Rollback())
	n.until("the index is complete again", func() bool {
		signal(n.tier.commitSoon)
		return exists(n.tier.path(intactName))
	})
	n.system.patience = time.Minute
	n.restart()
	assert.Equal(t, [2]string{"", "page"}, [2]string{n.read("/purged"), n.read("/kept")})
}

func TestVanishedDirectoryIsMadeAgain(t *testing.T) {
	n := start(t)
	n.put("/", "old")
	n.restart()
	moved := n.tier.root + ".moved"
	require.NoError(t, os.Rename(n.tier.root, moved))
	require.NoError(t, n.purge(store.MatchURI, "/"))
	n.awaitUp(true)
	n.put("/new", "page")
	n.restart()
	assert.Equal(t, "page", n.read("/new"))

	n.stop()
	require.NoError(t, os.RemoveAll(n.tier.root))
	require.NoError(t, os.Rename(moved, n.tier.root))
	assert.Empty(t, n.start().read("/"), "the old directory has missed a purge")
}
