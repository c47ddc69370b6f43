package scenario

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// hangs are the places at which an origin can stop answering.
var hangs = map[string]rig.Step{
	"before the header": rig.Hang,
	"in the body":       rig.Flushed(rig.Reply(200, aMinute, "Content-Length: 100"), rig.Hang),
}

// storeExpired stores /0, /1 and so on, all of them already stale.
func storeExpired(c *rig.Caddy, pages int, directives string) {
	c.Origin.Script(rig.Reply(200, arrivedStale(directives)...))
	for i := range pages {
		c.Get(fmt.Sprint("/", i)).Is(200, "v1", "stored")
	}
}

func awaitAtMostOpen(t *testing.T, o *rig.Origin, n int) {
	t.Helper()
	servers.Until(t, fmt.Sprint("at most ", n, " requests are open at the origin"), func() bool { return o.Active() <= n })
}

// No timeout can end a fetch within these tests, so only the clients' leaving does.
func TestRequestsToAHungOriginEndWithTheirClients(t *testing.T) {
	const rounds, clients, slots = 4, 20, 2
	for where, hang := range hangs {
		for _, pages := range []string{"new", "expired"} {
			t.Run(pages+" pages hang "+where, func(t *testing.T) {
				c := rig.Proxy(t, "origin_concurrency unlimited; degraded_concurrency 4; lock_age 1h; fetch_timeout 1h")
				if pages == "expired" {
					storeExpired(c, rounds*clients, "max-age=1")
				}
				c.Origin.Script(hang)
				for round := range rounds {
					before := c.Origin.Count()
					var crowds []*rig.Crowd
					for i := range clients {
						crowds = append(crowds, c.Crowd(1, fmt.Sprint("/", round*clients+i)))
					}
					c.Origin.AwaitCount(before + clients)
					for _, crowd := range crowds {
						crowd.Cancel()
					}
					awaitAtMostOpen(t, c.Origin, slots)
				}
				assert.LessOrEqual(t, c.Origin.Peak(), clients+slots)
			})
		}
	}
}

func TestFewRefreshesWaitForBodiesThatHang(t *testing.T) {
	const pages, mayPause = 60, 16
	c := rig.Proxy(t, "origin_concurrency unlimited; degraded_concurrency 4; lock_age 1h; fetch_timeout 1h")
	storeExpired(c, pages, "max-age=1, stale-while-revalidate=600")
	c.Origin.Script(hangs["in the body"])
	c.Crowd(pages, "/#").Are(200, "v1")
	c.Origin.AwaitCount(2 * pages)
	awaitAtMostOpen(t, c.Origin, mayPause)
}

// fetch_timeout is out of reach, so the hung refreshes have to make room before it.
func TestPagesThatHangOnRefreshLeaveRoomForOthers(t *testing.T) {
	const hung, others, places = 40, 5, 32
	for where, hang := range hangs {
		t.Run(where, func(t *testing.T) {
			c := rig.Proxy(t, "lock_age 200ms; fetch_timeout 1h")
			storeExpired(c, hung+others, "max-age=1, stale-while-revalidate=600")
			c.Origin.Script(func(w http.ResponseWriter, r *http.Request, version string) {
				var page int
				_, _ = fmt.Sscan(strings.TrimPrefix(r.URL.Path, "/"), &page)
				if page < hung {
					hang(w, r, version)
				} else {
					rig.Body(200, "refreshed", aMinute)(w, r, version)
				}
			})
			c.Crowd(hung, "/#").Are(200, "v1")
			c.Origin.AwaitCount(hung + others + places)
			for page := hung; page < hung+others; page++ {
				servers.Until(t, "another page is refreshed", func() bool {
					c.Crowd(hung, "/#").Are(200, "v1") // the hung pages stay in demand
					return c.Get(fmt.Sprint("/", page)).Body == "refreshed"
				})
			}
			awaitAtMostOpen(t, c.Origin, places/2)
		})
	}
}
