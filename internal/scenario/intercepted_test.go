package scenario

import (
	"fmt"
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

// The origin declares neither a length nor a coding, so Caddy alone gets this right.
func TestEarlierInterceptReplacesAStoredBody(t *testing.T) {
	const site = "route { intercept { @absent status 404; handle_response @absent { respond sorry 404 } }; cache; reverse_proxy ORIGIN }"
	for _, coding := range []string{"identity", "gzip"} {
		t.Run(coding, func(t *testing.T) {
			c := rig.Start(t, site, rig.Flushed(rig.Body(404, page, html, public)))
			c.Get("/", "Accept-Encoding: "+coding).Is(404, "sorry")
			c.AwaitStored("/")
			c.Get("/", "Accept-Encoding: "+coding).Is(404, "sorry", "hit")

			c.Origin.Script(rig.Body(200, page, html, public))
			c.Get("/page").Is(200, page).Has(fmt.Sprint("Content-Length: ", len(page)))
		})
	}
}
