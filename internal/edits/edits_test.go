package edits

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

// What the applications really send is tested in internal/e2e. These tests are
// for what is hard to bring about there.

func serve(t *testing.T, app Application, w http.ResponseWriter, r *http.Request, origin http.HandlerFunc, purged func(purge.Request)) {
	r.URL.Host = r.Host
	next := caddyhttp.HandlerFunc(func(w http.ResponseWriter, r *http.Request) error { origin(w, r); return nil })
	require.NoError(t, Watch(app, r.Method, r.URL, r, next, purged).ServeHTTP(w, r))
}

func editOfPost(ctx context.Context) *http.Request {
	r := httptest.NewRequestWithContext(ctx, "POST", "/wp-json/wp/v2/posts/5", strings.NewReader(`{"title": "New"}`))
	r.Header.Set("Content-Type", "application/json")
	return r
}

func postAnswer(status string, date time.Time) string {
	return fmt.Sprintf(`{"id":5,"date_gmt":%q,"modified_gmt":"1999-01-01T00:00:00","slug":"a","status":%q,"content":"`, date.UTC().Format("2006-01-02T15:04:05"), status)
}

func answering(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Allow", "GET, POST")
		fmt.Fprint(w, body)
	}
}

func TestAnAnswerOfAnySizeIsJudgedFirstAndRelayedWhole(t *testing.T) {
	for _, size := range []int{0, 3 * maxHeld} {
		for status, wanted := range map[string]int{"publish": 1, "draft": 0} {
			body := postAnswer(status, time.Now()) + strings.Repeat("x", size) + `"}`
			client, purges := httptest.NewRecorder(), 0
			serve(t, Of("wordpress"), client, editOfPost(t.Context()), func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Allow", "GET, POST")
				for rest := body; rest != ""; {
					n, _ := fmt.Fprint(w, rest[:min(len(rest), 32<<10)])
					assert.NoError(t, http.NewResponseController(w).Flush())
					rest = rest[n:]
				}
			}, func(purge.Request) {
				purges++
				assert.False(t, client.Flushed || client.Body.Len() > 0, "the client heard before the purge")
			})
			assert.Equal(t, wanted, purges, "%s, %d bytes", status, size)
			assert.True(t, body == client.Body.String())
		}
	}
}

func TestACompressedAnswerIsRead(t *testing.T) {
	var body bytes.Buffer
	encoder := gzip.NewWriter(&body)
	fmt.Fprint(encoder, postAnswer("draft", time.Now())+`"}`)
	require.NoError(t, encoder.Close())
	client := httptest.NewRecorder()
	client.Header().Set("Content-Encoding", "gzip")
	serve(t, Of("wordpress"), client, editOfPost(t.Context()), answering(body.String()), func(purge.Request) { t.Error("a draft purged") })
	assert.Equal(t, body.Bytes(), client.Body.Bytes())
}

func TestAnEditOutlivesItsClient(t *testing.T) {
	for takes, wanted := range map[time.Duration]bool{patience / 2: true, 2 * patience: false} {
		synctest.Test(t, func(t *testing.T) {
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			purged := false
			serve(t, Of("wordpress"), httptest.NewRecorder(), editOfPost(ctx), func(w http.ResponseWriter, r *http.Request) {
				hangUp()
				select {
				case <-r.Context().Done():
				case <-time.After(takes):
					answering(postAnswer("publish", time.Now())+`"}`)(w, r)
				}
			}, func(purge.Request) { purged = true })
			assert.Equal(t, wanted, purged, takes)
		})
	}
}

func TestAScheduledPostPurgesWhenDueAndAfterOneCron(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := Of("wordpress")
		var purges atomic.Int32
		count := func(purge.Request) { purges.Add(1) }
		cronThenWait := func(d time.Duration) int32 {
			serve(t, app, httptest.NewRecorder(), httptest.NewRequest("POST", "/wp-cron.php", nil), answering(""), count)
			synctest.Sleep(d)
			return purges.Swap(0)
		}
		for _, ahead := range []time.Duration{time.Minute, time.Hour} { // the second replaces the first
			serve(t, app, httptest.NewRecorder(), editOfPost(t.Context()), answering(postAnswer("future", time.Now().Add(ahead))+`"}`), count)
		}
		assert.Zero(t, cronThenWait(59*time.Minute))
		assert.EqualValues(t, 1, cronThenWait(time.Hour))
		assert.EqualValues(t, len(cronDelays), cronThenWait(time.Hour))
		assert.Zero(t, cronThenWait(time.Hour))
	})
}

func TestACommentOnAPlainPermalink(t *testing.T) {
	r := httptest.NewRequest("POST", "/blog/wp-comments-post.php", nil)
	var change purge.Request
	serve(t, Of("wordpress"), httptest.NewRecorder(), r, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https://example.com/blog/?p=5&cpage=2#comment-9", http.StatusFound)
	}, func(p purge.Request) { change = p })
	assert.Equal(t, purge.Request{
		URLs:     []string{"example.com/blog/?p=5", "example.com/blog/?feed=rss2&p=5", "example.com/blog/?feed=comments-rss2"},
		Prefixes: []string{"example.com/blog/?p=5&cpage="},
	}, change)
}
