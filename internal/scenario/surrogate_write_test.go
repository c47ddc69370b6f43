package scenario

import (
	"testing"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestCDNGetsItsFieldsWhateverTheMethod(t *testing.T) {
	c := rig.Proxy(t, "", rig.Body(200, "done", "Surrogate-Key: a", "Surrogate-Control: no-store"))
	for _, method := range []string{"GET", "POST", "OPTIONS", "DELETE"} {
		c.Send(method, "/", "", "CDN-Loop: cloudflare").Is(200, "done").Has("Surrogate-Key: a", "Surrogate-Control: no-store")
		c.Send(method, "/", "").Is(200, "done").Has("Surrogate-Key:", "Surrogate-Control:")
	}
}
