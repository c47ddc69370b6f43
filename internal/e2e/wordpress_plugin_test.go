package e2e

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var everyPage = flag.Bool("every-page", false, "after each edit in TestWordPressPlugin, compare every stored page with WordPress's own")

// thousandPosts fills in posts 1001 to 2000, a day apart, in 10 categories. The
// footer of every page lists the newest five.
const thousandPosts = `
$wpdb->query("INSERT INTO $wpdb->posts (ID, post_author, post_date, post_date_gmt, post_modified, post_modified_gmt, post_title, post_name,
		post_content, post_excerpt, to_ping, pinged, post_content_filtered, post_status)
	SELECT seq, 1, @day := '2020-01-01' + INTERVAL (seq - 1001) DAY, @day, @day, @day, CONCAT('Title ', seq), CONCAT('post-', seq),
		CONCAT('Text ', seq), '', '', '', '', 'publish' FROM seq_1001_to_2000");
for ($i = 0; $i < 10; $i++) {
	$term = wp_insert_term("topic-$i", 'category')['term_taxonomy_id'];
	$wpdb->query("INSERT INTO $wpdb->term_relationships SELECT seq, $term, 0 FROM seq_1001_to_2000 WHERE seq % 10 = $i");
	wp_update_term_count_now([$term], 'category');
}
update_option('widget_block', [2 => ['content' => '<!-- wp:latest-posts /-->'], 3 => ['content' => '<!-- wp:latest-comments /-->'], '_multiwidget' => 1]);
update_option('sidebars_widgets', ['sidebar-1' => ['block-2', 'block-3'], 'array_version' => 3]);`

func thousandPostsPaths() []string {
	paths := []string{"/", "/first/", "/feed/", "/comments/feed/", "/post-1500/feed/", "/category/topic-0/feed/", "/?s=Rewritten", "/?s=1500", "/?p=1500", "/moved/",
		"/2020/", "/2021/05/", "/2021/05/page/2/", "/2021/05/14/", "/author/editor/", "/author/editor/page/51/",
		"/wp-json/wp/v2/posts/1500", "/wp-json/wp/v2/posts?per_page=20&page=26", "/wp-json/wp/v2/categories", "/wp-sitemap-posts-post-1.xml"}
	for i := range 1000 {
		paths = append(paths, fmt.Sprintf("/post-%d/", 1001+i))
	}
	for i := range 100 {
		paths = append(paths, fmt.Sprintf("/page/%d/", 2+i), fmt.Sprintf("/category/topic-%d/page/%d/", i/10, 1+i%10))
	}
	return paths
}

// crawl gets every path, a few at a time.
func crawl(c *rig.Client, paths []string, lines ...string) []*rig.Response {
	responses := make([]*rig.Response, len(paths))
	var crawlers sync.WaitGroup
	for first := range 3 {
		crawlers.Go(func() {
			for i := first; i < len(paths); i += 3 {
				responses[i] = c.Get(paths[i], lines...)
			}
		})
	}
	crawlers.Wait()
	return responses
}

func TestWordPressPlugin(t *testing.T) {
	t.Parallel()
	w := startWordPress(t)
	w.run(thousandPosts)
	plugin, err := os.ReadFile("../../wordpress/breakwater.php")
	require.NoError(t, err)
	w.Write("www/wp-content/mu-plugins/breakwater.php", string(plugin))
	// Nothing may expire during the test.
	require.NoError(t, w.Reload("root DIR/www; cache { preset wordpress; ttl 1h; negative_ttl 1h force; compress off }; php_fastcgi unix/DIR/php.sock; file_server"))
	editor := w.logIn("editor")
	editor.get("/wp-admin/edit.php")

	paths := thousandPostsPaths()
	crawl(w.Client, paths)
	// edit returns the paths that are fetched again after act. The rest must be what
	// WordPress itself now gives; that is checked for the lists, and for the posts
	// near the edit and a sample of the others.
	edit := func(t *testing.T, act func()) (refetched []string) {
		act()
		var kept, bodies []string
		for i, r := range crawl(w.Client, paths) {
			path := paths[i]
			require.NoError(t, r.Err)
			require.Less(t, r.Status, 500, path)
			isSampled := i < 20 || i%97 == 0 || path >= "/post-1497/" && path <= "/post-1503/" || path >= "/page/50/" && path <= "/page/53/" ||
				strings.HasPrefix(path, "/category/topic-0/page/6") || strings.HasPrefix(path, "/category/topic-1/page/6")
			if !strings.Contains(r.CacheStatus(), "hit") {
				refetched = append(refetched, path)
			} else if isSampled || *everyPage {
				kept, bodies = append(kept, path), append(bodies, r.Body)
			}
		}
		for i, r := range crawl(w.Client, kept, "Cookie: wordpress_no_cache=1") {
			assert.True(t, r.Body == bodies[i], "%s is out of date", kept[i])
		}
		t.Logf("%d of %d pages were fetched again", len(refetched), len(paths))
		return refetched
	}
	few := func(t *testing.T, refetched []string, among ...string) {
		assert.Less(t, len(refetched), len(paths)/20, refetched)
		assert.Subset(t, refetched, among)
	}

	t.Run("an edit of one post in a thousand", func(t *testing.T) {
		few(t, edit(t, func() {
			editor.rest("POST", "/wp/v2/posts/1500", `{"title": "Retitled", "content": "Rewritten"}`).Is(200, "")
		}), "/post-1500/")
		for _, path := range []string{"/post-1499/", "/post-1500/", "/post-1501/", "/page/51/", "/category/topic-0/page/6/", "/2021/05/14/", "/?s=Rewritten", "/wp-json/wp/v2/posts/1500"} {
			assert.Contains(t, w.Get(path).Is(200, "", "hit").Body, "Retitled", path)
		}
	})
	t.Run("the text of a post that every page links to", func(t *testing.T) {
		few(t, edit(t, func() { editor.classicSave(w.ids.Get("first"), "post_status=publish&save=Update&content=Changed") }), "/", "/feed/", "/first/")
	})
	t.Run("a new slug and category, from the command line", func(t *testing.T) {
		few(t, edit(t, func() {
			assert.Empty(t, w.run(`wp_update_post(['ID' => 1500, 'post_name' => 'moved', 'post_category' => [get_cat_ID('topic-1')]]);`))
		}), "/moved/", "/post-1500/", "/?p=1500")
	})
	t.Run("a visitor's comment", func(t *testing.T) {
		w.run(`update_option('comment_previously_approved', 0);`)
		w.visitor().post("/wp-comments-post.php", "comment_post_ID=1200&author=Guest&email=new@example.com&comment=Nice").Is(302, "")
		assert.Contains(t, w.Get("/post-1200/").Body, "Nice")
		assert.Contains(t, w.Get("/comments/feed/").Body, "Nice")
		w.Get("/post-1300/").Is(200, "", "hit")
		w.run(`wp_delete_comment(get_comments(['post_id' => 1200])[0], true); update_option('comment_previously_approved', 1);`)
	})
	paths = slices.DeleteFunc(paths, func(path string) bool {
		return !*everyPage && (strings.HasPrefix(path, "/post-") && !strings.HasPrefix(path, "/post-150") && path != "/post-1499/" && path != "/post-1200/" ||
			strings.Contains(path, "/page/") && !strings.HasPrefix(path, "/page/5") && !strings.HasSuffix(path, "/page/6/"))
	})
	crawl(w.Client, paths)
	t.Run("a post that leaves and comes back", func(t *testing.T) {
		for _, status := range []string{"draft", "publish"} {
			refetched := edit(t, func() { editor.rest("POST", "/wp/v2/posts/1500", `{"status": "`+status+`"}`).Is(200, "") })
			assert.NotContains(t, refetched, "/post-1200/")
		}
	})
	t.Run("a new post, which every page links to", func(t *testing.T) {
		assert.Contains(t, edit(t, func() { editor.create(`{"title": "Latest", "status": "publish"}`) }), "/post-1200/")
	})
	t.Run("a scheduled post", func(t *testing.T) {
		w.run(`$id = wp_insert_post(['post_title' => 'On time', 'post_status' => 'future', 'post_date' => '2099-01-01 00:00:00']);
			$wpdb->update($wpdb->posts, ['post_date' => gmdate('Y-m-d H:i:s'), 'post_date_gmt' => gmdate('Y-m-d H:i:s')], ['ID' => $id]);
			wp_clear_scheduled_hook('publish_future_post', [$id]);
			wp_schedule_single_event(time() - 1, 'publish_future_post', [$id]);
			delete_transient('doing_cron');`)
		require.NotContains(t, w.Get("/").Body, "On time")
		w.Get("/wp-cron.php").Is(200, "")
		servers.Until(t, "the post is on the home page", func() bool { return strings.Contains(w.Get("/").Body, "On time") })
	})
	t.Run("its headers do not reach visitors", func(*testing.T) {
		w.Get("/?s=unseen").Has("Cache-Tag:")
		editor.send("GET", "/wp-admin/edit.php", "").Has("Breakwater-Purge:")
	})
	t.Run("strangers and subscribers purge nothing", func(t *testing.T) { outsidersPurgeNothing(t, w) })
	t.Run("drafts purge nothing", func(t *testing.T) { draftsPurgeNothing(t, w, editor) })
	t.Run("every kind of edit shows", func(t *testing.T) { everyEditShows(t, w, editor) })

	log, _ := os.ReadFile(w.Dir + "/php.log") // there is none if nothing was logged
	assert.NotContains(t, strings.ToLower(string(log)), "breakwater")
}
