package scenario

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

const jsonType = "Content-Type: application/json"

// echoBody answers with the request's method and body, and the version.
func echoBody(w http.ResponseWriter, r *http.Request, version string) {
	body, _ := io.ReadAll(r.Body) // a short body shows in the answer
	rig.Body(200, fmt.Sprint(r.Method, " ", string(body), " ", version), `Etag: "1"`)(w, r, version)
}

func TestReadsAreCachedByTheirBody(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.proxy(t, "ttl 1m; post /search; ignore_request_headers *", echoBody)
		for _, status := range []string{"stored", "hit"} {
			c.Get("/search").Is(200, "GET  v1", status)
			c.Send("POST", "/search", "a", jsonType).Is(200, "POST a v2", status)
			c.Send("POST", "/search", "b", jsonType).Is(200, "POST b v3", status)
			c.Send("POST", "/search", "a", html).Is(200, "POST a v4", status)
			c.Send("POST", "/search", "").Is(200, "POST  v5", status)
			c.Send("QUERY", "/search", "a", jsonType).Is(200, "QUERY a v6", status)
			c.Send("QUERY", "/any", "a").Is(200, "QUERY a v1", status)
		}
		c.Send("POST", "/any", "a").Is(200, "POST a v2", "detail=method")
		c.Send("QUERY", "/any", "a").Is(200, "QUERY a v3", "stored")
		c.Send("POST", "/search", "a", jsonType, "Cookie: session=1").Is(200, "POST a v7", "detail=credentials")
		c.Send("POST", "/search", "a", jsonType, `If-None-Match: "1"`).Is(200, "POST a v8", "detail=precondition")
		c.Send("POST", "/search", "a", jsonType, "X-Http-Method-Override: DELETE").Is(200, "POST a v9", "detail=method")
		c.Get("/search").Is(200, "GET  v10")
	})
}

func TestACachedPostInvalidatesNothing(t *testing.T) {
	for name, site := range map[string]string{
		"plain":        rig.ProxySite("ttl 1m; post /api/search; purge { on_write method POST }"),
		"narrow":       "cache /api/* { ttl 1m; post /api/search }; reverse_proxy ORIGIN",
		"rewritten":    "handle_path /api/* { " + rig.ProxySite("ttl 1m; post /search") + " }; reverse_proxy ORIGIN",
		"inner":        "cache { ttl 1m }; handle /api/* { " + rig.ProxySite("post /api/search") + " }",
		"with a login": rig.ProxySite(perUser + "; post /api/search"),
	} {
		t.Run(name, func(t *testing.T) {
			c := rig.Start(t, site, rig.Reply(200, "Content-Location: /api/page"))
			user := map[bool][]string{true: {alice}}[name == "with a login"]
			c.Get("/api/search", user...).Is(200, "v1")
			c.Get("/api/page", user...).Is(200, "v1")
			c.Send("POST", "/api/search", "a", user...).Is(200, "v2", "stored")
			c.Send("POST", "/api/search", "a", user...).Is(200, "v2", "hit")
			c.Send("POST", "/api/search", "a", bob).Is(200, "v3")
			c.Send("POST", "/api/search", strings.Repeat("a", 1<<20), user...).Is(200, "v4", "detail=request-body")
			c.Get("/api/search", user...).Is(200, "v1", "hit")
			c.Get("/api/page", user...).Is(200, "v1", "hit")
		})
	}
}

func TestBodiesAroundTheLimitArriveIntact(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m; post *", echoBody)
	for _, size := range []int{0, 1, 4 << 10, 64 << 10, 64<<10 + 1, 1 << 20} {
		body, path := strings.Repeat("0123456789", size/10+1)[:size], fmt.Sprint("/", size)
		request, err := http.NewRequest("POST", c.URL(path), io.MultiReader(strings.NewReader(body))) // it has no length
		require.NoError(t, err)
		response, err := c.Transport.RoundTrip(request)
		require.NoError(t, err)
		text, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.True(t, string(text) == "POST "+body+" v1", size)
		c.Send("POST", path, body).Is(200, "POST "+body+map[bool]string{true: " v1", false: " v2"}[size <= 64<<10])
	}
}

func TestPostsShareALockAndAreRefreshedWithTheirBody(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, "ttl 1m; post *", gate.Then(echoBody))
		crowd := c.CrowdSending(20, "POST", "/", "a")
		c.AwaitWaiters(20)
		gate.Open()
		crowd.Are(200, "POST a v1")

		c.Purge(`{"urls": ["` + c.URL("/") + `"], "soft": true}`)
		c.Send("POST", "/", "a").Is(200, "POST a v1", "detail=updating")
		c.AwaitStored("/")
		c.Origin.AwaitCount(2)
		assert.Empty(t, c.Origin.Last().Header.Get("If-None-Match"))
		assert.EqualValues(t, 1, c.Origin.Last().ContentLength)
	})
}

func TestLargeResponsesToPosts(t *testing.T) {
	large := strings.Repeat("x", 6<<20)
	c := rig.Proxy(t, "ttl 1m; post *; max_object_size 1MB; disk DIR/disk", func(w http.ResponseWriter, r *http.Request, _ string) {
		body, _ := io.ReadAll(r.Body)
		rig.Body(200, string(body)+large, "Content-Type: application/octet-stream")(w, r, "")
	})
	for range 2 {
		c.Send("POST", "/", "a").Is(200, "a"+large)
		c.Send("POST", "/", "b").Is(200, "b"+large)
	}
}

// result is a GraphQL server's answer, with the version as its data.
func result(w http.ResponseWriter, r *http.Request, version string) {
	rig.Body(200, data(version), jsonType)(w, r, version)
}

func data(version string) string { return `{"data":{"v":"` + version + `"}}` }

func TestOnlyGraphQLQueriesAreCached(t *testing.T) {
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		c := s.start(t, "cache /graphql { ttl 1m; graphql * }; reverse_proxy ORIGIN", result)
		const query, mutation = `{"query":"{ v }"}`, `{"query":"mutation { set }"}`
		c.Send("POST", "/graphql", query, jsonType).Is(200, data("v1"), "stored")
		c.Send("POST", "/graphql", "["+query+"]", jsonType).Is(200, data("v2"), "stored")
		c.Send("POST", "/graphql", query, jsonType, alice).Is(200, data("v3"), "detail=credentials")
		c.Send("POST", "/graphql", query, jsonType).Is(200, data("v1"), "hit")

		c.Send("POST", "/graphql", mutation, jsonType).Is(200, data("v4"), "detail=not-a-query")
		c.Send("POST", "/graphql", mutation, jsonType).Is(200, data("v5"), "detail=not-a-query")
		c.Send("POST", "/graphql", query, jsonType).Is(200, data("v6"), "stored")
		c.Send("POST", "/graphql", mutation, jsonType, alice).Is(200, data("v7"))
		c.Send("POST", "/graphql", query, jsonType).Is(200, data("v8"), "stored")

		c.Get("/graphql?query="+url.QueryEscape("mutation { set }")).Is(200, data("v9"), "detail=not-a-query")
		c.Get("/graphql?query="+url.QueryEscape("{ v }")).Is(200, data("v10"), "stored")
		c.Send("POST", "/graphql?op=Set", mutation, jsonType).Is(200, data("v11"))
		c.Get("/graphql?query="+url.QueryEscape("{ v }")).Is(200, data("v12"), "stored")
		c.Purge(`{"urls": ["/graphql?query=%7B+v+%7D"]}`)
		c.Get("/graphql?query="+url.QueryEscape("{ v }")).Is(200, data("v13"), "stored")
		c.Origin.Script(rig.Body(200, page, html))
		c.Get("/graphql").Is(200, page, "stored")
	})
}

func TestPersistedQueriesAreCachedOnceTheyAreKnown(t *testing.T) {
	const options = "ttl 1m; graphql /; disk DIR/disk"
	c := rig.Proxy(t, options, result)
	const text = "query Known { v }"
	extensions := fmt.Sprintf(`"extensions":{"persistedQuery":{"version":1,"sha256Hash":"%x"}}`, sha256.Sum256([]byte(text)))
	c.Send("POST", "/", "{"+extensions+"}", jsonType).Is(200, data("v1"), "detail=not-a-query")
	c.Send("POST", "/", `{"query":"`+text+`",`+extensions+"}", jsonType).Is(200, data("v2"), "stored")
	c.Send("POST", "/", "{"+extensions+"}", jsonType).Is(200, data("v3"), "stored")
	c.Send("POST", "/", "{"+extensions+"}", jsonType).Is(200, data("v3"), "hit")

	awaitOnDisk(t, c, 3)
	restartWith(c, rig.ProxySite(options))
	c.Send("POST", "/", `{"variables":{},`+extensions+"}", jsonType).Is(200, data("v4"), "stored")
}

func TestGraphQLErrorsGoOnlyToTheClientThatGotThem(t *testing.T) {
	const query, failed = `{"query":"{ v }"}`, `{"data":{"v":null},"errors":[{"message":"no"}]}`
	inEachStore(t, func(t *testing.T, s storeUnderTest) {
		gate := rig.NewGate()
		c := s.proxy(t, "ttl 1m; graphql /", rig.Flushed(rig.Body(200, failed[:19], jsonType), gate.Then(rig.More(failed[19:]))), rig.Body(200, data("ok"), jsonType))
		owner := c.CrowdSending(1, "POST", "/", query, jsonType)
		c.Origin.AwaitCount(1)
		waiters := c.CrowdSending(5, "POST", "/", query, jsonType)
		c.AwaitWaiters(6)
		gate.Open()
		owner.Are(200, failed, "detail=graphql-errors")
		waiters.Are(200, data("ok"))
		c.Send("POST", "/", query, jsonType).Is(200, data("ok"), "hit")
		assert.Equal(t, 2, c.Origin.Count())

		for _, step := range []rig.Step{rig.Body(200, failed, jsonType, public), rig.Body(404, failed, jsonType), rig.Body(200, data("x"), html)} {
			c.Origin.Script(step)
			for range 2 {
				assert.Contains(t, c.Get("/?query=%7Bv%7D").CacheStatus(), "detail=graphql-errors")
			}
		}
	})
}
