package scenario

import (
	"bufio"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const (
	y2k      = "Sat, 01 Jan 2000 00:00:00 GMT"
	lastYear = "Fri, 01 Jan 1999 00:00:00 GMT"
)

func TestOriginFailureReachesHandleErrors(t *testing.T) {
	c := rig.Start(t, `cache { ttl 1m }; handle_errors { respond "sorry: {err.status_code}" }
		reverse_proxy ORIGIN { transport http { response_header_timeout 50ms } }`, rig.Hang)
	c.Get("/").Is(504, "sorry: 504", "detail=origin-error")
	c.Origin.Stop()
	c.Get("/").Is(502, "sorry: 502", "detail=origin-error")
	assert.Empty(t, c.Inspect("/").Variants)
}

func TestEarlyHintsAreRelayedButNotStored(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", func(w http.ResponseWriter, r *http.Request, version string) {
		w.Header().Set("Link", "</a.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		rig.Reply(200)(w, r, version)
	})
	var hints []string
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
		hints = append(hints, fmt.Sprint(status, header["Link"]))
		return nil
	}})
	c.Do(ctx, "GET", "/", "").Is(200, "v1", "stored").Has("Link:")
	c.Do(ctx, "GET", "/", "").Is(200, "v1", "hit")
	assert.Equal(t, []string{"103 [</a.css>; rel=preload]"}, hints)
}

func TestTrailers(t *testing.T) {
	for name, trailer := range map[string]string{"announced": "X-Sum", "unannounced": http.TrailerPrefix + "X-Sum"} {
		t.Run(name, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m", func(w http.ResponseWriter, r *http.Request, version string) {
				if name == "announced" {
					w.Header().Set("Trailer", trailer)
				}
				rig.Flushed(rig.Reply(200))(w, r, version)
				w.Header().Set(trailer, version)
			})
			for _, version := range []string{"v1", "v2", "v3"} {
				assert.Equal(t, version, c.Get("/").Is(200, version).Trailer.Get("X-Sum"))
			}
		})
	}
}

func TestWebSocket(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", func(w http.ResponseWriter, r *http.Request, _ string) {
		websocket.Handler(func(conn *websocket.Conn) { io.Copy(conn, conn) }).ServeHTTP(w, r)
	})
	conn, err := websocket.Dial(strings.Replace(c.URL("/"), "http", "ws", 1), "", c.Base)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, websocket.Message.Send(conn, "echo"))
	var got string
	require.NoError(t, websocket.Message.Receive(conn, &got))
	assert.Equal(t, "echo", got)
}

func TestEventStreamsArriveLiveAndEndWithTheirClient(t *testing.T) {
	gate := rig.NewGate()
	c := rig.Proxy(t, "ttl 1m", rig.Flushed(rig.Body(200, "\n", "Content-Type: text/event-stream"), gate.Then(rig.More("data: 1\n")), rig.Hang))
	streams := []*http.Response{open(t, c.Client, "/", "Accept-Encoding: gzip"), open(t, c.Client, "/")}
	gate.Open()
	for _, stream := range streams {
		lines := bufio.NewScanner(stream.Body)
		require.True(t, lines.Scan(), "the blank line")
		require.True(t, lines.Scan())
		assert.Equal(t, "data: 1", lines.Text())
		stream.Body.Close()
	}
	assert.Equal(t, 2, c.Origin.Count())
	servers.Until(t, "the origin's streams have ended", func() bool { return c.Origin.Active() == 0 })
}

func TestLongPollIsNeitherRepeatedNorTimedOut(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; lock_age 10ms; lock_timeout 10ms; fetch_timeout 10ms", func(w http.ResponseWriter, r *http.Request, version string) {
		<-time.After(100 * time.Millisecond)
		rig.Reply(200, "Cache-Control: no-store")(w, r, version)
	})
	c.Get("/").Is(200, "v1")
	gate := rig.NewGate()
	c.Origin.Script(gate.Then(rig.Reply(200, "Cache-Control: no-store")))
	polls := c.Crowd(50, "/")
	c.Origin.AwaitCount(51)
	gate.Open()
	polls.Are(200, "", "detail=no-store")
}

func TestRanges(t *testing.T) {
	body := noise(100)
	c := rig.Proxy(t, "ttl 1m", rig.Body(200, body, `ETag: "1"`, "Last-Modified: "+y2k))
	c.Get("/").Is(200, body, "stored")
	c.Get("/", "Range: bytes=0-9").Is(206, body[:10], "hit").Has("Content-Range: bytes 0-9/100")
	c.Get("/", "Range: bytes=-5").Is(206, body[95:])
	c.Get("/", "Range: bytes=95-").Is(206, body[95:])
	c.Get("/", "Range: bytes=200-").Is(416, "").Has("Content-Range: bytes */100")
	c.Get("/", "Range: items=0-1").Is(200, body)
	c.Get("/", "Range: bytes=0-0"+strings.Repeat(",1-1", 64)).Is(200, body)
	for condition, status := range map[string]int{`"1"`: 206, `"2"`: 200, `W/"1"`: 200, y2k: 206, lastYear: 200} {
		c.Get("/", "Range: bytes=0-9", "If-Range: "+condition).Is(status, "")
	}

	r := c.Get("/", "Range: bytes=50-51,0-1").Is(206, "")
	_, parameters, err := mime.ParseMediaType(r.Header.Get("Content-Type"))
	require.NoError(t, err)
	parts := multipart.NewReader(strings.NewReader(r.Body), parameters["boundary"])
	for _, want := range []string{body[50:52], body[:2]} {
		part, err := parts.NextPart()
		require.NoError(t, err)
		got, _ := io.ReadAll(part)
		assert.Equal(t, want, string(got))
	}
	assert.Equal(t, 1, c.Origin.Count())
}

func TestRangeOfABodyThatIsStillArriving(t *testing.T) {
	body, gate := noise(9000), rig.NewGate()
	c := rig.Proxy(t, "ttl 1m", rig.Flushed(rig.Body(200, body[:100], html, "Content-Length: 9000"), gate.Then(rig.More(body[100:]))),
		rig.Flushed(rig.Body(200, body[:100], html), gate.Then(rig.More(body[100:]))))
	open(t, c.Client, "/declared")
	open(t, c.Client, "/undeclared")
	c.Get("/declared", "Range: bytes=10-19", "Accept-Encoding: gzip").Is(206, body[10:20])
	undeclared := c.Crowd(1, "/undeclared", "Range: bytes=-10")
	gate.Open()
	undeclared.Are(206, body[8990:])
	assert.Equal(t, 2, c.Origin.Count())
}

func TestRangeOfALargeObjectGoesToTheOrigin(t *testing.T) {
	body := noise(5000)
	c := rig.Proxy(t, "ttl 1m; max_object_size 1KB", func(w http.ResponseWriter, r *http.Request, _ string) {
		http.ServeContent(w, r, "a.bin", time.Time{}, strings.NewReader(body))
	})
	for range 2 {
		c.Get("/", "Range: bytes=4000-4009").Is(206, body[4000:4010])
		assert.Equal(t, "bytes=4000-4009", c.Origin.Last().Header.Get("Range"))
	}
	c.Get("/").Is(200, body, "detail=too-large")
	assert.Equal(t, 3, c.Origin.Count())
}

func TestConditionalRequests(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, `ETag: "1"`, "Last-Modified: "+y2k))
	c.Get("/").Is(200, "v1", "stored")
	c.Get("/", `If-None-Match: "1"`).Is(304, "", "hit").Has(`Etag: "1"`)
	for lines, status := range map[string]int{
		`If-None-Match: "0", W/"1"`: 304, "If-None-Match: *": 304, `If-None-Match: "2"`: 200,
		"If-Modified-Since: " + y2k: 304, "If-Modified-Since: " + lastYear: 200, "If-Modified-Since: soon": 200,
		`If-None-Match: "2"|If-Modified-Since: ` + y2k: 200,
	} {
		assert.Equal(t, status, c.Get("/", strings.Split(lines, "|")...).Status, lines)
	}
	assert.Equal(t, 1, c.Origin.Count())
}

func TestWriteWithAnEncodedTagStillMatches(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Body(200, page, html, `ETag: "1"`), rig.Echo("If-Match"))
	tag := c.Get("/", "Accept-Encoding: gzip").Header.Get("Etag")
	c.Send("PUT", "/", "new", "If-Match: "+tag).Is(200, `<"1">`)
}

func TestRevalidationMergesHeaders(t *testing.T) {
	c := expired(t, "", append(arrivedStale("max-age=1"), "Last-Modified: "+y2k, "X-Old: 1", "X-Both: 1", "Surrogate-Key: tag")...)
	c.Origin.Script(rig.Reply(304, aMinute, "X-Both: 2", "Content-Encoding: gzip"), rig.Reply(200))
	c.Get("/").Is(200, "v1", "fwd=stale; fwd-status=304; stored").Has("X-Old: 1", "X-Both: 2", "Via: 1.1 Caddy", "Content-Encoding:")
	assert.Equal(t, []string{`"1"`, y2k}, []string{c.Origin.Last().Header.Get("If-None-Match"), c.Origin.Last().Header.Get("If-Modified-Since")})
	c.Get("/").Is(200, "v1", "hit").Has("X-Both: 2", aMinute)
	c.Purge(`{"tags": ["tag"]}`)
	c.Get("/").Is(200, "v3")
}

func TestNoCacheIsRevalidatedEachTime(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", rig.Reply(200, "Cache-Control: no-cache", `ETag: "1"`), rig.Reply(304))
	c.Get("/").Is(200, "v1", "stored")
	c.Get("/").Is(200, "v1", "fwd-status=304")
	c.Get("/").Is(200, "v1", "fwd-status=304")
}

func TestGetWithABodyPasses(t *testing.T) {
	rig.Proxy(t, "ttl 1m").Send("GET", "/", "query").Is(200, "v1", "detail=request-body")
}

func TestHopByHopFieldsAreNotStored(t *testing.T) {
	c := rig.Start(t, `cache { ttl 1m }; handle { header Connection X-Hop; header X-Hop 1; header Keep-Alive timeout=5; header X-Kept 1; respond ok }`)
	c.Get("/")
	c.Get("/").Is(200, "ok", "hit").Has("X-Hop:", "Keep-Alive:", "X-Kept: 1")
}

func TestUnsafeMethodsInvalidate(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; ignore_query tracking")
	paths := []string{"/target", "/location", "/content", "/elsewhere"}
	survivors := func(method string, reply rig.Step) (kept []string) {
		c.Origin.Script(rig.Reply(200))
		for _, path := range paths {
			c.Get(path)
		}
		c.Origin.Script(reply, rig.Reply(200))
		c.Send(method, "/target?utm_source=x", "text")
		for _, path := range paths {
			if len(c.Inspect(path).Variants) > 0 {
				kept = append(kept, path)
			}
		}
		return kept
	}
	assert.Equal(t, paths[3:], survivors("POST", rig.Reply(303, "Location: "+c.URL("/location#top"), "Content-Location: content")))
	assert.Equal(t, paths[1:], survivors("M-SEARCH", rig.Reply(200, "Location: http://other.test/elsewhere")))
	assert.Equal(t, paths, survivors("DELETE", rig.Reply(403)))
	assert.Equal(t, paths, survivors("OPTIONS", rig.Reply(200)))
	assert.Equal(t, paths, survivors("PURGE", rig.Reply(200)), "without a purge block")
}

func TestNotModifiedAsAHandlersError(t *testing.T) {
	c := rig.Start(t, "cache; reverse_proxy ORIGIN { @odd status 3xx; handle_response @odd { error {rp.status_code} 304 } }",
		rig.Reply(200, arrivedStale("max-age=1")...), rig.Reply(304))
	c.Get("/").Is(200, "v1")
	c.Get("/").Is(200, "v1", "fwd-status=304")
}

func TestWhatA304LeavesOutStands(t *testing.T) {
	c := rig.Start(t, "root DIR; header Content-Type text/css; cache { ttl 1h; use_stale off }; file_server")
	c.Write("style", "a {}")
	c.Get("/style").Has("Content-Type: text/css")
	c.Purge(`{"all": true, "soft": true}`)
	c.Get("/style").Is(200, "a {}", "fwd-status=304").Has("Content-Type: text/css")

	require.NoError(t, c.Reload(rig.ProxySite("")))
	c.Origin.Script(rig.Reply(200, append(arrivedStale("max-age=1"), "Vary: X-Tenant")...), rig.Reply(304, aMinute, "Vary: Accept-Encoding"), rig.Reply(200))
	c.Get("/", "X-Tenant: a").Is(200, "v1")
	c.Get("/", "X-Tenant: a").Is(200, "v1", "fwd-status=304")
	c.Get("/", "X-Tenant: b").Is(200, "v3")
}

func TestA304AboutAnotherVersionRenewsNothing(t *testing.T) {
	c := expired(t, "", arrivedStale("max-age=1")...)
	c.Origin.Script(rig.Reply(304, aMinute, `ETag: "2"`), rig.Reply(200, aMinute))
	c.Get("/").Is(200, "v3")
	assert.Empty(t, c.Origin.Last().Header.Get("If-None-Match"))
	c.Get("/").Is(200, "v4", "stored")
}
