package scenario

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

var fullSize = flag.Bool("large", false, "measure large files at full size; this writes up to 20 GB to the temporary directory")

// spawnForMeasuring runs Caddy as a process of its own, in front of one file.
func spawnForMeasuring(t *testing.T, options string, step rig.Step) *rig.Caddy {
	if !*fullSize {
		t.Skip("it runs with -large")
	}
	c := rig.New(t, rig.NewOrigin(t))
	c.Origin.Script(step)
	return c.Spawn(rig.ProxySite("ttl 1h; " + options))
}

// peakResidentMB is the most memory that Caddy's process has had, in MB.
func peakResidentMB(t *testing.T, c *rig.Caddy) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.Process.ID()))
	require.NoError(t, err)
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	require.NoError(t, err)
	return kib * 1024 / 1e6
}

// downloadAll has no time limit, since the file may be of any size.
func downloadAll(t *testing.T, c *rig.Caddy, d *download, lines ...string) {
	response, err := c.Open(t.Context(), "GET", "/", "", lines...)
	if assert.NoError(t, err) {
		defer response.Body.Close()
		same, err := d.now().compare(response.Body, 0, -1)
		assert.NoError(t, err)
		assert.Equal(t, d.size, same)
	}
}

func TestFullSizeSevenClients(t *testing.T) {
	run := func(t *testing.T, kind originKind, lines ...string) {
		d := &download{kind: kind, size: 400e6}
		c := spawnForMeasuring(t, "disk DIR/cache", d.serve)
		var clients sync.WaitGroup
		for i := range 7 {
			clients.Go(func() {
				time.Sleep(time.Duration(i/2) * 300 * time.Millisecond) // they come in pairs
				downloadAll(t, c, d, lines...)
			})
		}
		clients.Wait()
		transfers, resident := float64(d.sent.Load())/float64(d.size), peakResidentMB(t, c)
		t.Logf("%.3f transfers in %d requests, %d MB resident", transfers, c.Origin.Count(), resident)
		assert.LessOrEqual(t, transfers, 1.05)
		assert.Less(t, resident, 200)
	}
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) { run(t, kind) })
	}
	t.Run("players", func(t *testing.T) { run(t, withRanges, "Range: bytes=0-") })
}

func TestFullSizeTwentyGigabytes(t *testing.T) {
	for name, options := range map[string]string{"stored": "disk DIR/cache { max_size 90GB }", "passed": "disk DIR/cache"} {
		t.Run(name, func(t *testing.T) {
			d := &download{kind: withRanges, size: 20e9}
			c := spawnForMeasuring(t, options, d.serve)
			for range map[string]int{"stored": 2, "passed": 1}[name] {
				start := time.Now()
				downloadAll(t, c, d)
				t.Logf("%v, %.3f transfers so far, %d MB resident", time.Since(start), float64(d.sent.Load())/float64(d.size), peakResidentMB(t, c))
			}
			getPart(t, c.Client, d, d.size-mib, mib)
		})
	}
}

func TestFullSizeSeeks(t *testing.T) {
	const place, roundTrip = 1_500_000_123, 200 * time.Millisecond
	for _, options := range []string{"disk DIR/cache", "max_size 256MB"} {
		for _, line := range []string{byteRange(place, mib), fmt.Sprintf("Range: bytes=%d-", place)} {
			t.Run(options+" "+line, func(t *testing.T) {
				d := &download{kind: withRanges, size: 2e9}
				c := spawnForMeasuring(t, options, func(w http.ResponseWriter, r *http.Request, _ string) {
					time.Sleep(roundTrip)
					d.serve(w, r, "")
				})
				var clients sync.WaitGroup
				waits := make([]time.Duration, 20)
				for i := range waits {
					clients.Go(func() { waits[i] = timeSeek(t, c, d, place, line) })
				}
				clients.Wait()
				awaitSlicesIdle(t, c)
				t.Logf("first bytes after %v to %v; the origin sent %.1f MB in %d responses",
					slices.Min(waits), slices.Max(waits), float64(d.sent.Load())/1e6, c.Origin.Count())
			})
		}
	}
}

// timeSeek reads 1 MiB from a place and hangs up. It returns the time to the first byte.
func timeSeek(t *testing.T, c *rig.Caddy, d *download, place int64, line string) (wait time.Duration) {
	start := time.Now()
	response, err := c.Open(t.Context(), "GET", "/", "", line)
	if !assert.NoError(t, err) {
		return 0
	}
	defer response.Body.Close()
	_, err = io.ReadFull(response.Body, make([]byte, 1))
	wait = time.Since(start)
	assert.NoError(t, err)
	same, err := d.now().compare(response.Body, place+1, mib-1)
	assert.NoError(t, err)
	assert.EqualValues(t, mib-1, same)
	return wait
}
