package scenario

import (
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
)

const fileSize = 9*mib + 12345

func getWhole(t *testing.T, c *rig.Client, d *download, lines ...string) (cacheStatus string) {
	t.Helper()
	response := open(t, c, "/", lines...)
	require.Equal(t, 200, response.StatusCode)
	d.now().ends(t, response.Body, 0, d.size)
	return response.Header.Get("Cache-Status")
}

func getPart(t *testing.T, c *rig.Client, d *download, offset, n int64, lines ...string) *rig.Response {
	t.Helper()
	return c.Get("/", append(lines, byteRange(offset, n))...).Is(206, d.now().text(offset, n)).
		Has(fmt.Sprintf("Content-Range: bytes %d-%d/%d", offset, offset+n-1, d.size))
}

func TestSevenClientsShareOneTransfer(t *testing.T) {
	run := func(t *testing.T, options string, kind originKind) {
		d := &download{kind: kind, size: fileSize}
		gate := d.holdAt(3 * mib)
		c := rig.Proxy(t, options, d.serve)
		var responses []*http.Response
		for range 7 { // each joins a download that is under way
			responses = append(responses, open(t, c.Client, "/"))
			d.now().begins(t, responses[len(responses)-1].Body, 2*mib)
		}
		gate.Open()
		for _, response := range responses {
			d.now().ends(t, response.Body, 2*mib, d.size)
		}
		awaitSlicesIdle(t, c)
		assert.Contains(t, getWhole(t, c.Client, d), "hit")
		getPart(t, c.Client, d, 5*mib-3, mib+7).Is(206, "", "hit")
		assert.Equal(t, 1, c.Origin.Count())
		variants := c.Inspect("/").Variants
		require.Len(t, variants, 1)
		assert.Equal(t, d.size, variants[0].Size)
	}
	t.Run("memory", func(t *testing.T) { run(t, slicedInMemory, withRanges) })
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) { run(t, slicedOnDisk, kind) })
	}
}

func TestSeeksIntoOnePlaceShareOneRequest(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		const place = 12*mib + 54321
		d, gate := &download{kind: withRanges, size: 15 * mib}, rig.NewGate()
		c := rig.Proxy(t, options, gate.Then(d.serve))
		crowd := c.Crowd(20, "/", byteRange(place, mib))
		c.AwaitWaiters(19)
		gate.Open()
		crowd.Are(206, d.now().text(place, mib))
		assert.Equal(t, 1, c.Origin.Count())
		assert.EqualValues(t, mib, d.sent.Load())

		// A seek elsewhere fetches its slice and no other.
		getPart(t, c.Client, d, 7*mib+5, 10).Is(206, "", "fwd=partial")
		assert.Equal(t, "bytes=7340032-8388607", c.Origin.Last().Header.Get("Range"))
		awaitSlicesIdle(t, c)
		getPart(t, c.Client, d, 7*mib+500, 1000).Is(206, "", "hit")
		assert.Equal(t, 2, c.Origin.Count())
		getWhole(t, c.Client, d)
	})
}

func TestSeekThatStallsOrLeavesHoldsNobodyUp(t *testing.T) {
	for _, leaves := range []bool{false, true} {
		d := &download{kind: withRanges, size: 30 * mib}
		t.Run(fmt.Sprint("leaves ", leaves), func(t *testing.T) {
			c := rig.Proxy(t, slicedOnDisk, d.serve)
			first := open(t, c.Client, "/", "Range: bytes=100-")
			second := open(t, c.Client, "/", "Range: bytes=100-")
			if leaves {
				first.Body.Close()
			}
			d.now().ends(t, second.Body, 100, d.size)
			if !leaves {
				d.now().ends(t, first.Body, 100, d.size)
			}
			awaitSlicesIdle(t, c)
		})
	}
}

func TestSeekDoesNotWaitForTheBytesBeforeIt(t *testing.T) {
	for name, lines := range map[string][]string{"sliced": nil, "text in one piece": {"Content-Type: text/plain"}} {
		t.Run(name, func(t *testing.T) {
			d := &download{kind: withRanges, size: fileSize, lines: lines}
			d.holdAt(mib)
			c := rig.Proxy(t, slicedInMemory, d.serve)
			d.now().begins(t, open(t, c.Client, "/").Body, 1000)
			getPart(t, c.Client, d, d.size-1000, 1000)
		})
	}
}

func TestRangesAndConditionsOfASlicedFile(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withRanges, size: fileSize}
		c := rig.Proxy(t, options, d.serve)
		getPart(t, c.Client, d, 0, 2).Is(206, "", "stored")
		c.Send("HEAD", "/", "").Is(200, "", "hit").Has(fmt.Sprint("Content-Length: ", d.size), "Content-Range:")
		c.Get("/", `If-None-Match: "0"`).Is(304, "", "hit")
		c.Get("/", byteRange(d.size, 1)).Is(416, "")
		assert.Equal(t, 1, c.Origin.Count())
		c.Get("/", "Range: bytes=-5").Is(206, d.now().text(d.size-5, 5))
		getPart(t, c.Client, d, mib-1, 2, `If-Range: "0"`)

		several := c.Get("/", "Range: bytes=6000000-6000009,10-19").Is(206, "")
		_, parameters, err := mime.ParseMediaType(several.Header.Get("Content-Type"))
		require.NoError(t, err)
		parts := multipart.NewReader(strings.NewReader(several.Body), parameters["boundary"])
		for _, offset := range []int64{6000000, 10} {
			part, err := parts.NextPart()
			require.NoError(t, err)
			d.now().ends(t, part, offset, offset+10)
		}
		getWhole(t, c.Client, d, "Range: bytes=5-9", `If-Range: "other"`)
		awaitSlicesIdle(t, c)
	})
}

func TestReplacedFileIsNeverMixed(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withRanges, size: fileSize}
		c := rig.Proxy(t, options, d.serve)
		getPart(t, c.Client, d, 0, 2*mib)
		awaitSlicesIdle(t, c)
		old := d.now()
		d.version.Add(1)
		same, err := old.compare(open(t, c.Client, "/").Body, 0, -1)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.EqualValues(t, 2*mib, same)
		getWhole(t, c.Client, d)

		// A client that has had nothing yet simply gets the new file.
		c.Purge(`{"all": true}`)
		getPart(t, c.Client, d, 0, 2*mib)
		d.version.Add(1)
		getPart(t, c.Client, d, 5*mib, 100)
		getWhole(t, c.Client, d)
	})
}

func TestFileServerIsSliced(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{size: fileSize}
		c := rig.Start(t, "cache { "+options+" }; root DIR/www; rewrite /a.mp4; file_server")
		path := c.Write("www/a.mp4", d.now().text(0, d.size))
		getPart(t, c.Client, d, 4*mib+1, 3*mib).Is(206, "", "stored")
		getPart(t, c.Client, d, 5*mib, 1000).Is(206, "", "hit")
		d.version.Add(1)
		d.size++
		require.NoError(t, os.Rename(c.Write("www/new", d.now().text(0, d.size)), filepath.Clean(path)))
		getWhole(t, c.Client, d)
		require.NoError(t, os.Remove(path))
		assert.Contains(t, getWhole(t, c.Client, d), "hit")
	})
}

func TestPurgeRemovesSlices(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withLength, size: fileSize, lines: []string{`Etag: "same"`, "Accept-Ranges: bytes", "Cache-Tag: film"}}
		c := rig.Proxy(t, options, d.serve)
		getWhole(t, c.Client, d)
		for i, purge := range []string{`{"urls": ["` + c.URL("/") + `"]}`, `{"tags": ["film"]}`, ""} {
			awaitSlicesIdle(t, c)
			d.version.Add(1) // only the purge tells of it
			if purge == "" {
				c.Send("DELETE", "/", "")
			} else {
				c.Purge(purge)
			}
			assert.Contains(t, getWhole(t, c.Client, d), "fwd=uri-miss", i)
		}
	})
}

func TestPurgeDoesNotCutADownloadOff(t *testing.T) {
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) {
			d := &download{kind: kind, size: 24 * mib}
			c := rig.Proxy(t, slicedOnDisk, d.serve)
			getWhole(t, c.Client, d)
			awaitSlicesIdle(t, c)
			response := open(t, c.Client, "/")
			c.Purge(`{"all": true}`)
			d.now().ends(t, response.Body, 0, d.size)
			assert.Empty(t, c.Inspect("/").Variants)
		})
	}
}

func TestRevalidationKeepsSlices(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withRanges, size: fileSize, lines: []string{"Cache-Control: max-age=0"}}
		c := rig.Proxy(t, options, d.serve)
		getWhole(t, c.Client, d)
		for range 2 {
			assert.Contains(t, getWhole(t, c.Client, d), "fwd-status=304")
		}
		assert.Equal(t, d.size, d.sent.Load())
		d.version.Add(1)
		getPart(t, c.Client, d, 6*mib, 100)
		getWhole(t, c.Client, d)
	})
}

func TestStaleSlicedFileOutlivesItsOrigin(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		d := &download{kind: withRanges, size: fileSize, lines: []string{"Cache-Control: max-age=60, stale-if-error=600"}}
		c := rig.Proxy(t, options, d.serve, rig.Reply(503))
		getWhole(t, c.Client, d)
		c.Purge(`{"all": true, "soft": true}`)
		for range 2 {
			assert.Regexp(t, "detail=(origin-error|updating)", getWhole(t, c.Client, d))
		}
	})
}

func TestVariantsHaveTheirOwnSlices(t *testing.T) {
	inEachSlicedTier(t, func(t *testing.T, options string) {
		files := map[string]*download{}
		for i, language := range []string{"en", "de"} {
			files[language] = &download{kind: withRanges, size: fileSize, lines: []string{"Vary: Accept-Language"}}
			files[language].version.Store(uint64(i))
		}
		c := rig.Proxy(t, options, func(w http.ResponseWriter, r *http.Request, _ string) {
			files[r.Header.Get("Accept-Language")].serve(w, r, "")
		})
		for _, offset := range []int64{3 * mib, 7 * mib, 3 * mib} {
			for language, d := range files {
				getPart(t, c.Client, d, offset, mib, "Accept-Language: "+language)
			}
		}
		assert.Len(t, c.Inspect("/").Variants, 2)
	})
}

func TestSlicesKeepTheRulesOfSharing(t *testing.T) {
	t.Run("private", func(t *testing.T) {
		d := &download{kind: withRanges, size: fileSize, lines: []string{private}}
		c := rig.Proxy(t, slicedOnDisk, d.serve)
		for range 2 {
			getPart(t, c.Client, d, 5*mib+1, 10).Is(206, "", "detail=private")
		}
		assert.EqualValues(t, 20, d.sent.Load())
	})
	t.Run("credentials", func(t *testing.T) {
		anonymous, own := &download{kind: withRanges, size: fileSize, lines: []string{public}}, &download{kind: withRanges, size: fileSize, lines: []string{public}}
		own.version.Store(7)
		c := rig.Proxy(t, slicedOnDisk+"; ignore_query tracking", func(w http.ResponseWriter, r *http.Request, _ string) {
			if r.Header["Cookie"] != nil || r.Header["Authorization"] != nil || r.URL.RawQuery != "" {
				own.serve(w, r, "")
			} else {
				anonymous.serve(w, r, "")
			}
		})
		for _, line := range []string{"Authorization: Bearer a", "Cookie: session=1", "Cookie: _ga=1", "Referer: a"} {
			c.Purge(`{"all": true}`)
			path := "/a.mp4"
			if line == "Referer: a" {
				path += "?utm_source=a"
			}
			c.Get(path, line, byteRange(2*mib, mib)).Is(206, own.now().text(2*mib, mib))
			c.Get("/a.mp4", byteRange(2*mib, mib)).Is(206, anonymous.now().text(2*mib, mib))
		}
		// A visitor with a cookie may read the public file, but fills it anonymously.
		c.Get("/a.mp4", "Cookie: session=1", byteRange(6*mib, 10)).Is(206, anonymous.now().text(6*mib, 10), "fwd=partial")
	})
	t.Run("turned private", func(t *testing.T) {
		d, later := &download{kind: withRanges, size: fileSize}, &download{kind: withRanges, size: fileSize, lines: []string{private}}
		c := rig.Proxy(t, slicedOnDisk, d.serve, later.serve)
		getPart(t, c.Client, d, 0, mib)
		getWhole(t, c.Client, d)
		assert.Empty(t, c.Inspect("/").Variants)
	})
}

func TestOneTimeLinkIsSpentOnce(t *testing.T) {
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) {
			inEachSlicedTier(t, func(t *testing.T, options string) {
				d := &download{kind: kind, size: fileSize}
				c := rig.Proxy(t, options, d.serve, rig.Reply(410))
				getWhole(t, c.Client, d)
				assert.Equal(t, 1, c.Origin.Count())
			})
		})
	}
	t.Run("range", func(t *testing.T) {
		d := &download{kind: withRanges, size: fileSize}
		c := rig.Proxy(t, slicedOnDisk, d.serve, rig.Reply(410))
		getPart(t, c.Client, d, 77, d.size-77)
		assert.Equal(t, 1, c.Origin.Count())
	})
}

func TestDownloadThatBreaksOff(t *testing.T) {
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) {
			d := &download{kind: kind, size: fileSize}
			var once sync.Once
			d.beforeWrite = func(_ *http.Request, sent int64) {
				if sent > 3*mib {
					once.Do(func() { panic(http.ErrAbortHandler) })
				}
			}
			c := rig.Proxy(t, slicedOnDisk, d.serve)
			getWhole(t, c.Client, d) // the rest is fetched again
			getWhole(t, c.Client, d)
			awaitSlicesIdle(t, c)
		})
	}
}

func TestAbandonedDownloadIsNotFetched(t *testing.T) {
	for _, kind := range originKinds {
		t.Run(string(kind), func(t *testing.T) {
			d := &download{kind: kind, size: 1000 * mib}
			c := rig.Proxy(t, slicedOnDisk, d.serve)
			response := open(t, c.Client, "/")
			d.now().begins(t, response.Body, 2*mib)
			response.Body.Close()
			awaitSlicesIdle(t, c)
			assert.Less(t, d.sent.Load(), int64(100*mib))
			assert.Equal(t, kind == withRanges, len(c.Inspect("/").Variants) == 1, "only a file that can be completed stays")
		})
	}
}
