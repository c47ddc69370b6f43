package disk

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

func TestRestartKeepsTheSecretAndTheEntriesOfUsersThatWereNotPurged(t *testing.T) {
	n := start(t)
	secret := *n.Secret()
	n.put("/@ann", "page")
	require.NoError(t, n.Purge(store.PurgeOfUser("ann")))
	n.put("/@bob", "page")
	n.put("/", "page")
	n.restart()
	assert.Equal(t, secret, *n.Secret())
	assert.Equal(t, []string{"", "page", "page"}, []string{n.read("/@ann"), n.read("/@bob"), n.read("/")})
	assert.Len(t, n.files(), 2)
	assert.NotEqual(t, secret, *start(t).Secret())
}

func TestCrashBringsBackNoPurgedUserAndCostsNoSharedPage(t *testing.T) {
	n := prepare(t)
	n.system.heartbeat = time.Hour // nothing is swept, and only a purge commits
	n.start()
	n.put("/@ann", "page")
	n.put("/@bob", "page")
	require.NoError(t, n.Purge(store.PurgeOfUser("ann")))
	for i := range 100 {
		require.NoError(t, n.Purge(store.PurgeOfUser(fmt.Sprint(i))))
	}
	n.put("/", "page")
	n.put("/purged", "page")
	require.NoError(t, n.purge(store.MatchURI, "/purged"))
	durable := n.tier.journal.durable
	require.NoError(t, n.Purge(store.PurgeOfUser("bob")))
	assert.Equal(t, durable, n.tier.journal.durable, "only the first purge of a user waits for the disk")
	after := n.crashed()
	assert.Equal(t, []string{"", "", "", "page"}, []string{after.read("/@ann"), after.read("/@bob"), after.read("/purged"), after.read("/")})
}

func TestUsersHaveOnlyTheRoomThatSharedPagesLeave(t *testing.T) {
	n := prepare(t)
	n.options.MaxSize = MinSize
	n.start()
	flood := func(format string, count int) {
		for i := range count {
			_ = n.tier.Put(t.Context(), storetest.Page(n, fmt.Sprintf(format, i), large)) // a user's may be refused
		}
	}
	parts := func() (shared, users int64) {
		n.tier.mu.Lock()
		defer n.tier.mu.Unlock()
		return n.tier.table.shared.bytes, n.tier.table.users.bytes
	}
	flood("/@%d", 200)
	_, users := parts()
	assert.Greater(t, users, int64(MinSize*0.8))

	flood("/%d", 100)
	flood("/more@%d", 200)
	for i := range 100 {
		require.NotEmpty(t, n.read(fmt.Sprint("/", i)), i)
	}
	assert.NotEmpty(t, n.read("/more@199"))

	flood("/more%d", 200)
	shared, users := parts()
	assert.InDelta(t, 0.1, float64(users)/float64(shared+users), 0.02)
	assert.LessOrEqual(t, n.bytes(), int64(MinSize))
}
