package rules

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// The longest that an error lives on the word of a header, which is often set
// for a whole directory with only its pages in mind.
const (
	maxFailureLife = 10 * time.Second // 5xx, 401 and 403
	maxAbsenceLife = 10 * time.Minute // 404, 410 and the other 4xx
)

// Policy is the part of the configuration that decides what is stored.
type Policy struct {
	TTL                map[int]time.Duration
	ForceNegative      bool
	Heuristic          time.Duration
	MaxTTL             time.Duration // 0 for none
	IgnoreCacheControl bool
	IgnoreExpires      bool
	IgnoreSetCookie    bool
}

// Head is a response's status and header.
type Head struct {
	Status int
	Header http.Header
}

// Exchange is a response, with everything else that was said about it.
type Exchange struct {
	// Head is the response as the handlers after the cache wrote it.
	Head
	// Visible is the header that the visitor gets once the handlers before the
	// cache have had their say. It is nil if they change nothing that matters.
	Visible http.Header
	// Replaced are the responses that handle_response or intercept replaced.
	Replaced []Head
	// Overwritten is what the origin said before a header directive replaced it.
	// It can forbid sharing, but has no say in the lifetime.
	Overwritten http.Header
	// Configured returns the values that the Caddyfile, and not the origin, may
	// have written in a field of Head. It may be nil.
	Configured func(field string) []string

	Path           string // as the client sent it
	Credentialed   bool
	OneUser        bool // nobody else will get the response, so it may be private
	Sent, Received time.Time
}

// Verdict is what a shared cache may do with a response.
type Verdict struct {
	Freshness
	Reason      outcome.Reason // None if it may be stored
	Dated       bool           // a header, and not only `ttl`, says that it may be reused
	NoTransform bool
	OwnFields   []string // fields that only the client who asked may get
	Vary        string   // as VaryFields gives it
}

// Judge decides whether a response may be stored, and for how long. Where its
// headers disagree, the strictest wins.
func (p *Policy) Judge(x Exchange) Verdict {
	forced := p.ForceNegative && IsNegative(x.Status) && !x.Credentialed
	personal := x.personal()
	if x.Status >= http.StatusBadRequest || personal != outcome.None {
		x.withoutConfigured()
	}
	own := p.read(x.Head, &x, forced)
	v := Verdict{Freshness: own.Freshness, Dated: own.Source != NoSource}
	if own.Source == NoSource && personal == outcome.None && own.silent {
		p.defaultLifetime(&v.Freshness, &x, own.public)
	}
	v.restrict(&own)
	_, configured := p.TTL[x.Status]
	mayDate := x.Status < http.StatusBadRequest && personal == outcome.None && own.silent && !configured
	for _, head := range x.others() {
		other := p.read(head, &x, forced)
		v.restrict(&other)
		v.shorten(&other.Freshness, mayDate)
	}
	if len(x.Overwritten) > 0 {
		v.restrict(new(p.read(Head{x.Status, x.Overwritten}, &x, forced)))
	}
	v.Remaining = min(v.Remaining, p.longestLife(x.Status))
	if p.MaxTTL > 0 && v.Dated && !IsAsset(MediaType(x.Header)) {
		v.Remaining, v.WhileRevalidate = min(v.Remaining, p.MaxTTL), min(v.WhileRevalidate, p.MaxTTL)
	}
	v.Reason = cmp.Or(v.Reason, x.rejectReason(&v, personal))
	return v
}

// others lists the heads that can restrict the response.
func (x *Exchange) others() []Head {
	if x.Visible == nil {
		return x.Replaced
	}
	return append(slices.Clip(x.Replaced), Head{x.Status, x.Visible})
}

// personal returns why a lifetime that is meant for pages in general must not
// apply to this response, or None.
func (x *Exchange) personal() outcome.Reason {
	switch {
	case x.hasSecret():
		return outcome.Personal
	case IsHealthPath(x.Path):
		return outcome.HealthCheck
	}
	return outcome.None
}

// withoutConfigured takes the Caddyfile's lifetimes out of Head. They stay in
// Visible, where they can still shorten or forbid.
func (x *Exchange) withoutConfigured() {
	if x.Configured == nil {
		return
	}
	whole := x.Header
	for _, name := range lifetimeFields {
		if whole[name] == nil {
			continue
		}
		configured := x.Configured(name)
		kept := slices.DeleteFunc(slices.Clone(whole[name]), func(line string) bool { return slices.Contains(configured, line) })
		if len(kept) == len(whole[name]) {
			continue
		}
		x.Header = x.Header.Clone()
		x.Header[name] = kept
		if x.Visible == nil {
			x.Visible = whole
		}
	}
}

// restrict adds what one header forbids.
func (v *Verdict) restrict(s *statement) {
	v.Reason = cmp.Or(v.Reason, s.forbidden)
	v.NoTransform = v.NoTransform || s.noTransform
	v.MustRevalidate = v.MustRevalidate || s.MustRevalidate
	v.OwnFields = append(v.OwnFields, s.ownFields...)
	v.Vary = JoinVary(v.Vary, s.vary)
}

// shorten takes another header's lifetime if that is shorter or, with mayDate
// set, if the response has none.
func (v *Verdict) shorten(other *Freshness, mayDate bool) {
	if other.Source == NoSource || v.Source == NoSource && !mayDate {
		return
	}
	v.Dated = true
	if v.Source == NoSource || other.Remaining < v.Remaining {
		mustRevalidate := v.MustRevalidate
		v.Freshness = *other
		v.MustRevalidate = mustRevalidate
	}
}

func (p *Policy) longestLife(status int) time.Duration {
	switch {
	case status < http.StatusBadRequest:
		return maxDelta * time.Second
	case isRefusal(status):
		return max(maxFailureLife, p.TTL[status])
	}
	return max(maxAbsenceLife, p.TTL[status])
}

func (p *Policy) defaultLifetime(f *Freshness, x *Exchange, public bool) {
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
		f.Remaining = min(max(0, dateOf(x.Header, x.Received).Sub(modified))/10, p.Heuristic) - f.Age
	}
}

// rejectReason gives the reasons not to store a response that no header forbids.
func (x *Exchange) rejectReason(v *Verdict, personal outcome.Reason) outcome.Reason {
	// A page that stands in for a failure or a refusal says nothing of the next request.
	standsIn := slices.ContainsFunc(x.Replaced, func(h Head) bool { return isRefusal(h.Status) && h.Status != x.Status })
	switch {
	case len(x.Header["Trailer"]) > 0:
		return outcome.Trailers
	case NeverStored(x.Status), standsIn:
		return outcome.StatusCode
	case v.Source == NoSource:
		return cmp.Or(personal, outcome.NoLifetime)
	case v.Remaining <= 0 && !x.usefulWhenStale(&v.Freshness):
		return outcome.AlreadyStale
	}
	return outcome.None
}

func (x *Exchange) usefulWhenStale(f *Freshness) bool {
	if x.Status >= http.StatusBadRequest {
		return false
	}
	return HasValidator(x.Header) || !f.MustRevalidate && f.Remaining+max(f.WhileRevalidate, f.IfError) > 0
}
