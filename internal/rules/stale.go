package rules

import (
	"net/http"
	"time"
)

// Condition is a set of the occasions on which a stale page may be served.
type Condition uint16

// The conditions of use_stale.
const (
	Updating Condition = 1 << iota
	Error
	Timeout
	InvalidHeader
	HTTP500
	HTTP502
	HTTP503
	HTTP504
	HTTP403
	HTTP404
	HTTP429
	// OtherError is any other 5xx. Nothing in use_stale names it.
	OtherError
	// Refreshing means that a refresh is already under way. It comes with "updating".
	Refreshing
	// CutShort is a page that PHP did not finish. It comes with "invalid_header".
	CutShort

	disconnected = Error | Timeout | InvalidHeader
	serverErrors = HTTP500 | HTTP502 | HTTP503 | HTTP504
)

// ConditionNames lists the conditions in the order of their bits.
var ConditionNames = []string{
	"updating", "error", "timeout", "invalid_header",
	"http_500", "http_502", "http_503", "http_504", "http_403", "http_404", "http_429",
}

var statusConditions = map[int]Condition{
	500: HTTP500, 502: HTTP502, 503: HTTP503, 504: HTTP504, 403: HTTP403, 404: HTTP404, 429: HTTP429,
}

// StatusCondition is the condition that a status from the origin meets, or 0.
func StatusCondition(status int) Condition {
	if c, ok := statusConditions[status]; ok || status < 500 {
		return c
	}
	return OtherError
}

// StalePolicy is the part of the configuration that governs stale pages.
type StalePolicy struct {
	Written    bool // use_stale was given; with no Conditions, it is off
	Conditions Condition
	MaxStale   time.Duration
	MaxOnError time.Duration
	// BriefIsLive is set unless the operator has said how stale a page may be. A
	// page with a brief lifetime is then taken for live data, such as a playlist.
	BriefIsLive bool
}

// briefLife is the lifetime under which a page is taken for live data.
const briefLife = 10 * time.Second

// Off reports whether no page is ever served stale.
func (p *StalePolicy) Off() bool { return p.Written && p.Conditions == 0 }

// Window is how long past expiry a page may be served on any occasion in c.
func (p *StalePolicy) Window(f *Freshness, c Condition) time.Duration {
	if f.MustRevalidate || p.Off() {
		return 0
	}
	var window time.Duration
	if c&(Updating|Refreshing) != 0 {
		window = f.WhileRevalidate
	}
	if c&(disconnected|serverErrors) != 0 {
		window = max(window, f.IfError)
	}
	allowed := c & p.conditions(f).implied()
	if allowed&Updating != 0 {
		window = max(window, p.whileUpdating(f))
	}
	// HTML may leave out its end tag, so a page that looks cut short may be whole.
	if allowed&(Refreshing|CutShort) != 0 {
		window = max(window, p.MaxStale)
	}
	if allowed&^(Updating|Refreshing|CutShort) != 0 {
		window = max(window, p.MaxOnError)
	}
	return window
}

func (p *StalePolicy) whileUpdating(f *Freshness) time.Duration {
	if p.BriefIsLive && f.Remaining < briefLife {
		return min(f.Remaining, p.MaxStale)
	}
	return p.MaxStale
}

// implied adds the conditions that use_stale has no word of their own for.
func (c Condition) implied() Condition {
	if c&Updating != 0 {
		c |= Refreshing
	}
	if c&InvalidHeader != 0 {
		c |= CutShort
	}
	return c
}

func (p *StalePolicy) conditions(f *Freshness) Condition {
	switch {
	case p.Written:
		return p.Conditions
	case f.SharedMaxAge:
		return 0
	case f.Source.Configured():
		return disconnected | serverErrors | Updating
	}
	return disconnected
}

// ParseRequest returns a request's cache directives. Pragma counts only
// without Cache-Control.
func ParseRequest(header http.Header) Directives {
	if lines, ok := header["Cache-Control"]; ok {
		return ParseCacheControl(lines)
	}
	return Directives{NoCache: ParseCacheControl(header["Pragma"]).NoCache}
}

// Forbid reports whether a request's directives rule out a response of this
// age and remaining lifetime (RFC 9111 section 5.2.1).
func (d *Directives) Forbid(age, remaining time.Duration) bool {
	return d.NoCache ||
		d.MaxAge.Set && (age > d.MaxAge.Value || remaining <= 0 && !d.MaxStale.Set) ||
		d.MinFresh.Set && remaining < d.MinFresh.Value ||
		d.MaxStale.Set && -remaining > d.MaxStale.Value
}
