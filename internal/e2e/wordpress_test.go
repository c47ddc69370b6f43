package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const wordpressConfig = `<?php
define('DB_NAME', 'wp'); define('DB_USER', 'root'); define('DB_PASSWORD', ''); define('DB_HOST', 'localhost:%s'); define('DB_CHARSET', 'utf8mb4');
define('WP_HOME', '%s'); define('WP_SITEURL', WP_HOME); define('WP_DEFAULT_THEME', 'twentytwentyone');
define('WP_HTTP_BLOCK_EXTERNAL', true); define('DISABLE_WP_CRON', true);
$table_prefix = 'wp_';
if (!defined('ABSPATH')) define('ABSPATH', __DIR__ . '/');
require_once ABSPATH . 'wp-settings.php';`

const wordpressInstall = `<?php
define('WP_INSTALLING', true);
function wp_mail() { return true; }
require __DIR__ . '/wp-load.php';
require ABSPATH . 'wp-admin/includes/upgrade.php';
wp_install('Test blog', 'editor', 'editor@example.com', true, '', 'password');
$wp_rewrite->set_permalink_structure('/%postname%/');
foreach (['first' => '', 'second' => '', 'third' => '', 'locked' => 'sesame'] as $name => $password) {
	echo $name, '=', wp_insert_post(['post_title' => $name, 'post_content' => "Text of $name.", 'post_status' => 'publish',
		'post_author' => 1, 'post_password' => $password]), '&';
}
update_option('comment_previously_approved', 1);
update_option('comments_notify', 0);
update_option('moderation_notify', 0);
delete_option('rewrite_rules');`

// wordpress is Debian's WordPress on php-fpm and MariaDB, behind the preset.
type wordpress struct {
	*rig.Caddy
	php, database *servers.Process
	ids           url.Values
}

func startWordPress(t *testing.T) *wordpress {
	fpm, _ := filepath.Glob("/usr/sbin/php-fpm[0-9]*")
	if _, err := os.Stat("/usr/share/wordpress/wp-content/themes/twentytwentyone"); err != nil || len(fpm) == 0 {
		servers.Missing(t, "Debian's wordpress, with its Twenty Twenty-One theme and php-fpm,")
	}
	mariadb := servers.Need(t, "mariadbd")
	me, err := user.Current()
	require.NoError(t, err)
	w := &wordpress{Caddy: rig.New(t, rig.NewOrigin(t))}
	www, socket := w.Dir+"/www", w.Dir+"/db.sock"
	// Some of the package's links lead to optional packages.
	_ = exec.Command("cp", "-rL", "/usr/share/wordpress", www).Run()
	w.Write("www/wp-config.php", fmt.Sprintf(wordpressConfig, socket, w.Base))
	w.Write("www/install.php", wordpressInstall)
	w.Write("www/wp-content/mu-plugins/test.php", `<?php
		add_filter('pre_http_request', fn() => new WP_Error('offline'));
		add_filter('wp_is_comment_flood', '__return_false', 99);
		add_action('wp_footer', function () { if (file_exists(ABSPATH . 'break')) undefined_function(); });`)

	database := []string{"--no-defaults", "--datadir=" + w.Dir + "/db", "--user=" + me.Username, "--innodb-log-file-size=8M"}
	output, err := exec.Command(servers.Need(t, "mariadb-install-db"), append(database, "--skip-test-db")...).CombinedOutput()
	require.NoError(t, err, string(output))
	require.NoError(t, os.Mkdir(w.Dir+"/db/wp", 0o755))
	w.database = servers.Start(t, exec.Command(mariadb, append(database, "--socket="+socket, "--skip-networking", "--skip-grant-tables")...)).Await(t, "unix", socket)

	pool := w.Write("fpm.conf", fmt.Sprintf("[global]\nerror_log = %s/fpm.log\n[www]\nlisten = %[1]s/php.sock\npm = static\npm.max_children = 6\n", w.Dir))
	w.php = servers.Start(t, exec.Command(fpm[0], "--nodaemonize", "--allow-to-run-as-root", "--fpm-config", pool)).Await(t, "unix", w.Dir+"/php.sock")
	w.Spawn("root DIR/www; encode; cache { preset wordpress }; php_fastcgi unix/DIR/php.sock; file_server")
	w.ids, err = url.ParseQuery(w.Send("POST", "/install.php", "").Is(200, "").Body)
	require.NoError(t, err)
	return w
}

// visitor is a browser with cookies.
type visitor struct {
	*wordpress
	cookies map[string]string
}

func (w *wordpress) visitor() *visitor { return &visitor{w, map[string]string{}} }

func (v *visitor) send(method, path, body string, lines ...string) *rig.Response {
	var pairs []string
	for name, value := range v.cookies {
		pairs = append(pairs, name+"="+value)
	}
	r := v.Send(method, path, body, append(lines, "Cookie: "+strings.Join(pairs, "; "))...)
	for _, cookie := range (&http.Response{Header: r.Header}).Cookies() {
		v.cookies[cookie.Name] = cookie.Value
	}
	return r
}

func (v *visitor) get(path string) string { return v.send("GET", path, "").Body }

func (v *visitor) post(path, form string) *rig.Response {
	return v.send("POST", path, form, "Content-Type: application/x-www-form-urlencoded", "Referer: "+v.URL("/"))
}

func find(t *testing.T, pattern, text string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(t, match, "no %s in %.300s", pattern, text)
	return strings.ReplaceAll(match[1], "&amp;", "&")
}

func TestWordPress(t *testing.T) {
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
	editor := w.visitor()
	editor.get("/wp-login.php")
	editor.post("/wp-login.php", "log=editor&pwd=password").Is(302, "")
	nonce := "X-WP-Nonce: " + editor.get("/wp-admin/admin-ajax.php?action=rest-nonce")
	edit := func(path, json string) {
		editor.send("POST", "/wp-json/wp/v2/posts/"+path, json, nonce, "Content-Type: application/json").Is(200, "")
	}
	// An edit within a second of the last purge waits for the end of that second.
	afterPurge := func(act func()) {
		before := w.Stats().Purges
		act()
		servers.Until(t, "the site is purged", func() bool { return w.Stats().Purges > before })
	}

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
		beat := find(t, `heartbeatSettings = \{"nonce":"(\w+)"`, editor.get("/wp-admin/edit.php"))
		editor.post("/wp-admin/admin-ajax.php", "interval=60&_nonce="+beat+"&action=heartbeat&screen_id=post").Is(200, "")
		edit(w.ids.Get("first")+"/autosaves", `{"content": "A draft"}`)
		forger := w.visitor()
		forger.cookies["wordpress_logged_in_x"] = "forged"
		forger.post("/wp-admin/post.php", "action=editpost").Is(302, "")
		forger.send("GET", "/wp-admin/post.php?post=1&action=trash&_wpnonce=x", "").Is(302, "")
		forger.post("/wp-admin/admin-ajax.php", "action=inline-save").Is(400, "")
		forger.send("POST", "/wp-json/wp/v2/posts?_method=GET", "", "Authorization: Bearer x").Is(200, "")
		assert.Len(t, cached(), len(public))
		assert.Zero(t, w.Stats().Purges)
	})

	t.Run("a comment purges only its post", func(t *testing.T) {
		editor.post("/wp-comments-post.php", "comment_post_ID="+w.ids.Get("second")+"&comment=Approved+words").Is(302, "")
		assert.ElementsMatch(t, []string{"/", "/first/", "/locked/", "/feed/", "/missing/"}, cached())
		assert.Contains(t, w.Get("/second/").Body, "Approved words")
	})

	t.Run("an edit shows at once", func(t *testing.T) {
		edit(w.ids.Get("first"), `{"title": "A better title"}`)
		for _, path := range []string{"/first/", "/", "/feed/"} {
			assert.Contains(t, w.Get(path).Body, "A better title", path)
		}
	})

	t.Run("a quick edit shows", func(t *testing.T) {
		inline := find(t, `name="_inline_edit" value="(\w+)"`, editor.get("/wp-admin/edit.php"))
		afterPurge(func() {
			editor.post("/wp-admin/admin-ajax.php", "post_title=Quickly+edited&post_name=first&_status=publish&post_type=post&screen=edit-post&post_view=list"+
				"&action=inline-save&post_ID="+w.ids.Get("first")+"&_inline_edit="+inline).Is(200, "")
		})
		assert.Contains(t, w.Get("/first/").Body, "Quickly edited")
	})

	t.Run("an unpublished or trashed post is gone", func(t *testing.T) {
		w.Get("/third/").Is(200, "")
		afterPurge(func() { edit(w.ids.Get("third"), `{"status": "draft"}`) })
		w.Get("/third/").Is(404, "")
		nobodySees(t, "Text of third")

		w.Get("/hello-world/").Is(200, "")
		trash := find(t, `(/wp-admin/post\.php\?post=1&amp;action=trash[^"]+)`, editor.get("/wp-admin/edit.php"))
		afterPurge(func() { editor.send("GET", trash, "").Is(302, "") })
		w.Get("/hello-world/").Is(404, "")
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
