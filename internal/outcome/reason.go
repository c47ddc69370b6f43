package outcome

// Reason is why a response was not stored, or did not come from the origin.
// It is the detail parameter of Cache-Status. It only reports: nothing is
// decided by it.
type Reason uint8

// The reasons.
const (
	None Reason = iota

	Method
	Upgrade
	RequestBody
	NotQuery
	BypassRule
	BypassCookie
	Guarded
	KeyTooLong
	Client
	Precondition

	Credentials
	Private
	NoStore
	SetCookie
	Vary
	Stream
	Trailers
	StatusCode
	NoLifetime
	Personal
	HealthCheck
	AlreadyStale
	TooLarge
	HeadersTooLarge
	GraphQLErrors
	QueryMatters

	Memory
	AsSent
	HitForMiss
	Purged
	Superseded
	Incomplete
	OriginError
	LockTimeout
	Overloaded

	Refreshing
	ClientGone
	Pattern
	UnknownID
	Purge

	ReasonCount
)

var reasons = [ReasonCount]struct{ name, meaning, remedy string }{
	Method:       {"method", "Only GET, HEAD and QUERY are cached, and the POSTs that `post` or `graphql` names.", ""},
	Upgrade:      {"upgrade", "The request asks for another protocol, such as WebSocket.", ""},
	RequestBody:  {"request-body", "The request is a GET with a body, or its body is over 64 KiB or broke off.", ""},
	NotQuery:     {"not-a-query", "The GraphQL request is not known to have only queries.", ""},
	BypassRule:   {"bypass", "A `bypass` matcher matched.", "Narrow the matcher."},
	BypassCookie: {"bypass-cookie", "The request has a cookie listed in `bypass_cookies`.", "Ask without that cookie."},
	Guarded: {"guarded", "A route after `cache` treats this visitor in its own way.",
		"Put `cache` inside that block, after the guard. `caddy cache check` lists the guards."},
	KeyTooLong: {"key-too-long", "The key is over 8 KiB.", "Shorten the URL, or add to `ignore_query`."},
	Client:     {"client", "The request's `Cache-Control` ruled the cache out.", "Turn `honor_client` off."},

	Precondition: {"precondition", "The request has `If-Match` or `If-Unmodified-Since`, which only the origin can judge.", ""},

	Credentials: {"credentials", "The request has a cookie or other credential, so its response is its own.",
		"Add cookies that do not change the page to `ignore_cookies`. For an entry for each user, add `credentials per_user`; if all who get this far see the same, `credentials shared`."},
	Private: {"private", "The response says `private`.", "If it is the same for everyone, have the origin leave `private` out."},
	NoStore: {"no-store", "The response says `no-store` or `X-Accel-Expires: 0`.", "If it is the same for everyone, have the origin leave that out."},
	SetCookie: {"set-cookie", "The response sets a cookie.",
		"Stop the origin setting it or, if the page does not depend on it, add `ignore_headers Set-Cookie`."},
	Vary: {"vary", "The response varies by `*`, or by a header that Caddy adds after the cache.",
		"Have the origin vary by headers that the visitor sends."},
	Stream:     {"stream", "The response is an event stream.", ""},
	Trailers:   {"trailers", "The response has trailers.", ""},
	StatusCode: {"status", "Responses with this status are never stored.", ""},
	NoLifetime: {"no-lifetime", "Neither the origin nor the config gives this status a lifetime.",
		"Add `ttl`, or have the origin send `max-age`."},
	Personal: {"personal", "The response has a CSP nonce or a token or session header, so `ttl` does not apply.",
		"If it is the same for everyone, have the origin send `max-age`."},
	HealthCheck: {"health-check", "The path is a usual one for health or metrics, so `ttl` does not apply.",
		"If it is an ordinary page, have the origin send `max-age`."},
	AlreadyStale: {"already-stale", "The response arrived expired (`no-cache`, `max-age=0`, a past `Expires`) with no validator.",
		"Have the origin send a lifetime, or add `ignore_headers Cache-Control Expires` and a `ttl`."},
	TooLarge:        {"too-large", "The body is over `max_object_size`, and no disk can take it.", "Add a `disk` of at least four times its size, or raise `max_object_size`."},
	HeadersTooLarge: {"headers-too-large", "The response's headers are over 64 KiB.", "Have the origin send fewer headers or tags."},
	GraphQLErrors:   {"graphql-errors", "The GraphQL response has `errors`, or is not a whole result in JSON.", "See the origin's error log."},
	QueryMatters:    {"query-matters", "The response may hold only for parameters that the key leaves out, such as a signature.", ""},

	Memory: {"memory", "There was no memory for the body.", "Raise `max_size`."},
	AsSent: {"as-sent", "The origin got the request as it was sent: a HEAD, a range, a condition or a query that the key leaves out.", ""},
	HitForMiss: {"hit-for-miss", "The last response for this URL could not be shared, so this one was fetched without the lock.",
		"Ask again: the next response can be stored."},
	Purged:      {"purged", "A purge overtook the fetch.", "Ask again."},
	Superseded:  {"superseded", "A newer fetch finished first.", ""},
	Incomplete:  {"incomplete", "The body broke off, or a PHP page has no `</html>`.", "See the origin's error log."},
	OriginError: {"origin-error", "The origin failed, or answered 5xx or 429.", "See the origin's error log."},
	LockTimeout: {"lock-timeout", "The shared fetch took longer than `lock_timeout`.", "Raise `lock_timeout`, or speed the page up."},
	Overloaded: {"overloaded", "The request did not get its turn at the origin in time.",
		"`caddy cache stats` shows who is being shed. If the origin can take more, raise `origin_concurrency` or `degraded_concurrency`."},
	Refreshing: {"updating", "A stale copy was served while the page is refreshed.", ""},

	ClientGone: {"client-gone", "The client hung up before the response came.", ""},
	Pattern:    {"pattern", "The id does not match the Bloom guard's `pattern`.", "Widen the `pattern`."},
	UnknownID:  {"unknown-id", "The id is not in the Bloom filter, and the probe allowance is spent.", "List it in a `source`, or run `caddy cache bloom add`."},
	Purge:      {"purge", "The request was a purge.", ""},
}

func (r Reason) String() string { return reasons[r].name }

// Meaning explains the reason in a sentence.
func (r Reason) Meaning() string { return reasons[r].meaning }

// Remedy says what would get the response cached, if anything would.
func (r Reason) Remedy() string { return reasons[r].remedy }

// ReasonNamed is the inverse of String. It returns None for an unknown name.
func ReasonNamed(name string) Reason {
	for r := range ReasonCount {
		if r.String() == name {
			return r
		}
	}
	return None
}

// Uncached reports whether the reason is a chance to cache more, as opposed to
// one of the cache's own doings.
func (r Reason) Uncached() bool {
	switch r {
	case None, Refreshing, ClientGone, Pattern, UnknownID, Purge:
		return false
	}
	return true
}
