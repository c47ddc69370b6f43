package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"testing"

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
wp_create_user('reader', 'password', 'subscriber@example.com');
update_option('comment_previously_approved', 1);
update_option('comments_notify', 0);
update_option('moderation_notify', 0);
delete_option('rewrite_rules');`

// wordpress is Debian's WordPress on php-fpm and MariaDB, behind the preset.
type wordpress struct {
	*rig.Caddy
	t             *testing.T
	php, database *servers.Process
	ids           url.Values
}

func startWordPress(t *testing.T) *wordpress {
	if _, err := os.Stat("/usr/share/wordpress/wp-content/themes/twentytwentyone"); err != nil {
		servers.Missing(t, "Debian's wordpress, with its Twenty Twenty-One theme,")
	}
	mariadb := servers.Need(t, "mariadbd")
	me, err := user.Current()
	require.NoError(t, err)
	w := &wordpress{t: t, Caddy: rig.New(t, rig.NewOrigin(t))}
	www, socket := w.Dir+"/www", w.Dir+"/db.sock"
	// Some of the package's links lead to optional packages.
	_ = exec.Command("cp", "-rL", "/usr/share/wordpress", www).Run()
	w.Write("www/wp-config.php", fmt.Sprintf(wordpressConfig, socket, w.Base))
	w.Write("www/install.php", wordpressInstall)
	w.Write("www/wp-content/mu-plugins/test.php", `<?php
		add_filter('pre_http_request', fn($_, $args, $url) => str_starts_with($url, WP_HOME . '/') ? false : new WP_Error('offline'), 10, 3);
		add_filter('pre_wp_mail', '__return_true');
		add_filter('use_block_editor_for_post', fn() => !isset($_GET['classic']));
		if (isset($_GET['stay_scheduled'])) {
			add_filter('wp_insert_post_data', fn($post) => ['post_status' => 'future'] + $post);
		}
		add_filter('wp_is_comment_flood', '__return_false', 99);
		add_action('wp_footer', function () { if (file_exists(ABSPATH . 'break')) undefined_function(); });`)

	database := []string{"--no-defaults", "--datadir=" + w.Dir + "/db", "--tmpdir=" + w.Dir, "--user=" + me.Username, "--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"}
	output, err := exec.Command(servers.Need(t, "mariadb-install-db"), append(database, "--skip-test-db")...).CombinedOutput()
	require.NoError(t, err, string(output))
	require.NoError(t, os.Mkdir(w.Dir+"/db/wp", 0o755))
	w.database = servers.Start(t, exec.Command(mariadb, append(database, "--socket="+socket, "--skip-networking", "--skip-grant-tables")...)).Await(t, "unix", socket)

	w.php = startPHP(t, w.Caddy)
	w.Spawn("root DIR/www; encode; cache { preset wordpress }; php_fastcgi unix/DIR/php.sock; file_server")
	w.ids, err = url.ParseQuery(w.Send("POST", "/install.php", "").Is(200, "").Body)
	require.NoError(t, err)
	return w
}

// run executes PHP inside WordPress from the command line, as WP-CLI does.
func (w *wordpress) run(code string) string {
	script := w.Write("script.php", "<?php $_SERVER['HTTP_HOST'] = '127.0.0.1'; require __DIR__ . '/www/wp-load.php'; "+code)
	output, err := exec.Command(servers.Need(w.t, "php"), script).CombinedOutput()
	require.NoError(w.t, err, string(output))
	return string(output)
}

func (w *wordpress) visitor() *visitor { return newVisitor(w.Client) }

// member is a visitor who has logged in.
type member struct {
	*visitor
	t         *testing.T
	restNonce string
}

func (w *wordpress) logIn(name string) *member {
	m := &member{visitor: w.visitor(), t: w.t}
	m.get("/wp-login.php")
	m.post("/wp-login.php", "log="+name+"&pwd=password").Is(302, "")
	m.restNonce = "X-WP-Nonce: " + m.get("/wp-admin/admin-ajax.php?action=rest-nonce")
	return m
}

func (m *member) rest(method, route, json string) *rig.Response {
	return m.send(method, "/wp-json"+route, json, m.restNonce, "Content-Type: application/json")
}

// create makes a post, and returns its id.
func (m *member) create(json string) string {
	return find(m.t, `^\{"id":(\d+)`, m.rest("POST", "/wp/v2/posts", json).Is(201, "").Body)
}

// xmlrpc calls a method as a user. Its last arguments are XML values.
func (w *wordpress) xmlrpc(user, method string, arguments ...string) string {
	values := append([]string{"1", user, "password"}, arguments...)
	call := `<?xml version="1.0"?><methodCall><methodName>` + method + "</methodName><params><param><value>" +
		strings.Join(values, "</value></param><param><value>") + "</value></param></params></methodCall>"
	return w.Send("POST", "/xmlrpc.php", call, "Content-Type: text/xml").Is(200, "").Body
}

func xmlMember(name, value string) string {
	return "<struct><member><name>" + name + "</name><value>" + value + "</value></member></struct>"
}
