package rules

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// Source is where a lifetime came from.
type Source uint8

// The sources, in order of precedence.
const (
	NoSource Source = iota
	AccelExpires
	CDNCacheControl
	SurrogateControl
	SharedMaxAge
	MaxAge
	Expires
	TTL
	HotTTL
	NegativeTTL
	Heuristic
	SourceCount
)

var sourceNames = [SourceCount]string{
	"none", "X-Accel-Expires", "CDN-Cache-Control", "Surrogate-Control", "s-maxage",
	"max-age", "Expires", "ttl", "hot_ttl", "negative_ttl", "heuristic",
}

func (s Source) String() string { return sourceNames[s] }

// Configured reports whether the lifetime is the operator's and not the origin's.
func (s Source) Configured() bool { return s == TTL || s == HotTTL || s == NegativeTTL }

// Freshness is how long a response may be reused, counted from its arrival.
type Freshness struct {
	Remaining       time.Duration // negative if it arrived stale
	Age             time.Duration
	WhileRevalidate time.Duration
	IfError         time.Duration
	Source          Source
	MustRevalidate  bool // never served stale
	SharedMaxAge    bool // not served stale unless somebody asked for it
}

// Policy is the part of the configuration that decides what is stored.
type Policy struct {
	TTL                map[int]time.Duration
	ForceNegative      bool
	Heuristic          time.Duration
	IgnoreCacheControl bool
	IgnoreExpires      bool
	IgnoreSetCookie    bool
}

// Exchange is a response's head with what is known of its request.
type Exchange struct {
	Status         int
	Header         http.Header
	Credentialed   bool
	Sent, Received time.Time
}

// Verdict is what a shared cache may do with a response.
type Verdict struct {
	Freshness
	Reason      outcome.Reason // None if it may be stored
	NoTransform bool
	OwnFields   []string // fields that only the client who asked may get
}

// Judge decides whether a response may be stored, and for how long.
func (p *Policy) Judge(x Exchange) Verdict {
	d := ParseCacheControl(x.Header["Cache-Control"])
	v := Verdict{NoTransform: d.NoTransform}
	if p.IgnoreCacheControl {
		d = Directives{}
	}
	targeted, isTargeted := parseTargeted(x.Header["Cdn-Cache-Control"])
	if isTargeted {
		d = targeted
	}
	v.Age = initialAge(x.Header, x.Sent, x.Received)
	if p.ForceNegative && IsNegative(x.Status) && !x.Credentialed {
		d = Directives{}
		v.Source, v.Remaining = NegativeTTL, p.TTL[x.Status]
	} else {
		p.findLifetime(&v.Freshness, x, &d, isTargeted)
	}
	v.OwnFields = d.NoCacheFields
	if p.IgnoreSetCookie {
		v.OwnFields = append(v.OwnFields, "Set-Cookie")
	}
	v.Reason = p.objection(x, &d, &v.Freshness)
	return v
}

// findLifetime fills in f from the first source that applies. It folds what
// the surrogate fields forbid into d.
func (p *Policy) findLifetime(f *Freshness, x Exchange, d *Directives, targeted bool) {
	surrogate := parseSurrogateControl(x.Header["Surrogate-Control"])
	accel, hasAccel := parseAccelExpires(x.Header.Get("X-Accel-Expires"), x.Received)
	if surrogate.NoStore || hasAccel && accel <= 0 {
		d.NoStore, d.MustUnderstand = true, false
	}
	f.MustRevalidate = d.MustRevalidate || d.NoCache
	f.SharedMaxAge = d.SharedMaxAge.Set
	f.WhileRevalidate = max(d.StaleWhileRevalidate.Value, surrogate.StaleWhileRevalidate.Value)
	f.IfError = max(d.StaleIfError.Value, surrogate.StaleIfError.Value)

	stated, source := d.MaxAge, MaxAge
	if d.SharedMaxAge.Set {
		stated, source = d.SharedMaxAge, SharedMaxAge
	}
	if d.NoCache {
		stated = Delta{Set: true}
	}
	_, hasExpires := x.Header["Expires"]
	switch {
	case hasAccel:
		f.Source, f.Remaining = AccelExpires, accel
	case targeted && stated.Set:
		f.Source, f.Remaining = CDNCacheControl, stated.Value-f.Age
	case surrogate.MaxAge.Set:
		f.Source, f.Remaining = SurrogateControl, surrogate.MaxAge.Value-f.Age
	case stated.Set:
		f.Source, f.Remaining = source, stated.Value-f.Age
	case hasExpires && !targeted && !p.IgnoreExpires:
		f.Source, f.Remaining = Expires, expiresAfterDate(x)-f.Age
	case !x.Credentialed:
		p.defaultLifetime(f, x, d.Public)
	}
}

func (p *Policy) defaultLifetime(f *Freshness, x Exchange, public bool) {
	if ttl, configured := p.TTL[x.Status]; configured {
		if ttl > 0 {
			f.Source, f.Remaining = TTL, ttl
			if IsNegative(x.Status) {
				f.Source = NegativeTTL
			}
		}
		return
	}
	if p.Heuristic == 0 || !public && !cacheableByDefault(x.Status) {
		return
	}
	if modified, ok := parseDate(x.Header["Last-Modified"]); ok {
		f.Source = Heuristic
		f.Remaining = min(max(0, x.date().Sub(modified))/10, p.Heuristic) - f.Age
	}
}

func (p *Policy) objection(x Exchange, d *Directives, f *Freshness) outcome.Reason {
	_, varyAny := VaryFields(x.Header)
	understood := http.StatusText(x.Status) != ""
	switch {
	case isStream(x.Header):
		return outcome.Stream
	case d.Private:
		return outcome.Private
	case d.NoStore && (!d.MustUnderstand || !understood):
		return outcome.NoStore
	case !p.IgnoreSetCookie && len(x.Header["Set-Cookie"]) > 0:
		return outcome.SetCookie
	case x.Credentialed && !d.Public && !d.SharedMaxAge.Set:
		return outcome.Credentials
	case varyAny:
		return outcome.Vary
	case len(x.Header["Trailer"]) > 0:
		return outcome.Trailers
	case NeverStored(x.Status) || d.MustUnderstand && !understood:
		return outcome.StatusCode
	case f.Source == NoSource:
		return outcome.NoLifetime
	case f.Remaining <= 0 && !usefulWhenStale(x, f):
		return outcome.AlreadyStale
	}
	return outcome.None
}

func usefulWhenStale(x Exchange, f *Freshness) bool {
	if x.Status >= 400 {
		return false
	}
	return HasValidator(x.Header) || !f.MustRevalidate && f.Remaining+max(f.WhileRevalidate, f.IfError) > 0
}

func (x Exchange) date() time.Time {
	if date, ok := parseDate(x.Header["Date"]); ok {
		return date
	}
	return x.Received
}

// expiresAfterDate is zero for an invalid Expires, which means "already expired".
func expiresAfterDate(x Exchange) time.Duration {
	expires, ok := parseDate(x.Header["Expires"])
	if !ok {
		return 0
	}
	return min(max(0, expires.Sub(x.date())), maxDelta*time.Second)
}

// parseAccelExpires reads nginx's header: seconds, or "@" and a Unix time.
func parseAccelExpires(value string, now time.Time) (time.Duration, bool) {
	text, absolute := strings.CutPrefix(value, "@")
	if !absolute {
		return parseDelta(value)
	}
	unix, err := strconv.ParseUint(text, 10, 40)
	return min(time.Unix(int64(unix), 0).Sub(now), maxDelta*time.Second), err == nil
}

func isStream(header http.Header) bool {
	switch MediaType(header) {
	case "text/event-stream", "multipart/x-mixed-replace":
		return true
	}
	return strings.HasPrefix(header.Get("Incremental"), "?1")
}

// IsNegative reports whether a status says that the resource does not exist.
func IsNegative(status int) bool {
	return status == http.StatusNotFound || status == http.StatusGone
}

// IsOriginError reports whether a status speaks of the origin's health rather
// than of the resource.
func IsOriginError(status int) bool {
	return status >= 500 || status == http.StatusTooManyRequests
}

// NeverStored is true of answers to one request's range or condition, and those
// that RFC 6585 forbids storing.
func NeverStored(status int) bool {
	switch status {
	case 206, 304, 412, 416, 428, 429, 431, 511:
		return true
	}
	return status < 200
}

func cacheableByDefault(status int) bool {
	switch status {
	case 200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501:
		return true
	}
	return false
}
