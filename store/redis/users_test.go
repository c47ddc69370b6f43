package redis

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

func TestNodesAgreeOnASecretWhateverRedisLoses(t *testing.T) {
	r, a, b := fleet(t)
	first := a.Secret()
	assert.Equal(t, *first, *b.Secret())

	r.Do("FLUSHALL")
	servers.Until(t, "the secret is back", func() bool { return r.Says(fmt.Sprintf("%x", *first), "MGET", a.redis.secretKey()) })
	assert.Same(t, first, a.Secret())

	put(t, a, "/@ann", "page")
	r.Do("SET", a.redis.secretKey(), "junk")
	c := node(t, r.URL(), "t:")
	servers.Until(t, "all agree", func() bool { return *a.Secret() == *c.Secret() && *b.Secret() == *c.Secret() })
	if *a.Secret() != *first { // an old node may have been first to mend it
		awaitGone(t, a, "/@ann")
	}

	r.Kill()
	assert.Nil(t, start(t, Options{URL: r.URL(), Prefix: "t:"}, tiered.Options{}).Secret())
}

func TestFloodOfUsersPurgesStaysOutOfThePurgeLog(t *testing.T) {
	r, a, b := fleet(t)
	for _, uri := range []string{"/", "/@kept", "/@purged"} {
		put(t, a, uri, "page")
		require.Equal(t, "page", storetest.Read(t, b, uri, ""))
	}
	require.NoError(t, a.Purge(store.PurgeOfUser("purged")))
	awaitGone(t, b, "/@purged")

	const writers, each = 100, 20
	calls := a.Health().Calls
	var flood sync.WaitGroup
	for i := range writers {
		flood.Go(func() {
			for j := range each {
				assert.NoError(t, a.Purge(store.PurgeOfUser(fmt.Sprint(i, " ", j))))
			}
		})
	}
	flood.Wait()
	assert.Less(t, a.Health().Calls-calls, uint64(writers*each), "purges share records")
	assert.EqualValues(t, 1, r.Do("XLEN", a.redis.logKey()).Val())
	for _, m := range []*member{a, b, node(t, r.URL(), "t:")} {
		for uri, want := range map[string]string{"/": "page", "/@kept": "page", "/@purged": ""} {
			assert.Equal(t, want, storetest.Read(t, m, uri, ""), uri)
		}
	}
}

func TestMissingUsersPurgesCostsOnlyUsersEntries(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*servers.Redis, *Store)
		other     string
	}{
		"log intact": {func(*servers.Redis, *Store) {}, "page"},
		"log lost":   {func(r *servers.Redis, s *Store) { r.Do("DEL", s.usersKey()) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, a, _ := fleet(t)
			b, restore := cutOff(t, r, "/", "/@other", "/@purged")
			require.NoError(t, a.Purge(store.PurgeOfUser("purged")))
			c.meanwhile(r, a.redis)
			restore()
			for uri, want := range map[string]string{"/": "page", "/@other": c.other, "/@purged": ""} {
				assert.Equal(t, want, state(t, b, uri), uri)
			}
		})
	}
}

func TestUsersPurgedDuringAnOutageWaitAsOneRecord(t *testing.T) {
	r, a, _ := fleet(t)
	b, restore := cutOff(t, r, "/@0")
	put(t, a, "/", "page")
	require.Equal(t, "page", state(t, a, "/@0"))
	for i := range 500 {
		assert.ErrorIs(t, b.Purge(store.PurgeOfUser(fmt.Sprint(i))), store.ErrUnavailable)
	}
	assert.Empty(t, state(t, b, "/@0"))
	assert.Equal(t, 1, b.Health().PendingPurges)
	restore()
	awaitGone(t, a, "/@0")
	assert.Equal(t, "page", state(t, a, "/"))
	assert.EqualValues(t, 1, r.Do("XLEN", a.redis.logKey()).Val())
}

func TestUsersEntriesInRedisAreBounded(t *testing.T) {
	r, a, b := fleet(t)
	a.Resize(1e6)
	body := make([]byte, 100_000)
	rand.NewChaCha8([32]byte{}).Read(body)
	inRedis := 0
	for i := range 10 {
		put(t, a, fmt.Sprint("/@", i), string(body))
		if storetest.Read(t, b, fmt.Sprint("/@", i), "") != "" {
			inRedis++
		}
	}
	assert.Equal(t, 4, inRedis)
	left, _ := r.Do("PTTL", a.redis.keysOf(storetest.Key("/@0"))[1]).Int64()
	assert.InDelta(t, userRetention, time.Duration(left)*time.Millisecond, float64(time.Minute))
	put(t, a, "/", string(body))
	assert.NotEmpty(t, storetest.Read(t, b, "/", ""))
}
