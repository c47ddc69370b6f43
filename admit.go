package breakwater

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	maxHeaderSize = 64 << 10
	// unhandled is the status when no handler answered. Caddy's empty 200 is not a page.
	unhandled = 0
)

// verdict is a response's head, judged.
type verdict struct {
	meta           store.Meta
	ownHeader      store.Header // for the client that it was fetched for
	length         int64        // as declared, or -1
	reason         outcome.Reason
	failure        rules.Condition // not 0 if it must not replace a page
	shareable      bool            // waiters may have it, stored or not
	revalidated    bool
	variesByCoding bool  // its Vary has Accept-Encoding
	err            error // what a handler returned instead of a response
}

// judge decides what may be done with a response, from what later handlers
// added to its header. err is set if they returned the status as an error.
func (t *trip) judge(status int, added store.Header, err error) verdict {
	now, fields := time.Now(), added.Fields()
	variesByCoding := httpguts.HeaderValuesContainsToken(fields["Vary"], "Accept-Encoding")
	// The operator may say what the origin forgets to.
	if more := append(t.deferred.Values("Vary", status, fields), t.before["Vary"]...); more != nil {
		fields["Vary"] = slices.Concat(fields["Vary"], more)
	}
	judged := t.byPolicy(status, fields, now)
	v := verdict{reason: judged.Reason, length: -1, err: err, variesByCoding: variesByCoding, meta: store.Meta{
		Key: t.key, Status: status, HandlerError: err != nil, Tags: rules.Tags(fields),
		Freshness: judged.Freshness, Began: t.began, Received: now, Position: t.position,
	}}
	if n, err := strconv.ParseInt(fields.Get("Content-Length"), 10, 64); err == nil && n >= 0 && status != http.StatusNoContent {
		v.length = n
	}
	v.meta.Replay = detach.RecordSequel(t.running, t.h.plan.LaterVars, t.varsBefore, err)
	v.meta.Vary, _ = rules.VaryFields(fields)
	v.meta.Variant, v.meta.VariantLabel = t.selects(v.meta.Vary), t.h.keys.VariantLabel(t.asked.Header(v.meta.Vary), v.meta.Vary)
	t.prepareHeader(&v, added, fields, &judged)
	if !forbidsSharing(v.reason) {
		v.reason = cmp.Or(t.objection(&v, fields), v.reason)
	}
	if v.failure = t.failureOf(status, err); v.failure != 0 {
		v.shareable = !forbidsSharing(v.reason)
		if v.reason != outcome.None || t.stale != nil {
			v.reason = outcome.OriginError
		}
	}
	if v.reason == outcome.None {
		t.setLifetimes(&v.meta, rules.HasValidator(fields))
		// What arrives stale is stored, but each request has to validate it.
		f := &v.meta.Freshness
		v.shareable = f.Remaining+t.h.settings.Stale.Window(f, rules.Updating) > 0
	}
	if t.late {
		v.reason = cmp.Or(v.reason, outcome.LockTimeout)
	}
	return v
}

func (t *trip) byPolicy(status int, fields http.Header, now time.Time) rules.Verdict {
	return t.h.settings.Policy.Judge(rules.Exchange{Status: status, Header: fields, Credentialed: t.key.Credentialed, Sent: t.sent, Received: now})
}

// forbidsSharing is false of the reasons that only keep a response from being stored.
func forbidsSharing(r outcome.Reason) bool {
	return r != outcome.None && r != outcome.NoLifetime && r != outcome.StatusCode
}

func (t *trip) prepareHeader(v *verdict, added store.Header, fields http.Header, judged *rules.Verdict) {
	source, known := coding.Parse(strings.Join(fields["Content-Encoding"], ","))
	if known {
		v.meta.Coding = source
	}
	v.meta.Compressible = known && !judged.NoTransform && judged.Reason != outcome.Stream && v.err == nil &&
		coding.Compressible(cmp.Or(rules.MediaType(fields), rules.MediaType(t.before))) &&
		(source != coding.Identity || v.length < 0 || v.length >= coding.MinLength) &&
		!rules.ParseCacheControl(t.before["Cache-Control"]).NoTransform
	v.ownHeader = added.Without(func(name string) bool {
		return name == "Content-Length" || name == "Age" || known && name == "Content-Encoding" || rules.Unrelayed(fields, name)
	})
	if _, dated := fields["Date"]; !dated && v.err == nil {
		v.ownHeader = v.ownHeader.With("Date", v.meta.Received.UTC().Format(http.TimeFormat))
	}
	if v.meta.Header = v.ownHeader; len(judged.OwnFields) > 0 {
		v.meta.Header = v.ownHeader.Without(func(name string) bool { return slices.Contains(judged.OwnFields, name) })
	}
	if v.meta.Status >= http.StatusBadRequest {
		v.meta.Kind = store.Negative
	}
}

// objection adds the reasons that depend on this site to those of HTTP.
func (t *trip) objection(v *verdict, fields http.Header) outcome.Reason {
	var unseen rules.Directives
	if policy := &t.h.settings.Policy; !policy.IgnoreCacheControl && (!policy.ForceNegative || !rules.IsNegative(v.meta.Status)) {
		unseen = t.unseenDirectives(v.meta.Status, fields)
	}
	switch {
	case unseen.Private:
		return outcome.Private
	case unseen.NoStore:
		return outcome.NoStore
	case v.length > t.h.settings.MaxObjectSize:
		return outcome.TooLarge
	case len(v.meta.Header)+len(v.meta.Tags)+len(v.meta.Replay) > maxHeaderSize:
		return outcome.HeadersTooLarge
	}
	for name := range strings.SplitSeq(v.meta.Vary, ",") {
		if slices.Contains(t.h.plan.AddedHeaders, name) {
			return outcome.Vary
		}
	}
	return outcome.None
}

// unseenDirectives is what is said of a response outside its own Cache-Control:
// by earlier handlers, or by an origin's response that a later route replaced.
// A deferred no-store is left out: that is how to address browsers alone.
func (t *trip) unseenDirectives(status int, fields http.Header) rules.Directives {
	lines := slices.Clip(t.before["Cache-Control"])
	for _, placeholder := range t.h.plan.Replaced {
		if line, _ := detach.Replacer(t.running).GetString(placeholder); fields["Cache-Control"] == nil {
			lines = append(lines, line)
		}
	}
	d := rules.ParseCacheControl(lines)
	d.Private = d.Private || rules.ParseCacheControl(t.deferred.Values("Cache-Control", status, fields)).Private
	return d
}

func (t *trip) failureOf(status int, err error) rules.Condition {
	condition := rules.StatusCondition(status)
	switch {
	case !rules.IsOriginError(status):
		if t.stale == nil || !t.h.inStaleWindow(t.stale, condition, time.Now()) {
			return 0
		}
	case err == nil || status == http.StatusTooManyRequests:
	case status == http.StatusGatewayTimeout:
		return rules.Timeout
	case strings.Contains(err.Error(), "malformed"):
		return rules.InvalidHeader
	default:
		return rules.Error
	}
	return condition
}

func (t *trip) setLifetimes(m *store.Meta, hasValidator bool) {
	s, f := t.h.settings, &m.Freshness
	if f.Source == rules.TTL && m.Kind == store.Page && s.HotTTL > 0 && t.stale != nil && t.stale.Hits.Load() >= s.HotHits {
		f.Source, f.Remaining = rules.HotTTL, s.HotTTL
	}
	if f.Source.Configured() {
		f.Remaining = s.Jitter.Add(f.Remaining)
	}
	if m.Kind != store.Page {
		return
	}
	// Early enough for a fetch twice as slow as this one, and at a random
	// point, so that pages stored together are not refreshed together.
	took, spread := m.Received.Sub(t.sent), (0.02+0.08*rand.Float64())*float64(f.Remaining)
	m.RefreshAhead = min(2*took+time.Duration(spread), f.Remaining/4*3)
	if m.Inactive, m.Keep = s.Inactive, s.Stale.Window(f, ^rules.Condition(0)); hasValidator {
		m.Keep = max(m.Keep, s.Inactive)
	}
}

// revalidated judges the stale entry as a 304 has updated it.
func (t *trip) revalidated(added store.Header) (verdict, *store.Entry) {
	old, fields := t.stale, added.Fields()
	if !rules.Confirms(fields.Get("Etag"), old.Header.Get("Etag")) {
		// Its clients have to ask again, without the stored validators.
		return verdict{reason: outcome.StatusCode, meta: store.Meta{Kind: store.HitForMiss}}, nil
	}
	// What a 304 leaves out stands, even if a handler deleted it.
	updates := added.Without(func(name string) bool { return !rules.Updates(name) || len(fields[name]) == 0 })
	merged := old.Header.Without(func(name string) bool { return name == "Date" || updates.Mentions(name) }) + updates
	if varied, wildcard := rules.VaryFields(fields); wildcard || varied != "" && varied != old.Vary {
		if line := strings.Join(fields["Vary"], ", "); !slices.Contains(old.Header.Fields()["Vary"], line) {
			merged = merged.With("Vary", line)
		}
	}
	// This and the tags are not in the stored header, but stand unless the 304 has them.
	if old.Freshness.Source == rules.AccelExpires && !updates.Mentions("X-Accel-Expires") {
		merged = merged.With("X-Accel-Expires", strconv.Itoa(int(old.Freshness.Remaining.Seconds())))
	}
	v := t.judge(old.Status, merged, nil)
	v.meta.Tags, v.meta.Compressible = cmp.Or(v.meta.Tags, old.Tags), old.Compressible
	v.meta.Coding, v.revalidated = old.Coding, true
	t.announceCodings(&v)
	return v, old.Renewed(v.meta)
}

// announceCodings adds Vary: Accept-Encoding to a response that clients may get
// in different codings.
func (t *trip) announceCodings(v *verdict) {
	negotiated := v.meta.Coding != coding.Identity || v.meta.Compressible && len(t.h.responder.Offers(&v.meta)) > 0
	if !negotiated || v.variesByCoding {
		return
	}
	v.variesByCoding = true
	v.ownHeader, v.meta.Header = v.ownHeader.With("Vary", "Accept-Encoding"), v.meta.Header.With("Vary", "Accept-Encoding")
}

// complete makes the entry for a whole body, or changes v to say why there is
// none. With compress set, it holds only the coding that the client wants: the
// next visitors probably want the same, and it is a fraction of the size.
func (t *trip) complete(v *verdict, body []byte, compress bool) *store.Entry {
	var plain bytes.Buffer
	var sink io.Writer
	fromPHP := v.err == nil && t.h.plan.FromFastCGI(detach.Replacer(t.running))
	if fromPHP {
		sink = &plain
	}
	length, err := coding.Measure(v.meta.Coding, body, t.h.settings.MaxObjectSize, sink)
	switch {
	case errors.Is(err, coding.ErrTooLarge):
		v.reason = outcome.TooLarge
		return nil
	case err != nil:
		v.reason, v.failure = outcome.Incomplete, rules.Error
		return nil
	case fromPHP && cutShort(&v.meta, plain.Bytes()):
		v.reason, v.failure = outcome.Incomplete, rules.InvalidHeader
		return nil
	}
	v.meta.Length = length
	v.meta.Compressible = v.meta.Compressible && length >= coding.MinLength
	t.announceCodings(v)
	held := v.meta.Coding
	if held == coding.Identity && compress && length <= coding.LargeBody && v.reason == outcome.None {
		held = t.accept.Choose(t.h.responder.Offers(&v.meta), held)
		body = coding.Encode(held, body)
	}
	return store.NewEntry(v.meta, held, body)
}

// cutShort reports whether PHP died while it made a page. FastCGI frames such a
// response like any other: it is empty, or its HTML does not end.
func cutShort(m *store.Meta, body []byte) bool {
	mediaType := rules.MediaType(m.Header.Fields())
	if mediaType != "text/html" {
		return mediaType == "" && len(body) == 0 && m.Status == http.StatusOK
	}
	closes := func(html []byte) bool { return bytes.Contains(bytes.ToLower(html), []byte("</html")) }
	return !closes(body[max(0, len(body)-512):]) && !closes(body) && bytes.Contains(bytes.ToLower(body), []byte("<html"))
}

// statusOf is the status that Caddy gives a handler's error.
func statusOf(err error) int {
	if handlerErr, ok := errors.AsType[caddyhttp.HandlerError](err); ok && handlerErr.StatusCode != 0 {
		return handlerErr.StatusCode
	}
	return http.StatusInternalServerError
}
