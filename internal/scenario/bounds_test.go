package scenario

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// sharedBody answers with a body that it does not copy, so that the origin adds
// nothing to the heap.
func sharedBody(body []byte, lines ...string) rig.Step {
	return func(w http.ResponseWriter, _ *http.Request, _ string) {
		rig.SetFields(w.Header(), append(lines, fmt.Sprint("Content-Length: ", len(body))))
		w.Write(body)
	}
}

// gzippedJSON answers with JSON that is size bytes long when decoded.
func gzippedJSON(size int) rig.Step {
	plain := strings.Repeat(noise(1000), size/1000)
	return sharedBody(coding.Encode(coding.Gzip, []byte(plain)), "Content-Type: application/json", "Content-Encoding: gzip")
}

// proxyForSlowClients returns a proxy, and a client whose unread responses stall
// after a few kilobytes. Over HTTP/1 the kernel's buffers would take megabytes.
func proxyForSlowClients(t *testing.T, options string, step rig.Step) (*rig.Caddy, *rig.Client) {
	c := rig.Start(t, "https://localhost:PORT { TLS; "+rig.ProxySite(options)+" }", step)
	client := rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port))
	client.Transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 8 << 10}
	return c, client
}

func drain(t *testing.T, response *http.Response) int {
	n, err := io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	return int(n)
}

func awaitNothingHeld(t *testing.T, c *rig.Caddy) {
	servers.Until(t, "nothing is held or in flight", func() bool {
		s := c.Stats().Stores[0]
		return s.HeldBytes == 0 && s.InFlightBytes == 0
	})
}

func TestGzippedMissesAreNotDecodedInMemory(t *testing.T) {
	const clients, size = 20, 5_000_000
	c := rig.Proxy(t, "ttl 1m; max_size 64MB", gzippedJSON(size))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	c.Crowd(clients, "/#", "Accept-Encoding: gzip").Are(200, "")
	runtime.ReadMemStats(&after)
	assert.Less(t, (after.TotalAlloc-before.TotalAlloc)/clients, uint64(size/5))
	assert.EqualValues(t, size, c.Inspect("/0").Variants[0].Size)
}

func TestSlowReadersOfDecodedHitsHoldLittle(t *testing.T) {
	const clients, size = 30, 3_000_000
	c, client := proxyForSlowClients(t, "ttl 1m; max_size 16MB", gzippedJSON(size))
	client.Crowd(clients, "/#", "Accept-Encoding: gzip").Are(200, "")
	before := liveHeap()
	var responses []*http.Response
	for i := range clients {
		responses = append(responses, open(t, client, fmt.Sprint("/", i)))
		require.Contains(t, responses[i].Header.Get("Cache-Status"), "hit")
	}
	assert.Less(t, liveHeap()-before, int64(8e6))
	assert.Equal(t, size, drain(t, responses[0]))
	for _, response := range responses {
		response.Body.Close()
	}
	awaitNothingHeld(t, c)
}

func TestSlowReadersOfEvictedBodiesAreCounted(t *testing.T) {
	const clients, size = 60, 1_000_000
	for name, storedFirst := range map[string]bool{"hits": true, "misses": false} {
		t.Run(name, func(t *testing.T) {
			c, client := proxyForSlowClients(t, "ttl 1m; max_size 10MB", sharedBody([]byte(noise(size)), "Content-Type: image/png"))
			before := liveHeap()
			var responses []*http.Response
			for i := range clients {
				if storedFirst {
					client.Get(fmt.Sprint("/", i)).Is(200, "")
				}
				responses = append(responses, open(t, client, fmt.Sprint("/", i)))
				c.Purge(fmt.Sprintf(`{"urls": ["https://localhost/%d"]}`, i))
			}
			assert.Less(t, liveHeap()-before, int64(28e6))
			assert.Contains(t, responses[clients-1].Header.Get("Cache-Status"), "memory")
			assert.Equal(t, size, drain(t, responses[0]))
			assert.Equal(t, size, drain(t, responses[clients-1]))

			c.Origin.Script(rig.Body(200, noise(50_000)))
			client.Get("/page").Is(200, "")
			client.Get("/page").Is(200, "", "hit")
			for _, response := range responses {
				response.Body.Close()
			}
			awaitNothingHeld(t, c)
		})
	}
}

func TestDrippingDownloadsKeepNoOtherSiteFromStoring(t *testing.T) {
	const size = 4_000_000
	body := noise(size)
	length := fmt.Sprint("Content-Length: ", size)
	for name, arrived := range map[string]int{"at their start": 1000, "near their end": size - 1000} {
		t.Run(name, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m; max_size 16MB; max_object_size 4MB", rig.Flushed(rig.Body(200, body[:arrived], length), rig.Hang))
			for i := range 4 {
				_, err := io.CopyN(io.Discard, open(t, c.Client, fmt.Sprint("/", i), "Host: dripping.test").Body, int64(arrived))
				require.NoError(t, err)
			}
			assert.Less(t, c.Stats().Stores[0].InFlightBytes, int64(min(8*arrived, size+1e6)))
			c.Origin.Script(rig.Body(200, body[:3e6]))
			c.Get("/large", "Host: other.test").Is(200, body[:3e6])
			c.Get("/large", "Host: other.test").Is(200, body[:3e6], "hit")
			c.Origin.Script(rig.Body(200, body[:100e3]))
			c.Get("/page", "Host: dripping.test").Is(200, "")
			c.Get("/page", "Host: dripping.test").Is(200, "", "hit")
		})
	}
}

func TestNobodyWaitsForALargeBodyToBeRecoded(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", gzippedJSON(3e6))
	c.Get("/", "Accept-Encoding: gzip").Is(200, "")
	for range 2 {
		c.Get("/", "Accept-Encoding: br, gzip").Is(200, "", "hit").Has("Content-Encoding: gzip")
	}
	servers.Until(t, "br has been made", func() bool {
		return c.Get("/", "Accept-Encoding: br, gzip").Header.Get("Content-Encoding") == "br"
	})
	assert.Len(t, c.Get("/", "Accept-Encoding: br").Plain(), 3e6)
}

func TestSiteUnderItsFairShareKeepsItsPages(t *testing.T) {
	const sites = 10
	site := rig.ProxySite("ttl 1h; max_size 4MB")
	var blocks string
	for i := range sites {
		blocks += fmt.Sprintf("http://site%d.test:PORT { %s }\n", i, site)
	}
	for name, config := range map[string]string{"site blocks": blocks, "hosts of one block": site} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, config, rig.Body(200, noise(20_000), "Content-Type: image/png"))
			visit := func(site, pages int, want string) {
				for page := range pages {
					c.Get(fmt.Sprint("/", page), fmt.Sprintf("Host: site%d.test", site)).Is(200, "", want)
				}
			}
			visitSmallSites := func(want string) {
				for site := 1; site < sites; site++ {
					visit(site, 5, want)
				}
			}
			visitSmallSites("fwd=")
			visitSmallSites("hit")
			for range 4 {
				visit(0, 250, "")
			}
			visitSmallSites("hit")
			assert.Positive(t, c.Stats().Stores[0].Evictions)
		})
	}
}

func TestReloadResizesTheStore(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; max_size 4MB", rig.Body(200, noise(20_000), "Content-Type: image/png"))
	c.Crowd(100, "/#").Are(200, "")
	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; max_size 8MB")))
	c.Crowd(100, "/#").Are(200, "", "hit")
	assert.EqualValues(t, 8e6, c.Stats().Stores[0].MaxBytes)

	// This configuration fails only after its stores have been opened.
	require.Error(t, c.Reload(rig.ProxySite("ttl 1h; max_size 16MB")+"; handle /x { cache { key_extra {nonsense.x} }; respond }"))
	assert.EqualValues(t, 8e6, c.Stats().Stores[0].MaxBytes)

	require.NoError(t, c.Reload(rig.ProxySite("ttl 1h; max_size 1MB")))
	assert.InDelta(t, 0.88e6, c.Stats().Stores[0].Bytes, 0.02e6)
}

func TestRareVariantsKeepNoCommonOneOut(t *testing.T) {
	for name, store := range map[string]func(*testing.T) string{
		"memory": func(*testing.T) string { return "memory" },
		"redis":  func(t *testing.T) string { return "redis " + servers.StartRedis(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1h; store "+store(t), rig.Echo("User-Agent", "Vary: User-Agent"))
			rare := func(round int) {
				for i := range 40 {
					c.Get("/", fmt.Sprint("User-Agent: rare ", round, " ", i)).Is(200, "")
				}
			}
			rare(1)
			c.Get("/", "User-Agent: common").Is(200, "<common>", "stored")
			c.Get("/", "User-Agent: common").Is(200, "<common>", "hit")
			rare(2)
			c.Get("/", "User-Agent: common").Is(200, "<common>", "hit")
		})
	}
}

func TestEmptyBodyLabelledGzipAbortsNothing(t *testing.T) {
	gate := rig.NewGate()
	head := func(w http.ResponseWriter, _ *http.Request, _ string) {
		rig.SetFields(w.Header(), []string{html, "Content-Encoding: gzip"})
	}
	c := rig.Proxy(t, "ttl 1m", rig.Flushed(head, gate.Then(rig.More(""))))
	streamed := open(t, c.Client, "/")
	gate.Open()
	assert.Zero(t, drain(t, streamed))
	for _, accept := range []string{"identity", "gzip", "br"} {
		assert.Empty(t, c.Get("/", "Accept-Encoding: "+accept).Is(200, "", "hit").Plain())
	}
}
