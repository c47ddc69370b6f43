package edits

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

// pluginField is where the plugin in /wordpress says what a request has changed.
const pluginField = "Breakwater-Purge"

type wordpress struct {
	public   publicPosts
	schedule schedule
}

func (wp *wordpress) judgeFor(q *request) *judge {
	directory, script := q.script()
	unsafe, inAdmin := mayWrite(q.method, q.url), strings.Contains(q.url.Path, "/wp-admin/")
	var j *judge
	switch {
	case script == "wp-cron":
		wp.schedule.cronRuns(q.url.Host)
	case strings.HasSuffix(directory, "/wp-admin/"):
		j = wp.judgeAdmin(q, script)
	case !unsafe:
	case script == "xmlrpc":
		j = judgeXMLRPC(q)
	case script == "wp-comments-post":
		// With redirect_to, the commenter would choose the pages.
		if all, certain := q.fields(); certain && !all.has("redirect_to") {
			j = &judge{change: func(r *response) purge.Request { return commented(q.url, r.redirect()) }}
		}
	default:
		j = wp.judgeREST(q)
	}
	if !unsafe && !inAdmin {
		return nil
	}
	return orPlugin(q, j)
}

// orPlugin takes the plugin's word where it is installed, and otherwise asks j,
// which may be nil.
func orPlugin(q *request, j *judge) *judge {
	return &judge{needsBody: j != nil && j.needsBody, change: func(r *response) (change purge.Request) {
		lines := r.header[pluginField]
		if lines == nil && j != nil {
			return j.change(r)
		}
		delete(r.header, pluginField)
		for word := range strings.FieldsSeq(strings.Join(lines, " ")) {
			switch {
			case word == "nothing":
			case word == "/":
				return wholeSiteIf(true)
			case strings.HasPrefix(word, "/"):
				change.Prefixes = append(change.Prefixes, q.url.Host+word)
			default:
				change.Tags = append(change.Tags, word)
			}
		}
		return change
	}}
}

var commentPage = regexp.MustCompile(`/comment-page-\d+/?$`)

// commented returns the pages and feeds that show a post's comments, given the
// link to a new one.
func commented(site, link *url.URL) (change purge.Request) {
	if link == nil || !strings.HasPrefix(link.Fragment, "comment-") || link.Query().Has("unapproved") {
		return change
	}
	post := site.Host + strings.TrimSuffix(commentPage.ReplaceAllString(link.EscapedPath(), ""), "/")
	for _, name := range []string{"p", "page_id"} {
		if id := link.Query().Get(name); id != "" { // the site has plain permalinks
			pair := name + "=" + url.QueryEscape(id)
			change.URLs = []string{post + "/?" + pair, post + "/?feed=rss2&" + pair, post + "/?feed=comments-rss2"}
			change.Prefixes = []string{post + "/?" + pair + "&cpage="}
			return change
		}
	}
	change.URLs = []string{post, post + "/"}
	change.Prefixes = []string{post + "/comment-page-"}
	for _, feed := range []string{post + "/feed", site.Host + "/comments/feed"} {
		change.URLs = append(change.URLs, feed, feed+"/", feed+"/atom/")
	}
	return change
}

// isUnpublished reports whether a post with this status is hidden from visitors.
func isUnpublished(status string) bool {
	switch status {
	case "draft", "auto-draft", "pending", "private", "future", "trash":
		return true
	}
	return false
}

// passedAdminInit finds the headers that the admin area sends only once it has
// let the user onto a screen.
func passedAdminInit(header http.Header) bool {
	return header["X-Frame-Options"] != nil || header["Referrer-Policy"] != nil
}
