package e2e

import (
	"crypto/sha256"
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestApolloServer(t *testing.T) {
	t.Parallel()
	const jsonType = "Content-Type: application/json"
	port := servers.Port()
	server := exec.Command(servers.Need(t, "node"), "server.js", fmt.Sprint(port))
	server.Dir = copyNodeSite(t, "graphql")
	servers.Start(t, server).Await(t, "tcp", servers.Loopback(port))
	c := rig.New(t, rig.NewOrigin(t)).Spawn("cache { graphql /graphql; credentials per_user; lock_age 1m; lock_timeout 1m }; reverse_proxy " + servers.Loopback(port))
	query := func(text string) string { return fmt.Sprintf(`{"query":%q}`, text) }
	data := func(fields string) string { return `{"data":{` + fields + "}}\n" }
	send := func(body string, lines ...string) *rig.Response {
		return c.Send("POST", "/graphql", body, append(lines, jsonType)...)
	}

	crowd := c.CrowdSending(500, "POST", "/graphql", query("{ title(gated: true) }"), jsonType)
	c.AwaitWaiters(500)
	send(query("{ open }")).Is(200, data(`"open":true`))
	crowd.Are(200, data(`"title":"first"`))
	send(query("{ runs }")).Is(200, data(`"runs":1`), "detail=no-store")

	send(query(`mutation { rename(title: "second") }`)).Is(200, data(`"rename":"second"`), "detail=not-a-query")
	send(query("{ title(gated: true) }")).Is(200, data(`"title":"second"`), "stored")

	batch := "[" + query("{ a: title }") + "," + query("{ b: title }") + "]"
	for _, status := range []string{"stored", "hit"} {
		send(batch).Is(200, "", status)
		send(query("{ me }"), "Authorization: alice").Is(200, data(`"me":"alice"`), status)
		send(query("{ me }"), "Authorization: bob").Is(200, data(`"me":"bob"`), status)
		assert.Contains(t, send(query("{ title broken }")).Is(200, "", "fwd=uri-miss").Body, `"errors"`)
	}

	const text = "{ persisted: title }"
	hash := fmt.Sprintf(`"extensions":{"persistedQuery":{"version":1,"sha256Hash":"%x"}}`, sha256.Sum256([]byte(text)))
	assert.Contains(t, send("{"+hash+"}").Body, "PersistedQueryNotFound")
	send(`{"query":"`+text+`",`+hash+"}").Is(200, data(`"persisted":"second"`))
	for _, status := range []string{"stored", "hit"} {
		send("{"+hash+"}").Is(200, data(`"persisted":"second"`), status)
	}
}
