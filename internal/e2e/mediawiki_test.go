package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const (
	mediawikiRoot     = "/usr/share/mediawiki"
	mediawikiPassword = "a-long-test-password"

	// The first four settings are those that the manual asks for.
	mediawikiSettings = `
$wgUseCdn = true;
$wgCdnServers = ['127.0.0.1:%[1]d'];
$wgInternalServer = 'http://localhost:%[1]d';
$wgArticlePath = '/wiki/$1';
$wgPingback = $wgUseInstantCommons = $wgEnableEmail = $wgEnableUploads = false;
$wgCacheDirectory = __DIR__ . '/cache';
$wgJobRunRate = 0;
`
)

// startMediaWiki runs Debian's MediaWiki on SQLite. Its visitors use HTTPS and
// its purges HTTP, as on a real site.
func startMediaWiki(t *testing.T) (c *rig.Caddy, wiki *rig.Client, php *servers.Process) {
	if _, err := os.Stat(mediawikiRoot); err != nil {
		servers.Missing(t, "Debian's mediawiki")
	}
	c = rig.New(t, rig.NewOrigin(t))
	wiki = rig.NewClient(t, fmt.Sprint("https://localhost:", c.Port2))
	mediawikiScript(t, c, "install.php", "--dbtype=sqlite", "--dbpath="+c.Dir, "--confpath="+c.Dir, "--server="+wiki.Base, "--scriptpath=",
		"--skins=Vector", "--pass="+mediawikiPassword, "Test wiki", "Editor")
	settings, err := os.ReadFile(c.Dir + "/LocalSettings.php")
	require.NoError(t, err)
	c.Write("LocalSettings.php", string(settings)+fmt.Sprintf(mediawikiSettings, c.Port))
	php = startPHP(t, c)
	site := "root " + mediawikiRoot + "; cache { preset mediawiki; purge { allow 127.0.0.1 ::1 } }; " +
		"php_fastcgi unix/DIR/php.sock { env MW_CONFIG_FILE DIR/LocalSettings.php }; file_server"
	c.Spawn("https://localhost:PORT2 { TLS; " + site + " }\nhttp://localhost:PORT { " + site + " }")
	return c, wiki, php
}

func mediawikiScript(t *testing.T, c *rig.Caddy, name string, arguments ...string) {
	cmd := exec.Command(servers.Need(t, "php"), append([]string{mediawikiRoot + "/maintenance/" + name}, arguments...)...)
	cmd.Env = append(os.Environ(), "MW_CONFIG_FILE="+c.Dir+"/LocalSettings.php")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestMediaWiki(t *testing.T) {
	t.Parallel()
	c, wiki, php := startMediaWiki(t)
	const article, other = "/wiki/Harbour", "/wiki/Main_Page"
	editor := newVisitor(wiki)
	editor.post("/index.php?title=Special:UserLogin",
		filledIn(t, editor.get("/index.php?title=Special:UserLogin"), `name="userlogin"`, "wpName=Editor&wpPassword="+mediawikiPassword)).Is(302, "")
	edit := func(v *visitor, title, text string) {
		token := find(t, `"csrftoken":"(\w*)\+`, v.get("/api.php?action=query&meta=tokens&format=json")) + `+\`
		form := url.Values{"action": {"edit"}, "format": {"json"}, "title": {title}, "text": {text}, "token": {token}}
		require.Contains(t, v.post("/api.php", form.Encode()).Body, `"result":"Success"`)
	}
	hitWith := func(path, text string) {
		first := wiki.Get(path).Is(200, "")
		assert.True(t, strings.Contains(first.Body, text), "%s lacks %s (%s)", path, text, first.CacheStatus())
		servers.Until(t, path+" is a hit", func() bool { return strings.Contains(wiki.Get(path).CacheStatus(), "hit") })
	}
	edit(editor, "Template:Tide", "Low tide")
	edit(editor, "Harbour", "First text {{Tide}}")

	t.Run("anonymous pages and styles hit", func(t *testing.T) {
		hitWith(other, "Main Page")
		wiki.Get(other+"?utm_source=mail", "Cookie: _ga=1; my_wikimwuser-sessionId=2").Is(200, "", "hit")
		styles := find(t, `href="(/load\.php[^"]+only=styles[^"]*)"`, wiki.Get(other).Body)
		hitWith(styles, "{")
	})

	t.Run("a link with tracking parameters leaves a page cacheable", func(*testing.T) {
		c.Purge(`{"all": true}`)
		wiki.Get(other+"?utm_source=mail").Is(200, "")
		hitWith(other, "Main Page")
	})

	t.Run("an editor's pages are private", func(t *testing.T) {
		for range 2 {
			assert.Contains(t, editor.get(other), `"wgUserName":"Editor"`)
			assert.NotContains(t, wiki.Get(other).Body, `"wgUserName":"Editor"`)
		}
	})

	t.Run("an edit purges its page and no other", func(*testing.T) {
		hitWith(article, "First text")
		edit(editor, "Harbour", "Second text {{Tide}}")
		hitWith(article, "Second text")
		edit(newVisitor(wiki), "Harbour", "Third text {{Tide}}")
		hitWith(article, "Third text")
		wiki.Get(other).Is(200, "", "hit")
	})

	t.Run("a URL that MediaWiki never purges is kept for minutes, not an hour", func(t *testing.T) {
		const alias = "/index.php?title=Harbour&useskin=vector"
		hitWith(alias, "Third text")
		assert.Regexp(t, `ttl=(5\d\d|600)\b`, wiki.Get(alias).Has("Cache-Control: s-maxage=3600, must-revalidate, max-age=0").CacheStatus())
	})

	t.Run("a template's edit shows once the jobs have run", func(t *testing.T) {
		// MediaWiki passes over a page that was edited in the same second as its template.
		second := time.Now().Unix()
		servers.Until(t, "the next second", func() bool { return time.Now().Unix() > second+1 })
		edit(editor, "Template:Tide", "High tide")
		servers.Until(t, "the article has the new template", func() bool {
			mediawikiScript(t, c, "runJobs.php")
			return strings.Contains(wiki.Get(article).Body, "High tide")
		})
	})

	t.Run("a stranger may not purge", func(*testing.T) {
		c.From("127.0.0.2").Send("PURGE", other, "", "Host: localhost").Is(403, "")
	})

	t.Run("fresh pages outlive php-fpm", func(*testing.T) {
		hitWith(other, "Main Page")
		php.Kill()
		wiki.Get(other).Is(200, "", "hit")
	})
}
