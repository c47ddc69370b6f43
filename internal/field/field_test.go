package field

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzFormIsFoundAndLeftWhole(f *testing.F) {
	f.Add("a=%zz&b", true)
	f.Add("xaction=save&action=saved", false)
	m := &Matcher{In: "form", Fields: []string{"action=save"}}
	require.NoError(f, m.Provision(caddy.Context{}))
	f.Fuzz(func(t *testing.T, form string, add bool) {
		if add {
			form += "&%61ction=save"
		}
		r := &http.Request{URL: &url.URL{}, Body: io.NopCloser(strings.NewReader(form)), Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
		matched, _ := m.MatchWithError(r)
		again, _ := m.MatchWithError(r)
		assert.True(t, matched == again && (matched || !add))
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, form, string(body))
	})
}

func TestPathsMatchInAnyCase(t *testing.T) {
	m := &Matcher{In: "path", Fields: []string{"/Admin/*"}}
	require.NoError(t, m.Provision(caddy.Context{}))
	for path, want := range map[string]bool{"/Admin/x": true, "/admin/X": true, "/other": false} {
		matched, _ := m.MatchWithError(&http.Request{URL: &url.URL{Path: path}})
		assert.Equal(t, want, matched, path)
	}
}

func TestMultipartFormsAreSearched(t *testing.T) {
	const form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\nsave\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"do\"\r\n\r\nsave\r\n--b--\r\n"
	for pattern, want := range map[string]bool{"do=save": true, "do=publish": false, "file=save": false} {
		m := &Matcher{In: "form", Fields: []string{pattern}}
		require.NoError(t, m.Provision(caddy.Context{}))
		r := &http.Request{Body: io.NopCloser(strings.NewReader(form)), Header: http.Header{"Content-Type": {"multipart/form-data; boundary=b"}}}
		matched, _ := m.MatchWithError(r)
		assert.Equal(t, want, matched, pattern)
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, form, string(body))
	}
}

func TestAMalformedEscapeSpoilsOnlyItself(t *testing.T) {
	assert.Equal(t, []Field{{"a b", "%zz!%4"}, {"c", ""}}, Parse("%61+b=%zz%21%4&&c"))
}
