package scenario

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// This file has every difference that the origin may see.

// isShared reports whether the cache asked in its own name.
func (q question) isShared() bool { return q.header["Surrogate-Capability"] != nil }

func (q question) String() string {
	return fmt.Sprint(q.method, " ", q.host, q.uri, " ", q.header, " ", q.body)
}

// shared is a question as a shared fetch may put it: a request for the whole response,
// in the cache's coding, with the query and the cookies that the options leave.
func (q question) shared(options string) question {
	path, query, _ := strings.Cut(q.uri, "?")
	q.method = strings.Replace(q.method, http.MethodHead, http.MethodGet, 1)
	q.uri, q.header = strings.TrimSuffix(path+"?"+keyedQuery(query, options), "?"), q.header.Clone()
	cookies := ownCookies(q.header)
	for _, name := range []string{"Cookie", "Range", "If-Range", "If-None-Match", "If-Modified-Since", "Accept-Encoding"} {
		q.header.Del(name)
	}
	if cookies != "" && isPerUser(options) {
		q.header.Set("Cookie", cookies)
	}
	return q
}

// unmarked is a shared fetch's question without what the cache adds to it: its
// name, its coding, and the validators of a stale page.
func (q question) unmarked() question {
	q.header = q.header.Clone()
	for _, name := range []string{"Surrogate-Capability", "Accept-Encoding", "If-None-Match", "If-Modified-Since"} {
		q.header.Del(name)
	}
	return q
}

// isSubsequence reports whether all of some questions are among others, in order.
func isSubsequence(some, all []question) bool {
	for _, q := range all {
		if len(some) > 0 && some[0].String() == q.String() {
			some = some[1:]
		}
	}
	return len(some) == 0
}

// wrongQuestion says what is wrong with a visit's requests to the origin, or returns "".
// known means that the cache has fetched the page for itself before.
func wrongQuestion(v visit, got visitOutcome, without oracle, options string, known bool) string {
	var asSent []question
	for _, q := range got.asked {
		isAskedBy := func(v visit) bool {
			return slices.ContainsFunc(without(v).asked, func(want question) bool { return want.shared(options).String() == q.unmarked().String() })
		}
		switch {
		case !q.isShared():
			asSent = append(asSent, q)
		case !v.mayBeCached(options):
			return "a write or a password led to a shared fetch"
		case v.method == "HEAD" && !fromStore(got.Response):
			return "a HEAD that missed led to a GET"
		case !slices.ContainsFunc([]visit{v, v.whole(), v.whole().keyed(options), v.anonymous().whole(), v.anonymous().whole().keyed(options)}, isAskedBy):
			return otherFetch
		}
	}
	want := without(v).asked
	switch {
	case fmt.Sprint(asSent) == fmt.Sprint(want):
		return ""
	case !isSubsequence(asSent, want):
		return otherRequest
	case fromStore(got.Response): // only a forward_auth or an intercept before the cache has to ask
		return ""
	case !got.fromCache() || v.hasOnlyCookies() && !isPerUser(options):
		return "the origin was not asked"
	case v.condition != "" && !known:
		return "a range or a condition was dropped before the page was known to be shareable"
	}
	return ""
}
