package scenario

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rig"
)

const everyCoding = "Accept-Encoding: gzip, deflate, br, zstd"

var longPage = strings.Repeat("<p>text</p>", 5000)

// queueConversions makes the process look busy compressing, until end is called.
func queueConversions(t *testing.T) (end func()) {
	if os.Getenv("BREAKWATER_TEST_BINARY") != "" {
		t.Skip("Caddy must run in this process")
	}
	const many = 1 << 20
	coding.Backlog.Add(many)
	end = sync.OnceFunc(func() { coding.Backlog.Add(-many) })
	t.Cleanup(end)
	return end
}

func TestBusyMissGetsACheapCodingIfItCan(t *testing.T) {
	queueConversions(t)
	for _, test := range []struct{ offers, accept, want string }{
		{"br zstd gzip", "gzip, br, zstd", "zstd"},
		{"br zstd gzip", "br, gzip;q=0.5", "gzip"},
		{"br zstd gzip", "br, gzip;q=0", "br"},
		{"br zstd gzip", "br", "br"},
		{"br gzip", "gzip, br, zstd", "gzip"},
		{"br", "gzip, br, zstd", "br"},
	} {
		t.Run(test.offers+" for "+test.accept, func(t *testing.T) {
			c := rig.Proxy(t, "ttl 1m; compress "+test.offers, sharedBody([]byte(longPage), html))
			got := c.Get("/", "Accept-Encoding: "+test.accept).Is(200, "").Has("Content-Encoding: " + test.want)
			assert.EqualValues(t, longPage, got.Plain())
		})
	}
}

func TestBusyHitIsNotRecodedUntilThereIsTime(t *testing.T) {
	c := rig.Proxy(t, "ttl 1m", sharedBody([]byte(longPage), html, `Etag: "1"`))
	end := queueConversions(t)
	c.Get("/", "Accept-Encoding: gzip").Is(200, "")
	c.Get("/", everyCoding).Is(200, "", "hit").Has("Content-Encoding: gzip").Has(`Etag: "1+gzip"`)
	c.Get("/", everyCoding, `If-None-Match: "1+br"`).Is(304, "").Has(`Etag: "1+br"`)
	end()
	c.Get("/", everyCoding).Is(200, "", "hit").Has("Content-Encoding: br").Has(`Etag: "1+br"`)
	c.Get("/", everyCoding, `If-None-Match: "1+gzip"`).Is(304, "").Has(`Etag: "1+gzip"`)
}

func TestBusyStreamGetsACheapCoding(t *testing.T) {
	gate := rig.NewGate()
	start := func(w http.ResponseWriter, _ *http.Request, _ string) {
		rig.SetFields(w.Header(), []string{html})
		w.Write([]byte(longPage))
	}
	c := rig.Proxy(t, "ttl 1m", rig.Flushed(start, gate.Then(rig.More("end"))))
	queueConversions(t)
	streamed := open(t, c.Client, "/", everyCoding)
	gate.Open()
	assert.Equal(t, "zstd", streamed.Header.Get("Content-Encoding"))
	assert.Positive(t, drain(t, streamed))
}
