package edits

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/field"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

var (
	contentRoute = regexp.MustCompile(`^/(?:wp/v2/([a-z0-9_-]+)|wc/v\d/products)(?:/|$)`)
	// These take a POST, and change nothing that a visitor sees.
	idleRoute = regexp.MustCompile(`/(?:autosaves|revisions|block-renderer|widget-types|application-passwords|post-process|sideload|finalize)(?:/|$)`)
	// Allow lists what this user may do on the route that really answered.
	allowsWrite = regexp.MustCompile(`POST|PUT|PATCH|DELETE`)
)

// restCall is a request to the REST API, alone or in a batch.
type restCall struct {
	route string
	// certain is false if the body may have named another route.
	certain bool
	// movesPost is set if it may change whether a post is public.
	movesPost bool
}

// restObject has the members of an answer that tell what was changed.
type restObject struct {
	ID           jsontext.Value  `json:"id"`
	Type         string          `json:"type"`
	Status       string          `json:"status"`
	Slug         *string         `json:"slug"`
	Link         string          `json:"link"`
	Date         string          `json:"date_gmt"`
	Modified     string          `json:"modified_gmt"`
	Taxonomy     string          `json:"taxonomy"`
	Capabilities map[string]bool `json:"capabilities"`
	Deleted      bool            `json:"deleted"`
	Previous     *restObject     `json:"previous"`
}

// restRoute returns the route that a URL asks for, or "" if that is in doubt.
func restRoute(q *request) string {
	_, route, inPath := strings.Cut(q.url.Path, "/wp-json/")
	route = "/" + route
	if query := q.query(); query.has("rest_route") && inPath {
		return ""
	} else if !inPath {
		route = query.only("rest_route")
	}
	route = strings.ToLower(route)
	if strings.Contains(q.url.Path, "/..") || strings.Contains(route, ".php") {
		return ""
	}
	return route
}

func (wp *wordpress) judgeREST(q *request) *judge {
	route := restRoute(q)
	method := strings.ToUpper(cmp.Or(q.query().get("_method"), q.sent.Header.Get("X-Http-Method-Override"), q.method))
	isBatch := strings.TrimSuffix(route, "/") == "/batch/v1"
	if purge.IsSafe(method) || !isBatch && !contentRoute.MatchString(route) {
		return nil
	}
	all, certain := q.fields()
	certain = certain && len(all.values("rest_route")) == len(q.query().values("rest_route"))
	body, whole := field.Peek(q.sent)
	if isBatch {
		return &judge{needsBody: true, change: func(r *response) purge.Request { return wp.batchChange(q, body, certain, r) }}
	}
	call := restCall{route, certain, !whole || method == http.MethodDelete || namesStatus(body) || all.has("status") || all.has("date")}
	return &judge{needsBody: true, change: func(r *response) purge.Request {
		var answer restAnswer
		if q.query().has("_envelope") && json.Unmarshal(r.body, &answer) == nil {
			return wp.restChange(q, call, answer.Status, answer.allow(), answer.Body)
		}
		return wp.restChange(q, call, r.status, r.header.Get("Allow"), r.body)
	}}
}

// restAnswer is a response inside another's body: in a batch, or with _envelope.
type restAnswer struct {
	Status  int            `json:"status"`
	Headers jsontext.Value `json:"headers"`
	Body    jsontext.Value `json:"body"`
}

func (a *restAnswer) allow() string {
	var header struct{ Allow string }
	_ = json.Unmarshal(a.Headers, &header) // PHP writes an empty object as []
	return header.Allow
}

// namesStatus reports whether a JSON body sets a post's status, or a date that
// could put it in the future.
func namesStatus(body string) bool {
	var members map[string]jsontext.Value
	if err := json.Unmarshal([]byte(body), &members); err != nil {
		return strings.HasPrefix(strings.TrimSpace(body), "{")
	}
	return members["status"] != nil || members["date"] != nil || members["date_gmt"] != nil
}

func (wp *wordpress) batchChange(q *request, body string, certain bool, r *response) purge.Request {
	var asked struct {
		Requests []struct {
			Method string         `json:"method"`
			Path   string         `json:"path"`
			Body   jsontext.Value `json:"body"`
		} `json:"requests"`
	}
	var answered struct {
		Responses []restAnswer `json:"responses"`
	}
	if json.Unmarshal([]byte(body), &asked) != nil || json.Unmarshal(r.body, &answered) != nil || len(asked.Requests) != len(answered.Responses) {
		return purge.Request{}
	}
	edited := false
	for i, answer := range answered.Responses {
		route, query, _ := strings.Cut(asked.Requests[i].Path, "?")
		movesPost := asked.Requests[i].Method == http.MethodDelete || namesStatus(string(asked.Requests[i].Body)) || query != ""
		change := wp.restChange(q, restCall{strings.ToLower(route), certain, movesPost}, answer.Status, answer.allow(), answer.Body)
		edited = edited || change.All
	}
	return wholeSiteIf(edited)
}

func (wp *wordpress) restChange(q *request, call restCall, status int, allow string, body []byte) purge.Request {
	route := contentRoute.FindStringSubmatch(call.route)
	if !isSuccess(status) || route == nil || idleRoute.MatchString(call.route) {
		return purge.Request{}
	}
	// If the answer is cut short, the members that matter have come before the cut.
	var object restObject
	_ = json.Unmarshal(body, &object)
	// Nothing is allowed on what has been deleted, so its answer has no Allow.
	deleted := object.Deleted
	if deleted && object.Previous != nil {
		object = *object.Previous
	}
	created, isPost := status == http.StatusCreated, object.Modified != ""
	switch {
	case !deleted && !allowsWrite.MatchString(allow), !call.certain && !isPost:
		return purge.Request{}
	case route[1] == "users": // a subscriber may edit their own
		return wholeSiteIf(!created && object.Capabilities["edit_posts"])
	case route[1] == "comments" && created: // and may comment
		link, _ := url.Parse(object.Link)
		return commented(q.url, link)
	case created && (object.Type == "attachment" || object.Taxonomy != ""): // no page shows it yet
		return purge.Request{}
	}
	post, unpublished := postID{q.url.Host, string(object.ID)}, isUnpublished(object.Status)
	wasPublic := wp.public.has(post) || !created && call.movesPost && object.mayHaveBeenPublic()
	if isPost {
		wp.public.note(post, !unpublished && !deleted)
	}
	if due, err := time.Parse("2006-01-02T15:04:05", object.Date); err == nil && object.Status == "future" {
		wp.schedule.add(post, due, q.purge)
	} else if isPost {
		wp.schedule.remove(post)
	}
	return wholeSiteIf(!unpublished || wasPublic && (!deleted || object.Status != "trash"))
}

// mayHaveBeenPublic tells a post that was taken down from a draft. Publishing
// gives a post a slug and fixes its date; until then each save moves the date.
func (o *restObject) mayHaveBeenPublic() bool {
	if o.Slug != nil && (*o.Slug == "" || strings.HasPrefix(*o.Slug, "__trashed")) {
		return false
	}
	floats := o.Date != "" && o.Date == o.Modified && (o.Status == "draft" || o.Status == "pending")
	return !floats
}
