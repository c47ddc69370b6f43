package routes_test

import (
	"net/http"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/detach"
)

// predict returns the header that Apply foresees for a request, and the one that the visitor gets.
func predict(t *testing.T, directives string) (foreseen, got http.Header) {
	origin := newOrigin(t, 200, "Cache-Control", "public, max-age=60", "Vary", "Origin", "Set-Cookie", "a=1")
	s := newSite(t, directives+"; route {; cache; reverse_proxy "+origin+"; }")
	s.onCache(func(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
		deferred := s.plan().Deferred(r, func() *http.Request { return detach.AsSent(r) })
		return next.ServeHTTP(&headerSpy{w, func(status int) {
			foreseen = w.Header().Clone()
			deferred.Apply(foreseen, status, detach.Replacer(r))
		}}, r)
	})
	got = s.get("/page", "X-Office", "1").Result().Header
	return foreseen, got
}

func TestApplyForeseesTheVisitorsHeader(t *testing.T) {
	for _, directives := range []string{
		"header {; Cache-Control no-store; -Server; }",
		"header >CDN-Cache-Control {path}",
		"header {; +Vary Cookie; defer; }",
		"header -Cache-*",
		"header -*",
		"header >Cache-Control public private",
		"header {; * 60 5; defer; }",
		"header ?Cache-Control no-store",
		"header ?Expires 0",
		"header {; Pragma no-cache; match status 2xx; }",
		"header {; Pragma no-cache; match status 404; }",
		"route {; header >Cache-Control outer; header >Cache-Control inner; }",
		"route {; header ?Cache-Control default; header -Cache-Control; }",
		"route {; header {; Pragma no-cache; match header X-A 1; }; header >X-A 1; }",
		"header /other >Cache-Control no-store",
		"header /page -Cache-Control; rewrite * /index",
	} {
		t.Run(directives, func(t *testing.T) {
			foreseen, got := predict(t, directives)
			for _, name := range []string{"Cache-Control", "CDN-Cache-Control", "Vary", "Expires", "Pragma", "Content-Type"} {
				assert.Equal(t, got.Values(name), foreseen.Values(name), name)
			}
			assert.Equal(t, "a=1", foreseen.Get("Set-Cookie"))
		})
	}
}

func TestApplyOnlyAddsWhenUncertain(t *testing.T) {
	const origins = "public, max-age=60"
	for directives, want := range map[string][]string{
		"@m not file; header @m >Cache-Control no-store":                                    {origins, "no-store"},
		"@m not file; header @m -Cache-Control":                                             {origins},
		"@m not file; header @m >Cache-Control public private":                              {origins, "private, max-age=60"},
		"@m header X-Office 1; header @m -Cache-Control":                                    {origins},
		"@m not file; route {; header ?Cache-Control no-store; header @m -Cache-Control; }": {origins, "no-store"},
		"intercept {; handle_response {; header Cache-Control no-store; }; }":               {origins, "no-store"},
	} {
		foreseen, _ := predict(t, directives)
		assert.Equal(t, want, foreseen["Cache-Control"], directives)
	}
}

func TestDirectiveValues(t *testing.T) {
	t.Setenv("AGE", "3")
	plan := newSite(t, `header Cache-Control earlier; cache; handle /a {; header cache-control max-age=1; header +Cache-Control immutable; redir * /b; }
		handle {; reverse_proxy a:1 {; header_down Cache-Control max-age=2; handle_response {; header ?Cache-Control max-age={env.AGE}; }; }; }`).plan()
	assert.ElementsMatch(t, []string{"max-age=1", "immutable", "max-age=2", "max-age=3"}, plan.DirectiveValues("Cache-Control", caddy.NewReplacer()))
	assert.Equal(t, []string{"/b"}, plan.DirectiveValues("Location", caddy.NewReplacer()))
	assert.Empty(t, plan.DirectiveValues("Expires", caddy.NewReplacer()))
}
