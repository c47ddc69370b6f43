package rules

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAcceptCountsByWhatItPrefers(t *testing.T) {
	for field, want := range map[string]Preference{
		"*/*": PrefersAnything,
		"text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8": PrefersHTML,
		"application/json, text/javascript, */*; q=0.01":                             PrefersJSON,
		"image/avif,image/webp,image/*,*/*;q=0.8":                                    PrefersImage,

		"text/html;q=0.1, application/xml":      PrefersOther,
		"text/html, application/xml":            PrefersOther,
		"text/html, application/json;q=0.1":     PrefersOther,
		"text/vnd.turbo-stream.html, text/html": PrefersOther,
		"application/json; version=2":           PrefersOther,
		"*/*, application/json":                 PrefersOther,
		"image/png":                             PrefersOther,
		"":                                      PrefersOther,
	} {
		assert.Equal(t, want, ParseAccept([]string{field}), field)
	}
}

func TestHealthPathsAreNotOrdinaryPages(t *testing.T) {
	for _, path := range []string{"/healthz", "/HEALTH/", "/health.php", "/api/v1/ping", "/-/ready", "/q/health/live", "/shop/healthcheck", "/actuator/health"} {
		assert.True(t, IsHealthPath(path), path)
	}
	for _, path := range []string{"/", "/category/health", "/health/ten-tips", "/user/status", "/healthy-eating", "/2024/status"} {
		assert.False(t, IsHealthPath(path), path)
	}
}

func TestBriefLifetimeLimitsOnlyUpdating(t *testing.T) {
	p := StalePolicy{MaxStale: time.Minute, MaxOnError: time.Hour, BriefIsLive: true}
	brief := &Freshness{Source: TTL, Remaining: 2 * time.Second}
	for condition, want := range map[Condition]time.Duration{Updating: 2 * time.Second, Refreshing: time.Minute, CutShort: time.Minute, HTTP503: time.Hour} {
		assert.Equal(t, want, p.Window(brief, condition))
	}
	assert.Equal(t, time.Minute, p.Window(&Freshness{Source: TTL, Remaining: briefLife}, Updating))
}
