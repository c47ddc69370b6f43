package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestMain(m *testing.M) { rig.Main(m) }

// fleetSite gives Redis a long timeout: under the race detector, on a busy
// machine, the default would pass for an outage.
func fleetSite(url, options string) string {
	return rig.ProxySite("ttl 1h; name fleet; store redis " + url + " { timeout 1s }; " + options)
}

func newNode(t *testing.T, origin *rig.Origin) *rig.Caddy {
	c := rig.New(t, origin)
	c.Env, c.Fields = []string{"XDG_DATA_HOME=" + c.Dir}, []string{"Host: 127.0.0.1"}
	return c
}

func startNode(t *testing.T, origin *rig.Origin, url, options string) *rig.Caddy {
	return newNode(t, origin).Spawn(fleetSite(url, options))
}

func startFleet(t *testing.T, n int, url, options string, steps ...rig.Step) (*rig.Origin, []*rig.Caddy) {
	origin := rig.NewOrigin(t)
	if len(steps) > 0 {
		origin.Script(steps...)
	}
	var nodes []*rig.Caddy
	for range n {
		nodes = append(nodes, startNode(t, origin, url, options))
		nodes[len(nodes)-1].AwaitRedis(true)
	}
	return origin, nodes
}

func awaitInRedis(t *testing.T, c *rig.Caddy, path string) {
	t.Helper()
	servers.Until(t, path+" is in Redis", func() bool { return strings.Contains(fmt.Sprint(c.Inspect(path).Variants), "redis") })
}

func TestFleetFetchesAColdKeyOnce(t *testing.T) {
	gate := rig.NewGate()
	origin, nodes := startFleet(t, 4, servers.StartRedis(t).URL(), "lock_age 1m; lock_timeout 2m", gate.Then(rig.Reply(200)))
	var crowds []*rig.Crowd
	for _, node := range nodes {
		crowds = append(crowds, node.Crowd(100, "/"))
		node.AwaitWaiters(100)
	}
	gate.Open()
	for _, crowd := range crowds {
		crowd.Are(200, "v1")
	}
	assert.Equal(t, 1, origin.Count())

	nodes[0].Purge(`{"urls": ["/"], "soft": true}`)
	for _, node := range nodes {
		node.AwaitBody("/", "v2")
	}
	assert.Equal(t, 2, origin.Count(), "and refreshes it once")
}

func TestAnotherNodeTakesOverFromAKilledHolder(t *testing.T) {
	origin, nodes := startFleet(t, 2, servers.StartRedis(t).URL(), "lock_age 1s", rig.Hang, rig.Reply(200))
	nodes[0].Crowd(1, "/")
	origin.AwaitCount(1)
	crowd := nodes[1].Crowd(20, "/")
	nodes[0].Process.Kill()
	crowd.Are(200, "v2")
	assert.Equal(t, 2, origin.Count())
}

func TestAnotherNodeTakesOverAStoppedRefresh(t *testing.T) {
	origin, nodes := startFleet(t, 2, servers.StartRedis(t).URL(), "lock_age 1s", rig.Reply(200), rig.Hang, rig.Reply(200))
	nodes[0].Get("/").Is(200, "v1")
	nodes[1].Get("/").Is(200, "v1")
	nodes[0].Purge(`{"all": true, "soft": true}`)
	nodes[0].Get("/").Is(200, "v1", "detail=updating")
	origin.AwaitCount(2)
	nodes[0].Process.Freeze()
	nodes[1].AwaitBody("/", "v3")
}

func TestUnshareableKeyDoesNotQueueAcrossNodes(t *testing.T) {
	first, rest := rig.NewGate(), rig.NewGate()
	private := rig.Reply(200, "Cache-Control: private")
	origin, nodes := startFleet(t, 3, servers.StartRedis(t).URL(), "lock_age 1m; lock_timeout 2m", first.Then(private), rest.Then(private))
	var crowds []*rig.Crowd
	for _, node := range nodes {
		crowds = append(crowds, node.Crowd(5, "/"))
		node.AwaitWaiters(5)
	}
	first.Open()
	origin.AwaitCount(15)
	rest.Open()
	for _, crowd := range crowds {
		crowd.Are(200, "", "detail=private")
	}
}

func TestRestartedNodeServesFromRedis(t *testing.T) {
	url := servers.StartRedis(t).URL()
	origin, nodes := startFleet(t, 1, url, "")
	nodes[0].Get("/").Is(200, "v1")
	awaitInRedis(t, nodes[0], "/")
	nodes[0].Process.Kill()
	restarted := startNode(t, origin, url, "")
	restarted.AwaitRedis(true)
	assert.Equal(t, []string{"redis"}, restarted.Inspect("/").Variants[0].Tiers)
	restarted.Get("/").Is(200, "v1", "hit")
	calls := restarted.Stats().Stores[0].Redis.Calls
	restarted.Crowd(50, "/").Are(200, "v1", "hit")
	assert.Equal(t, calls, restarted.Stats().Stores[0].Redis.Calls, "hot hits make no call")
}

func TestWriteOnOneNodeReachesAFetchOnAnother(t *testing.T) {
	gate := rig.NewGate()
	origin, nodes := startFleet(t, 2, servers.StartRedis(t).URL(), "", gate.Then(rig.Body(200, "old")), rig.Body(200, "new"))
	early := nodes[0].Crowd(1, "/")
	origin.AwaitCount(1)
	nodes[1].Send("PUT", "/", "x").Is(200, "")
	gate.Open()
	early.Wait()
	nodes[1].Get("/").Is(200, "new")
	nodes[0].AwaitBody("/", "new")
}

func TestCaddyStartsBeforeRedisDoes(t *testing.T) {
	redis, origin := servers.NewRedis(t, "redis-server"), rig.NewOrigin(t)
	a, b := startNode(t, origin, redis.URL(), ""), startNode(t, origin, redis.URL(), "")
	output, err := rig.Command("validate", "--config", a.Dir+"/Caddyfile").CombinedOutput()
	require.NoError(t, err, string(output))
	a.Get("/alone").Is(200, "v1")
	b.Get("/alone").Is(200, "v2")
	assert.Contains(t, a.Admin.Send("POST", "/cache/purge", `{"urls": ["/alone"]}`).Body, `"pending":true`)
	redis.Start()
	a.AwaitRedis(true)
	b.AwaitRedis(true)
	b.AwaitBody("/alone", "v3")
	a.Get("/shared").Is(200, "v1")
	b.Get("/shared").Is(200, "v1")
}

func TestWrongPasswordIsLoggedAsSuchAndNeverShown(t *testing.T) {
	c := rig.New(t, rig.NewOrigin(t))
	c.Env = []string{"REDIS_URL=redis://:hunter2@" + servers.StartRedis(t, "requirepass right").Address()}
	c.Spawn(fleetSite("{env.REDIS_URL}", ""))
	c.Get("/").Is(200, "v1")
	c.AwaitLog("wrong or missing password")
	assert.NotContains(t, c.Log()+c.Process.Output()+c.Admin.Get("/cache/stats").Body+c.Admin.Get("/cache/check").Body, "hunter2")
}

func TestRedisOverTLS(t *testing.T) {
	cert, key := servers.Certificate(t, servers.Dir(t))
	port := servers.Port()
	servers.StartRedis(t, fmt.Sprint("tls-port ", port), "tls-cert-file "+cert, "tls-key-file "+key, "tls-auth-clients no")
	c := rig.New(t, rig.NewOrigin(t))
	c.Env = []string{"SSL_CERT_FILE=" + cert}
	c.Spawn(fleetSite(fmt.Sprint("rediss://localhost:", port), "")).AwaitRedis(true)
	c.Get("/").Is(200, "v1")
	awaitInRedis(t, c, "/")
}

// keepBusy asks for hot and cold pages until the returned function is called. The hot
// page must always be a hit, unless the node may have missed a purge of it.
func keepBusy(t *testing.T, nodes []*rig.Caddy, mayMissPurges bool) (stop func()) {
	var stopped atomic.Bool
	var clients sync.WaitGroup
	for _, node := range nodes {
		node.Get("/hot").Is(200, "v1")
		clients.Go(func() {
			for !stopped.Load() {
				hot, cold := node.Get("/hot"), node.Get(fmt.Sprint("/cold/", rand.Uint64()))
				isHit := hot.Body == "v1" && strings.Contains(hot.CacheStatus(), "hit")
				if !assert.True(t, (isHit || mayMissPurges && hot.Status == 200) && cold.Status == 200, "%+v %+v", hot, cold) {
					return
				}
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		clients.Wait()
	}
	t.Cleanup(stop)
	return stop
}

func requireSharing(t *testing.T, nodes []*rig.Caddy) {
	t.Helper()
	servers.Until(t, "the nodes share pages", func() bool {
		path := fmt.Sprint("/shared/", rand.Uint64())
		return nodes[0].Get(path).Body == nodes[1].Get(path).Body
	})
}

func TestRedisFaultsUnderLoad(t *testing.T) {
	type action = func(*servers.Redis)
	command := func(args ...any) action { return func(r *servers.Redis) { r.Do(args...) } }
	for name, fault := range map[string]struct{ begin, end action }{
		"killed":        {func(r *servers.Redis) { r.Kill() }, func(r *servers.Redis) { r.Start() }},
		"frozen":        {func(r *servers.Redis) { r.Freeze() }, func(r *servers.Redis) { r.Thaw() }},
		"out of memory": {command("CONFIG", "SET", "maxmemory", 1), command("CONFIG", "SET", "maxmemory", 0)},
		"read-only":     {command("REPLICAOF", "127.0.0.1", servers.Port()), command("REPLICAOF", "NO", "ONE")},
	} {
		t.Run(name, func(t *testing.T) {
			redis, gate := servers.StartRedis(t), rig.NewGate()
			var gated atomic.Int64
			_, nodes := startFleet(t, 2, redis.URL(), "degraded_concurrency 4; queue_timeout 30s", func(w http.ResponseWriter, r *http.Request, version string) {
				if strings.HasPrefix(r.URL.Path, "/gated") {
					gated.Add(1)
					<-gate
				}
				rig.Reply(200)(w, r, version)
			})
			stop := keepBusy(t, nodes, name == "killed")
			fault.begin(redis)
			crowd := nodes[0].Crowd(40, "/gated/#")
			servers.Until(t, "the cap is reached", func() bool { return gated.Load() >= 4 && nodes[0].Stats().Queued >= 36 })
			assert.EqualValues(t, 4, gated.Load())
			gate.Open()
			crowd.Are(200, "v1")
			nodes[0].AwaitRedis(false)
			assert.Regexp(t, `caddy_cache_redis_breaker_open\S* 1`, nodes[0].Admin.Get("/metrics").Body)
			fault.end(redis)
			nodes[0].AwaitRedis(true)
			requireSharing(t, nodes)
			stop()
			assert.Equal(t, [2]int{1, 1}, [2]int{strings.Count(nodes[0].Log(), "Redis is unavailable"), strings.Count(nodes[0].Log(), "Redis is back")})
		})
	}
}

func TestFlushedRedisUnderLoad(t *testing.T) {
	redis := servers.StartRedis(t)
	_, nodes := startFleet(t, 2, redis.URL(), "")
	keepBusy(t, nodes, false)
	redis.Do("FLUSHALL")
	requireSharing(t, nodes)
}

// survivesLoss kills a server under load, and checks that sharing and purging go on.
func survivesLoss(t *testing.T, url string, victim *servers.Redis, recovered func() bool) {
	_, nodes := startFleet(t, 2, url, "")
	keepBusy(t, nodes, true)
	victim.Kill()
	servers.Until(t, "a replica has taken over", recovered)
	for _, node := range nodes {
		node.AwaitRedis(true)
	}
	for range 10 { // in every slot range
		requireSharing(t, nodes)
	}
	nodes[1].Get("/page").Is(200, "v1")
	nodes[0].Purge(`{"urls": ["/page"]}`)
	nodes[1].AwaitBody("/page", "v2")
}

func TestSentinelFailoverUnderLoad(t *testing.T) {
	url, master, replica := servers.StartSentinels(t)
	survivesLoss(t, url, master, func() bool { return replica.Says("role:master", "INFO", "replication") })
}

func TestLossOfAClusterMasterUnderLoad(t *testing.T) {
	url, cluster := servers.StartCluster(t)
	survivesLoss(t, url, cluster[0], func() bool {
		return cluster[1].Says("master,fail ", "CLUSTER", "NODES") && cluster[1].Says("cluster_state:ok", "CLUSTER", "INFO")
	})
}

func TestAddedIDsReachTheFleet(t *testing.T) {
	list := servers.Write(t, servers.Dir(t), "ids", "/listed\n")
	url, options := servers.StartRedis(t).URL(), "bloom { source file "+list+"; probe 0 }"
	origin, nodes := startFleet(t, 2, url, options)
	nodes[0].Ask("/cache/bloom", `{"ids": ["/added"]}`, new(any))
	nodes[0].Purge(`{"urls": ["/purged"]}`)
	for _, node := range []*rig.Caddy{nodes[1], startNode(t, origin, url, options)} {
		servers.Until(t, "the node knows the ids", func() bool {
			return strings.Contains(node.Admin.Send("POST", "/cache/bloom", `{"action": "test", "ids": ["/added", "/other", "/purged"]}`).Body,
				`{"/added":true,"/other":false,"/purged":true}`)
		})
	}
}

func TestRedisBloomSource(t *testing.T) {
	const options = "bloom /post/* { id {path.1}; source redisbloom posts; probe 0 }"
	t.Run("kvrocks", func(t *testing.T) {
		kvrocks := servers.NewRedis(t, "kvrocks").Start()
		_, nodes := startFleet(t, 2, kvrocks.URL(), options)
		nodes[0].Get("/post/1").Is(200, "v1") // no key, no opinion
		kvrocks.Do("BF.ADD", "posts", "2")
		nodes[0].Get("/post/2").Is(200, "v1")
		nodes[0].Get("/post/3").Is(404, "", "unknown-id")
		requireSharing(t, nodes)
		kvrocks.Kill()
		nodes[0].Get("/post/3").Is(200, "v1")
	})
	t.Run("without the module", func(t *testing.T) {
		redis := servers.StartRedis(t)
		redis.Do("SET", "posts", "x")
		_, nodes := startFleet(t, 1, redis.URL(), options)
		nodes[0].Crowd(10, "/post/#").Are(200, "v1")
		assert.Zero(t, nodes[0].Stats().Stores[0].Redis.Errors)
	})
}

// The origin's pages have versions. A version is purged only after the origin has
// moved on from it, so no node may serve it once it has heard of the purge.
func TestPurgedContentNeverReturns(t *testing.T) {
	const pages = 3
	var current [pages]atomic.Int64
	var floor [2][pages]atomic.Int64
	origin, nodes := startFleet(t, 2, servers.StartRedis(t).URL(), "ttl 30ms", func(w http.ResponseWriter, r *http.Request, _ string) {
		page, _ := strconv.Atoi(r.URL.Path[3:])
		version := current[page].Load()
		w.Header().Set("Cache-Tag", fmt.Sprint("t", page))
		<-time.After(time.Duration(version%4) * 3 * time.Millisecond) // so that purges find fetches under way
		fmt.Fprint(w, version)
	})
	var done atomic.Bool
	var readers sync.WaitGroup
	defer readers.Wait()
	defer done.Store(true)
	for reader := range 6 {
		readers.Go(func() {
			for random := rand.New(rand.NewPCG(uint64(reader), 1)); !done.Load(); {
				node, page := random.IntN(2), random.IntN(pages)
				least := floor[node][page].Load()
				r := nodes[node].Get(fmt.Sprint("/p/", page))
				if version, err := strconv.ParseInt(r.Body, 10, 64); !assert.NoError(t, err, "%+v", r) || !assert.GreaterOrEqual(t, version, least, r.CacheStatus()) {
					return
				}
			}
		})
	}
	random := rand.New(rand.NewPCG(7, 7))
	for range 150 {
		node, page := random.IntN(2), random.IntN(pages)
		version := current[page].Add(1)
		switch random.IntN(5) {
		case 0:
			nodes[node].Send("PUT", fmt.Sprint("/p/", page), "x")
		case 1:
			nodes[node].Purge(fmt.Sprintf(`{"tags": ["t%d"]}`, page))
		case 2:
			nodes[node].Purge(`{"prefixes": ["/p/"]}`)
		case 3:
			nodes[node].Purge(fmt.Sprintf(`{"urls": ["/p/%d"]}`, page))
		default:
			nodes[node].Purge(`{"all": true, "soft": true}`)
			continue
		}
		floor[node][page].Store(version)
		// The log is applied in order, so a purge on the other node is a barrier.
		nodes[1-node].Purge(`{"tags": ["barrier"]}`)
		floor[1-node][page].Store(version)
	}
	assert.Greater(t, origin.Count(), 100)
}
