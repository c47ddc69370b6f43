package scenario

import (
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func endless(megabytes int, lines ...string) rig.Step {
	block := []byte(noise(1 << 20))
	return func(w http.ResponseWriter, _ *http.Request, _ string) {
		rig.SetFields(w.Header(), lines)
		for range megabytes {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	}
}

func TestLargeBodyPassesInConstantMemory(t *testing.T) {
	for name, lines := range map[string][]string{"chunked": nil, "declared": {fmt.Sprint("Content-Length: ", 96<<20)}} {
		t.Run(name, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m; max_object_size 2MB", endless(96, lines...))
			before, block := liveHeap(), crc32.ChecksumIEEE([]byte(noise(1<<20)))
			response := open(t, c.Client, "/")
			for i := range 96 {
				sum := crc32.NewIEEE()
				_, err := io.CopyN(sum, response.Body, 1<<20)
				require.NoError(t, err)
				require.Equal(t, block, sum.Sum32())
				if i == 48 {
					assert.Less(t, liveHeap()-before, int64(8<<20))
				}
			}
			assert.Equal(t, "too-large", c.Inspect("/").NotStored.Name)
			servers.Until(t, "nothing is in flight", func() bool { return c.Stats().Stores[0].InFlightBytes == 0 })
		})
	}
}

func TestTooManyBytesInFlightAreRelayedUnstored(t *testing.T) {
	body, gate := noise(200_000), rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; max_size 1MB", rig.Flushed(rig.Body(200, body[:10], "Content-Length: 200000"), gate.Then(rig.More(body[10:]))))
	var responses []*http.Response
	for i := range 4 {
		responses = append(responses, open(t, c.Client, fmt.Sprint("/", i)))
	}
	assert.NotContains(t, responses[2].Header.Get("Cache-Status"), "detail=memory")
	assert.Contains(t, responses[3].Header.Get("Cache-Status"), "detail=memory")
	gate.Open()
	for _, response := range responses {
		got, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		assert.True(t, body == string(got))
	}
}

func TestHeapLevelsOffNearMaxSize(t *testing.T) {
	const site = `cache { ttl 1h; max_size 1MB }; handle { header /tagged/* Surrogate-Key t{path}; header /no-store/* Cache-Control no-store
		header /varied/* Vary Accept; respond /404/* 404; respond {path} }`
	c := rig.Start(t, site)
	fill := func(round int) int64 {
		for i := range 8000 {
			c.Get(fmt.Sprint([]string{"/tagged/", "/no-store/", "/404/", "/varied/"}[i%4], round, "/", i))
		}
		require.NoError(t, c.Reload(site)) // this keeps the entries, and clears the list of uncached pages
		require.Greater(t, c.Stats().Stores[0].Bytes, int64(500_000))
		return liveHeap()
	}
	before := liveHeap()
	assert.Less(t, fill(1)-before, int64(1.5e6))
	assert.Less(t, fill(2)-before, int64(1.5e6))
}

func TestFloodOf404sEvictsNoPage(t *testing.T) {
	c := rig.Start(t, "cache { ttl 1h; max_size 8MB }; respond /absent/* "+noise(8000)+" 404; respond "+noise(8001))
	for i := range 500 {
		c.Get(fmt.Sprint("/", i)).Is(200, "", "stored")
	}
	for i := range 3000 {
		c.Get(fmt.Sprint("/absent/", i)).Is(404, "")
	}
	for i := range 500 {
		c.Get(fmt.Sprint("/", i)).Is(200, "", "hit")
	}
	assert.Positive(t, c.Stats().Stores[0].Evictions)
}

func TestReloadsKeepEntriesAndLeaveNothingBehind(t *testing.T) {
	site, gate := rig.ProxySite("ttl 1h; bloom"), rig.NewGate()
	c := rig.Start(t, site, rig.Reply(200), rig.Reply(200), gate.Then(rig.Reply(200)))
	c.Transport.DisableKeepAlives = true
	baseline := goleak.IgnoreCurrent()
	c.Get("/kept").Is(200, "v1")
	c.Get("/refreshed").Is(200, "v1")
	c.Purge(`{"urls": ["/refreshed"], "soft": true}`)
	c.Get("/refreshed").Is(200, "v1", "detail=updating")
	c.Origin.AwaitCount(3)
	for i := range 20 {
		require.NoError(t, c.Reload(site))
		if i == 10 {
			require.Error(t, c.Reload(site+"; handle /x { cache; templates { between a }; respond }"))
			require.Error(t, c.Reload(site+"; @bad path_regexp (; handle /x { cache; respond @bad }"))
			gate.Open()
			c.AwaitBody("/refreshed", "v2")
		}
		c.Get("/kept").Is(200, "v1", "hit")
	}
	assert.Equal(t, 3, c.Origin.Count())
	hits := c.Stats().Outcomes["HIT"]
	c.Get("/kept")
	assert.Contains(t, c.Admin.Get("/metrics").Body, fmt.Sprintf(`outcome="HIT"} %d`, hits+1))

	c.Origin.Stop()
	c.Stop()
	var leak error
	defer func() { assert.NoError(t, leak) }()
	servers.Until(t, "the goroutines are gone", func() bool {
		leak = goleak.Find(baseline, goleak.IgnoreAnyFunction("net/http.(*Server).Serve")) // the admin endpoint outlives Stop
		return leak == nil
	})
}

func TestClientsThatDoNotReadKeepNoPageOut(t *testing.T) {
	large := noise(15e6)
	c := rig.Proxy(t, "ttl 1m; max_size 61MB")
	for _, path := range []string{"/1", "/2"} {
		gate := rig.NewGate()
		c.Origin.Script(rig.Flushed(rig.Body(200, large[:10], "Content-Length: 15000000"), gate.Then(rig.More(large[10:]))))
		open(t, c.Client, path)
		gate.Open()
		servers.Until(t, path+" has arrived", func() bool { return len(c.Inspect(path).Variants) == 1 })
	}
	c.Origin.Script(rig.Body(200, noise(900_000)), rig.Body(200, large, "Content-Length: 15000000"))
	c.Get("/page").Is(200, "")
	c.Get("/page").Is(200, "", "hit")
	c.Get("/3").Is(200, large)
	assert.Equal(t, "memory", c.Inspect("/3").NotStored.Name)
}

func TestConversionThatNobodyReadsSetsNoPace(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; max_object_size 1MB", rig.Flushed(rig.Body(200, "start", html), gate.Then(endless(24))))
	slow, gone := open(t, c.Client, "/"), open(t, c.Client, "/", "Accept-Encoding: zstd")
	gone.Body.Close()
	gate.Open()
	servers.Until(t, "the body is too large, and its encoder has gone", func() bool {
		return c.Inspect("/").NotStored != nil &&
			!strings.Contains(c.Admin.Get("/debug/pprof/goroutine?debug=1").Body, "spool.recode")
	})
	n, err := io.Copy(io.Discard, slow.Body)
	require.NoError(t, err)
	assert.EqualValues(t, 5+24<<20, n)
}

func TestFullCacheSendsTheEncodingThatItHas(t *testing.T) {
	text := strings.Repeat("words ", 1000)
	c := rig.Start(t, `cache { ttl 1h; max_size 1MB }; header Content-Type text/plain
		handle { header Etag "\"v1\""; respond /filler/* `+noise(20_000)+`; respond "`+text+`" }`)
	const browser = "Accept-Encoding: gzip, br"
	for _, path := range []string{"/roomy", "/full"} {
		for range 20 { // enough to outlast the filler
			c.Get(path, "Accept-Encoding: gzip").Has("Content-Encoding: gzip")
		}
	}
	c.Get("/roomy", browser).Has("Content-Encoding: br")
	fillers := 0
	servers.Until(t, "pages are evicted", func() bool {
		fillers++
		c.Get(fmt.Sprint("/filler/", fillers))
		return c.Stats().Stores[0].Evictions > 0
	})
	assert.Equal(t, text, c.Get("/full", browser).Is(200, "", "hit").Has("Content-Encoding: gzip").Plain())
	assert.Equal(t, text, c.Get("/full", "Accept-Encoding: br").Is(200, "", "hit").Has("Content-Encoding: br").Plain())
	c.Get("/full").Is(200, text, "hit")
	c.Get("/full", browser, `If-None-Match: "v1+br"`).Is(304, "").Has(`Etag: "v1+br"`)
	for range 300 {
		c.Get("/full", browser)
	}
	c.Get("/full", browser).Has("Content-Encoding: br")
	c.Get("/full", browser, `If-None-Match: "v1+gzip"`).Is(304, "").Has(`Etag: "v1+gzip"`)
}

func TestHitsDoNotCopyTheBody(t *testing.T) {
	const hits = 50
	c := rig.Proxy(t, "ttl 1h", endless(1, fmt.Sprint("Content-Length: ", 1<<20)))
	c.Get("/").Is(200, "", "stored")
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range hits {
		response := open(t, c.Client, "/")
		n, err := io.Copy(io.Discard, response.Body)
		require.NoError(t, err)
		require.EqualValues(t, 1<<20, n)
	}
	runtime.ReadMemStats(&after)
	assert.Equal(t, 1, c.Origin.Count())
	assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/hits, uint64(50<<10), "bytes a hit, with the client's own")
}
