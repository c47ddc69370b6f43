package breakwater_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

var (
	kilobyte = "respond " + strings.Repeat("x", 1000)
	chrome   = []string{
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8,application/signed-exchange;v=b3;q=0.7",
		"Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-US,en;q=0.9", "Referer: https://example.org/", "Upgrade-Insecure-Requests: 1",
		`Sec-CH-UA: "Chromium";v="140"`, "Sec-CH-UA-Mobile: ?0", `Sec-CH-UA-Platform: "Linux"`, "Priority: u=0, i",
		"Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: none", "Sec-Fetch-User: ?1",
		"Cookie: _ga=GA1.1.1; _ga_ABC=GS1.1.1; _fbp=fb.1.1",
	}
)

// discard is a client that takes no time.
type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) WriteHeader(int)             {}
func (discard) Write(p []byte) (int, error) { return len(p), nil }

// serveDirectly returns a function that hands Caddy's server a request, with no
// socket between them, and returns its Cache-Status.
func serveDirectly(tb testing.TB, site string, lines ...string) func(path string) string {
	return sendDirectly(tb, site, "GET", "", lines...)
}

// sendDirectly is serveDirectly with a method and a body.
func sendDirectly(tb testing.TB, site, method, body string, lines ...string) func(path string) string {
	rig.Start(tb, site)
	app, err := caddy.ActiveContext().App("http")
	require.NoError(tb, err)
	server := app.(*caddyhttp.App).Servers["srv0"]
	r, w := httptest.NewRequest(method, "/", strings.NewReader(body)), discard{http.Header{}}
	sent := strings.NewReader("")
	unread := io.NopCloser(sent)
	rig.SetFields(r.Header, lines)
	return func(path string) string {
		clear(w.header)
		sent.Reset(body)
		r.Body = unread
		r.URL.Path, r.RequestURI = path, path
		server.ServeHTTP(w, r)
		return w.header.Get("Cache-Status")
	}
}

func BenchmarkHit(b *testing.B) {
	for name, lines := range map[string][]string{"bare": nil, "browser": chrome} {
		b.Run(name, func(b *testing.B) {
			get := serveDirectly(b, "cache { ttl 1h }; "+kilobyte, lines...)
			get("/")
			require.Contains(b, get("/"), "hit")
			b.ReportAllocs()
			for b.Loop() {
				get("/")
			}
		})
	}
}

func BenchmarkAPIHit(b *testing.B) {
	const json = "Content-Type: application/json"
	for name, c := range map[string]struct{ option, method, body, line string }{
		"GET":      {"post *", "GET", "", "Accept: */*"},
		"POST":     {"post *", "POST", strings.Repeat("x", 1000), json},
		"per-user": {"credentials per_user", "GET", "", "Authorization: Bearer " + strings.Repeat("x", 200)},
	} {
		b.Run(name, func(b *testing.B) {
			send := sendDirectly(b, "cache { ttl 1h; "+c.option+" }; "+kilobyte, c.method, c.body, c.line)
			send("/")
			require.Contains(b, send("/"), "hit")
			b.ReportAllocs()
			for b.Loop() {
				send("/")
			}
		})
	}
}

func BenchmarkMiss(b *testing.B) {
	get, n := serveDirectly(b, "cache { ttl 1h }; "+kilobyte), 0
	require.Contains(b, get("/"), "fwd=uri-miss")
	b.ReportAllocs()
	for b.Loop() {
		n++
		get("/" + strconv.Itoa(n))
	}
}

func TestHitAllocatesNoMoreThanAStaticResponse(t *testing.T) {
	allocations := func(site string) (n float64) {
		t.Run("", func(t *testing.T) {
			get := serveDirectly(t, site, chrome...)
			for range 1000 { // a hot entry keeps its header ready
				get("/")
			}
			n = testing.AllocsPerRun(1000, func() { get("/") })
		})
		return n
	}
	assert.LessOrEqual(t, allocations("cache { ttl 1h }; "+kilobyte), allocations(kilobyte))
}
