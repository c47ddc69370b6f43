package scenario

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig"
	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

const mib = 1 << 20

// generated is a file of any size in which no two words, of any version, are equal.
type generated uint64

func (g generated) ReadAt(p []byte, offset int64) (int, error) {
	var word [8]byte
	for n := 0; n < len(p); {
		at := offset + int64(n)
		value := (uint64(at/8) + uint64(g)<<48) * 0x9e3779b97f4a7c15
		if at%8 == 0 && len(p)-n >= 8 {
			binary.LittleEndian.PutUint64(p[n:], value)
			n += 8
			continue
		}
		binary.LittleEndian.PutUint64(word[:], value)
		n += copy(p[n:], word[at%8:])
	}
	return len(p), nil
}

func (g generated) text(offset, n int64) string {
	p := make([]byte, n)
	_, _ = g.ReadAt(p, offset)
	return string(p)
}

// compare reads n bytes, or all if n is -1. It returns how many were the file's from
// offset on, and the error that ended the reading.
func (g generated) compare(body io.Reader, offset, n int64) (same int64, err error) {
	if n >= 0 {
		body = io.LimitReader(body, n)
	}
	got, want := make([]byte, 64<<10), make([]byte, 64<<10)
	for err == nil {
		var read int
		read, err = body.Read(got)
		_, _ = g.ReadAt(want[:read], offset+same)
		if !bytes.Equal(got[:read], want[:read]) {
			return same, fmt.Errorf("wrong bytes after %d", offset+same)
		}
		same += int64(read)
	}
	if err == io.EOF {
		err = nil
	}
	return same, err
}

// begins requires the next n bytes of a body to be the file's first.
func (g generated) begins(t *testing.T, body io.Reader, n int64) {
	t.Helper()
	same, err := g.compare(body, 0, n)
	require.NoError(t, err)
	require.Equal(t, n, same)
}

// ends requires all the rest of a body to be the file's from offset on.
func (g generated) ends(t *testing.T, body io.Reader, offset, size int64) {
	t.Helper()
	same, err := g.compare(body, offset, -1)
	require.NoError(t, err)
	require.Equal(t, size-offset, same)
}

// originKind is how much an origin offers for fetching a file in parts.
type originKind string

const (
	withRanges originKind = "ranges"
	withLength originKind = "length"
	chunked    originKind = "chunked"
)

var originKinds = []originKind{withRanges, withLength, chunked}

// download is an origin's large file.
type download struct {
	kind  originKind
	size  int64
	lines []string
	// beforeWrite, if set, is told how much the response has sent.
	beforeWrite func(r *http.Request, sent int64)

	version atomic.Uint64
	sent    atomic.Int64
}

func (d *download) now() generated { return generated(d.version.Load()) }

func (d *download) serve(w http.ResponseWriter, r *http.Request, _ string) {
	file := d.now()
	content := io.NewSectionReader(file, 0, d.size)

	rig.SetFields(w.Header(), d.lines)
	w.Header().Set("Content-Type", cmp.Or(w.Header().Get("Content-Type"), "video/mp4"))
	counted := &countedWriter{ResponseWriter: w, d: d, r: r}
	switch d.kind {
	case withRanges:
		w.Header().Set("Etag", fmt.Sprintf(`"%d"`, file))
		http.ServeContent(counted, r, "", time.Time{}, content)
	case withLength:
		w.Header().Set("Content-Length", fmt.Sprint(d.size))
		fallthrough
	case chunked:
		_, _ = io.Copy(counted, content)
	}
}

type countedWriter struct {
	http.ResponseWriter
	d    *download
	r    *http.Request
	sent int64
}

func (w *countedWriter) Write(p []byte) (int, error) {
	if w.d.beforeWrite != nil {
		w.d.beforeWrite(w.r, w.sent)
	}
	n, err := w.ResponseWriter.Write(p)
	w.sent += int64(n)
	w.d.sent.Add(int64(n))
	return n, err
}

// holdAt makes every response wait at a gate once it has sent this much.
func (d *download) holdAt(limit int64) rig.Gate {
	gate := rig.NewGate()
	d.beforeWrite = func(r *http.Request, sent int64) {
		if sent >= limit {
			gate.Then(func(http.ResponseWriter, *http.Request, string) {})(nil, r, "")
		}
	}
	return gate
}

// The options under which a file of a few MiB is sliced.
const (
	slicedInMemory = "ttl 1m; lock_age 1m"
	slicedOnDisk   = "ttl 1m; lock_age 1m; max_object_size 1MB; disk DIR/cache"
)

func inEachSlicedTier(t *testing.T, scenario func(t *testing.T, options string)) {
	t.Run("memory", func(t *testing.T) { scenario(t, slicedInMemory) })
	t.Run("disk", func(t *testing.T) { scenario(t, slicedOnDisk) })
}

func byteRange(offset, n int64) string { return fmt.Sprintf("Range: bytes=%d-%d", offset, offset+n-1) }

// awaitSlicesIdle waits until no request is at the origin, and no slice is being fetched or read.
func awaitSlicesIdle(t *testing.T, c *rig.Caddy) {
	t.Helper()
	servers.Until(t, "nothing is held", func() bool {
		s := c.Stats().Stores[0]
		return c.Origin.Active() == 0 && s.HeldBytes == 0 && s.InFlightBytes == 0
	})
}
