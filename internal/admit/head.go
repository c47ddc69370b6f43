package admit

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/fetch"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/respond"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/internal/slice"
	"github.com/breakwater-cache/breakwater/store"
)

const maxHeaderSize = 64 << 10

// Head implements fetch.Judge.
func (x *Exchange) Head(status int, header http.Header, err error) fetch.Response {
	r := x.head(status, header, err)
	if r.Length > min(minSliced, x.block.Settings.MaxObjectSize) && !r.Revalidated {
		x.sliceIfLarge(&r, slice.Span{End: r.Length})
	}
	return r
}

func (x *Exchange) head(status int, header http.Header, err error) fetch.Response {
	if err != nil {
		status = StatusOf(err)
	}
	added := store.DiffHeader(x.headerBeforeCache, header)
	if status == http.StatusNotModified && x.Stale != nil {
		return x.revalidated(added)
	}
	j := x.judge(status, added.Fields())
	r := x.describe(status, &j, err)
	x.chooseCodings(&r, &j)
	x.setHeaders(&r, added, &j)
	x.decide(&r, &j)
	if status == fetch.Unhandled {
		r.Meta.Status = http.StatusOK
	}
	return r
}

// describe fills in what follows directly from a response's head.
func (x *Exchange) describe(status int, j *judged, err error) fetch.Response {
	r := fetch.Response{Length: declaredLength(status, j.fields), Err: err, Meta: store.Meta{
		Key: x.key, Status: status, HandlerError: err != nil, Tags: rules.Tags(j.fields),
		Freshness: j.Freshness, Began: x.began, Received: j.received, Position: x.Ticket.Position(),
		Replay: detach.RecordVars(x.running, x.block.Plan, x.varsBefore, err),
		Asset:  status == http.StatusOK && j.isAsset(rules.IsAsset(rules.MediaType(j.visible))),
	}}
	if !respond.IsBare(x.headerBeforeCache) {
		r.Meta.Tags = strings.TrimSpace(r.Meta.Tags + " " + rules.Tags(x.headerBeforeCache))
	}
	for _, replaced := range j.replaced {
		r.Meta.Tags = strings.TrimSpace(r.Meta.Tags + " " + rules.Tags(replaced.Header))
	}
	if err != nil {
		r.Length = 0
	}
	if status >= http.StatusBadRequest {
		r.Meta.Kind = store.Negative
	}
	return r
}

func declaredLength(status int, fields http.Header) int64 {
	if n, err := strconv.ParseInt(rules.First(fields["Content-Length"]), 10, 64); err == nil && n >= 0 && status != http.StatusNoContent {
		return n
	}
	return -1
}

// chooseCodings decides whether the cache may change the body's coding. If not,
// Coding stays Identity, and Content-Encoding is stored like any other field.
func (x *Exchange) chooseCodings(r *fetch.Response, j *judged) {
	label := strings.Join(j.fields["Content-Encoding"], ",")
	source, known := coding.Parse(label)
	declared := !slices.Equal(j.visible["Content-Encoding"], j.fields["Content-Encoding"]) ||
		label != "" && slices.Contains(x.block.Plan.DirectiveValues("Content-Encoding", detach.Replacer(x.running)), label)
	text := coding.Compressible(rules.MediaType(j.visible))
	// A .tar.gz may be labelled gzip, but its users want the file as it is.
	archive := source != coding.Identity && !text && !variesByCoding(j.fields["Vary"])
	if known && !declared && !archive && !j.NoTransform && r.Length != 0 {
		r.Meta.Coding = source
		r.Meta.Compressible = text && (source != coding.Identity || r.Length < 0 || r.Length >= coding.MinLength)
	} else if label != "" && !declared && r.Length != 0 {
		// The origin may have sent these bytes only because the fetch accepted them.
		j.Vary = rules.JoinVary(j.Vary, "Accept-Encoding")
	}
}

func variesByCoding(vary []string) bool {
	return httpguts.HeaderValuesContainsToken(vary, "Accept-Encoding")
}

// setHeaders sorts the fields into those for everyone, for the owner, and for a
// CDN in front, and notes the variant.
func (x *Exchange) setHeaders(r *fetch.Response, added store.Header, j *judged) {
	m := &r.Meta
	hasSurrogateFields := false
	r.OwnHeader = added.Without(func(name string) bool {
		surrogate := store.IsSurrogateField(name)
		hasSurrogateFields = hasSurrogateFields || surrogate
		return surrogate || name == "Content-Length" || name == "Age" || rules.Unrelayed(j.fields, name) ||
			name == "Content-Encoding" && m.Coding != coding.Identity
	})
	if hasSurrogateFields {
		m.SurrogateHeader = added.Without(func(name string) bool { return !store.IsSurrogateField(name) })
	}
	if _, dated := j.fields["Date"]; !dated && r.Err == nil {
		r.OwnHeader = r.OwnHeader.With("Date", rules.FormatDate(m.Received))
	}
	m.Header = r.OwnHeader
	if len(j.OwnFields) > 0 {
		m.Header = r.OwnHeader.Without(func(name string) bool { return slices.Contains(j.OwnFields, name) })
	}
	m.Vary, m.Variant = j.Vary, x.Selects(j.Vary)
	m.VariantLabel = x.block.Keys.VariantLabel(x.requestHeader.Header(j.Vary), j.Vary)
}

// decide comes to the response's one decision.
func (x *Exchange) decide(r *fetch.Response, j *judged) {
	reason := cmp.Or(j.Reason, x.sizeReason(r))
	r.Decision = fetch.Decision{Store: fetch.Mark, Share: fetch.OwnerOnly, Reason: reason}
	if reason == outcome.None {
		x.setLifetimes(&r.Meta, rules.HasValidator(j.fields))
		x.limitLocalFile(r, j)
		r.Store = fetch.Put
		// What arrives stale is stored, but each request has to validate it.
		if f := &r.Meta.Freshness; f.Remaining+x.block.Settings.Stale.Window(f, rules.Updating) > 0 {
			r.Share = fetch.Everyone
		}
	}
	r.Failure = x.failure(r)
	if r.Failure != 0 && (r.Store != fetch.Put || x.Stale != nil) {
		r.Store, r.Reason = fetch.KeepOld, outcome.OriginError
		// An error page can hold one visitor's details, and a 429 is about one visitor.
		if r.Share == fetch.OwnerOnly && r.Meta.Status >= http.StatusInternalServerError {
			r.Share = fetch.RetryOnce
		}
	}
	x.applyTerms(r, j)
	if x.Late {
		r.Decline(fetch.KeepOld, outcome.LockTimeout)
	} else if x.block.Retired.Load() {
		r.Decline(fetch.KeepOld, outcome.Purged)
	}
	// Compressing what is one visitor's would expose its secrets to BREACH.
	r.Meta.Compressible = r.Meta.Compressible && reason == outcome.None && x.key.User == ""
}

func (x *Exchange) sizeReason(r *fetch.Response) outcome.Reason {
	switch m := &r.Meta; {
	case r.Length > x.block.Settings.MaxObjectSize && !x.inParts && !x.fitsDisk(m, r.Length):
		return outcome.TooLarge
	case len(m.Header)+len(m.SurrogateHeader)+len(m.Replay) > maxHeaderSize:
		return outcome.HeadersTooLarge
	}
	return outcome.None
}

// failure also counts a 403 or 404 as one, if use_stale names it.
func (x *Exchange) failure(r *fetch.Response) rules.Condition {
	if failure := FailureOf(r.Meta.Status, r.Err); failure != 0 {
		return failure
	}
	if c := rules.StatusCondition(r.Meta.Status); x.Stale != nil && x.block.InStaleWindow(x.Stale, c, time.Now()) {
		return c
	}
	return 0
}

// InStaleWindow reports whether an entry may be served on any of these occasions.
func (b *Block) InStaleWindow(e *store.Entry, c rules.Condition, now time.Time) bool {
	policy := &b.Settings.Stale
	window := policy.Window(&e.Freshness, c)
	// Serving the old page during the refresh is what a soft purge asks for.
	if c&(rules.Updating|rules.Refreshing) != 0 && e.SoftPurged() && !policy.Written && !e.Freshness.MustRevalidate {
		window = max(window, policy.MaxStale)
	}
	return e.Kind == store.Page && window > 0 && -e.Remaining(now) < window
}

func (x *Exchange) setLifetimes(m *store.Meta, hasValidator bool) {
	s, f := x.block.Settings, &m.Freshness
	if f.Source == rules.TTL && m.Kind == store.Page && s.HotTTL > 0 && x.Stale != nil && x.Stale.Hits.Load() >= s.HotHits {
		f.Source, f.Remaining = rules.HotTTL, s.HotTTL
	}
	if f.Source.Configured() {
		f.Remaining = s.Jitter.Add(f.Remaining)
	}
	if m.Kind != store.Page {
		return
	}
	// The refresh starts early enough for a fetch twice as slow as this one, and
	// at a random point, so that pages stored together are not refreshed together.
	took, spread := m.Received.Sub(x.sent), (0.02+0.08*rand.Float64())*float64(f.Remaining)
	m.RefreshAhead = min(2*took+time.Duration(spread), f.Remaining/4*3)
	m.Inactive, m.Keep = s.Inactive, s.Stale.Window(f, ^rules.Condition(0))
	if hasValidator {
		m.Keep = max(m.Keep, s.Inactive)
	}
}
