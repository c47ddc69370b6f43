package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestWordPress(t *testing.T) {
	t.Parallel()
	w := startWordPress(t)
	public := map[string]int{"/": 200, "/first/": 200, "/second/": 200, "/locked/": 200, "/feed/": 200, "/missing/": 404}
	// cached returns the public pages that are hits, and leaves all of them stored.
	cached := func() (hits []string) {
		for path, status := range public {
			if strings.Contains(w.Get(path).Is(status, "").CacheStatus(), "hit") {
				hits = append(hits, path)
			}
		}
		return hits
	}
	nobodySees := func(t *testing.T, text string) {
		for path := range public {
			assert.NotContains(t, w.Get(path).Body, text, path)
		}
	}
	editor := w.logIn("editor")
	edit := func(path, json string) { editor.rest("POST", "/wp/v2/posts/"+path, json).Is(200, "") }

	t.Run("each visitor sees their own page", func(t *testing.T) {
		commenter, holder := w.visitor(), w.visitor()
		posted := commenter.post("/wp-comments-post.php", "comment_post_ID="+w.ids.Get("first")+
			"&author=Reader&email=reader@example.com&comment=Pending+words&wp-comment-cookies-consent=yes").Is(302, "")
		holder.post("/wp-login.php?action=postpass", "post_password=sesame").Is(302, "")
		for range 2 { // with nothing stored, and then with the public pages stored
			assert.Contains(t, editor.get("/first/"), "wpadminbar")
			assert.Contains(t, commenter.get("/first/"), "reader@example.com")
			assert.Contains(t, commenter.get("/first/"), "Pending words")
			assert.Contains(t, holder.get("/locked/"), "Text of locked")
			assert.Contains(t, holder.get("/feed/"), "Text of locked")
			for _, secret := range []string{"wpadminbar", "reader@example.com", "Pending words", "Text of locked"} {
				nobodySees(t, secret)
			}
			assert.NotContains(t, holder.get("/first/")+editor.get("/locked/"), "reader@example.com")
		}
		w.Get("/first/?unapproved=2&moderation-hash=x").Is(200, "", "detail=bypass")
		assert.Contains(t, posted.Header.Get("Location"), "/first/")
	})

	t.Run("anonymous pages hit", func(*testing.T) {
		cached()
		for path, status := range public {
			w.Get(path+"?utm_source=mail&utm_medium=x", "Cookie: _ga=1; _ga_X=2; wordpress_test_cookie=x", "Accept-Encoding: br").Is(status, "", "hit")
		}
	})

	t.Run("what is not an edit purges nothing", func(t *testing.T) {
		cached()
		before := w.Stats().Purges
		beat := find(t, `heartbeatSettings = \{"nonce":"(\w+)"`, editor.get("/wp-admin/edit.php"))
		editor.post("/wp-admin/admin-ajax.php", "interval=60&_nonce="+beat+"&action=heartbeat&screen_id=post").Is(200, "")
		edit(w.ids.Get("first")+"/autosaves", `{"content": "A draft"}`)
		assert.Len(t, cached(), len(public))
		assert.Equal(t, before, w.Stats().Purges)
	})

	t.Run("a comment purges only its post", func(t *testing.T) {
		others := []string{"/second/", "/second/feed/", "/comments/feed/", "/second/comment-page-1/", "/second/comment-page-2/"}
		for _, path := range others {
			w.Get(path)
		}
		editor.post("/wp-comments-post.php", "comment_post_ID="+w.ids.Get("second")+"&comment=Approved+words").Is(302, "")
		assert.ElementsMatch(t, []string{"/", "/first/", "/locked/", "/feed/", "/missing/"}, cached())
		for _, path := range others {
			assert.Contains(t, w.Get(path).Body, "Approved words", path)
		}
	})

	t.Run("an edit shows at once", func(t *testing.T) {
		edit(w.ids.Get("first"), `{"title": "A better title"}`)
		for _, path := range []string{"/first/", "/", "/feed/"} {
			assert.Contains(t, w.Get(path).Body, "A better title", path)
		}
	})

	t.Run("a quick edit shows", func(t *testing.T) {
		inline := find(t, `name="_inline_edit" value="(\w+)"`, editor.get("/wp-admin/edit.php"))
		editor.post("/wp-admin/admin-ajax.php", "post_title=Quickly+edited&post_name=first&_status=publish&post_type=post&screen=edit-post&post_view=list"+
			"&action=inline-save&post_ID="+w.ids.Get("first")+"&_inline_edit="+inline).Is(200, "")
		assert.Contains(t, w.Get("/first/").Body, "Quickly edited")
	})

	t.Run("an unpublished or trashed post is gone", func(t *testing.T) {
		w.Get("/third/").Is(200, "")
		edit(w.ids.Get("third"), `{"status": "draft"}`)
		w.Get("/third/").Is(404, "")
		nobodySees(t, "Text of third")

		w.Get("/hello-world/").Is(200, "")
		trash := find(t, `(/wp-admin/post\.php\?post=1&amp;action=trash[^"]+)`, editor.get("/wp-admin/edit.php"))
		editor.send("GET", trash, "").Is(302, "")
		w.Get("/hello-world/").Is(404, "")
	})

	t.Run("strangers and subscribers purge nothing", func(t *testing.T) { outsidersPurgeNothing(t, w) })
	t.Run("drafts purge nothing", func(t *testing.T) { draftsPurgeNothing(t, w, editor) })
	t.Run("every kind of edit shows", func(t *testing.T) { everyEditShows(t, w, editor) })
	t.Run("a scheduled post shows", func(t *testing.T) {
		due := time.Now().Add(time.Hour).UTC()
		id := editor.create(`{"title": "On time", "status": "future", "date_gmt": "` + due.Format("2006-01-02T15:04:05") + `"}`)
		// WordPress will not schedule less than a minute ahead, so the post's clock is moved on.
		w.run(`$wpdb->update($wpdb->posts, ['post_date' => gmdate('Y-m-d H:i:s'), 'post_date_gmt' => gmdate('Y-m-d H:i:s')], ['ID' => ` + id + `]);
			wp_clear_scheduled_hook('publish_future_post', [` + id + `]);
			wp_schedule_single_event(time() - 1, 'publish_future_post', [` + id + `]);`)
		editor.rest("POST", "/wp/v2/posts/"+id+"?stay_scheduled", `{"excerpt": "Soon"}`).Is(200, "")
		require.NotContains(t, w.Get("/").Body, "On time")
		w.Send("POST", "/wp-cron.php", "").Is(200, "")
		servers.Until(t, "the post is on the home page", func() bool { return strings.Contains(w.Get("/").Body, "On time") })
	})

	// stillServed expires the pages, and waits for a refresh of each to fail.
	stillServed := func(t *testing.T, paths ...string) {
		w.Purge(`{"all": true, "soft": true}`)
		for _, path := range paths {
			servers.Until(t, "the refresh of "+path+" has failed", func() bool {
				r := w.Get(path).Is(200, "")
				assert.Regexp(t, `</(html|rss)>`, r.Body)
				return strings.Contains(r.CacheStatus(), "origin-error")
			})
		}
	}
	t.Run("a fatal error replaces no page", func(t *testing.T) {
		cached()
		broken := w.Write("www/break", "")
		assert.NotContains(t, w.Get("/?s=new").Is(200, "").Body, "</html>")
		assert.Equal(t, "incomplete", w.Inspect("/?s=new").NotStored.Name)
		stillServed(t, "/first/")
		require.NoError(t, os.Remove(broken))
	})
	t.Run("pages outlive MariaDB and php-fpm", func(t *testing.T) {
		w.database.Kill()
		stillServed(t, "/", "/feed/")
		w.php.Kill()
		stillServed(t, "/second/", "/locked/")
	})
}
