package scenario

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// Clients read random ranges while the file is replaced and purged. A response may
// break off, but every byte of it is of the version that its header names.
func TestRandomReadersOfAChangingFile(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withRanges, size: 6*mib + 99}
		c := rig.New(t, rig.NewOrigin(t))
		c.Origin.Script(d.serve)
		c.Run("https://127.0.0.1:PORT, https://127.0.0.1:PORT2 { TLS; encode; " + rig.ProxySite(options+"; max_size 32MB") + " }")
		clients := []*rig.Client{rig.NewClient(t, "https://"+servers.Loopback(c.Port)), rig.NewClient(t, "https://"+servers.Loopback(c.Port2))}
		clients[1].Transport.ForceAttemptHTTP2 = false
		var readers sync.WaitGroup
		var whole atomic.Int64
		for seed := range 6 {
			readers.Go(func() {
				random := rand.New(rand.NewPCG(15, uint64(seed)))
				for range 12 {
					switch random.IntN(12) {
					case 0:
						d.version.Add(1)
					case 1:
						c.Admin.Send("POST", "/cache/purge", fmt.Sprintf(`{"all": true, "soft": %t}`, seed%2 == 0))
					}
					if readRandomRange(t, clients[seed%2], d, random) {
						whole.Add(1)
					}
				}
			})
		}
		readers.Wait()
		assert.Positive(t, whole.Load())
		awaitSlicesIdle(t, c)
	})
}

func readRandomRange(t *testing.T, c *rig.Client, d *download, random *rand.Rand) (whole bool) {
	offset := random.Int64N(d.size)
	n := 1 + random.Int64N(min(d.size-offset, 3*mib))
	response, err := c.Open(t.Context(), "GET", "/", "", byteRange(offset, n), "Accept-Encoding: gzip")
	if !assert.NoError(t, err) {
		return false
	}
	defer response.Body.Close()
	assert.Equal(t, http.StatusPartialContent, response.StatusCode)
	version, _ := strconv.Atoi(strings.Trim(response.Header.Get("Etag"), `"`))
	read := []int64{n, n, n / 2}[random.IntN(3)] // some hang up
	same, err := generated(version).compare(response.Body, offset, read)
	if err != nil {
		assert.NotContains(t, err.Error(), "wrong bytes")
		assert.NotEqual(t, generated(version), d.now(), "only a replaced file breaks off: %v", err)
		return false
	}
	return assert.Equal(t, read, same)
}

func TestSlicedFileSurvivesARestart(t *testing.T) {
	for _, kind := range []originKind{withRanges, chunked} {
		t.Run(string(kind), func(t *testing.T) {
			d := &download{kind: kind, size: 3*mib + 5}
			c := rig.Proxy(t, slicedOnDisk, d.serve)
			if c.Process != nil {
				t.Skip("it stops the Caddy in this process")
			}
			getWhole(t, c.Client, d)
			awaitSlicesIdle(t, c)
			c.Stop()
			c.Run(rig.ProxySite(slicedOnDisk))
			assert.Contains(t, getWhole(t, c.Client, d), "hit")
			assert.Equal(t, 1, c.Origin.Count())
		})
	}
}

func TestCompressedStreamGoesOnInSlices(t *testing.T) {
	d := &download{kind: chunked, size: 3 * mib}
	c := rig.Proxy(t, slicedOnDisk, rig.Flushed(rig.Body(200, "start", html), func(w http.ResponseWriter, _ *http.Request, _ string) {
		_, _ = io.Copy(w, io.NewSectionReader(d.now(), 0, d.size))
	}))
	want := "start" + d.now().text(0, d.size)
	c.Get("/", "Accept-Encoding: gzip").Is(200, want).Has("Content-Encoding: gzip")
	c.Get("/", "Accept-Encoding: gzip").Is(200, want, "hit")
	require.Equal(t, 1, c.Origin.Count())
}

func TestSeeksShareAFileThatCannotBeStored(t *testing.T) {
	d, gate := &download{kind: withRanges, size: 2000 * mib}, rig.NewGate()
	c := rig.Proxy(t, slicedInMemory, gate.Then(d.serve))
	crowd := c.Crowd(20, "/", byteRange(1500*mib+7, mib))
	c.AwaitWaiters(19)
	gate.Open()
	crowd.Are(206, d.now().text(1500*mib+7, mib), "detail=too-large")
	assert.Equal(t, 1, c.Origin.Count())
	getPart(t, c.Client, d, 7, 10)
	assert.EqualValues(t, mib+10, d.sent.Load())
	assert.Empty(t, c.Inspect("/").Variants)
}
