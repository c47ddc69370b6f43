package edits

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/purge"
)

type typecho struct{}

var (
	// A subscriber may use none of these actions.
	typechoAction = regexp.MustCompile(`/action/((?:contents|comments|metas|options|themes|plugins)-[a-z-]+|users-edit|xmlrpc)$`)
	// These are the answers to a script that moderates, replies or sorts. An
	// autosave's has "time" in place of "message".
	typechoAjaxEdit = regexp.MustCompile(`^\{"success":1,"(?:message|comment)":`)
)

func (typecho) judgeFor(q *request) *judge {
	action := typechoAction.FindStringSubmatch(q.url.Path)
	if action == nil {
		return nil
	}
	if action[1] == "xmlrpc" {
		return onceListed(judgeXMLRPC(q))
	}
	all, _ := q.fields()
	j := &judge{needsBody: true, change: func(r *response) purge.Request {
		if location := r.redirect(); location != nil {
			// Saving a draft leads back to the editor.
			return wholeSiteIf(hasSuccessNotice(r.header) && !strings.HasPrefix(path.Base(location.Path), "write-"))
		}
		return wholeSiteIf(typechoAjaxEdit.Match(r.body))
	}}
	switch all.get("do") {
	case "get", "deleteDraft":
		return nil
	case "publish":
		return onceListed(j)
	}
	return j
}

// hasSuccessNotice finds the cookie in which the next admin page is told of an
// edit. A refused request is redirected too, but without it.
func hasSuccessNotice(header http.Header) bool {
	return slices.ContainsFunc(header["Set-Cookie"], func(line string) bool {
		cookie, err := http.ParseSetCookie(line)
		return err == nil && strings.HasSuffix(cookie.Name, "__typecho_notice_type") && cookie.Value == "success"
	})
}

// onceListed delays the purge for a new post, and with it the answer to its
// author. Typecho lists only the posts from before the current second, so a home
// page that was fetched at once would be stored without it.
func onceListed(j *judge) *judge {
	if j == nil {
		return nil
	}
	return &judge{needsBody: j.needsBody, change: func(r *response) purge.Request {
		change := j.change(r)
		if change.All {
			time.Sleep(time.Second)
		}
		return change
	}}
}
