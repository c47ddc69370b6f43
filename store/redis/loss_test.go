package redis

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
	"github.com/breakwater-cache/breakwater/store/storetest"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// state is what a node has for a URI, with "doubted" for what needs revalidating.
func state(t *testing.T, m *member, uri string) string {
	t.Helper()
	if e, _ := m.Get(t.Context(), storetest.Key(uri), storetest.Selecting("")); e != nil && m.Doubts(e) {
		assert.Contains(t, storetest.Read(t, m, uri, ""), "stale")
		return "doubted"
	}
	return storetest.Read(t, m, uri, "")
}

// barrier returns once a node has applied all that is in the log.
func barrier(t *testing.T, m *member) {
	t.Helper()
	_ = m.Purge([]store.Purge{{Match: store.MatchTag, Value: "barrier"}})
	m.awaitUp(t)
}

func TestNodeThatMayHaveMissedAPurgeDoubtsWhatItHolds(t *testing.T) {
	for name, lose := range map[string][]any{
		"flushed": {"FLUSHALL"}, "evicted": {"DEL", "t:{log}"}, "trimmed": {"XTRIM", "t:{log}", "MAXLEN", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, a, _ := fleet(t)
			cut, restore := cutOff(t, r)
			underWay := storetest.Page(cut, "/under-way", "page")
			require.NoError(t, a.Purge(store.PurgeOfURL("example.com", "/mine")))
			barrier(t, a)
			r.Do(lose...)
			restore()
			assert.Equal(t, "doubted", state(t, cut, "/mine"))
			assert.True(t, cut.PurgedSince(underWay.Position.Local, &underWay.Key, ""), "no later request may share that fetch")
			put(t, cut, "/mine", "new")
			assert.Equal(t, "new", state(t, cut, "/mine"))
		})
	}
}

func TestCutOffNodeHearsOfAWriteToWhatOnlyItHolds(t *testing.T) {
	r, a, _ := fleet(t)
	cut, restore := cutOff(t, r)
	put(t, cut, "/fetched-meanwhile", "old")
	a.Invalidate("example.com", "/fetched-meanwhile")
	restore()
	assert.Empty(t, state(t, cut, "/fetched-meanwhile"))
	assert.Equal(t, "page", state(t, cut, "/other"))
}

func TestWriteReachesAnEntryOnItsWayFromRedis(t *testing.T) {
	_, a, b := fleet(t)
	put(t, a, "/", "old")
	e, _, err := b.redis.Get(t.Context(), store.Query{Key: storetest.Key("/"), Selector: storetest.Selecting("")})
	require.NoError(t, err)
	b.Invalidate("example.com", "/")
	assert.True(t, b.Purged(e))
}

func TestConnectedNodesLoseNothingWithTheLog(t *testing.T) {
	for name, startServer := range map[string]func(*testing.T) (*servers.Redis, string){
		"standalone": func(t *testing.T) (*servers.Redis, string) { return servers.StartRedis(t), "redis://" },
		"cluster": func(t *testing.T) (*servers.Redis, string) {
			return servers.StartLoneCluster(t, "redis-server"), "redis+cluster://"
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, scheme := startServer(t)
			a, b := node(t, scheme+r.Address(), "t:"), node(t, scheme+r.Address(), "t:")
			const losses = 30
			put(t, a, "/kept", "page")
			for i := range losses {
				put(t, a, fmt.Sprint("/", i), "old")
			}
			for i := range losses {
				require.NoError(t, a.Purge(store.PurgeOfURL("example.com", fmt.Sprint("/", i))))
				r.Do("DEL", "t:{log}")
			}
			barrier(t, b)
			assert.Equal(t, [2]string{"page", "page"}, [2]string{state(t, a, "/kept"), state(t, b, "/kept")})
			for i := range losses {
				assert.Empty(t, state(t, b, fmt.Sprint("/", i)))
			}
		})
	}
}

func TestPurgeThatCameWithoutItsRecordIsDoubted(t *testing.T) {
	r, a, _ := fleet(t)
	put(t, a, "/", "page")
	// An earlier release only says that the log has grown. It is evicted before anybody reads it.
	r.Do("EVAL", `redis.call('PUBLISH', 't:events', 'L'); return redis.call('DEL', KEYS[1])`, 1, "t:{log}")
	barrier(t, a)
	assert.Equal(t, "doubted", state(t, a, "/"))
}

func TestNodeThatKnowsOfALostPurgeMakesTheOthersDoubt(t *testing.T) {
	r := servers.StartRedis(t)
	witness, restore := cutOff(t, r)
	restore()
	snapshot := r.Do("DUMP", "t:{log}").Val()
	require.NoError(t, witness.Purge(everything))
	r.Do("ACL", "SETUSER", "cut", "off")
	r.Do("CLIENT", "KILL", "USER", "cut")
	r.Do("RESTORE", "t:{log}", 0, snapshot, "REPLACE") // as a failover to a replica that lagged
	unaware := node(t, r.URL(), "t:")
	require.Equal(t, "page", state(t, unaware, "/mine"))
	r.Do("ACL", "SETUSER", "cut", "on")
	servers.Until(t, "the page is doubted", func() bool { return state(t, unaware, "/mine") == "doubted" })
}

func TestMemoryPressureCostsNoPageInMemory(t *testing.T) {
	for _, policy := range []string{"volatile-lru", "allkeys-lru", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			r := servers.StartRedis(t, "maxmemory 3mb", "maxmemory-policy "+policy)
			a, b := node(t, r.URL(), "t:"), node(t, r.URL(), "t:")
			put(t, b, "/kept", "page")
			noise, epochs := make([]byte, 30<<10), map[uint64]bool{}
			rand.NewChaCha8([32]byte{}).Read(noise)
			for i := range 150 {
				put(t, a, fmt.Sprint("/", i), string(noise))
				epochs[storetest.Position(a).Epoch] = true
				a.Invalidate("example.com", "/form")
			}
			barrier(t, b)
			require.False(t, r.Says("evicted_keys:0", "INFO", "stats"))
			assert.Equal(t, "page", state(t, b, "/kept"))
			t.Logf("the log was evicted %d times", len(epochs)-1)
			assert.True(t, len(epochs) == 1 || policy != "volatile-lru")
		})
	}
}

// lasting is a tier and a journal that outlive their node, as those on disk do.
type lasting struct {
	entries sync.Map
	records []purgelog.Record
}

func (l *lasting) Get(_ context.Context, q store.Query) (*store.Entry, string, error) {
	if found, has := l.entries.Load(q.Key.ID); has {
		e := found.(*store.Entry)
		return e.Renewed(e.Meta), "", nil
	}
	return nil, "", nil
}

func (l *lasting) Put(_ context.Context, e *store.Entry) error {
	l.entries.Store(e.Key.ID, e)
	return nil
}

func (l *lasting) Delete(context.Context, *store.Entry) error { return nil }
func (l *lasting) Skip(purgelog.Record) bool                  { return false }
func (l *lasting) Trim(uint64) error                          { return nil }

func (l *lasting) Append(r purgelog.Record) error {
	l.records = append(l.records, r)
	return nil
}

func (l *lasting) Replay(visit func(purgelog.Record)) error {
	for _, r := range l.records {
		visit(r)
	}
	return nil
}

func TestLastingTierMeetsThePurgesMadeWhileItsNodeWasDown(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile    func(*servers.Redis)
		purged, kept string
	}{
		"log intact": {func(*servers.Redis) {}, "", "page"},
		"log lost":   {func(r *servers.Redis) { r.Do("FLUSHALL") }, "doubted", "doubted"},
		"Redis down": {func(r *servers.Redis) { r.Kill() }, "doubted", "doubted"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, other, _ := fleet(t)
			disk := &lasting{}
			run := func() *member {
				log, err := purgelog.Restore(disk)
				require.NoError(t, err)
				return start(t, Options{URL: r.URL(), Prefix: "t:", Timeout: servers.Patience}, tiered.Options{Tiers: []store.Tier{disk}, Log: log})
			}
			first := run()
			first.awaitUp(t)
			require.NoError(t, first.Purge(everything)) // it must not count a second time
			put(t, first, "/purged", "page")
			put(t, first, "/kept", "page")
			first.Close()
			require.NoError(t, other.Purge(store.PurgeOfURL("example.com", "/purged")))
			r.Do("DEL", other.redis.urlKey("example.com", "/kept"))
			c.meanwhile(r)
			second := run()
			assert.Equal(t, [2]string{c.purged, c.kept}, [2]string{state(t, second, "/purged"), state(t, second, "/kept")})
		})
	}
}
