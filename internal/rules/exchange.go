package rules

import (
	"slices"
	"strings"
)

// describesExchange reports whether a canonical response field is about one request
// and its answer, and so would be false of any later one.
func describesExchange(name string) bool {
	bare := strings.TrimPrefix(name, "X-")
	switch bare {
	case "Server-Timing", "Runtime", "Response-Time", "Process-Time", "Envoy-Upstream-Service-Time",
		"Kong-Upstream-Latency", "Kong-Proxy-Latency", "Cf-Ray", "Amz-Id-2", "Amz-Cf-Id", "Vercel-Id", "Azure-Ref":
		return true
	}
	if strings.Contains(bare, "Ratelimit") || strings.Contains(bare, "Rate-Limit") || strings.HasSuffix(bare, "Call-Limit") {
		return true
	}
	// Most fields are ruled out before the test that allocates.
	mayBeID := strings.HasSuffix(bare, "d") || strings.Contains(bare, "Trace") || bare == "B3"
	return mayBeID && IsRequestIDField(name)
}

// IsRequestIDField reports whether a field, or a FastCGI variable, by convention
// only labels a request for logs and traces.
func IsRequestIDField(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	name = strings.TrimPrefix(strings.TrimPrefix(name, "http-"), "x-")
	switch name {
	case "traceparent", "tracestate", "traceresponse", "b3", "sentry-trace", "cloud-trace-context", "unique-id", "req-id", "transaction-id":
		return true
	}
	name = strings.ReplaceAll(name, "-", "")
	return slices.ContainsFunc([]string{"requestid", "requestuuid", "correlationid", "traceid", "spanid"}, func(suffix string) bool {
		return strings.HasSuffix(name, suffix)
	})
}
