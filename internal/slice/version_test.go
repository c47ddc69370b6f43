package slice

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	earlier = "Mon, 04 Jan 2027 10:00:00 GMT"
	later   = "Mon, 04 Jan 2027 10:00:01 GMT"
)

func header(lines string) http.Header {
	h := http.Header{}
	for line := range strings.SplitSeq(lines, "|") {
		name, value, _ := strings.Cut(line, ": ")
		h.Add(name, value)
	}
	return h
}

func meta(lines string) *store.Meta {
	return &store.Meta{Status: http.StatusOK, Header: store.DiffHeader(http.Header{}, header(lines))}
}

func TestResumableNeedsRangesAndAStrongValidator(t *testing.T) {
	for lines, want := range map[string]bool{
		`Accept-Ranges: bytes|Etag: "1"`:   true,
		`Accept-Ranges: bytes|Etag: W/"1"`: false,
		`Accept-Ranges: none|Etag: "1"`:    false,
		`Etag: "1"`:                        false,
		`Accept-Ranges: bytes`:             false,
		`Accept-Ranges: bytes|Etag: W/"1"|Last-Modified: ` + earlier + `|Date: ` + later: true,
		`Accept-Ranges: bytes|Last-Modified: ` + later + `|Date: ` + later:               false,
	} {
		assert.Equal(t, want, Resumable(meta(lines), 100), lines)
		assert.False(t, Resumable(meta(lines), -1), lines)
	}
}

func TestReplyMustBeOfTheSameVersion(t *testing.T) {
	const tagged, dated, part = `Etag: "1"`, `Last-Modified: ` + earlier, "|Content-Range: bytes 10-19/100"
	for _, c := range []struct {
		stored string
		status int
		reply  string
		same   bool
	}{
		{tagged, 206, tagged + part, true},
		{tagged, 200, tagged + "|Content-Length: 100", true},
		{dated, 206, dated + part, true},
		{dated, 206, "Last-Modified: " + later + part, false},
		{dated, 206, part[1:], false},
		{tagged, 206, `Etag: "2"` + part, false},
		{tagged, 206, `Etag: W/"1"` + part, false},
		{tagged, 206, tagged + part + "|Content-Encoding: gzip", false},
		{tagged, 206, tagged + "|Content-Range: bytes 10-19/101", false},
		{tagged, 206, tagged + "|Content-Range: bytes 11-19/100", false},
		{tagged, 206, tagged + "|Content-Range: bytes 10-19/*", false},
		{tagged, 206, tagged + "|Content-Range: bytes 10-100/100", false},
		{tagged, 200, tagged + "|Content-Length: 99", false},
		{tagged, 404, tagged, false},
	} {
		_, err := (&Reply{Status: c.status, Header: header(c.reply)}).part(meta(c.stored), 100, 10)
		assert.Equal(t, c.same, err == nil, "%+v", c)
	}
}

func TestRenewedHeadKeepsItsSlices(t *testing.T) {
	old, other := store.NewEntry(store.Meta{}, coding.Identity, nil), store.NewEntry(store.Meta{}, coding.Identity, nil)
	renewed := old.Renewed(store.Meta{ID: RenewedID(old)})
	assert.NotEqual(t, old.ID, renewed.ID)
	assert.Equal(t, keyOf(old, 0), keyOf(renewed, Size-1))
	assert.NotEqual(t, keyOf(old, 0), keyOf(old, Size))
	assert.NotEqual(t, keyOf(old, 0), keyOf(other, 0))
}
