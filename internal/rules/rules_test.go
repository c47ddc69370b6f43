package rules

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

var now = time.Date(2030, 8, 8, 12, 0, 0, 0, time.UTC)

// fields reads "Name: value" lines separated by bars.
func fields(text string) http.Header {
	header := http.Header{}
	for line := range strings.SplitSeq(text, "|") {
		name, value, _ := strings.Cut(line, ": ")
		header.Add(name, value)
	}
	return header
}

func judge(status int, text string) Verdict {
	return (&Policy{}).Judge(Exchange{Head: Head{status, fields(text)}, Sent: now.Add(-2 * time.Second), Received: now})
}

func TestJudge(t *testing.T) {
	const date = "Date: Thu, 08 Aug 2030 12:00:00 GMT|"
	for text, want := range map[string]string{
		"Cache-Control: MAX-AGE=060":                           "1m0s",
		`Cache-Control: max-age="60"`:                          "1m0s",
		`Cache-Control: a="max-age=9, private", max-age=60`:    "1m0s",
		`Cache-Control: max-age=60, a="never closed, private`:  "private",
		"Cache-Control: max-age=60|Cache-Control: max-age=5":   "5s",
		"Cache-Control: max-age=99999999999999999999":          "596523h14m8s",
		"Cache-Control: max-age=-1":                            "already-stale",
		"Cache-Control: max-age =60":                           "already-stale",
		"Cache-Control: max-age=60 private":                    "already-stale",
		"Cache-Control: max-age=60, no-cache":                  "already-stale",
		`Cache-Control: max-age=60, no-cache="X-A"`:            "1m0s",
		"Cache-Control: max-age=60, no-store, must-understand": "1m0s",

		"Cache-Control: max-age=60|Age: 10":                                                    "48s", // with the time on the way
		"Cache-Control: max-age=60|Age: 10, 0":                                                 "48s",
		"Cache-Control: max-age=60|Age: -10":                                                   "1m0s",
		"Cache-Control: max-age=60|Age: 1.5":                                                   "1m0s",
		"Cache-Control: max-age=60|Date: Thu, 08 Aug 2030 11:59:29 GMT":                        "30s",
		date + "Expires: THU, 08 aug 2030 12:01:00 gmt":                                        "1m0s",
		date + "Expires: Thursday, 08-Aug-30 12:01:00 GMT":                                     "1m0s",
		date + "Expires: Thu Aug  8 12:01:00 2030":                                             "1m0s",
		date + "Expires: Thu, 8 Aug 2030 12:01:00 GMT":                                         "already-stale",
		date + "Expires: Fri, 09 Aug 2030 2:01:00 GMT":                                         "already-stale",
		date + "Expires: Thu, 08  Aug 2030 12:01:00 GMT":                                       "already-stale",
		date + "Expires: Thu, 08 Aug 2030 12:01:00 UTC":                                        "already-stale",
		date + "Expires: Thu, 08 Aug 2030 12:01:00 GMT|Expires: Thu, 08 Aug 2030 12:01:00 GMT": "already-stale",

		"CDN-Cache-Control: max-age=60|Cache-Control: no-store":            "1m0s",
		"CDN-Cache-Control: private|Cache-Control: max-age=60":             "private",
		"CDN-Cache-Control: no-cache|Cache-Control: max-age=60":            "already-stale",
		"CDN-Cache-Control: public|Expires: Thu, 08 Aug 2040 12:00:00 GMT": "no-lifetime",
		"CDN-Cache-Control: max-age=60, &&|Cache-Control: max-age=5":       "5s",
		`CDN-Cache-Control: max-age="60"|Cache-Control: max-age=5`:         "5s",
		"Surrogate-Control: max-age=60+600|Cache-Control: s-maxage=5":      "1m0s",
		"Surrogate-Control: max-age=60;other|Cache-Control: max-age=5":     "5s",
		"Surrogate-Control: no-store|Cache-Control: max-age=5":             "no-store",
		"X-Accel-Expires: 60|CDN-Cache-Control: max-age=5":                 "1m0s",
		"X-Accel-Expires: 60|Cache-Control: private":                       "private",
		fmt.Sprint("X-Accel-Expires: @", now.Unix()+60):                    "1m0s",
		"X-Accel-Expires: soon|Cache-Control: max-age=5":                   "5s",
	} {
		v := judge(200, text)
		got := v.Remaining.String()
		if v.Reason != outcome.None {
			got = v.Reason.String()
		}
		assert.Equal(t, want, got, text)
	}
}

func TestJudgeByStatus(t *testing.T) {
	for _, status := range []int{206, 304, 412, 416, 429} {
		assert.Equal(t, outcome.StatusCode, judge(status, "Cache-Control: max-age=60").Reason, status)
	}
	assert.Equal(t, outcome.None, judge(599, "Cache-Control: max-age=60").Reason)
	assert.Equal(t, outcome.StatusCode, judge(599, "Cache-Control: max-age=60, must-understand").Reason)
	assert.Equal(t, outcome.NoStore, judge(599, "Cache-Control: max-age=60, no-store, must-understand").Reason)
}

func FuzzJudge(f *testing.F) {
	f.Add(`max-age=1, a="b\", private"`, "1, 2", "Thu, 08 Aug 2030 12:01:00 GMT", "max-age=1+2;breakwater", "@1")
	f.Fuzz(func(t *testing.T, control, age, date, surrogate, accel string) {
		header := http.Header{
			"Cache-Control": {control}, "Cdn-Cache-Control": {surrogate}, "Surrogate-Control": {surrogate}, "Age": {age},
			"Date": {date}, "Expires": {accel}, "Last-Modified": {age}, "X-Accel-Expires": {accel}, "Vary": {age}, "Xkey": {control},
		}
		x := Exchange{Head: Head{200, header}, Sent: now, Received: now}
		v := (&Policy{Heuristic: time.Hour}).Judge(x)
		require.True(t, v.Age >= 0 && v.Remaining <= maxDelta*time.Second, "%+v", v)
		assert.NotContains(t, Tags(header), "  ")

		header["Cache-Control"] = append(header["Cache-Control"], "private")
		delete(header, "Cdn-Cache-Control")
		assert.Equal(t, outcome.Private, (&Policy{}).Judge(x).Reason, "nothing hides private")
	})
}

func FuzzDate(f *testing.F) {
	f.Add("Thu Aug  8 12:01:00 2030")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, ok := parseDate([]string{text}); ok {
			again, _ := parseDate([]string{parsed.Format(http.TimeFormat)})
			assert.Equal(t, parsed, again)
		}
	})
}

// A single range must come out as net/http has it, which serves the others.
func FuzzRange(f *testing.F) {
	for _, seed := range []string{"bytes=0-0", "bytes=-3", "bytes=5-", "bytes=5-99", "bytes=-0", "bytes=-", "Bytes=9-2", "bytes=1-2,4-5"} {
		f.Add(seed)
	}
	const body = "0123456789"
	f.Fuzz(func(t *testing.T, text string) {
		field, _ := ByteRanges(http.Header{"Range": {text}})
		if first, last, ok := SingleRange(field, int64(len(body))); ok {
			w := httptest.NewRecorder()
			http.ServeContent(w, &http.Request{Header: http.Header{"Range": {field}}}, "", time.Time{}, strings.NewReader(body))
			assert.Equal(t, fmt.Sprint(206, body[first:last+1]), fmt.Sprint(w.Code, w.Body.String()))
		}
	})
}

func FuzzEntityTags(f *testing.F) {
	f.Add("a,b", `W/"x", "y`)
	f.Fuzz(func(t *testing.T, opaque, others string) {
		if strings.ContainsAny(opaque, `"\+`) {
			t.Skip()
		}
		etag := `"` + opaque + `"`
		coded := TagForCoding(etag, "br")
		assert.Equal(t, etag, OriginTags(coded))
		assert.Equal(t, 304, Precondition(http.Header{"If-None-Match": {others, coded}}, func(string) string { return etag }))
	})
}
