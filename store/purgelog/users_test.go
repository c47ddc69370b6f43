package purgelog

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
)

func TestForgettingUsersCostsOnlyUsersAndLosesNoPurge(t *testing.T) {
	l, random := New(0), rand.New(rand.NewPCG(1, 2))
	purgedSince := func(number uint64, user string) bool {
		purged, _ := l.Since(number, &store.Key{User: user, Site: &store.Site{}}, "")
		return purged
	}
	latest := map[string]uint64{}
	for range 3 * generationSize / 100 {
		var purges []store.Purge
		for range 100 {
			user := strconv.Itoa(random.IntN(10 * generationSize))
			purges, latest[user] = append(purges, store.PurgeOfUser(user)...), l.Head()+1
		}
		require.NoError(t, l.Append(purges))
	}
	for user, number := range latest {
		require.True(t, purgedSince(number-1, user))
		require.False(t, number > l.Head()-generationSize/100 && purgedSince(number, user))
	}
	assert.True(t, purgedSince(0, "never purged"), "the log is bounded")
	assert.False(t, purgedSince(0, ""))
	assert.Zero(t, l.Floor())
}
