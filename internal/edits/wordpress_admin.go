package edits

import (
	"net/http"
	"regexp"
	"slices"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

// notices has, for each screen, the parameters with which it redirects after a
// change. A subscriber either may not open the screen, or lacks its nonces.
var notices = map[string][]string{
	"post":              {"message", "trashed", "untrashed", "deleted"},
	"edit":              {"updated", "trashed", "untrashed", "deleted"},
	"upload":            {"attached", "detach", "trashed", "untrashed", "deleted"},
	"edit-tags":         {"message"},
	"comment":           commentNotices,
	"edit-comments":     commentNotices,
	"options":           {"settings-updated"},
	"options-permalink": {"settings-updated"},
	"themes":            {"activated"},
	"plugins":           {"activate", "activate-multi", "deactivate", "deactivate-multi"},
	"theme-editor":      {"a"},
	"plugin-editor":     {"a"},
	"widgets":           {"message"},
	"nav-menus":         {"menu"},
	"users":             {"delete_count"},
}

var commentNotices = []string{"approved", "unapproved", "spammed", "unspammed", "trashed", "untrashed", "deleted"}

var (
	// The Menus screen saves without a redirect.
	menusScreen = regexp.MustCompile(`<body class="wp-admin [^"]*\bnav-menus-php\b`)
	// Only those who may write posts have this in their menu.
	postsMenu = regexp.MustCompile(`<li [^<>]*id="menu-posts"`)
)

func (wp *wordpress) judgeAdmin(q *request, screen string) *judge {
	query := q.query()
	var j *judge
	switch {
	case screen == "admin-ajax":
		j = wp.judgeAjax(q)
	case query.has("page"): // a plugin's screen, which may be open to anybody
	case screen == "profile", screen == "user-edit":
		// The form's redirect is the same for an author as for a subscriber, whose
		// name is on no post. The page that it leads to tells them apart.
		if q.method == http.MethodGet && query.has("updated") {
			j = &judge{needsBody: true, change: func(r *response) purge.Request { return wholeSiteIf(postsMenu.Match(r.body)) }}
		}
	case notices[screen] != nil && (q.method == http.MethodPost || query.has("_wpnonce")):
		all, _ := q.fields()
		j = &judge{needsBody: screen == "nav-menus", change: func(r *response) purge.Request {
			return wholeSiteIf(menusScreen.Match(r.body) || wp.screenEdited(q, screen, all, r))
		}}
	}
	if j == nil {
		return nil
	}
	return &judge{needsBody: j.needsBody, change: func(r *response) purge.Request {
		if !passedAdminInit(r.header) {
			return purge.Request{}
		}
		return j.change(r)
	}}
}

func (wp *wordpress) screenEdited(q *request, screen string, all fields, r *response) bool {
	location := r.redirect()
	if location == nil {
		return false
	}
	notice := location.Query()
	switch {
	case screen == "comment" && all.get("action") == "editedcomment": // it has no notice
		return location.Fragment == "comment-"+all.get("comment_ID") || location.Fragment == "comment-"+all.get("comment_id")
	case !slices.ContainsFunc(notices[screen], notice.Has):
		return false
	case screen == "post" && all.get("action") == "editpost":
		const updated, published = "1", "6"
		message := notice.Get("message")
		post := postID{q.url.Host, all.get("post_ID")}
		if message == published || message == updated && all.get("post_status") == "publish" {
			wp.public.note(post, true)
		}
		// The block editor saves its meta boxes with the status that the post had when it was opened.
		return !isUnpublished(all.get("original_post_status")) || wp.public.has(post)
	case screen == "post", screen == "edit":
		// A list of drafts has no public post, though a bulk edit can publish one.
		return !isUnpublished(notice.Get("post_status")) || notice.Has("updated") || notice.Has("untrashed")
	}
	return true
}

var (
	jsonSuccess = regexp.MustCompile(`^\s*\{"success":true`)
	xmlSuccess  = regexp.MustCompile(`<wp_ajax><response [^<>]*><[\w-]+ [^<>]*><response_data><!\[CDATA\[`)
	one         = regexp.MustCompile(`^\s*1$`)
	anything    = regexp.MustCompile(`^\s*(?:$|[^\s-])`) // but the -1 of a refusal
	postRow     = regexp.MustCompile(`^\s*<tr id="post-\d+" class="[^"]*\bstatus-([\w-]+)`)
)

// ajaxResults has the answer with which each action reports a change.
var ajaxResults = map[string]*regexp.Regexp{
	"inline-save":            postRow,
	"inline-save-tax":        regexp.MustCompile(`^\s*<tr id="tag-`),
	"delete-tag":             one,
	"delete-post":            one, // the media library deletes files this way
	"trash-post":             one,
	"untrash-post":           one,
	"delete-comment":         xmlSuccess,
	"dim-comment":            xmlSuccess,
	"edit-comment":           xmlSuccess,
	"replyto-comment":        xmlSuccess,
	"save-widget":            anything,
	"widgets-order":          one,
	"save-attachment":        jsonSuccess,
	"save-attachment-compat": jsonSuccess,
	"image-editor":           jsonSuccess,
	"edit-theme-plugin-file": jsonSuccess,
	"update-plugin":          jsonSuccess,
	"update-theme":           jsonSuccess,
	"customize_save":         regexp.MustCompile(`^\s*\{"success":true.*"changeset_status":"publish"`),
}

func (wp *wordpress) judgeAjax(q *request) *judge {
	if q.method != http.MethodPost {
		return nil
	}
	all, certain := q.fields()
	action := all.only("action")
	result := ajaxResults[action]
	if result == nil || !certain || action == "image-editor" && !all.has("do") {
		return nil
	}
	return &judge{needsBody: true, change: func(r *response) purge.Request {
		match := result.FindSubmatch(r.body)
		if !r.succeeded() || match == nil || result != postRow {
			return wholeSiteIf(r.succeeded() && match != nil)
		}
		// Only a post that has a slug can have been public.
		unpublished := isUnpublished(string(match[1]))
		wp.public.note(postID{q.url.Host, all.get("post_ID")}, !unpublished)
		return wholeSiteIf(!unpublished || all.get("post_name") != "")
	}}
}
