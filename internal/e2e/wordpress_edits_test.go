package e2e

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The checks in this file hold both with the plugin and without it.

// purgesNothing fails if the site is purged while act runs.
func purgesNothing(t *testing.T, w *wordpress, what string, act func()) {
	t.Helper()
	w.Get("/locked/").Is(200, "")
	act()
	assert.Contains(t, w.Get("/locked/").CacheStatus(), "hit", what)
}

func outsidersPurgeNothing(t *testing.T, w *wordpress) {
	subscriber := w.logIn("reader")
	forger := &member{visitor: w.visitor(), restNonce: "X-WP-Nonce: 1"}
	forger.cookies["wordpress_logged_in_x"] = "forged"
	stranger := &member{visitor: w.visitor(), restNonce: "Authorization: Bearer x"}
	const notices = "message=6&trashed=1&updated=1&deleted=1&approved=1&settings-updated=true&activated=1&activate=1&a=1&menu=1&delete_count=1"
	back := "/wp-admin/profile.php?" + notices
	first := w.ids.Get("first")
	scripts, err := filepath.Glob(w.Dir + "/www/wp-admin/*.php")
	require.NoError(t, err)

	for who, m := range map[string]*member{"subscriber": subscriber, "forger": forger, "stranger": stranger} {
		try := func(method, path, body string, lines ...string) {
			purgesNothing(t, w, fmt.Sprintf("%s: %s %s %.200s", who, method, path, body), func() {
				require.NoError(t, m.send(method, path, body, append(lines, m.restNonce, "Referer: "+w.URL(back))...).Err)
			})
		}
		for _, script := range scripts {
			if name := filepath.Base(script); who == "subscriber" && !strings.HasPrefix(name, "install") && name != "upgrade.php" {
				try("POST", "/wp-admin/"+name+"?"+notices, "_wp_http_referer="+url.QueryEscape(back), formType)
			}
		}
		for _, action := range []string{"editpost", "trash", "approvecomment", "editedcomment", "update"} {
			form := "action=" + action + "&_wpnonce=x&c=1&comment_ID=1&post=" + first + "&post_ID=" + first
			for _, screen := range []string{"post", "comment", "options"} {
				try("POST", "/wp-admin/"+screen+".php", form, formType)
			}
		}
		for _, path := range []string{
			"/wp-admin/admin.php", "/wp-admin/profile.php/wp-admin/edit.php", "/x/wp-admin/nav-menus.php?p=" + first, "/x/wp-admin/edit.php?p=" + first + "&" + notices,
			"/?x=/wp-json/wp/v2", "/?x=/wp-json/wp/v2/posts", "/x/wp-json/wp/v2/posts?p=" + first, "/wp-json/wp/v2/posts?_method=GET", "/wp-json/wp/v2/posts/" + first,
		} {
			try("POST", path, "")
		}
		try("GET", "/wp-admin/profile.php?updated=1", "")
		try("GET", "/wp-admin/post.php?post=1&action=trash&_wpnonce=x", "")
		for _, action := range []string{"inline-save", "delete-comment", "dim-comment", "delete-tag", "delete-post", "save-widget", "widgets-order", "customize_save",
			"edit-theme-plugin-file", "save-attachment", "update-plugin", "replyto-comment", "edit-comment", "trash-post"} {
			try("POST", "/wp-admin/admin-ajax.php", "id=99999&action="+action, formType)
		}

		// Each of these names one thing to the cache, and has WordPress do another that a subscriber may do.
		dismiss := "action=dismiss-wp-pointer&pointer=" + who
		try("POST", "/wp-admin/admin-ajax.php?action=delete-tag", dismiss+"1", formType)
		try("POST", "/wp-admin/admin-ajax.php", "action=delete-tag&+"+dismiss+"2", formType)
		try("POST", "/wp-admin/admin-ajax.php", "action=delete-tag&x="+strings.Repeat("x", 1<<20)+"&"+dismiss+"3", formType)
		try("POST", "/wp-admin/admin-ajax.php?action=delete-tag", dismiss+"4", formType+",x")
		try("POST", "/wp-json/wp/v2/posts", "rest_route=/wp/v2/users/me", formType)
		try("POST", "/wp-json/wp/v2/posts", "rest.route=/wp/v2/users/me", formType)
		try("POST", "/wp-json/wp/v2/posts", "--b\r\nContent-Disposition: form-data; name='rest_route'\r\n\r\n/wp/v2/users/me\r\n--b--\r\n", "Content-Type: multipart/form-data; boundary=b")
		try("POST", "/wp-json/wp/v2/posts?rest.route=/wp/v2/users/me", "")
		try("POST", "/?rest_route=/wp/v2/posts&rest_route=/wp/v2/users/me", "")
		try("POST", "/xmlrpc.php", "<methodCall><methodName>wp.editPost</methodName><methodName>demo.sayHello</methodName></methodCall>")

		const json = "Content-Type: application/json"
		try("POST", "/wp-json/batch/v1", `{"requests": []}`, json)
		try("POST", "/wp-json/batch/v1", `{"requests": [{"path": "/wp/v2/posts/`+first+`", "body": {"title": "Mine"}}]}`, json)
		try("POST", "/wp-json/wp/v2/users/me", `{"name": "Somebody else"}`, json)
		try("POST", "/wp-json/wp/v2/users/2?_fields=id", `{"name": "Somebody"}`, json)
		try("POST", "/wp-json/wp/v2/comments", `{"post": `+first+`, "content": "Words of a `+who+`"}`, json)
		try("POST", "/?breakwater_relay", "list=/&expires=99999999999&signature=x", formType)
		try("POST", "/wp-cron.php?doing_wp_cron=1", "")
	}
	purgesNothing(t, w, "XML-RPC", func() {
		assert.Contains(t, w.xmlrpc("reader", "wp.editPost", first, xmlMember("post_title", "Mine")), "<fault>")
		assert.Contains(t, w.xmlrpc("reader", "wp.editProfile", xmlMember("display_name", "Me")), "<boolean>1")
	})
	purgesNothing(t, w, "a subscriber's profile", func() {
		form := filledIn(t, subscriber.get("/wp-admin/profile.php"), `id="your-profile"`, "display_name=Reader&pass1=&pass2=")
		saved := subscriber.post("/wp-admin/profile.php", form).Is(302, "")
		assert.Contains(t, subscriber.get(saved.Header.Get("Location")), "Profile updated")
	})
}

// classicSave sends the classic editor's form.
func (m *member) classicSave(id, changes string) {
	form := filledIn(m.t, m.get("/wp-admin/post.php?classic&action=edit&post="+id), `name="post"`, "comment_status=open&"+changes)
	assert.Contains(m.t, m.post("/wp-admin/post.php", form).Is(302, "").Header.Get("Location"), "message=")
}

func draftsPurgeNothing(t *testing.T, w *wordpress, editor *member) {
	var id string
	purgesNothing(t, w, "a new draft", func() { id = editor.create(`{"title": "Unfinished", "status": "draft"}`) })
	purgesNothing(t, w, "quick edit", func() {
		inline := find(t, `name="_inline_edit" value="(\w+)"`, editor.get("/wp-admin/edit.php"))
		row := editor.post("/wp-admin/admin-ajax.php", "post_title=Unfinished&post_name=&_status=draft&post_type=post&screen=edit-post&post_view=list"+
			"&action=inline-save&post_ID="+id+"&_inline_edit="+inline)
		assert.Contains(t, row.Body, "status-draft")
	})
	for _, json := range []string{`{"content": "More"}`, `{"content": "Yet more", "status": "draft"}`, `{"slug": "unfinished", "status": "draft"}`, `{"status": "pending"}`} {
		purgesNothing(t, w, json, func() { editor.rest("POST", "/wp/v2/posts/"+id, json).Is(200, "") })
	}
	purgesNothing(t, w, "a new tag", func() { editor.rest("POST", "/wp/v2/tags", `{"name": "Unused"}`).Is(201, "") })
	purgesNothing(t, w, "a batch", func() {
		editor.rest("POST", "/batch/v1", `{"requests": [{"path": "/wp/v2/posts/`+id+`", "body": {"title": "Batched"}}]}`).Is(207, "")
	})
	purgesNothing(t, w, "the classic editor", func() { editor.classicSave(id, "post_status=draft&save=Save+Draft&content=Classic") })
	purgesNothing(t, w, "XML-RPC", func() {
		assert.NotContains(t, w.xmlrpc("editor", "wp.newPost", xmlMember("post_title", "Remote draft")), "<fault>")
	})
	purgesNothing(t, w, "the trash", func() {
		editor.rest("DELETE", "/wp/v2/posts/"+editor.create(`{"title": "Mistake"}`), "").Is(200, "")
		editor.rest("DELETE", "/wp/v2/posts/"+id+"?force=true", "").Is(200, "")
	})
}

func everyEditShows(t *testing.T, w *wordpress, editor *member) {
	// changes checks that a stored page gains or loses a text as soon as act returns.
	changes := func(path, text string, act func()) {
		t.Helper()
		had := strings.Contains(w.Get(path).Body, text)
		require.Contains(t, w.Get(path).CacheStatus(), "hit", path)
		act()
		assert.NotEqual(t, had, strings.Contains(w.Get(path).Body, text), "%q on %s", text, path)
	}
	var id string
	changes("/", "Brand new", func() { id = editor.create(`{"title": "Brand new", "slug": "new", "status": "publish"}`) })
	post := "/wp/v2/posts/" + id
	changes("/new/", "By route", func() {
		editor.send("POST", "/index.php?rest_route="+url.QueryEscape(post), `{"content": "By route"}`, editor.restNonce, "Content-Type: application/json", "X-HTTP-Method-Override: PUT").Is(200, "")
	})
	changes("/new/", "By form", func() {
		editor.send("POST", "/wp-json"+post, "content=By+form", editor.restNonce, formType).Is(200, "")
	})
	changes("/new/", "At length", func() {
		editor.rest("POST", post, `{"content": "At length", "unknown": "`+strings.Repeat("x", 1200_000)+`"}`).Is(200, "")
	})
	changes("/new/", "By batch", func() {
		editor.rest("POST", "/batch/v1", `{"requests": [{"path": "`+post+`", "body": {"content": "By batch"}}]}`).Is(207, "")
	})
	changes("/new/", "By XML-RPC", func() { w.xmlrpc("editor", "wp.editPost", id, xmlMember("post_content", "By XML-RPC")) })
	changes("/new/", "By the classic editor", func() { editor.classicSave(id, "post_status=publish&save=Update&content=By+the+classic+editor") })
	changes("/new/", "Brand new", func() { editor.classicSave(id, "post_status=draft&save=Update") })
	changes("/new/", "Brand new", func() { editor.classicSave(id, "publish=Publish") })
	changes("/", "In an envelope", func() { editor.rest("POST", post+"?_envelope", `{"content": "In an envelope"}`).Is(200, "") })
	changes("/", "Overridden", func() { editor.rest("GET", post+"?_method=POST&content=Overridden", "").Is(200, "") })
	changes("/", "Brand new", func() { editor.rest("POST", post, `{"status": "private"}`).Is(200, "") })
	changes("/", "Brand new", func() { editor.rest("POST", post, `{"status": "publish"}`).Is(200, "") })

	changes("/new/", "Renamed category", func() { editor.rest("POST", "/wp/v2/categories/1", `{"name": "Renamed category"}`).Is(200, "") })
	changes("/new/", "Pen name", func() { editor.rest("POST", "/wp/v2/users/me", `{"name": "Pen name"}`).Is(200, "") })
	changes("/new/", "Other name", func() {
		form := filledIn(t, editor.get("/wp-admin/profile.php"), `id="your-profile"`, "display_name=Other+name&pass1=&pass2=")
		editor.get(editor.post("/wp-admin/profile.php", form).Is(302, "").Header.Get("Location"))
	})
	changes("/new/", "New tagline", func() { editor.rest("POST", "/wp/v2/settings", `{"description": "New tagline"}`).Is(200, "") })
	changes("/new/", "New site title", func() {
		editor.post("/wp-admin/options.php", filledIn(t, editor.get("/wp-admin/options-general.php"), `action="options.php"`, "blogname=New+site+title&date_format=Y&time_format=H&default_role=subscriber")).Is(302, "")
	})

	w.visitor().post("/wp-comments-post.php", "comment_post_ID="+id+"&author=Guest&email=guest@example.com&comment=Held+words").Is(302, "")
	comment := find(t, `^\[\{"id":(\d+)`, editor.rest("GET", "/wp/v2/comments?status=hold&post="+id, "").Body)
	link := func(action string) string {
		return "/wp-admin/" + find(t, `(comment\.php\?c=`+comment+`&[^'"]*action=`+action+`&[^'"]+)`, editor.get("/wp-admin/edit-comments.php"))
	}
	changes("/new/", "Held words", func() { editor.send("GET", link("approvecomment"), "").Is(302, "") })
	changes("/new/feed/", "Edited words", func() {
		editor.post("/wp-admin/comment.php", filledIn(t, editor.get("/wp-admin/comment.php?action=editcomment&c="+comment), `name="post"`, "content=Edited+words&comment_status=1")).Is(302, "")
	})
	changes("/new/", "Edited words", func() {
		editor.post("/wp-admin/admin-ajax.php", "action=delete-comment&trash=1&id="+comment+"&_ajax_nonce="+find(t, `_wpnonce=(\w+)`, link("trashcomment"))).Is(200, "")
	})

	changes("/new/", "A line in the theme", func() {
		file := "template-parts/footer/footer-widgets.php"
		old, err := os.ReadFile(w.Dir + "/www/wp-content/themes/twentytwentyone/" + file)
		require.NoError(t, err)
		form := filledIn(t, editor.get("/wp-admin/theme-editor.php?theme=twentytwentyone&file="+file), `name="template"`,
			"action=edit-theme-plugin-file&newcontent="+url.QueryEscape("A line in the theme"+string(old)))
		assert.Contains(t, editor.post("/wp-admin/admin-ajax.php", form).Body, `"success":true`)
	})

	upload := func(name string) (id, path string) {
		file := editor.send("POST", "/wp-json/wp/v2/media", "Confidential", editor.restNonce, "Content-Type: text/plain", "Content-Disposition: attachment; filename="+name).Is(201, "").Body
		return find(t, `^\{"id":(\d+)`, file), strings.ReplaceAll(find(t, `"source_url":"[^"]*(\\/wp-content[^"]+)`, file), `\`, "")
	}
	media, path := upload("one.txt")
	w.Get(path).Is(200, "Confidential")
	editor.rest("DELETE", "/wp/v2/media/"+media+"?force=true", "").Is(200, "")
	w.Get(path).Is(404, "")
	media, path = upload("two.txt")
	w.Get(path).Is(200, "Confidential")
	nonce := find(t, `"delete":"(\w+)"`, editor.post("/wp-admin/admin-ajax.php", "action=get-attachment&id="+media).Body)
	editor.post("/wp-admin/admin-ajax.php", "action=delete-post&id="+media+"&_wpnonce="+nonce).Is(200, "1")
	w.Get(path).Is(404, "")

	changes("/new/", "Brand new", func() { editor.rest("DELETE", post+"?force=true", "").Is(200, "") })
}
