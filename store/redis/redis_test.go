package redis

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// member is one node of a fleet.
type member struct {
	*tiered.Cache
	redis *Store
}

func (m *member) Health() Health { return m.redis.Health() }

// node opens a cache and waits until it uses Redis.
func node(t testing.TB, url, prefix string) *member {
	t.Helper()
	m := start(t, Options{URL: url, Prefix: prefix}, tiered.Options{})
	m.awaitUp(t)
	return m
}

// start opens a cache with Redis as its last tier.
func start(t testing.TB, options Options, cache tiered.Options) *member {
	t.Helper()
	options.Timeout, options.Directory = cmp.Or(options.Timeout, time.Second), cmp.Or(options.Directory, t.TempDir())
	s, err := Open(options, zap.NewNop(), func(IDs) {})
	require.NoError(t, err)
	s.idleCheck = 300 * time.Millisecond
	cache.MaxSize, cache.Tiers, cache.Fleet = 1e8, append(cache.Tiers, s), s
	m := &member{tiered.New(cache), s}
	t.Cleanup(m.Close)
	return m
}

func (m *member) awaitUp(t testing.TB) {
	t.Helper()
	servers.Until(t, "Redis is up", func() bool {
		return m.Available() && m.Health().PendingPurges == 0 && m.redis.purges.isInStep() && m.redis.users.isInStep()
	})
}

// lock begins a fetch of "/". It returns a function that commits the fetch and
// waits until Redis has heard.
func (m *member) lock(ctx context.Context, claim store.Claim) (commit func(*store.Entry), found *store.Entry, err error) {
	ticket := m.Begin(storetest.Key("/"))
	found, err = ticket.Lock(ctx, claim)
	if found != nil || err != nil {
		ticket.Abort()
	}
	return func(e *store.Entry) {
		ticket.Commit(e, nil)
		m.Flush(ctx)
	}, found, err
}

func TestContract(t *testing.T) {
	for name, startServer := range map[string]func(*testing.T) string{
		"miniredis": func(t *testing.T) string { return "redis://" + miniredis.RunT(t).Addr() },
		"redis":     func(t *testing.T) string { return servers.StartRedis(t).URL() + "/3" },
		"valkey":    func(t *testing.T) string { return servers.NewRedis(t, "valkey-server").Start().URL() },
		"unix socket": func(t *testing.T) string {
			socket := servers.Dir(t) + "/s"
			servers.StartRedis(t, "unixsocket "+socket).Await(t, "unix", socket)
			return "unix://" + socket
		},
		"ACL user": func(t *testing.T) string {
			r := servers.StartRedis(t, "user default off", "user cache on >p@ss "+documentedACL(t, "t"))
			return "redis://cache:p%40ss@" + r.Address()
		},
		"sentinel": func(t *testing.T) string {
			url, _, _ := servers.StartSentinels(t)
			return url
		},
		"cluster": func(t *testing.T) string {
			url, _ := servers.StartCluster(t)
			return url
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := startServer(t)
			storetest.Run(t, func(t *testing.T) (storetest.Cache, func() storetest.Cache) {
				prefix := fmt.Sprint("t", rand.Uint32())
				return node(t, url, prefix), func() storetest.Cache { return node(t, url, prefix) }
			})
		})
	}
}

// fleet is a Redis and two nodes.
func fleet(t *testing.T) (r *servers.Redis, a, b *member) {
	r = servers.StartRedis(t)
	return r, node(t, r.URL(), "t:"), node(t, r.URL(), "t:")
}

func put(t *testing.T, s *member, uri, body string, edits ...func(*store.Meta)) {
	t.Helper()
	require.NoError(t, s.Put(storetest.Page(s, uri, body, edits...)))
	s.Flush(t.Context())
}

func awaitGone(t *testing.T, s *member, uri string) {
	t.Helper()
	servers.Until(t, uri+" is gone", func() bool { return storetest.Read(t, s, uri, "") == "" })
}

func claim(age time.Duration, idle func() time.Duration) store.Claim {
	return store.Claim{Timeout: time.Minute, Selector: storetest.Selecting(""), Age: age, Idle: idle}
}

func progressing() time.Duration { return 0 }

func TestWaiterIsWokenWithTheEntry(t *testing.T) {
	for want, edit := range map[store.Kind]func(*store.Meta){store.Page: func(*store.Meta) {}, store.HitForMiss: storetest.HitForMiss} {
		_, a, b := fleet(t)
		release, _, err := a.lock(t.Context(), claim(time.Hour, progressing))
		require.NoError(t, err)
		woken := make(chan *store.Entry)
		go func() {
			_, e, _ := b.lock(t.Context(), claim(time.Hour, progressing))
			woken <- e
		}()
		servers.Until(t, "b has asked", func() bool { return b.Health().Calls > 0 })
		release(storetest.Page(a, "/", "page", edit))
		assert.EqualValues(t, 2, a.Health().Calls, "one to lock, and one to store and release")
		assert.Equal(t, want, (<-woken).Kind)
	}
}

func TestLeaseIsReleasedWhenRedisHasNoRoomForTheEntry(t *testing.T) {
	r, a, _ := fleet(t)
	release, _, err := a.lock(t.Context(), claim(time.Hour, progressing))
	require.NoError(t, err)
	require.True(t, r.Says("OK", "CONFIG", "SET", "maxmemory", "1"))
	release(storetest.Page(a, "/", "page"))
	assert.Positive(t, a.Health().Errors)
	assert.False(t, r.Says(":l", "KEYS", "*"))
}

func TestLeaseLastsWhileItsFetchProgresses(t *testing.T) {
	r, a, b := fleet(t)
	var idle atomic.Int64
	late, _, err := a.lock(t.Context(), claim(600*time.Millisecond, func() time.Duration { return time.Duration(idle.Load()) }))
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 1300*time.Millisecond)
	defer cancel()
	_, _, err = b.lock(ctx, claim(time.Hour, progressing))
	require.ErrorIs(t, err, context.DeadlineExceeded)

	idle.Store(int64(time.Hour))
	_, _, err = b.lock(t.Context(), claim(time.Hour, progressing))
	require.NoError(t, err)
	late(storetest.Page(a, "/", "page"))
	assert.True(t, r.Says(":l", "KEYS", "*"), "only its owner releases a lease")
}

func TestEndingATicketStopsItsWaitForTheLease(t *testing.T) {
	_, a, b := fleet(t)
	_, _, err := a.lock(t.Context(), claim(time.Hour, progressing))
	require.NoError(t, err)
	ticket, stopped := b.Begin(storetest.Key("/")), make(chan error)
	go func() {
		_, err := ticket.Lock(t.Context(), claim(time.Hour, progressing))
		stopped <- err
	}()
	servers.Until(t, "b has asked", func() bool { return b.Health().Calls > 0 })
	ticket.Abort()
	require.ErrorIs(t, <-stopped, context.Canceled)

	impatient := claim(time.Hour, progressing)
	impatient.Timeout = time.Millisecond
	_, _, err = b.lock(t.Context(), impatient)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestBodyFromRedisNeedsRoom(t *testing.T) {
	_, a, b := fleet(t)
	large := make([]byte, 1<<20)
	rand.NewChaCha8([32]byte{}).Read(large)
	put(t, a, "/large", string(large))
	put(t, a, "/packed", strings.Repeat("x", 1<<20))
	require.True(t, b.Account().Borrow(6e7))
	assert.Zero(t, len(storetest.Read(t, b, "/large", "")+storetest.Read(t, b, "/packed", "")))
	b.Account().Return(6e7)
	assert.Equal(t, 2<<20, len(storetest.Read(t, b, "/large", "")+storetest.Read(t, b, "/packed", "")))
	assert.Zero(t, b.Account().Outside())
}

func TestRoundTrips(t *testing.T) {
	_, a, b := fleet(t)
	calls := func(uri, value, want string) uint64 {
		before := b.Health().Calls
		assert.True(t, want == storetest.Read(t, b, uri, value), uri)
		return b.Health().Calls - before
	}
	put(t, a, "/plain", "page")
	put(t, a, "/1", "one", storetest.Varied("A", "a"))
	put(t, a, "/2", "two", storetest.Varied("A", "a"))
	assert.EqualValues(t, 1, calls("/plain", "", "page"))
	assert.EqualValues(t, 0, calls("/plain", "", "page"))
	assert.EqualValues(t, 2, calls("/1", "a", "one"), "the first varied page teaches the Vary")
	assert.EqualValues(t, 1, calls("/2", "a", "two"))

	large := make([]byte, 3<<20)
	rand.NewChaCha8([32]byte{}).Read(large)
	put(t, a, "/large", string(large))
	assert.EqualValues(t, 2, calls("/large", "", string(large)))
}

func TestEveryEntryExpiresAndNothingSweeps(t *testing.T) {
	r, a, _ := fleet(t)
	baseline, _ := r.Do("DBSIZE").Int()
	for i := range 200 {
		put(t, a, fmt.Sprint("/", i), strings.Repeat("text ", 10_000), func(m *store.Meta) { m.Freshness.Remaining, m.Keep = time.Second, 0 })
	}
	keys, _ := r.Do("KEYS", "*").StringSlice()
	for _, key := range keys {
		ttl, _ := r.Do("PTTL", key).Int()
		size, _ := a.redis.client.MemoryUsage(t.Context(), key).Result()
		assert.Equal(t, slices.Contains([]string{a.redis.logKey(), a.redis.usersKey(), a.redis.secretKey()}, key), ttl == -1, key)
		assert.Less(t, size, int64(5000), "bodies are compressed")
	}
	r.Do("CONFIG", "RESETSTAT")
	servers.Until(t, "the keys are gone", func() bool {
		n, _ := r.Do("DBSIZE").Int()
		return n == baseline
	})
	assert.False(t, r.Says("cmdstat_scan", "INFO", "commandstats") || r.Says("cmdstat_keys", "INFO", "commandstats"))
}

func TestCorruptValuesAreMisses(t *testing.T) {
	for name, corrupt := range map[string]func(r *servers.Redis, key string){
		"another type": func(r *servers.Redis, key string) { r.Do("SET", key, "junk") },
		"fields": func(r *servers.Redis, key string) {
			fields, _ := r.Do("EVAL", "return redis.pcall('HKEYS', KEYS[1])[1] and redis.call('HKEYS', KEYS[1]) or {}", 1, key).StringSlice()
			for _, field := range fields {
				if strings.HasPrefix(field, "vA") {
					r.Do("HSET", key, field, "BW\x01junk")
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, a, _ := fleet(t)
			put(t, a, "/", "page")
			keys, _ := r.Do("KEYS", "*").StringSlice()
			for _, key := range keys {
				corrupt(r, key)
			}
			b := node(t, r.URL(), "t:")
			assert.Empty(t, storetest.Read(t, b, "/", ""))
			put(t, b, "/", "again")
			assert.Equal(t, "again", storetest.Read(t, node(t, r.URL(), "t:"), "/", ""))
			assert.Zero(t, b.Health().Errors)
		})
	}
}

var everything = []store.Purge{{Match: store.MatchAll}}

func TestEvictingAnyKeyBringsNothingBack(t *testing.T) {
	for victim := range 4 {
		r, a, b := fleet(t)
		put(t, a, "/", "old")
		require.NoError(t, b.Purge(everything))
		keys, _ := r.Do("EVAL", "local keys = redis.call('KEYS', '*'); table.sort(keys); return keys", 0).StringSlice()
		require.Len(t, keys, 6)
		r.Do("DEL", keys[victim])
		assert.Empty(t, storetest.Read(t, node(t, r.URL(), "t:"), "/", ""), keys[victim])
	}
}

func TestInvalidationReachesWhatOnlyAnotherNodeHolds(t *testing.T) {
	r, a, b := fleet(t)
	put(t, a, "/", "old")
	r.Do("DEL", a.redis.urlKey("example.com", "/")) // evicted
	servers.Until(t, "both listen", func() bool { return r.Says(" 2]", "PUBSUB", "NUMSUB", a.redis.channel()) })
	b.Invalidate("example.com", "/")
	awaitGone(t, a, "/")

	before := b.PurgeSeq()
	b.Invalidate("example.com", "/never-stored")
	assert.Equal(t, before, b.PurgeSeq(), "a node's own log has only what it held")
}

func TestLosingTheLogIsNoAvalanche(t *testing.T) {
	r, a, b := fleet(t)
	put(t, a, "/", "page")
	epoch := storetest.Position(a).Epoch
	r.Do("DEL", a.redis.logKey())
	require.NoError(t, b.Purge([]store.Purge{{Match: store.MatchTag, Value: "other"}}))
	servers.Until(t, "a has the new log", func() bool { return storetest.Position(a).Epoch != epoch })
	assert.Equal(t, "page", storetest.Read(t, a, "/", ""), "memory keeps its entries")
	assert.Equal(t, "page", storetest.Read(t, b, "/", ""), "and so does Redis, for a node that has missed nothing")
	assert.Empty(t, storetest.Read(t, node(t, r.URL(), "t:"), "/", ""))
}

func TestLogThatLostItsTailIsDiscarded(t *testing.T) {
	r, a, _ := fleet(t)
	put(t, a, "/", "old")
	key := a.redis.logKey()
	snapshot := r.Do("DUMP", key).Val()
	require.NoError(t, a.Purge(everything))
	epoch := storetest.Position(a).Epoch
	r.Do("RESTORE", key, 0, snapshot, "REPLACE") // as a failover to a replica that lagged
	servers.Until(t, "there is a new log", func() bool { return storetest.Position(a).Epoch != epoch })
	assert.Empty(t, storetest.Read(t, node(t, r.URL(), "t:"), "/", ""))
}

// cutOff keeps a node from Redis until the returned function is called.
func cutOff(t *testing.T, r *servers.Redis, more ...string) (s *member, restore func()) {
	r.Do("ACL", "SETUSER", "cut", "on", ">p", "~*", "&*", "+@all")
	s = node(t, "redis://cut:p@"+r.Address(), "t:")
	for _, uri := range append(more, "/mine", "/other") {
		put(t, s, uri, "page")
	}
	r.Do("ACL", "SETUSER", "cut", "off")
	r.Do("CLIENT", "KILL", "USER", "cut")
	servers.Until(t, "the node is cut off", func() bool { return s.Health().Cause != "" })
	return s, func() {
		r.Do("ACL", "SETUSER", "cut", "on")
		s.awaitUp(t)
	}
}

func TestNodeCatchesUpAfterAGap(t *testing.T) {
	r, a, _ := fleet(t)
	cut, restore := cutOff(t, r)
	a.Invalidate("example.com", "/mine")
	assert.Equal(t, "page", storetest.Read(t, cut, "/mine", ""), "meanwhile it serves what it has")
	restore()
	assert.Empty(t, storetest.Read(t, cut, "/mine", ""))
	assert.Equal(t, "page", storetest.Read(t, cut, "/other", ""))
}

func TestPurgesDuringAnOutageAreReplayed(t *testing.T) {
	r, a, _ := fleet(t)
	put(t, a, "/a", "page")
	cut, restore := cutOff(t, r)
	require.ErrorIs(t, cut.Purge(store.PurgeOfURL("example.com", "/mine")), store.ErrUnavailable)
	cut.Invalidate("example.com", "/a")
	assert.Empty(t, storetest.Read(t, cut, "/mine", ""))
	assert.Equal(t, 2, cut.Health().PendingPurges)
	restore()
	awaitGone(t, a, "/a")
	assert.Empty(t, storetest.Read(t, a, "/mine", ""))
	assert.Equal(t, "page", storetest.Read(t, a, "/other", ""))
}

func TestFullRedisStillCarriesPurges(t *testing.T) {
	r, a, b := fleet(t)
	put(t, b, "/", "page")
	r.Do("CONFIG", "SET", "maxmemory", 1)
	servers.Until(t, "a has noticed", func() bool { return a.Health().Cause == "out of memory" })
	require.NoError(t, a.Purge(everything))
	awaitGone(t, b, "/")
}

func TestNodesClocksNeedNotAgree(t *testing.T) {
	server := miniredis.RunT(t)
	server.SetTime(time.Now().Add(-1000 * time.Hour))
	a, b := node(t, "redis://"+server.Addr(), "t:"), node(t, "redis://"+server.Addr(), "t:")
	put(t, a, "/", "page")
	put(t, a, "/purged", "page")
	require.NoError(t, b.Purge(store.PurgeOfURL("example.com", "/purged")))
	e, _ := b.Get(t.Context(), storetest.Key("/"), storetest.Selecting(""))
	require.NotNil(t, e)
	assert.InDelta(t, time.Hour, e.Remaining(time.Now()), float64(time.Minute))
	assert.Empty(t, storetest.Read(t, b, "/purged", ""))
}

func TestOldSnapshotBringsNothingBack(t *testing.T) {
	r, a, _ := fleet(t)
	put(t, a, "/", "old")
	r.Do("SAVE")
	require.NoError(t, a.Purge(everything))
	for range 2 { // as in a crash loop
		epoch := storetest.Position(a).Epoch
		r.Kill()
		r.Start()
		servers.Until(t, "there is a new log", func() bool { return storetest.Position(a).Epoch != epoch && a.Available() })
		assert.Empty(t, storetest.Read(t, a, "/", ""))
	}
}

func TestNewSettingsInheritTheBacklog(t *testing.T) {
	r := servers.StartRedis(t)
	old, _ := cutOff(t, r)
	require.Error(t, old.Purge(store.PurgeOfURL("example.com", "/mine")))
	e, _ := old.Get(t.Context(), storetest.Key("/other"), storetest.Selecting(""))
	old.Delete(e) // unpublished during the outage
	heir := node(t, r.URL(), "t:")
	old.Close()
	servers.Until(t, "the backlog is sent", func() bool { return heir.Health().PendingPurges == 0 && heir.Available() })
	assert.Empty(t, storetest.Read(t, heir, "/mine", "")+storetest.Read(t, heir, "/other", ""))
}
