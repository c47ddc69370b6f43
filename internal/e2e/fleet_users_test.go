package e2e

import (
	"fmt"
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func TestUserReadsItsWriteOnAnotherNodeAtOnce(t *testing.T) {
	const user = "Authorization: Bearer a-users-token"
	redis, origin := servers.StartRedis(t), rig.NewOrigin(t)
	site := rig.ProxySite("ttl 1h; name fleet; credentials per_user; store redis " + redis.URL() + " { timeout 20s }")
	writer, reader := newNode(t, origin).Spawn(site), newNode(t, origin).Spawn(site)
	writer.AwaitRedis(true)
	reader.AwaitRedis(true)
	servers.Until(t, "both listen", func() bool { return redis.Says(" 2]", "PUBSUB", "NUMSUB", "breakwater:users") })
	for i := range 200 {
		version := fmt.Sprint("v", i+1)
		reader.Get("/orders", user).Is(200, version)
		reader.Get("/orders", user).Is(200, version, "hit")
		writer.Send("POST", "/checkout", "x", user).Is(200, "")
	}
}
