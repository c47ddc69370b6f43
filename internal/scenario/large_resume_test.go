package scenario

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

func TestSlowerClientOfAnExportTooLargeForTheDiskGetsAllOfIt(t *testing.T) {
	d := &download{kind: chunked, size: 30 * mib}
	gate := d.holdAt(64 << 10)
	c := rig.Proxy(t, slicedOnDisk+" { max_size 50MB }", d.serve)
	slow, fast := open(t, c.Client, "/"), open(t, c.Client, "/")
	export := d.now()
	d.version.Add(1) // a second request would get other bytes
	gate.Open()
	export.ends(t, fast.Body, 0, d.size)
	export.ends(t, slow.Body, 0, d.size)
	assert.Empty(t, c.Inspect("/").Variants)
}

func TestDownloadOfAPartlyStoredFileOutlastsItsLink(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withRanges, size: 12 * mib}
		c := rig.Proxy(t, options, d.serve, d.serve, rig.Reply(403))
		c.Get("/", byteRange(0, 2)).Is(206, d.now().text(0, 2))
		d.now().ends(t, open(t, c.Client, "/").Body, 0, d.size)
	})
}

func TestResumingANewerFileGetsThatFile(t *testing.T) {
	d := &download{kind: withRanges, size: 12 * mib}
	c := rig.Proxy(t, slicedInMemory, d.serve)
	c.Get("/", byteRange(0, 4*mib)).Is(206, "")
	d.version.Add(1)
	c.Get("/", byteRange(mib, 8*mib), `If-Range: "1"`).Is(206, d.now().text(mib, 8*mib))
}

func TestOriginThatCapsRangesBelowASlice(t *testing.T) {
	const most = 500_000
	d := &download{kind: withRanges, size: 5 * mib}
	c := rig.Proxy(t, slicedInMemory, func(w http.ResponseWriter, r *http.Request, version string) {
		var first, last int64
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last); err == nil {
			r.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", first, min(last, first+most-1)))
		}
		d.serve(w, r, version)
	})
	c.Get("/", byteRange(0, 2)).Is(206, "")
	d.now().ends(t, open(t, c.Client, "/").Body, 0, d.size)
	assert.LessOrEqual(t, c.Origin.Count(), 2*int(d.size/most+2))
}
