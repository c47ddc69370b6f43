package ids

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"golang.org/x/text/encoding/unicode"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

func newLoader(capacity int, errorRate float64, sources ...Source) *Loader {
	return &Loader{
		Options: Options{Sources: sources, Capacity: capacity, ErrorRate: errorRate, Refresh: time.Hour},
		Set:     NewSet(capacity, errorRate), Listed: new(Listed), Logger: zap.NewNop(),
		IDOf: func(u *url.URL) string { return u.Path },
	}
}

func file(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "list")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func numbered(prefix string, n int) string {
	var list strings.Builder
	for i := range n {
		fmt.Fprintln(&list, prefix+fmt.Sprint(i))
	}
	return list.String()
}

func gzipped(text string) string { return string(coding.Encode(coding.Gzip, []byte(text))) }

func TestListsAsPeopleHaveThem(t *testing.T) {
	const clean = "/1\n/文章\n/a b\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	const sitemap = `<?xml version="1.0" encoding="UTF-8"?><urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:image="i">
		<url><loc> https://a.test/1?a=1&b=2 </loc><image:image><image:loc>https://a.test/picture</image:loc></image:image></url>
		<url><loc><![CDATA[https://a.test/文章]]></loc></url><url><loc>/a%20b</loc></url></urlset>`
	for name, content := range map[string]string{
		"clean": clean, "CRLF, BOM, blanks": "\ufeff/1 \r\n\r\n\t/文章\u3000\r\n/a b", "CR": "/1\r/文章\r/a b", "UTF-16": utf16, "gzip": gzipped(clean),
		"encoded": "/1\n/%E6%96%87%e7%ab%a0\n/a%20b", "URLs": "https://a.test/1\nHTTP://a.test/文章\nhttps://a.test/a b\n",
		"sitemap": sitemap, "sitemap, BOM, blanks, gzip": gzipped("\ufeff\r\n" + sitemap),
	} {
		l := newLoader(100, 1e-6, Source{file(t, content), strings.HasPrefix(name, "sitemap")})
		require.NoError(t, l.Load(t.Context()), name)
		assert.Equal(t, [5]bool{true, true, true}, [5]bool{l.Has("/1"), l.Has("/文章"), l.Has("/a b"), l.Has(""), l.Has("/picture")}, name)
	}
}

func TestSitemapsOverHTTP(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another host was asked") }))
	defer elsewhere.Close()
	index := func(loc string) string {
		return "<sitemapindex><sitemap><loc>" + loc + "</loc></sitemap></sitemapindex>"
	}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		redirect, moved := map[string]string{"/moved": "/index", "/away": elsewhere.URL, "/loop": "/loop"}[r.URL.Path]
		body, found := map[string]string{
			"/index": index("http://" + r.Host + "/posts.xml.gz"), "/posts.xml.gz": gzipped("<urlset><url><loc>http://a.test/1</loc></url></urlset>"),
			"/foreign": index(elsewhere.URL), "/local": index("file:///etc/hosts"), "/deep": index(r.RequestURI + "x"), "/itself": index("/itself"),
			"/html": "<!doctype html><html></html>", "/cut": "<urlset><url><loc>http://a.test/2</loc></url><url>",
			"/long": strings.Repeat("x", 70_000), "/nested": "<urlset>" + strings.Repeat("<a>", 100),
		}[r.URL.Path]
		switch {
		case r.URL.Path == "/huge":
			for blank := []byte(strings.Repeat(strings.Repeat(" ", 60_000)+"\n", 20)); r.Context().Err() == nil; {
				w.Write(blank)
			}
		case moved:
			http.Redirect(w, r, redirect, http.StatusFound)
		case found:
			fmt.Fprint(w, body)
		default:
			http.NotFound(w, r)
		}
	}))
	defer site.Close()
	l := newLoader(100, 1e-6, Source{site.URL + "/moved", true})
	require.NoError(t, l.Load(t.Context()))
	for path, cause := range map[string]string{
		"/away": "only " + site.Listener.Addr().String() + " is followed", "/foreign": "is followed", "/local": "not an HTTP URL", "/loop": "redirects more than 5",
		"/deep?": "nest more than 3", "/itself": "it is empty", "/html": "not a sitemap", "/cut": "unexpected EOF", "/long": "line over 64 KiB",
		"/nested": "more than 16 deep", "/huge": "over 64 MiB", "/absent?key=secret": "404 Not Found",
	} {
		l.Sources = []Source{{site.URL + path, true}}
		err := l.Load(t.Context())
		require.ErrorContains(t, err, cause, path)
		assert.NotContains(t, err.Error(), "secret")
		assert.True(t, l.Has("/1"), "the old list stays")
	}
}

func falsePositives(has func(string) bool) float64 {
	const tries = 100_000
	passed := 0
	for i := range tries {
		if has(fmt.Sprint("absent", i)) {
			passed++
		}
	}
	return float64(passed) / tries
}

func TestErrorRateHoldsWhenAllIsFull(t *testing.T) {
	for _, listed := range []int{10_000, 50_000} { // at capacity, and past it
		l := newLoader(10_000, 0.01, Source{Location: file(t, numbered("listed", listed))})
		require.NoError(t, l.Load(t.Context()))
		for i := range 100_000 { // as an origin that answers 200 to any URL would
			l.Set.Learn(fmt.Sprint("learned", i))
			l.Set.Add(fmt.Sprint("added", i))
		}
		rate := falsePositives(l.Has)
		t.Logf("%d listed: %.4f", listed, rate)
		assert.LessOrEqual(t, rate, 0.015)
		assert.True(t, l.Has(fmt.Sprint("listed", listed-1)) && l.Has("learned90000") && l.Has("added90000"))
	}
}

func TestNoFalseNegativeUnderConcurrentAddsAndReloads(t *testing.T) {
	const writers, each = 3, 3000
	l := newLoader(writers*each, 0.001, Source{Location: file(t, numbered("listed", 500))})
	require.NoError(t, l.Load(t.Context()))
	var done atomic.Bool
	var reloads, adds sync.WaitGroup
	reloads.Go(func() {
		for !done.Load() {
			assert.NoError(t, l.Load(t.Context()))
		}
	})
	for writer := range writers {
		adds.Go(func() {
			random := rand.New(rand.NewPCG(uint64(writer), 1))
			for i := range each {
				l.Set.Add(fmt.Sprint(writer, "/", i))
				for range 3 { // enough to turn the learned ids over
					l.Set.Learn(fmt.Sprint(random.Uint64()))
				}
				assert.True(t, l.Has(fmt.Sprint(writer, "/", random.IntN(i+1))) && l.Has(fmt.Sprint("listed", random.IntN(500))))
			}
		})
	}
	adds.Wait()
	done.Store(true)
	reloads.Wait()
}

func TestEarlyReloadsAreRateLimited(t *testing.T) {
	path := file(t, "http://a.test/1")
	synctest.Test(t, func(t *testing.T) {
		var loads atomic.Int32
		l := newLoader(10, 0.01, Source{Location: path})
		l.IDOf = func(*url.URL) string { return fmt.Sprint(loads.Add(1)) }
		l.Start(t.Context())
		for range 250 {
			time.Sleep(100 * time.Millisecond)
			l.NoteFlood()
		}
		assert.EqualValues(t, 1+3, loads.Load())
	})
}

func FuzzSource(f *testing.F) {
	f.Add("<urlset><url><loc>/a%</loc></url></b></urlset></c>")
	f.Add("<sitemapindex><sitemap><loc>../list</loc></sitemap></sitemapindex>")
	f.Add(gzipped("\xff\xfe1\x00"))
	f.Add("Posts\ntitle,url\n\"a\nb\",/1\n,\n5\" disk,/2")
	f.Add(`[{"url": "/1"}, null, "", "/2"]`)
	f.Fuzz(func(t *testing.T, content string) {
		_ = Read(t.Context(), Source{file(t, content), true}, func(*url.URL) { t.Fatal("a file led to the network") }, func(item []byte) error {
			require.NotEmpty(t, item)
			assert.NotContains(t, Forms(string(item), func(u *url.URL) string { return u.Path }), "")
			return nil
		})
	})
}
