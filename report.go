package breakwater

import (
	"net/http"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/stats"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	statusPlaceholder = "http.cache.status"
	statusLogField    = "cache_status"
)

// forwarded is the outcome of a request that went on towards the origin.
func (q *request) forwarded() outcome.Outcome {
	out := outcome.Outcome{Status: outcome.Miss, Forward: outcome.ForwardURIMiss, Reason: q.reason}
	switch {
	case q.reason == outcome.Method:
		out.Status, out.Forward = outcome.Bypass, outcome.ForwardMethod
	case q.access != shared:
		out.Status, out.Forward = outcome.Bypass, outcome.ForwardBypass
	case q.stale != nil && q.stale.Remaining(time.Now()) > 0:
		out.Status, out.Forward = outcome.Expired, outcome.ForwardRequest
	case q.stale != nil:
		out.Status, out.Forward = outcome.Expired, outcome.ForwardStale
	case q.vary != "":
		out.Forward = outcome.ForwardVaryMiss
	}
	return out
}

// announce is report for a response that package respond does not write.
func (q *request) announce(out *outcome.Outcome) {
	if q.reportedBeforeError() {
		return
	}
	q.report(out)
	var buffer [128]byte
	header := q.w.Header()
	header["Cache-Status"] = append(header["Cache-Status"], string(out.Append(buffer[:0])))
}

// reportedBeforeError is true in handle_errors if the cache that passed the error on
// has reported the request.
func (q *request) reportedBeforeError() (reported bool) {
	if q.access == passed && q.r.Context().Value(caddyhttp.ErrorCtxKey) != nil {
		_, reported = q.repl.Get(statusPlaceholder)
	}
	return reported
}

// statusProviders give the placeholder its value. Adding one to a replacer
// allocates nothing, where Set would make a map.
var statusProviders = func() (providers [outcome.StatusCount]caddy.ReplacerFunc) {
	for s := range outcome.StatusCount {
		providers[s] = func(key string) (any, bool) { return s.String(), key == statusPlaceholder }
	}
	return providers
}()

// report tells the placeholder, the access log, the trace and the counters what happened.
func (q *request) report(out *outcome.Outcome) {
	h := q.h
	q.repl.Map(statusProviders[out.Status])
	if h.server.Logs != nil {
		q.r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Set(zap.String(statusLogField, out.Status.String()))
	}
	if span := trace.SpanFromContext(q.r.Context()); span.IsRecording() {
		span.SetAttributes(spanAttributes(h.plain.Name, out)...)
	}
	negative := q.answer.entry != nil && q.answer.entry.Kind == store.Negative
	for _, tally := range q.tallies() {
		tally.Count(out, negative)
	}
	if !out.HasTTL && q.saysWhyNotStored(out.Reason) {
		q.completeKey()
		h.app.runtime.notes.Set(q.key.Host, q.key.URI, out.Reason)
	}
}

// tallies are where the request counts: its block, its site and the node.
func (q *request) tallies() [3]*stats.Tally {
	f, block := &q.h.app.runtime.figures, q.h.counters
	if q.key.Site != nil { // the later handlers may have changed the request's Host
		return [...]*stats.Tally{&block.Tally, f.Sites.Of(q.key.Host), &f.Total}
	}
	return [...]*stats.Tally{&block.Tally, f.Sites.OfHeader(q.r.Host, &block.UsualSite), &f.Total}
}

// saysWhyNotStored reports whether a reason holds for the URL, and not only for this request.
func (q *request) saysWhyNotStored(reason outcome.Reason) bool {
	switch reason {
	case outcome.None, outcome.Purge, outcome.ClientGone:
		return false
	case outcome.AsSent:
		return !q.waiting.probing // a fetch follows a probe
	}
	return !advice.OfRequest(reason)
}

// spanAttributes are Cache-Status as a trace has it.
func spanAttributes(cache string, out *outcome.Outcome) []attribute.KeyValue {
	attributes := append(make([]attribute.KeyValue, 0, 8),
		attribute.String("cache.name", cache), attribute.String("cache.status", out.Status.String()),
		attribute.Bool("cache.stored", out.Stored), attribute.Bool("cache.collapsed", out.Collapsed))
	if out.Forward != "" {
		attributes = append(attributes, attribute.String("cache.forward", string(out.Forward)))
	}
	if out.ForwardStatus != 0 {
		attributes = append(attributes, attribute.Int("cache.forward_status", out.ForwardStatus))
	}
	if out.Reason != outcome.None {
		attributes = append(attributes, attribute.String("cache.reason", out.Reason.String()))
	}
	if out.HasTTL {
		attributes = append(attributes, attribute.Int64("cache.ttl", outcome.WholeSeconds(out.TTL)))
	}
	return attributes
}

// noticeChurn looks, on a miss, for a header that makes every request a miss.
func (q *request) noticeChurn() {
	h := q.h
	for _, name := range q.visitor.Keyed {
		if !h.keys.KeyedByDefault(name) {
			continue
		}
		if found := h.churn.Miss(name, strings.Join(q.r.Header[name], ",")); found {
			h.logger.Warn("a request header differs in nearly every request, so those requests get no hits; `caddy cache check` says how to mend it",
				zap.String("cache", h.plain.Name), zap.String("header", name))
		}
	}
}

// sampleCookies starts to compare a visitor's response with the anonymous page,
// so that `check` can name the cookies that make no difference. It may return nil.
func (q *request) sampleCookies() *advice.Sample {
	e := q.entry
	if e == nil || e.Kind != store.Page || e.Remaining(q.now) <= 0 || q.r.Method != http.MethodGet || q.visitor.Altered() {
		return nil
	}
	return q.h.cookies.Sample(q.h.keys.UnknownCookies(q.r.Header), e)
}
