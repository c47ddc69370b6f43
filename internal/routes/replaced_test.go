package routes_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/fcgi"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/detach"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

// replaced sends a request and returns the responses that were replaced.
func (s site) replaced(detached bool) (found []routes.Replaced) {
	plan := s.plan()
	s.onCache(func(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
		if detached {
			clone, cancel := detach.Request(r, w, plan, func(_, _ *http.Request) {})
			defer cancel()
			detach.ShareUpstream(r, clone)
			r = clone
		} else {
			plan.Watch(r)
		}
		err := next.ServeHTTP(&headerSpy{w, func(int) { found = plan.ReplacedResponses(r) }}, r)
		if err != nil {
			found = plan.ReplacedResponses(r)
		}
		return err
	})
	s.get("/")
	return found
}

func TestReplacedResponses(t *testing.T) {
	app := newOrigin(t, 200, "Cache-Control", "private", "X-Accel-Redirect", "/file")
	store := newOrigin(t, 200, "Cache-Control", "public")
	broken := newOrigin(t, 500, "Cache-Control", "no-store")
	auth := "forward_auth " + newOrigin(t, 200, "Cache-Control", "auth") + " {; uri /; }; "
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go fcgi.Serve(listener, answer(200, "Cache-Control", "fastcgi"))

	accel := func(upstream, then string) string {
		return "reverse_proxy " + upstream + " {; @accel header X-Accel-Redirect *; handle_response @accel {; " + then + "; }; }"
	}
	onError := func(upstream, then string) string {
		return "reverse_proxy " + upstream + " {; @e status 500; " + then + "; }"
	}
	files := "root * " + newRoot(t, "file") + "; rewrite * {rp.header.X-Accel-Redirect}; file_server"
	intercept := func(then string) string { return "intercept {; @e status 500; " + then + "; }; " }
	for name, c := range map[string]struct {
		body string
		want []string
	}{
		"by a file":          {accel(app, files), []string{"200 private"}},
		"by an error":        {accel(app, "error 404"), []string{"200 private"}},
		"by a store":         {accel(app, "reverse_proxy "+store), []string{"200 private"}},
		"by FastCGI":         {accel(app, "reverse_proxy "+listener.Addr().String()+" {; transport fastcgi; }"), []string{"200 private"}},
		"twice":              {accel(app, onError(broken, "handle_response @e {; reverse_proxy "+store+"; }")), []string{"200 private", "500 no-store"}},
		"status":             {onError(broken, "replace_status @e 200"), []string{"500 no-store"}},
		"not replaced":       {accel(store, files), nil},
		"status kept":        {onError(store, "replace_status @e 200"), nil},
		"by a look-alike":    {accel(app, "reverse_proxy "+newOrigin(t, 200, "X-Accel-Redirect", "/x")), []string{"200 private"}},
		"after forward_auth": {auth + accel(newOrigin(t, 200, "X-Accel-Redirect", "/file"), files), []string{"200 "}},
		"only forward_auth":  {auth + "respond / x; " + accel(app, files), nil},
		"intercepted":        {intercept("handle_response @e {; header Cache-Control public; respond x; }") + "reverse_proxy " + broken, []string{"500 no-store", "500 no-store"}},
		"intercepted status": {intercept("replace_status @e 200") + "respond x 500", []string{"500 "}},
		"not intercepted":    {intercept("replace_status @e 200") + "reverse_proxy " + store, nil},
		"intercepted twice": {"intercept {; handle_response {; respond y 202; }; }; handle {; " + intercept("handle_response @e {; respond x 201; }") + "respond x 500; }",
			[]string{"500 ", "201 "}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "cache; "+c.body)
			for _, detached := range []bool{false, true} {
				var got []string
				for _, response := range s.replaced(detached) {
					got = append(got, fmt.Sprint(response.Status, " ", response.Header.Get("Cache-Control")))
				}
				assert.Equal(t, c.want, got, "detached: %v", detached)
			}
		})
	}
}

func TestReplacedResponseKeepsItsCachingFields(t *testing.T) {
	fields := []string{"CDN-Cache-Control", "a", "Surrogate-Control", "b", "X-Accel-Expires", "0", "Expires", "c", "Date", "d", "Age", "1",
		"Pragma", "e", "Vary", "f", "Set-Cookie", "g=1", "Surrogate-Key", "h"}
	s := newSite(t, "cache; reverse_proxy "+newOrigin(t, 200, fields...)+" {; handle_response {; reverse_proxy "+newOrigin(t, 200)+"; }; }")
	assert.Empty(t, s.plan().Guards)
	found := s.replaced(true)
	require.Len(t, found, 1)
	for i := 0; i < len(fields); i += 2 {
		assert.Equal(t, fields[i+1], found[0].Header.Get(fields[i]))
	}
}
