package detach_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

func newRequest() *http.Request {
	return caddyhttp.PrepareRequest(httptest.NewRequest(http.MethodGet, "/", nil), caddy.NewReplacer(), nil, nil)
}

func TestReplayGivesLogVarsAlwaysAndOthersWithAnError(t *testing.T) {
	names := []string{caddyhttp.LogSkipVar, caddyhttp.LogLevelVar, "root"}
	fetched := newRequest()
	before := detach.Vars(fetched, names)
	assert.Empty(t, detach.RecordVars(fetched, &routes.Plan{LaterVars: names}, before, nil))
	for i, value := range []any{true, "debug", "/srv"} {
		caddyhttp.SetVar(fetched.Context(), names[i], value)
	}

	hit := newRequest()
	assert.NoError(t, detach.Replay(hit, detach.RecordVars(fetched, &routes.Plan{LaterVars: names}, before, nil)))
	assert.Equal(t, []any{true, "debug", nil}, detach.Vars(hit, names))

	missing := caddyhttp.Error(http.StatusNotFound, errors.New("no such file"))
	assert.EqualError(t, detach.Replay(hit, detach.RecordVars(fetched, &routes.Plan{LaterVars: names}, before, missing)), "no such file")
	assert.Equal(t, []any{true, "debug", "/srv"}, detach.Vars(hit, names))
}
