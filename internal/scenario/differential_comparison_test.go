package scenario

import (
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// This file has every difference that a visitor may see.

// visitOutcome is what one visit got, and what it made the origin hear.
type visitOutcome struct {
	*rig.Response
	asked []question
}

// oracle is the site without its cache.
type oracle func(visit) visitOutcome

// fromStore reports whether the body was fetched for an earlier visit.
func fromStore(r *rig.Response) bool {
	status := r.CacheStatus()
	return strings.Contains(status, "; ttl=") || strings.Contains(status, "; collapsed")
}

// fromCache also counts a response to the visit's own shared fetch, but not one
// that was forwarded and led to a fill. A forwarded response always has a detail,
// which tells the two apart where Caddy answers without the origin.
func (o visitOutcome) fromCache() bool {
	status, _, _ := strings.Cut(o.CacheStatus(), ", ") // the innermost cache comes first
	switch {
	case fromStore(o.Response):
		return true
	case strings.Contains(status, "detail=as-sent"), strings.Contains(status, "fwd=bypass"):
		return false
	default:
		return slices.ContainsFunc(o.asked, question.isShared) || status != "" && !strings.Contains(status, "detail=")
	}
}

// hasOnlyCookies reports whether a visit's only credentials are cookies.
func (v visit) hasOnlyCookies() bool {
	return v.password == "" && strings.Contains(strings.ReplaceAll(v.cookie, "_ga=", ""), "=")
}

// anonymous keeps a cookie that the origin ignores, since routes may match on having one.
func (v visit) anonymous() visit {
	if v.cookie != "" {
		v.cookie = "Cookie: _ga=1"
	}
	return v
}

func isPerUser(options string) bool { return strings.Contains(options, "per_user") }

// mayBeCached reports whether the options let a visit have an entry.
func (v visit) mayBeCached(options string) bool {
	switch {
	case v.password != "" && !isPerUser(options), v.body == mutation && strings.Contains(options, "graphql"):
		return false
	case v.body != "" && v.hasOnlyCookies() && !isPerUser(options):
		return false
	}
	return v.isRead() || v.method == "QUERY" || v.method == "POST" && (strings.Contains(options, "post") || strings.Contains(options, "graphql"))
}

func (v visit) healthy() visit {
	v.failure = ""
	return v
}

func (v visit) whole() visit {
	v.condition = ""
	return v
}

// keyed is a visit with the query that the options leave.
func (v visit) keyed(options string) visit {
	v.query = keyedQuery(v.query, options)
	return v
}

func keyedQuery(query, options string) string {
	pairs := strings.Split(query, "&")
	if strings.Contains(options, "ignore_query tracking") {
		pairs = slices.DeleteFunc(pairs, func(pair string) bool { return strings.HasPrefix(pair, "utm_") })
	}
	if strings.Contains(options, "sort_query") {
		slices.Sort(pairs)
	}
	return strings.Join(pairs, "&")
}

// excuse returns the name of the rule that allows what a visitor got, or "".
func excuse(v visit, got visitOutcome, without oracle, options string) string {
	if rule := excuseForQuery(v, got, without, options); rule != "" {
		return rule
	}
	// The options say that these parameters do not matter. So a page that repeats its
	// query may lack them, though it must never have another visitor's.
	isRedirect := got.Header["Location"] != nil
	if got.fromCache() && !isRedirect && excuseForQuery(v.keyed(options), got, without, options) != "" {
		return "page for the keyed query"
	}
	return ""
}

// excuseForQuery is excuse for a visit whose query is taken as it is.
func excuseForQuery(v visit, got visitOutcome, without oracle, options string) string {
	matches := func(v visit) bool {
		if v.coding == "" && got.fromCache() && isArchive(without(v.whole()).Response) {
			// The cache leaves an archive as it came. Caddy alone unzips it for a client that names no coding.
			v.coding = "Accept-Encoding: identity"
		}
		return sameResponse(v, got, without(v).Response) || got.fromCache() && answersCondition(v, got, without)
	}
	stored := fromStore(got.Response)
	switch {
	case matches(v):
		return "same"
	case !v.mayBeCached(options):
		return ""
	case !v.hasOnlyCookies() || isPerUser(options):
		// A stored page, fresh or stale, hides the origin's failure.
		if stored && matches(v.healthy()) {
			return "page for a failure"
		}
	case stored && matches(v.anonymous().healthy()):
		// A visitor with only cookies may get the anonymous asset or, while the
		// origin fails, the anonymous page.
		page := without(v.anonymous().healthy().whole())
		mediaType := page.Header.Get("Content-Type")
		isAsset := strings.HasPrefix(mediaType, "text/css") || mediaType == "image/png"
		switch {
		case page.Status != http.StatusOK:
		case isAsset && !slices.Contains(page.Header["Vary"], "Cookie"):
			return "anonymous asset"
		case v.failure != "" && v.failure != "429" && (strings.HasPrefix(mediaType, "text/html") || strings.Contains(v.headers, "text/html")):
			return "stand-in page"
		}
	}
	return ""
}

// brokenByCaddy reports whether the site without its cache garbles a sound response,
// and so cannot say what is right. Caddy's intercept leaves the length and the
// coding of a replaced body on the new one.
func brokenByCaddy(v visit, got visitOutcome, without oracle) bool {
	if v.coding == "" && isArchive(got.Response) {
		v.coding = "Accept-Encoding: identity" // so that Caddy does not unzip it
	}
	garbles := func(v visit) bool {
		r := without(v.whole())
		return r.Status != 0 && r.Err != nil || v.method != "HEAD" && strings.HasPrefix(r.Plain(), "undecodable")
	}
	// It keeps its type too, which the origin leaves out of a 304.
	if strings.Contains(got.CacheStatus(), "fwd=stale") && len(without(v).Header["Content-Type"]) > 1 {
		return true
	}
	return garbles(v.healthy()) || v.failure != "cut" && garbles(v)
}

// answersCondition allows the cache to answer a range or a condition from the
// whole response, whether or not the origin would have, or to send the whole.
func answersCondition(v visit, got visitOutcome, without oracle) bool {
	if v.condition == "" || strings.HasPrefix(v.condition, "If-Match") {
		return false
	}
	whole := without(v.whole()).Response
	switch {
	case sameResponse(v, got, whole):
		return true
	case whole.Status != http.StatusOK:
		return false
	case got.Status == http.StatusNotModified:
		current := v.condition == "If-None-Match: "+originTag(whole.Header.Get("Etag")) || strings.HasPrefix(v.condition, "If-Modified-Since") && whole.Header.Get("Last-Modified") == lastModified
		return current && sameHeader(v, got, whole, "Content-Type")
	case got.Status == http.StatusRequestedRangeNotSatisfiable:
		return v.condition == "Range: bytes=90000-" || strings.HasPrefix(v.condition, "Range") && len(whole.Body) <= 2
	}
	body := whole.Plain()
	if isArchive(whole) {
		body = whole.Body
	}
	_, tag, conditional := strings.Cut(v.condition, "If-Range: ")
	end := min(10, len(body))
	return got.Status == http.StatusPartialContent && (!conditional || tag == originTag(whole.Header.Get("Etag"))) && end > 2 && got.Body == body[2:end] &&
		got.Header.Get("Content-Range") == fmt.Sprintf("bytes 2-%d/%d", end-1, len(body)) && sameHeader(v, got, whole, "Content-Range", "Accept-Ranges")
}

func isArchive(r *rig.Response) bool { return r.Header.Get("Content-Type") == archiveType }

func sameResponse(v visit, got visitOutcome, want *rig.Response) bool {
	if got.Err != nil || want.Err != nil {
		return got.Err != nil && want.Err != nil // how much arrives before a break is a matter of timing
	}
	if got.Status != want.Status || !sameHeader(v, got, want) {
		return false
	}
	// The cache may choose any coding that the client accepts, except for an archive.
	label := got.Header.Get("Content-Encoding")
	if label == want.Header.Get("Content-Encoding") {
		return got.Body == want.Body || got.Plain() == want.Plain() && !strings.HasPrefix(got.Plain(), "undecodable")
	}
	return got.fromCache() && !isArchive(want) && strings.Contains(v.coding, label) && (v.method == "HEAD" || got.Status == http.StatusNotModified || got.Plain() == want.Plain())
}

func sameHeader(v visit, got visitOutcome, want *rig.Response, ignored ...string) bool {
	// These are the cache's own, or follow from the coding and the clock.
	ignored = append(ignored, "Cache-Status", "Age", "Date", "Content-Length", "Content-Encoding", "X-Accel-Expires")
	if !strings.Contains(v.headers, "Cdn-Loop") {
		ignored = append(ignored, "Surrogate-Key", "Surrogate-Control")
	}
	for _, name := range []string{"X-Auth-Token", "X-Request-Id"} { // these are only for the visit that fetched them
		if fromStore(got.Response) && got.Header[name] == nil {
			ignored = append(ignored, name)
		}
	}
	if got.fromCache() && slices.Contains(got.Header["Vary"], "Accept-Encoding") {
		ignored = append(ignored, "Accept-Ranges") // Caddy's encode removes it from what it compresses
	}
	reduced := func(header http.Header) http.Header {
		header = header.Clone()
		if got.fromCache() {
			header["Vary"] = slices.DeleteFunc(header["Vary"], func(name string) bool { return name == "Accept-Encoding" })
			header.Set("Etag", originTag(header.Get("Etag")))
		}
		maps.DeleteFunc(header, func(name string, values []string) bool { return len(values) == 0 || slices.Contains(ignored, name) })
		return header
	}
	return maps.EqualFunc(reduced(got.Header), reduced(want.Header), slices.Equal)
}

var codingMark = regexp.MustCompile(`[+-](gzip|br|zstd|identity)"`)

// originTag is an entity tag without the mark of the coding that Caddy gave the body.
func originTag(tag string) string { return codingMark.ReplaceAllString(tag, `"`) }

// storedAgainstItsWord reports whether the cache stored a response whose visitor
// was told that nobody may.
func storedAgainstItsWord(v visit, r *rig.Response, options string) bool {
	isOwn := isPerUser(options) && (v.password != "" || strings.Contains(v.cookie, "session="))
	said := strings.Join(r.Header["Cache-Control"], ",")
	return strings.Contains(r.CacheStatus(), "; stored") && r.Header["Cdn-Cache-Control"] == nil &&
		(strings.Contains(said, "no-store") || strings.Contains(said, "private") && !isOwn)
}
