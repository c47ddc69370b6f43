package redis

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

func savedURIs(t *testing.T, directory string) (uris []string) {
	records, _, err := adoptFiles(directory)
	require.NoError(t, err)
	for _, r := range records {
		uris = append(uris, r.Purges[0].purge().Value)
	}
	return uris
}

func TestProcessesShareThePendingDirectory(t *testing.T) {
	directory := t.TempDir()
	live := pendingFiles{directory: directory}
	write := func(uri string) {
		require.NoError(t, live.write([]record{numbered(1, store.PurgeOfURL("h", uri)...).record}))
	}
	write("/first")
	_, taken, err := adoptFiles(directory)
	require.NoError(t, err)
	write("/second")
	removeFiles(taken)
	require.NoError(t, appendTo(live.current, []byte(`{"purges":[{"mat`))) // a crash in mid-write
	assert.Equal(t, []string{"/second"}, savedURIs(t, directory))

	servers.Write(t, directory, "damaged"+pendingSuffix, "junk\n")
	records, _, err := adoptFiles(directory)
	require.ErrorContains(t, err, directory)
	assert.Len(t, records, 1)
}

func TestPendingPurgeIsOnDiskUntilItIsSent(t *testing.T) {
	r := servers.NewRedis(t, "redis-server")
	options := Options{URL: r.URL(), Prefix: "t:", Directory: t.TempDir()}
	files := func() []string {
		names, _ := filepath.Glob(options.pendingDirectory() + "/*")
		return names
	}
	first := start(t, options, tiered.Options{})
	require.Equal(t, store.ErrUnavailable, first.Purge(store.PurgeOfURL("example.com", "/purged")))
	require.Len(t, files(), 1)
	first.Invalidate("example.com", "/written")
	first.Close()

	otherFleet := options
	otherFleet.Prefix = "u:"
	assert.Zero(t, start(t, otherFleet, tiered.Options{}).Health().PendingPurges)
	second := start(t, options, tiered.Options{})
	assert.Equal(t, 2, second.Health().PendingPurges)
	r.Start()
	second.awaitUp(t)
	assert.True(t, r.Says("/purged", "XRANGE", "t:{log}", "-", "+") && r.Says("/written", "XRANGE", "t:{log}", "-", "+"))
	assert.Empty(t, files())
}

func TestPurgeThatCannotBeSavedSaysSo(t *testing.T) {
	r, blocked := servers.NewRedis(t, "redis-server"), servers.Write(t, t.TempDir(), "file", "")
	m := start(t, Options{URL: r.URL(), Prefix: "t:", Directory: blocked}, tiered.Options{})
	require.ErrorIs(t, m.Purge(everything), store.ErrNotSaved)
	require.NoError(t, os.Remove(blocked))
	require.Equal(t, store.ErrUnavailable, m.Purge(everything))
	assert.Len(t, savedURIs(t, m.redis.options.pendingDirectory()), 1)
}
