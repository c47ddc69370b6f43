package advice

import (
	"fmt"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// Explanation is a cause put for people.
type Explanation struct {
	Name    string
	Meaning string
	Remedy  string
	// Fix is a line for the cache block. It is right only on the remedy's condition.
	Fix string
}

// Explain says why a page's requests reach the origin, and what would change that.
func (c *Cause) Explain(page Page) Explanation {
	e := Explanation{Name: c.Reason.String(), Meaning: c.Reason.Meaning(), Remedy: c.Reason.Remedy()}
	switch {
	case c.Kind == HeaderDiffers:
		e = c.explainHeader()
	case c.Kind == QueryDiffers:
		e = explainQuery(c.Parameters)
	case c.Kind == VaryDiffers:
		e = c.explainVary()
	case c.Kind == Revalidated:
		e.Name, e.Meaning = "always-revalidated", "The response arrives expired (`no-cache`, `max-age=0`, a past `Expires`), so every request asks the origin whether it has changed."
		e.Remedy = "If it is the same for everyone, have the origin send a lifetime."
		c.explainResponse(&e)
	case c.Reason == outcome.Credentials:
		c.explainCredentials(&e)
	case c.Reason == outcome.Method && page.Method == http.MethodPost:
		explainPost(&e, page.URI)
	case c.Reason == outcome.BypassCookie && c.Cookies != nil:
		e.Meaning = "The request has " + listed("cookie", c.Cookies) + ", which `bypass_cookies` lists."
	default:
		c.explainResponse(&e)
	}
	if c.Cut {
		e.Meaning += fmt.Sprintf(" There are more than these %d, so look again after mending them.", maxCulprits)
	}
	return e
}

// listed returns "the cookie a" or "the cookies a, b".
func listed(noun string, names []string) string {
	if len(names) > 1 {
		noun += "s"
	}
	return "the " + noun + " " + strings.Join(names, ", ")
}

func (c *Cause) explainCredentials(e *Explanation) {
	if c.Headers != nil {
		e.Meaning = "The request has " + listed("header", c.Headers) + ", so its response is its own."
	} else if c.Cookies != nil {
		e.Meaning = "The request has " + listed("cookie", c.Cookies) + ", so its response is its own."
	}
	names := " " + strings.Join(c.Cookies, " ")
	switch {
	case c.Session:
		e.Remedy = "Give each user their own entries. If all who get this far see the same, write `credentials shared` instead."
		e.Fix = "credentials per_user"
	case c.Cookies == nil:
	case c.Evidence != nil && slices.ContainsFunc(c.Cookies, c.Evidence.changesPage):
		e.Remedy, e.Fix = "These visitors got another page than anonymous ones. If it depends only on the value, keep a copy for each.", "key_cookies"+names
	default:
		e.Remedy, e.Fix = "If the page does not depend on it, ignore it.", "ignore_cookies"+names
	}
}

// explainPost gives a line only for a path whose name says that it reads.
func explainPost(e *Explanation, uri string) {
	target, _, _ := strings.Cut(uri, "?")
	if !strings.HasPrefix(target, "/") || !isPlainName(target) {
		return
	}
	switch strings.ToLower(path.Base(target)) {
	case "graphql", "gql":
		e.Remedy, e.Fix = "Cache the GraphQL queries that are posted here. Mutations still pass.", "graphql "+target
	case "search", "_search":
		e.Remedy, e.Fix = "If these requests only read, cache them by their body.", "post "+target
	}
}

func (c *Cause) explainResponse(e *Explanation) {
	if c.Headers != nil {
		e.Meaning += " See " + listed("header", c.Headers) + "."
	}
	// No option overrides the fields that are addressed to this cache.
	ignorable := !slices.ContainsFunc(c.Headers, func(name string) bool { return name != "Cache-Control" && name != "Expires" && name != "Pragma" })
	switch c.Reason {
	case outcome.SetCookie:
		if c.Cookies != nil {
			e.Meaning = "The response sets " + listed("cookie", c.Cookies) + "."
		}
		if c.Session {
			e.Remedy = "This looks like a session, so the page may be one visitor's, and ignoring the cookie could show it to others. " +
				"Have the origin start a session only when it needs one. Add `ignore_headers Set-Cookie` only if the page holds nothing of the visitor's, not even a form token."
		} else {
			e.Fix = "ignore_headers Set-Cookie"
		}
	case outcome.Private, outcome.NoStore, outcome.AlreadyStale:
		if ignorable && c.Headers != nil {
			e.Remedy = "If it is the same for everyone, have the origin send a lifetime, or give it a `cache` block of its own with a `ttl` and this line."
			e.Fix = "ignore_headers Cache-Control Expires"
		}
	case outcome.NoLifetime:
		explainLifetime(e, c.Status)
	}
}

func explainLifetime(e *Explanation, status int) {
	uncovered := fmt.Sprintf("A plain `ttl` does not cover status %d. ", status)
	switch status {
	case http.StatusOK, http.StatusPartialContent, http.StatusNotModified, http.StatusMovedPermanently, http.StatusPermanentRedirect:
		e.Fix = "ttl 1m"
	case http.StatusNotFound, http.StatusGone:
		e.Remedy, e.Fix = uncovered+"Give missing pages a lifetime.", "negative_ttl 1m"
	case http.StatusNonAuthoritativeInfo, http.StatusNoContent, http.StatusFound, http.StatusTemporaryRedirect:
		e.Remedy, e.Fix = uncovered+"If it is the same for everyone, name the status.", fmt.Sprintf("ttl %d 1m", status)
	default: // no line, since a refusal or a failure is better not kept
		e.Remedy = uncovered + fmt.Sprintf("It may depend on who asks, or when. Only if it does not, add `ttl %d 1m`.", status)
	}
}

func (c *Cause) explainVary() Explanation {
	return Explanation{Name: "vary-differs", Meaning: "The response varies by " + listed("header", c.Headers) + ", and many requests have a new value, so they get no hit.",
		Remedy: "If the page does not depend on it, have the origin leave it out of `Vary`."}
}

func (c *Cause) explainHeader() Explanation {
	e := Explanation{Name: "header-differs", Meaning: "Nearly every request has a new value of " + listed("header", c.Headers) + ", so it gets no hit."}
	if c.Headers != nil && !slices.ContainsFunc(c.Headers, func(name string) bool { return !MayIgnore(name) }) {
		e.Remedy, e.Fix = "If the page does not depend on it, ignore it.", "ignore_request_headers "+strings.Join(c.Headers, " ")
	}
	return e
}

// busters are the parameters that usually serve only to defeat caches or to track.
// Ignoring any other, such as an id, would give visitors the wrong page.
var busters = regexp.MustCompile(`(?i)^(_|_t|cb|ts|timestamp|rand|random|rnd|nocache|no_cache|cache_?bust(er)?|utm_\w+|\w+clid)$`)

func explainQuery(parameters []string) Explanation {
	e := Explanation{Name: "query-differs", Meaning: "Each query is a page of its own, and many are new.",
		Remedy: "Add the parameters that do not change the page to `ignore_query`."}
	if parameters != nil {
		e.Meaning += " They differ in " + listed("parameter", parameters) + "."
	}
	parameters = slices.DeleteFunc(slices.Clone(parameters), func(name string) bool { return !busters.MatchString(name) })
	if len(parameters) > 0 {
		e.Fix = "ignore_query " + strings.Join(parameters, " ")
	}
	return e
}
