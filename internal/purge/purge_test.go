package purge

import (
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
)

func asWritten(u *url.URL) []string { return []string{store.PurgeURI(u.Path, u.RawQuery)} }

func TestWritesAreMergedButNeverDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Merger
		purged := make(chan time.Duration, 10)
		start := time.Now()
		for range 15 {
			m.Do("host", func() { purged <- time.Since(start) })
			time.Sleep(90 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		require.Len(t, purged, 3)
		assert.Equal(t, []time.Duration{0, time.Second, 2 * time.Second}, []time.Duration{<-purged, <-purged, <-purged})
	})
}

// A request either is refused or purges something.
func FuzzProtocols(f *testing.F) {
	f.Add("PURGE", `/a\.b/.*`, "regex", "")
	f.Add("BAN", "/", "", `a\:1|.*`)
	f.Fuzz(func(t *testing.T, method, uri, style, tags string) {
		header := http.Header{"X-Purge-Method": {style}}
		if tags != "" {
			header.Set("Cache-Tags", tags)
		}
		if request, err := FromHTTP(method, "example.com", "/"+uri, header); err == nil {
			purges, err := request.Records(asWritten)
			assert.True(t, err != nil || len(purges) > 0)
		}
	})
}

// What the API shows as a URL purges that URL.
func FuzzShownURLsPurgeThemselves(f *testing.F) {
	f.Add("a b/é*%", "q=a+b%2B#")
	f.Fuzz(func(t *testing.T, path, query string) {
		uri := store.PurgeURI("/"+path, query)
		if len(uri) > 2000 || uri[len(uri)-1] == '?' {
			t.Skip()
		}
		purges, err := (&Request{URLs: []string{"example.com" + store.EscapeURI(uri)}}).Records(asWritten)
		require.NoError(t, err)
		assert.Equal(t, uri, purges[0].Value)
	})
}

func TestHostWithoutADotCanBePurged(t *testing.T) {
	sent, err := FromHTTP("PURGE", "web", "/page", nil)
	require.NoError(t, err)
	for _, request := range []Request{sent, {URLs: []string{"http://web/page"}}} {
		purges, err := request.Records(asWritten)
		require.NoError(t, err)
		assert.Equal(t, []store.Purge{{Match: store.MatchURI, Host: "web", Value: "/page"}}, purges)
	}
}
