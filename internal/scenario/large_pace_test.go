package scenario

import (
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const neverSliced = "ttl 1m; lock_age 1m; max_object_size 1MB"

func TestSlowerClientIsNotCutOff(t *testing.T) {
	for options, requests := range map[string]int{neverSliced: 2, slicedOnDisk: 1} {
		t.Run(options, func(t *testing.T) {
			d := &download{kind: chunked, size: 24 * mib}
			gate := d.holdAt(64 << 10)
			c := rig.Proxy(t, options, d.serve)
			slow, fast := open(t, c.Client, "/"), open(t, c.Client, "/")
			gate.Open()
			d.now().ends(t, fast.Body, 0, d.size)
			d.now().ends(t, slow.Body, 0, d.size)
			assert.Equal(t, requests, c.Origin.Count())
			awaitSlicesIdle(t, c)
		})
	}
}

// An export differs each time, so the slower client cannot fetch it again.
func TestSlowerClientSetsThePaceOfABodyThatDiffersEachTime(t *testing.T) {
	first, second := &download{kind: chunked, size: 24 * mib}, &download{kind: chunked, size: 24 * mib}
	second.version.Add(1)
	gate := first.holdAt(64 << 10)
	c := rig.Proxy(t, neverSliced, first.serve, second.serve)
	slow, fast := open(t, c.Client, "/"), open(t, c.Client, "/")
	gate.Open()
	var reading sync.WaitGroup
	reading.Go(func() {
		same, err := first.now().compare(fast.Body, 0, -1)
		assert.NoError(t, err)
		assert.Equal(t, first.size, same)
	})
	c.Origin.AwaitCount(2)
	first.now().ends(t, slow.Body, 0, first.size)
	reading.Wait()
}

func TestClientThatHasStoppedReadingIsGivenUp(t *testing.T) {
	first := &download{kind: chunked, size: 24 * mib}
	gate := first.holdAt(64 << 10)
	c := rig.Proxy(t, neverSliced+"; fetch_timeout 1s", first.serve, rig.Reply(410))
	stopped, fast := open(t, c.Client, "/"), open(t, c.Client, "/")
	gate.Open()
	first.now().ends(t, fast.Body, 0, first.size)
	_, err := first.now().compare(stopped.Body, 0, -1)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestStalledRunIsTakenOver(t *testing.T) {
	stalled, d := &download{kind: withRanges, size: fileSize}, &download{kind: withRanges, size: fileSize}
	stalled.holdAt(2*mib + 5)
	c := rig.Proxy(t, "ttl 1m; lock_age 200ms", stalled.serve, d.serve)
	first, second := open(t, c.Client, "/"), open(t, c.Client, "/")
	d.now().ends(t, second.Body, 0, d.size)
	d.now().ends(t, first.Body, 0, d.size)
}

func TestSlicedFileNeedsNoFreeMemory(t *testing.T) {
	d := &download{kind: withRanges, size: 24 * mib}
	c := rig.Proxy(t, slicedOnDisk+"; max_size 4MB", d.serve)
	getPart(t, c.Client, d, 0, 2)
	awaitSlicesIdle(t, c)
	var responses []*http.Response
	for _, from := range []int64{0, 6 * mib, 12 * mib} { // there is room for one run
		responses = append(responses, open(t, c.Client, "/", byteRange(from, d.size-from)))
	}
	assert.LessOrEqual(t, c.Stats().Stores[0].HeldBytes, int64(4*mib))
	for i, response := range responses {
		d.now().ends(t, response.Body, int64(i)*6*mib, d.size)
	}
}

func TestChunkedBodyThatOutgrowsTheDiskPassesThrough(t *testing.T) {
	d := &download{kind: chunked, size: 20 * mib}
	c := rig.Proxy(t, neverSliced+"; disk DIR/cache { max_size 64MB }", d.serve)
	getWhole(t, c.Client, d)
	require.Empty(t, c.Inspect("/").Variants)
	assert.Equal(t, "too-large", c.Inspect("/").NotStored.Name)
	getWhole(t, c.Client, d)
	assert.Equal(t, 2, c.Origin.Count())
}

func TestSecondNodeDoesNotWaitForALongDownload(t *testing.T) {
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) {
			d, origin := &download{kind: kind, size: fileSize}, rig.NewOrigin(t)
			gate := d.holdAt(5 * mib / 2)
			origin.Script(d.serve)
			global := "cache { store redis " + servers.StartRedis(t).URL() + " { timeout 5s } }"
			var responses []*http.Response
			for _, start := range []func(*rig.Caddy, string) *rig.Caddy{(*rig.Caddy).Run, (*rig.Caddy).Spawn} {
				c := rig.New(t, origin)
				c.Global = global
				start(c, rig.ProxySite("name films; ttl 1m; lock_age 1m; lock_timeout 1h")).AwaitRedis(true)
				responses = append(responses, open(t, c.Client, "/", "Host: example.com"))
				d.now().begins(t, responses[len(responses)-1].Body, 2*mib)
			}
			// From here on, a node whose client is the faster may take over the fetching.
			if kind == withRanges {
				assert.Equal(t, 1, origin.Count())
			}
			gate.Open()
			for _, response := range responses {
				d.now().ends(t, response.Body, 2*mib, d.size)
			}
		})
	}
}

func TestSlowerClientOfACompressedStreamHoldsNobodyUp(t *testing.T) {
	for name, options := range map[string]string{"gzip": neverSliced, "br": neverSliced, "zstd": slicedOnDisk} {
		t.Run(name, func(t *testing.T) {
			d := &download{kind: chunked, size: 16 * mib, lines: []string{"Content-Type: text/csv"}}
			gate := d.holdAt(64 << 10)
			c := rig.Proxy(t, options+"; fetch_timeout 1h", d.serve)
			slow, fast := open(t, c.Client, "/", "Accept-Encoding: "+name), open(t, c.Client, "/", "Accept-Encoding: "+name)
			gate.Open()
			for _, response := range []*http.Response{fast, slow} {
				require.Equal(t, name, response.Header.Get("Content-Encoding"))
				sent, _ := coding.Parse(name)
				require.NoError(t, coding.WithDecoder(sent, response.Body, func(plain io.Reader) error {
					d.now().ends(t, plain, 0, d.size)
					return nil
				}))
			}
			assert.Equal(t, options == slicedOnDisk, c.Origin.Count() == 1)
			awaitSlicesIdle(t, c)
		})
	}
}
