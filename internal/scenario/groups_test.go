package scenario

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// grouped answers with the groups, or the invalidation, that the request asks for.
func grouped(w http.ResponseWriter, r *http.Request, version string) {
	groups := map[string]string{"/g": `"a", "b c";x=1`, "/g/1": `"a"`, "/caf%C3%A9": `b, 12`}[r.RequestURI]
	status := 200
	if r.URL.Path == "/failed" {
		status = 500
	}
	rig.Reply(status, "Cache-Groups: "+groups, "Cache-Group-Invalidation: "+r.Header.Get("X-Changed"))(w, r, version)
}

func TestCacheGroups(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1h", grouped)
		for request, want := range map[string][]string{
			"POST /edit\nX-Changed: \"a\"":                        taggedPaths[:2],
			"DELETE /edit\nX-Changed: \"b c\"":                    {"/g"},
			"POST /failed\nX-Changed: \"b\", \"none\"":            taggedPaths[3:],
			"POST /edit\nX-Changed: 12":                           taggedPaths[3:],
			"POST /edit\nX-Changed: \"A\", \"c\"":                 nil,
			"POST /edit\nX-Changed: \"a\"\nHost: other.test":      nil,
			"POST /edit\nCache-Group-Invalidation: \"a\"":         nil,
			"GET /edit\nX-Changed: \"a\"\nCookie: a=1":            nil,
			"OPTIONS /edit\nX-Changed: \"a\"":                     nil,
			"POST /edit\nX-Changed: " + strings.Repeat("x", 9000): taggedPaths,
		} {
			assert.Equal(t, want, purgedBy(c, func() { sendLines(c.Client, request) }), "%.80s", request)
		}
		assert.Equal(t, taggedPaths[:2], purgedBy(c, func() { c.Purge(`{"tags": ["a"]}`) }), "a group is a tag")
		c.Get("/g/1").Is(200, "", "hit").Has(`Cache-Groups: "a"`)
		c.Send("POST", "/edit", "", `X-Changed: "a"`).Has(`Cache-Group-Invalidation: "a"`)
	})
}

func TestGroupsFromTheCaddyfileOrAReplacedResponse(t *testing.T) {
	for _, site := range []string{
		"header Cache-Groups `\"a\"`; cache { ttl 1h }; respond ok",
		"cache { ttl 1h }; reverse_proxy ORIGIN { handle_response { respond ok } }",
	} {
		t.Run(site, func(t *testing.T) {
			c := rig.Start(t, site, grouped)
			c.Get("/g")
			c.Get("/g").Is(200, "ok", "hit")
			c.Purge(`{"tags": ["a"]}`)
			c.Get("/g").Is(200, "ok", "uri-miss")
		})
	}
}

// sendLines sends a request that is written as its first line and its fields.
func sendLines(c *rig.Client, request string) *rig.Response {
	lines := strings.Split(request, "\n")
	method, path, _ := strings.Cut(lines[0], " ")
	return c.Send(method, path, "", lines[1:]...)
}
