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

// The sources, in order of precedence. Their numbers are part of the stored format.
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

// lifetimeFields are the fields that can give a response a lifetime.
var lifetimeFields = [...]string{"X-Accel-Expires", "Cdn-Cache-Control", "Surrogate-Control", "Cache-Control", "Expires"}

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

// statement is what one header says about caching.
type statement struct {
	Freshness
	forbidden   outcome.Reason
	silent      bool // nothing in it speaks against a configured lifetime
	public      bool
	noTransform bool
	ownFields   []string
	vary        string
}

// read finds what a header says. With forced set, its lifetimes and its
// Cache-Control do not count.
func (p *Policy) read(head Head, x *Exchange, forced bool) statement {
	header := head.Header
	general := ParseCacheControl(header["Cache-Control"])
	s := statement{noTransform: general.NoTransform, silent: true}
	s.Age = initialAge(header, x.Sent, x.Received)
	var d Directives
	if !forced {
		var targeted bool
		d, targeted, s.silent = p.directives(header, general)
		p.findLifetime(&s.Freshness, header, x.Received, &d, targeted)
	}
	s.public, s.ownFields = d.Public, append(d.NoCacheFields, x.ownFields(header)...)
	if p.IgnoreSetCookie {
		s.ownFields = append(s.ownFields, "Set-Cookie")
	}
	var varyAny bool
	s.vary, varyAny = VaryFields(header)
	understood := http.StatusText(head.Status) != ""
	switch {
	case isStream(header):
		s.forbidden = outcome.Stream
	case d.Private && !x.OneUser:
		s.forbidden = outcome.Private
	case d.NoStore && (!d.MustUnderstand || !understood):
		s.forbidden = outcome.NoStore
	case !p.IgnoreSetCookie && len(header["Set-Cookie"]) > 0:
		s.forbidden = outcome.SetCookie
	case varyAny:
		s.forbidden = outcome.Vary
	case d.MustUnderstand && !understood:
		s.forbidden = outcome.StatusCode
	}
	return s
}

// directives returns those that apply to this cache: CDN-Cache-Control's if that
// is valid, or else those of Cache-Control, which are in general.
func (p *Policy) directives(header http.Header, general Directives) (d Directives, targeted, silent bool) {
	pragma := ParseCacheControl(header["Pragma"]).NoCache
	if p.IgnoreCacheControl {
		general, pragma = Directives{}, false
	} else if len(header["Cache-Control"]) == 0 {
		general.NoCache = pragma // net/http does the same, but FastCGI does not
	}
	d, targeted = parseTargeted(header["Cdn-Cache-Control"])
	if !targeted {
		// A slip in one directive must not undo a `private` beside it.
		general.forbidAs(ParseCacheControl(header["Cdn-Cache-Control"]))
		return general, false, !pragma
	}
	if !d.MaxAge.Set && !d.SharedMaxAge.Set {
		d.forbidAs(general)
	}
	return d, true, !pragma
}

func (d *Directives) forbidAs(other Directives) {
	d.Private, d.NoStore, d.NoCache = d.Private || other.Private, d.NoStore || other.NoStore, d.NoCache || other.NoCache
}

// findLifetime fills in f from the first source that applies. It adds to d what
// Surrogate-Control and X-Accel-Expires forbid.
func (p *Policy) findLifetime(f *Freshness, header http.Header, now time.Time, d *Directives, targeted bool) {
	surrogate := parseSurrogateControl(header["Surrogate-Control"])
	accel, hasAccel := parseAccelExpires(header["X-Accel-Expires"], now)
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
	switch {
	case hasAccel:
		f.Source, f.Remaining = AccelExpires, accel
	case targeted && stated.Set:
		f.Source, f.Remaining = CDNCacheControl, stated.Value-f.Age
	case surrogate.MaxAge.Set:
		f.Source, f.Remaining = SurrogateControl, surrogate.MaxAge.Value-f.Age
	case stated.Set:
		f.Source, f.Remaining = source, stated.Value-f.Age
	case len(header["Expires"]) > 0 && !targeted && !p.IgnoreExpires:
		f.Source, f.Remaining = Expires, expiresAfterDate(header, now)-f.Age
	}
}

func dateOf(header http.Header, received time.Time) time.Time {
	if date, ok := parseDate(header["Date"]); ok {
		return date
	}
	return received
}

// expiresAfterDate is zero for an invalid Expires, which means "already expired".
func expiresAfterDate(header http.Header, received time.Time) time.Duration {
	expires, ok := parseDate(header["Expires"])
	if !ok {
		return 0
	}
	return min(max(0, expires.Sub(dateOf(header, received))), maxDelta*time.Second)
}

// parseAccelExpires reads nginx's header: seconds, or "@" and a Unix time. Of
// several lines, the shortest counts.
func parseAccelExpires(lines []string, now time.Time) (time.Duration, bool) {
	var shortest Delta
	for _, line := range lines {
		text, absolute := strings.CutPrefix(line, "@")
		if seconds, valid := parseDelta(line); valid {
			shortest.lower(seconds)
		} else if unix, err := strconv.ParseUint(text, 10, 40); absolute && err == nil {
			shortest.lower(min(time.Unix(int64(unix), 0).Sub(now), maxDelta*time.Second))
		}
	}
	return shortest.Value, shortest.Set
}

func isStream(header http.Header) bool {
	switch MediaType(header) {
	case "text/event-stream", "multipart/x-mixed-replace":
		return true
	}
	return strings.HasPrefix(First(header["Incremental"]), "?1")
}
