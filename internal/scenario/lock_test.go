package scenario

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// noise is text in which any lost or repeated part shows.
func noise(n int) string {
	random, text := rand.New(rand.NewPCG(1, uint64(n))), make([]byte, n)
	for i := range text {
		text[i] = 'a' + byte(random.UintN(26))
	}
	return string(text)
}

// open starts a GET whose body the test reads by itself.
func open(t *testing.T, c *rig.Client, path string, lines ...string) *http.Response {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), servers.Patience)
	t.Cleanup(cancel)
	response, err := c.Open(ctx, "GET", path, "", lines...)
	require.NoError(t, err)
	t.Cleanup(func() { response.Body.Close() })
	return response
}

func TestColdKeyIsFetchedOnce(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 1m", gate.Then(rig.Reply(200)))
	first := c.Crowd(1, "/")
	c.AwaitWaiters(1)
	others := c.Crowd(200, "/")
	c.AwaitWaiters(201)
	first.Cancel() // the client that began the fetch cannot end it
	c.AwaitWaiters(200)
	gate.Open()
	others.Are(200, "v1", "Breakwater; fwd=uri-miss; collapsed")
	assert.Equal(t, 1, c.Origin.Count())
}

func TestLockOff(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock off", gate.Then(rig.Reply(200)))
	crowd := c.Crowd(5, "/")
	c.Origin.AwaitCount(5)
	gate.Open()
	crowd.Are(200, "")
	c.Get("/").Is(200, "", "hit")
}

func TestWaitersStreamTheBodyAsItGrows(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m", rig.Flushed(rig.Body(200, "first\n", html), gate.Then(rig.More(page))))
	var rests []chan string
	for _, encoding := range []coding.Coding{coding.Identity, coding.Gzip, coding.Gzip, coding.Zstd, coding.Brotli} {
		response, lines := open(t, c.Client, "/", "Accept-Encoding: "+encoding.String()), make(chan string, 2)
		go coding.WithDecoder(encoding, response.Body, func(plain io.Reader) error {
			defer close(lines)
			for scanner := bufio.NewScanner(plain); scanner.Scan(); {
				lines <- scanner.Text()
			}
			return nil
		})
		require.Equal(t, "first", <-lines, encoding)
		rests = append(rests, lines)
	}
	gate.Open()
	for _, rest := range rests {
		assert.Equal(t, page, <-rest)
	}
	c.Get("/").Is(200, "first\n"+page, "hit")
	assert.Equal(t, 1, c.Origin.Count())
}

func TestHungFetchIsTakenOverAndLeavesNothingBehind(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; lock_age 300ms", rig.Hang)
	baseline := goleak.IgnoreCurrent()
	crowd := c.Crowd(100, "/")
	c.AwaitWaiters(100)
	crowd.Cancel()
	c.AwaitWaiters(0)
	c.Origin.Script(rig.Reply(200, "Connection: close"))
	c.Get("/").Is(200, "", "stored")
	assert.Positive(t, c.Stats().Fetches-1)
	c.Transport.CloseIdleConnections()
	servers.Until(t, "the goroutines are gone", func() bool { return goleak.Find(baseline) == nil })
}

func TestTakeoverServesAllWaiters(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 100ms", rig.Hang, gate.Then(rig.Body(200, "second")))
	crowd := c.Crowd(20, "/")
	c.AwaitWaiters(20)
	c.Origin.AwaitCount(2)
	gate.Open()
	crowd.Are(200, "second")
}

func TestProgressKeepsTheLock(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 1s", func(w http.ResponseWriter, r *http.Request, _ string) {
		for ticks := time.Tick(20 * time.Millisecond); ; <-ticks {
			select {
			case <-gate:
				return
			default:
				rig.Flushed(rig.More("."))(w, r, "")
			}
		}
	})
	_, err := io.ReadFull(open(t, c.Client, "/").Body, make([]byte, 75)) // takes longer than lock_age
	require.NoError(t, err)
	assert.Contains(t, open(t, c.Client, "/").Header.Get("Cache-Status"), "collapsed")
	gate.Open()
}

func TestReplacedHolderNeitherOverwritesNorUnlocks(t *testing.T) {
	late, next := rig.NewGate(), rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 500ms",
		rig.Flushed(rig.Body(200, "old"), late.Then(rig.More("."))),
		rig.Flushed(rig.Body(200, "new"), next.Then(rig.More("."))))
	holder := open(t, c.Client, "/")
	servers.Until(t, "another fetch takes over", func() bool {
		return !strings.Contains(open(t, c.Client, "/").Header.Get("Cache-Status"), "collapsed")
	})
	next.Open()
	c.Get("/").Is(200, "new.")
	late.Open()
	body, err := io.ReadAll(holder.Body)
	require.NoError(t, err)
	assert.Equal(t, "old.", string(body))
	c.Get("/").Is(200, "new.", "hit")
	assert.Equal(t, 2, c.Origin.Count())
}

func TestUnshareablePagesNeverQueue(t *testing.T) {
	for name, reply := range map[string]rig.Step{
		"max-age=0":           rig.Reply(200, "Cache-Control: max-age=0"),
		"max-age=0 with ETag": rig.Reply(200, "Cache-Control: max-age=0", `ETag: "x"`),
		"private":             rig.Reply(200, private),
	} {
		t.Run(name, func(t *testing.T) {
			first, rest, again := rig.NewGate(), rig.NewGate(), rig.NewGate()
			c := rig.Proxy(t, "ttl 1m; lock_age 1m", first.Then(reply), rest.Then(reply))
			crowd := c.Crowd(20, "/")
			c.AwaitWaiters(20)
			first.Open()
			c.Origin.AwaitCount(20) // the other 19 are at the origin together
			rest.Open()
			bodies := map[string]bool{}
			for _, r := range crowd.Wait() {
				bodies[r.Is(200, "").Body] = true
			}
			assert.Len(t, bodies, 20)

			c.Origin.Script(again.Then(reply))
			crowd = c.Crowd(20, "/")
			c.Origin.AwaitCount(40) // and the second wave waits for nobody
			again.Open()
			crowd.Are(200, "")
		})
	}
}

func TestSlowReaderOfPrivatePageHoldsNobodyUp(t *testing.T) {
	big := noise(20 << 20)
	c := rig.Proxy(t, "ttl 1m; origin_concurrency 1", rig.Body(200, big, private), rig.Reply(200, private))
	slow := open(t, c.Client, "/")
	c.Crowd(20, "/").Are(200, "", "detail=private")
	body, err := io.ReadAll(slow.Body)
	require.NoError(t, err)
	assert.True(t, big == string(body))
}

func TestShareableResponseEndsHitForMiss(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, private), rig.Reply(200))
	c.Get("/").Is(200, "v1", "detail=private")
	c.Get("/").Is(200, "v2", "detail=hit-for-miss")
	c.Get("/").Is(200, "v3", "stored")
	c.Get("/").Is(200, "v3", "hit")
}

func TestHitForMissReachesTheOriginWithItsOwnHeaders(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Echo("Range If-None-Match Cookie", private))
	c.Get("/", "Cookie: _ga=1").Is(200, "<||>")
	c.Get("/", "Cookie: _ga=1", "Range: bytes=0-", `If-None-Match: "a+br"`).Is(200, `<bytes=0-|"a"|_ga=1>`)
	c.Origin.Script(rig.Echo("Cookie"))
	c.Get("/", "Cookie: _ga=1").Is(200, "<_ga=1>", "detail=hit-for-miss")
	c.Get("/", "Cookie: _ga=2").Is(200, "<>", "stored")
}

func TestCancellingClientsSpoilNobodysBody(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			body, gate := noise(600_000), rig.NewGate()
			c := rig.Start(t, "(site) { "+rig.ProxySite("ttl 1m; lock_age 1m")+" }; :PORT { import site }; https://localhost:PORT2 { TLS; import site }",
				rig.Flushed(rig.Body(200, body[:1000]), gate.Then(rig.More(body[1000:]))))
			client := c.Client
			if scheme == "https" {
				client = rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port2))
			}
			var responses []*http.Response
			for range 100 {
				responses = append(responses, open(t, client, "/"))
			}
			for i := 0; i < 100; i += 3 {
				responses[i].Body.Close()
			}
			gate.Open()
			for i, response := range responses {
				if got, err := io.ReadAll(response.Body); i%3 != 0 {
					require.NoError(t, err)
					require.True(t, body == string(got))
				}
			}
			client.Get("/").Is(200, body, "hit")
			assert.Equal(t, 1, c.Origin.Count())
		})
	}
}

func TestBrokenBodyIsNeitherStoredNorWhole(t *testing.T) {
	for name, lines := range map[string][]string{"chunked": {html}, "with a length": {html, "Content-Length: 99999"}} {
		t.Run(name, func(t *testing.T) {
			gate := rig.NewGate()
			c := rig.Proxy(t, "ttl 1m", rig.Flushed(rig.Body(200, page, lines...), gate.Then(rig.Drop)), rig.Reply(200))
			plain, compressed := open(t, c.Client, "/"), open(t, c.Client, "/", "Accept-Encoding: gzip")
			gate.Open()
			for _, response := range []*http.Response{plain, compressed} {
				_, err := io.ReadAll(response.Body)
				require.ErrorIs(t, err, io.ErrUnexpectedEOF)
			}
			servers.Until(t, "inspect has the reason", func() bool { return c.Inspect("/").NotStored != nil })
			assert.Equal(t, "incomplete", c.Inspect("/").NotStored.Name)
			c.Get("/").Is(200, "v2", "stored")
		})
	}
}

func TestAfterAnErrorOneWaiterTriesOnceMore(t *testing.T) {
	for name, second := range map[string]int{"which succeeds": 200, "which fails too": 503} {
		t.Run(name, func(t *testing.T) {
			inEachStore(t, func(t *testing.T, s storeUnderTest) {
				gate := rig.NewGate()
				c := s.proxy(t, "ttl 1m; lock_age 1m", gate.Then(rig.Reply(500)), rig.Reply(second))
				crowd := c.Crowd(10, "/")
				c.AwaitWaiters(10)
				gate.Open()
				got := map[string]int{}
				for _, r := range crowd.Wait() {
					got[fmt.Sprint(r.Status, " ", r.Body)]++
				}
				want := map[int]map[string]int{200: {"500 v1": 1, "200 v2": 9}, 503: {"500 v1": 1, "503 v2": 1, "503 ": 8}}
				assert.Equal(t, want[second], got)
				assert.Equal(t, 2, c.Origin.Count())
			})
		})
	}
}

func TestA429IsNeverShared(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, "ttl 1m; lock_age 1m", gate.Then(rig.Reply(429, public)), rig.Reply(200))
		limited := c.Crowd(1, "/")
		c.Origin.AwaitCount(1)
		others := c.Crowd(5, "/")
		c.AwaitWaiters(6)
		gate.Open()
		limited.Are(429, "v1")
		others.Are(200, "")
	})
}

func TestStoredIsSaidOnlyWhenItIsKnown(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; max_object_size 1KB", rig.Flushed(rig.Body(200, "start"), gate.Then(rig.More(page))))
	response := open(t, c.Client, "/")
	assert.Equal(t, "Breakwater; fwd=uri-miss", response.Header.Get("Cache-Status"))
	gate.Open()
	_, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "too-large", c.Inspect("/").NotStored.Name)
}

func TestPastLockTimeout(t *testing.T) {
	shared, own := rig.NewGate(), rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 1m; lock_timeout 10ms; degraded_concurrency 2",
		shared.Then(rig.Body(200, "shared")), own.Then(rig.Body(200, "own")), rig.Hang)
	first := c.Crowd(1, "/")
	c.Origin.AwaitCount(1)
	impatient := c.Crowd(1, "/")
	c.Origin.AwaitCount(2)
	own.Open()
	impatient.Are(200, "own", "detail=lock-timeout")

	queued := c.Crowd(10, "/")
	servers.Until(t, "all but two queue", func() bool { return c.Stats().Queued == 8 })
	c.Origin.AwaitCount(4)
	assert.Equal(t, 4, c.Origin.Count())
	shared.Open()
	first.Are(200, "shared", "stored")
	queued.Are(200, "shared", "collapsed")
}

func TestFetchTimeoutSparesAFetchWithItsOwnClient(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; lock_age 1m; fetch_timeout 500ms", gate.Then(rig.Reply(200)), rig.Hang)
	longPoll := c.Crowd(1, "/poll")
	c.Origin.AwaitCount(1)
	first := c.Crowd(1, "/")
	c.AwaitWaiters(2)
	waiter := c.Crowd(1, "/")
	c.AwaitWaiters(3)
	first.Cancel()
	waiter.Are(504, "", "detail=origin-error")
	gate.Open()
	longPoll.Are(200, "v1")
}

func TestOriginConcurrency(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m; origin_concurrency 3; bypass_cookies admin", gate.Then(rig.Reply(200)))
	crowds := []*rig.Crowd{c.Crowd(10, "/?junk=#"), c.Crowd(10, "/#", "Cookie: junk=1"), c.Crowd(10, "/", "Cookie: admin=1")}
	servers.Until(t, "all but three queue", func() bool { return c.Stats().Queued == 27 })
	gate.Open()
	for _, crowd := range crowds {
		crowd.Are(200, "")
	}
	assert.LessOrEqual(t, c.Origin.Peak(), 3)
}

func TestFullQueueGivesStaleOr503(t *testing.T) {
	c := rig.Proxy(t, "origin_concurrency 1; queue_timeout 20ms", rig.Reply(200, aMinute, "Age: 59"), rig.Hang)
	c.Get("/old").Is(200, "v1")
	c.AwaitExpiry("/old")
	c.Crowd(1, "/busy")
	c.Origin.AwaitCount(2)
	c.Get("/old").Is(200, "v1", "detail=overloaded")
	c.Get("/new").Is(503, "", "detail=overloaded").Has("Retry-After: 5", "Cache-Control: no-store")
}

func TestEndlessBodyEndsWithItsClients(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; fetch_timeout 400ms; origin_concurrency 1", func(w http.ResponseWriter, r *http.Request, _ string) {
		for ticks := time.Tick(5 * time.Millisecond); r.Context().Err() == nil; <-ticks {
			rig.Flushed(rig.More("{}\n"))(w, r, "")
		}
	}, rig.Reply(200))
	open(t, c.Client, "/feed").Body.Close()
	c.Get("/page").Is(200, "v1")
	servers.Until(t, "the origin's stream has ended", func() bool { return c.Origin.Active() == 0 })
	assert.Equal(t, "stream", c.Inspect("/feed").NotStored.Name)
}

func TestRangeDoesNotWaitForAStalledBody(t *testing.T) {
	c := rig.Proxy(t, "ttl 1h; lock_age 200ms", rig.Flushed(rig.Reply(200), rig.Hang), rig.Reply(200))
	open(t, c.Client, "/")
	c.Get("/", "Range: bytes=1-").Is(200, "v2")
}

func TestAPageThatWasLongPrivateIsStoredOnceItIsNot(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, private))
	for i := range 30 {
		c.Get("/").Is(200, fmt.Sprint("v", i+1), "detail=private")
	}
	c.Origin.Script(rig.Reply(503), rig.Reply(200))
	c.Get("/").Is(503, "v31", "detail=origin-error")
	c.Get("/").Is(200, "v32", "detail=hit-for-miss")
	c.Get("/").Is(200, "v33", "stored")
}
