package respond

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/spool"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/memory"
	"github.com/breakwater-cache/breakwater/store/purgelog"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

var (
	text      = strings.Repeat("0123456789", 10_000)
	largeText = strings.Repeat(text, 20)
)

// fileBody is a body outside memory. It records the ranges that are opened.
type fileBody struct {
	data    []byte
	opened  [][2]int64
	open    int
	missing int64 // bytes that a read lacks at its end
	err     error
}

func (f *fileBody) Size() int64           { return int64(len(f.data)) }
func (f *fileBody) Bytes() ([]byte, bool) { return nil, false }

func (f *fileBody) Close() error {
	f.open--
	return nil
}

func (f *fileBody) Open(_ context.Context, off, n int64) (io.ReadCloser, error) {
	if f.err != nil {
		return nil, f.err
	}
	f.opened = append(f.opened, [2]int64{off, n})
	f.open++
	return struct {
		io.Reader
		io.Closer
	}{bytes.NewReader(f.data[off : off+n-f.missing]), f}, nil
}

func newResponder(t testing.TB) *Responder {
	m := memory.New(16<<20, purgelog.New(0))
	t.Cleanup(m.Close)
	return &Responder{Memory: m, Compress: []coding.Coding{coding.Brotli, coding.Zstd, coding.Gzip}}
}

func metaOf(plain string) store.Meta {
	m := storetest.PageAt(store.Position{}, "/", "").Meta
	m.Header, m.Length, m.Compressible = m.Header.With("Etag", `"1"`), int64(len(plain)), true
	return m
}

func entryOf(plain string, held coding.Coding) *store.Entry {
	return store.NewEntry(metaOf(plain), held, coding.Encode(held, []byte(plain)))
}

func onFile(held coding.Coding) (*store.Entry, *fileBody) {
	file := &fileBody{data: coding.Encode(held, []byte(text))}
	return store.NewEntryWithBody(metaOf(text), held, file), file
}

func newResponse(method string, lines ...string) (*Response, *httptest.ResponseRecorder) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, "/", nil)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	return &Response{
		W: w, R: r, AcceptEncoding: r.Header["Accept-Encoding"], Conditional: true, Now: time.Now(),
		Outcome: outcome.Outcome{Status: outcome.Hit, HasTTL: true, TTL: time.Minute},
	}, w
}

func serve(t *testing.T, rs *Responder, e *store.Entry, method string, lines ...string) *httptest.ResponseRecorder {
	t.Helper()
	rp, w := newResponse(method, lines...)
	require.NoError(t, rs.OpenEntry(rp, e))
	require.Empty(t, w.Header(), "opening writes nothing")
	require.NoError(t, rp.Send(nil))
	return w
}

func TestBodyOutsideMemoryIsServedWithRanges(t *testing.T) {
	for held := range coding.Count {
		rs := newResponder(t)
		e, file := onFile(held)
		assert.True(t, text == serve(t, rs, e, "GET").Body.String(), held)
		assert.True(t, bytes.Equal(file.data, serve(t, rs, e, "GET", "Accept-Encoding: "+held.String()).Body.Bytes()), held)

		w := serve(t, rs, e, "GET", "Range: bytes=50002-50004")
		assert.Equal(t, []any{206, "234", "bytes 50002-50004/100000"}, []any{w.Code, w.Body.String(), w.Header().Get("Content-Range")})
		if held == coding.Identity {
			assert.Equal(t, [2]int64{50002, 3}, file.opened[len(file.opened)-1], "only the range is read")
			assert.Regexp(t, `(?s)\r\n789\r\n.*\r\n12\r\n`, serve(t, rs, e, "GET", "Range: bytes=-3,1-2").Body.String())
		}
		assert.Equal(t, 416, serve(t, rs, e, "GET", "Range: bytes=100000-").Code)
		assert.Zero(t, file.open)
		assert.Zero(t, rs.Memory.Account().Held())
	}
}

func TestNotModifiedAndHeadTouchNoBody(t *testing.T) {
	rs := newResponder(t)
	outside, file := onFile(coding.Gzip)
	for _, e := range []*store.Entry{outside, entryOf(text, coding.Gzip)} {
		assert.Equal(t, "100000", serve(t, rs, e, "HEAD").Header().Get("Content-Length"))
		assert.Zero(t, serve(t, rs, e, "HEAD", "Accept-Encoding: br").Body.Len())
		assert.Equal(t, 304, serve(t, rs, e, "GET", "Accept-Encoding: br", `If-None-Match: "1"`).Code)
		assert.Nil(t, e.Body(coding.Identity))
		assert.Nil(t, e.Body(coding.Brotli))
	}
	assert.Empty(t, file.opened)
}

func TestUnreadableBodyIsDroppedAndNeverLooksWhole(t *testing.T) {
	for name, damage := range map[string]fileBody{"gone": {err: errors.New("gone")}, "short": {missing: 1}} {
		rs := newResponder(t)
		e, file := onFile(coding.Identity)
		file.err, file.missing = damage.err, damage.missing
		require.NoError(t, rs.Memory.Put(t.Context(), e))
		rp, _ := newResponse("GET")
		require.Equal(t, damage.err, rs.OpenEntry(rp, e))
		if damage.err == nil {
			assert.PanicsWithValue(t, http.ErrAbortHandler, func() { rp.Send(nil) })
		}
		assert.Empty(t, rs.Memory.Entries("example.com", "/"), name)
		assert.Zero(t, file.open)
	}
}

func TestNoRoomIsReportedBeforeAnythingIsWritten(t *testing.T) {
	rs := newResponder(t)
	var slow []*Response
	for range 4 {
		rp, _ := newResponse("GET")
		require.NoError(t, rs.OpenEntry(rp, entryOf(largeText, coding.Identity)))
		slow = append(slow, rp)
	}
	e := entryOf(largeText, coding.Identity)
	rp, w := newResponse("GET")
	require.ErrorIs(t, rs.OpenEntry(rp, e), store.ErrNoRoom)
	assert.Empty(t, w.Header())
	assert.Equal(t, 200, serve(t, rs, e, "HEAD").Code)
	slow[0].Close()
	assert.Equal(t, len(largeText), serve(t, rs, e, "GET").Body.Len())
}

func TestLargeBodyIsRecodedInTheBackground(t *testing.T) {
	rs, e := newResponder(t), entryOf(largeText, coding.Gzip)
	sentIn := func(accept string) string {
		return serve(t, rs, e, "GET", "Accept-Encoding: "+accept).Header().Get("Content-Encoding")
	}
	synctest.Test(t, func(*testing.T) {
		assert.Equal(t, "gzip", sentIn("br, gzip"))
		assert.Empty(t, sentIn("br"))
		synctest.Wait()
	})
	assert.Equal(t, "br", sentIn("br, gzip"))
}

func TestOwnerGetsTheCodingThatWasMadeForIt(t *testing.T) {
	fromOrigin := entryOf(text, coding.Gzip)
	fromOrigin.Coding = coding.Gzip
	for e, want := range map[*store.Entry]string{entryOf(text, coding.Zstd): "zstd", fromOrigin: "br"} {
		rp, w := newResponse("GET", "Accept-Encoding: gzip, br, zstd")
		rp.Owner = true
		require.NoError(t, newResponder(t).OpenEntry(rp, e))
		require.NoError(t, rp.Send(nil))
		assert.Equal(t, want, w.Header().Get("Content-Encoding"))
	}
}

func TestSurrogateFieldsGoOnlyToASurrogate(t *testing.T) {
	rs, m := newResponder(t), metaOf("")
	m.SurrogateHeader = store.Header("").With("Surrogate-Key", "a")
	e := store.NewEntry(m, coding.Identity, nil)
	e.Hits.Store(1 << 20)
	for _, want := range []string{"", "a", ""} {
		rp, w := newResponse("GET")
		rp.ForSurrogate = want != ""
		require.NoError(t, rs.OpenEntry(rp, e))
		require.NoError(t, rp.Send(nil))
		assert.Equal(t, want, w.Header().Get("Surrogate-Key"))
	}
}

func TestEmptyStreamLabelledGzipIsSentWhole(t *testing.T) {
	budget, m := spool.NewBudget(nil), metaOf("")
	budget.SetLimit(1 << 30)
	m.Coding = coding.Gzip
	for _, accept := range []string{"identity", "gzip", "br"} {
		body := spool.New(spool.Options{Budget: budget, Length: -1, Keep: true, Limit: 1 << 20})
		rp, w := newResponse("GET", "Accept-Encoding: "+accept)
		require.NoError(t, newResponder(t).OpenStream(rp, Stream{Meta: &m, Body: body, Length: -1}))
		body.Close(nil)
		require.NoError(t, rp.Send(nil))
		sent, _ := coding.Parse(w.Header().Get("Content-Encoding"))
		length, err := coding.Measure(sent, w.Body.Bytes(), 0, nil)
		require.NoError(t, err)
		assert.Zero(t, length)
	}
}

type discarder struct{ header http.Header }

func (d discarder) Header() http.Header       { return d.header }
func (discarder) WriteHeader(int)             {}
func (discarder) Write(p []byte) (int, error) { return len(p), nil }

func TestHotHitAllocatesNothing(t *testing.T) {
	rs, e := newResponder(t), entryOf(text, coding.Identity)
	require.NoError(t, rs.Memory.Put(t.Context(), e))
	e.Hits.Store(1 << 20)
	rp, _ := newResponse("GET")
	rp.W = discarder{http.Header{}}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		clear(rp.W.Header())
		rs.OpenEntry(rp, e)
		rp.Send(nil)
	}))
	assert.Equal(t, "100000", rp.W.Header().Get("Content-Length"))
}
