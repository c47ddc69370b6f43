package e2e

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var typechoSource = flag.String("typecho", "", "run TestTypecho on the Typecho in this directory, and record its requests")

const typechoFixtures = "testdata/typecho.json"

// recorded is a request to a real Typecho, its answer, and whether it changed the site.
type recorded struct {
	What           string   `json:"what"`
	Purges         bool     `json:"purges"`
	Method         string   `json:"method"`
	URI            string   `json:"uri"`
	Header         []string `json:"header,omitempty"`
	Body           string   `json:"body,omitempty"`
	Status         int      `json:"status"`
	ResponseHeader []string `json:"response_header,omitempty"`
	ResponseBody   string   `json:"response_body,omitempty"`
}

func TestTypechoRecordedRequests(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(typechoFixtures)
	require.NoError(t, err)
	var exchanges []recorded
	require.NoError(t, json.Unmarshal(text, &exchanges))
	require.NotEmpty(t, exchanges)
	c := rig.New(t, rig.NewOrigin(t)).Spawn(rig.ProxySite("preset typecho"))
	for _, x := range exchanges {
		c.Origin.Script(rig.Reply(200))
		c.Get("/unrelated").Is(200, "")
		var uri string
		c.Origin.Script(func(w http.ResponseWriter, r *http.Request, _ string) {
			uri = r.RequestURI
			rig.SetFields(w.Header(), x.ResponseHeader)
			w.WriteHeader(x.Status)
			fmt.Fprint(w, x.ResponseBody)
		}, rig.Reply(200))
		c.Send(x.Method, x.URI, x.Body, x.Header...).Is(x.Status, x.ResponseBody)
		assert.Equal(t, x.URI, uri, x.What)
		assert.Equal(t, x.Purges, !strings.Contains(c.Get("/unrelated").CacheStatus(), "hit"), x.What)
		if x.Method == "GET" && !strings.Contains(x.URI, "/action/") {
			assert.NotContains(t, c.Get(strings.ReplaceAll(x.URI, "utm_source=mail", "utm_source=other")).CacheStatus(), "hit", "%s is shared", x.What)
		}
	}
}

// typecho is a real Typecho on SQLite.
type typecho struct {
	*rig.Caddy
	t         *testing.T
	exchanges []recorded
}

func startTypecho(t *testing.T) *typecho {
	if *typechoSource == "" {
		t.Skip("Debian has no Typecho; give its directory with -typecho")
	}
	y := &typecho{Caddy: rig.New(t, rig.NewOrigin(t)), t: t}
	require.NoError(t, os.CopyFS(y.Dir+"/www", os.DirFS(*typechoSource)))
	require.NoError(t, os.MkdirAll(y.Dir+"/www/usr/uploads", 0o755))
	install := exec.Command(servers.Need(t, "php"), y.Dir+"/www/install.php")
	install.Env = append(os.Environ(), "TYPECHO_SITE_URL="+y.Base, "TYPECHO_DB_ADAPTER=Pdo_SQLite", "TYPECHO_DB_FILE="+y.Dir+"/typecho.db",
		"TYPECHO_USER_NAME=editor", "TYPECHO_USER_PASSWORD=password", "TYPECHO_USER_MAIL=editor@example.com")
	output, err := install.CombinedOutput()
	require.NoError(t, err, string(output))
	output, err = exec.Command("php", "-r", `(new PDO("sqlite:$argv[1]"))->exec("UPDATE typecho_options SET value = 1 WHERE name = 'allowRegister'");`, y.Dir+"/typecho.db").CombinedOutput()
	require.NoError(t, err, string(output))
	startPHP(t, y.Caddy)
	y.Spawn("root DIR/www; cache { preset typecho }; php_fastcgi unix/DIR/php.sock; file_server")
	return y
}

// record sends a request, checks whether it purges the site, and keeps it.
func (y *typecho) record(what string, purges bool, v *visitor, method, uri, body string, lines ...string) *rig.Response {
	y.t.Helper()
	const unrelated = "/index.php/start-page.html"
	y.Get(unrelated).Is(200, "")
	x := recorded{What: what, Purges: purges, Method: method, URI: strings.TrimPrefix(uri, y.Base), Body: body, Header: append(v.cookieLines(), lines...)}
	r := v.send(method, uri, body, lines...)
	assert.Equal(y.t, purges, !strings.Contains(y.Get(unrelated).CacheStatus(), "hit"), "%s: %d %v %.200s", what, r.Status, r.Header, r.Body)
	x.Status = r.Status
	for _, name := range []string{"Content-Type", "Cache-Control", "Location", "Set-Cookie"} {
		for _, value := range r.Header[name] {
			x.ResponseHeader = append(x.ResponseHeader, name+": "+value)
		}
	}
	if !strings.Contains(r.Header.Get("Content-Type"), "html") {
		x.ResponseBody = r.Body
	}
	y.exchanges = append(y.exchanges, x)
	return r
}

// action returns the URL of an action that a page links or posts to, and the
// Referer that its token is good for.
func (y *typecho) action(v *visitor, page, pattern string) (uri, referer string) {
	return find(y.t, `(/index\.php/action/`+pattern+`[^"']*)`, v.get(page)), "Referer: " + y.URL(page)
}

func (y *typecho) submit(what string, purges bool, v *visitor, page, action, form string) {
	y.t.Helper()
	uri, referer := y.action(v, page, action)
	y.record(what, purges, v, "POST", uri, form, formType, referer)
}

// commentToken runs the script that hides a page's token from spammers.
func commentToken(t *testing.T, page string) string {
	script := regexp.MustCompile(`(?s)input\.value = (\(function \(\) \{.*?\}\)\(\));`).FindStringSubmatch(page)
	require.NotNil(t, script)
	token, err := exec.Command(servers.Need(t, "node"), "-p", script[1]).Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(token))
}

func TestTypecho(t *testing.T) {
	y := startTypecho(t)
	const write, ajax = "/admin/write-post.php", "X-Requested-With: XMLHttpRequest"
	editor, stranger, subscriber := newVisitor(y.Client), newVisitor(y.From("127.0.0.2")), newVisitor(y.Client)
	y.submit("logging in", false, editor, "/admin/login.php", "login", "name=editor&password=password")
	editor.get("/admin/welcome.php") // every other page leads here at first

	uri, referer := y.action(editor, write, "contents-post-edit")
	var form strings.Builder
	for _, field := range [][2]string{{"title", "Draft"}, {"text", "Words"}, {"do", "save"}} {
		fmt.Fprintf(&form, "--b\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", field[0], field[1])
	}
	autosave := y.record("an autosave", false, editor, "POST", uri, form.String()+"--b--\r\n", "Content-Type: multipart/form-data; boundary=b", referer, ajax)
	assert.Contains(t, autosave.Body, "draftId")
	y.submit("saving a draft", false, editor, write, "contents-post-edit", "do=save&title=Another&text=Words")
	y.Get("/")
	y.submit("publishing", true, editor, write, "contents-post-edit", "do=publish&title=Brand+new&text=Secret+words&visibility=password&password=sesame&allowComment=1")
	assert.Contains(t, y.Get("/").Body, "/index.php/archives/5/", "a new post is on the home page at once")

	const locked = "/index.php/archives/5/"
	holder := newVisitor(y.Client)
	unlock := find(t, `class="protected" action="([^"]+)"`, holder.get(locked))
	y.record("giving a post's password", false, holder, "POST", unlock, "protectPassword=sesame&protectCID=5", formType, "Referer: "+y.URL(locked))
	assert.Contains(t, y.record("a page that a password opens", false, holder, "GET", locked, "").Body, "Secret words")
	assert.NotContains(t, y.Get(locked).Body, "Secret words")

	const post, link = "/index.php/archives/1/", "/index.php/archives/1/?utm_source=mail"
	y.Get(post).Is(200, "")
	token := commentToken(t, y.record("a page from a tracked link", false, stranger, "GET", link, "").Body)
	y.record("a comment", false, stranger, "POST", post+"comment", "author=Guest&mail=guest@example.com&text=From+a+newsletter&_="+token, formType, "Referer: "+y.URL(link))
	assert.Contains(t, stranger.get(link), "From a newsletter")
	assert.Contains(t, y.Get(post).Body, "From a newsletter")

	forger := newVisitor(y.Client)
	forger.cookies["x__typecho_authCode"] = "forged"
	y.record("a forged cookie", false, forger, "POST", "/index.php/action/contents-post-edit", "do=publish", formType, "Referer: "+y.URL("/"))
	y.record("a forged link", false, forger, "GET", "/index.php/action/comments-edit?do=delete&coid=1", "")
	y.submit("registering", false, subscriber, "/admin/register.php", "register", "name=reader&mail=reader@example.com")
	subscriber.get("/admin/welcome.php")
	uri, referer = y.action(subscriber, "/admin/profile.php", "users-profile")
	const profile = "do=profile&screenName=Reader&mail=reader@example.com"
	y.record("a subscriber's profile", false, subscriber, "POST", uri, profile, formType, referer)
	y.record("a subscriber's post", false, subscriber, "POST", strings.Replace(uri, "users-profile", "contents-post-edit", 1), "do=publish&title=Mine", formType, referer)
	y.record("a subscriber's profile, disguised", false, subscriber, "POST", strings.Replace(uri, "users-profile", "users-edit", 1)+"&action=users-profile", profile, formType, referer)

	uri, referer = y.action(editor, "/admin/manage-comments.php", `comments-edit\?do=edit&(?:amp;)?coid=2`)
	y.record("editing a comment", true, editor, "POST", uri, "author=Guest&mail=guest@example.com&text=Edited+words", formType, referer, ajax)
	assert.Contains(t, y.Get(post).Body, "Edited words")
	uri, referer = y.action(editor, "/admin/manage-comments.php", `comments-edit\?do=spam&(?:amp;)?coid=2`)
	y.record("marking spam", true, editor, "GET", uri, "", referer)
	assert.NotContains(t, y.Get(post).Body, "Edited words")
	y.submit("renaming a category", true, editor, "/admin/category.php?mid=1", "metas-category-edit", "do=update&mid=1&name=Renamed&slug=default&parent=0")
	assert.Contains(t, y.Get(post).Body, "Renamed")
	y.submit("saving settings", true, editor, "/admin/options-reading.php", "options-reading", "postDateFormat=Y&frontPage=recent&pageSize=5&postsListSize=10&feedFullText=1")
	call := func(password string) string {
		return "<methodCall><methodName>blogger.deletePost</methodName><params><param><value><string>1</string></value></param><param><value><int>5</int></value></param>" +
			"<param><value><string>editor</string></value></param><param><value><string>" + password + "</string></value></param>" +
			"<param><value><boolean>1</boolean></value></param></params></methodCall>"
	}
	y.record("XML-RPC with a wrong password", false, forger, "POST", "/index.php/action/xmlrpc", call("wrong"), "Content-Type: text/xml")
	y.record("XML-RPC", true, forger, "POST", "/index.php/action/xmlrpc", call("password"), "Content-Type: text/xml")
	assert.NotContains(t, y.Get("/").Body, locked)
	uri, referer = y.action(editor, "/admin/manage-posts.php", `contents-post-edit\?do=delete`)
	y.record("deleting a post", true, editor, "POST", uri, "cid[]=1", formType, referer)
	y.Get(post).Is(404, "")

	if !t.Failed() {
		text, err := json.Marshal(y.exchanges, jsontext.WithIndent("\t"))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(typechoFixtures, append(text, '\n'), 0o644))
	}
}
