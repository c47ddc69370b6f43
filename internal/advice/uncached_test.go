package advice

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

func TestFloodOfURLsIsBoundedAndHidesNoCostlyPage(t *testing.T) {
	var u Uncached
	now, cause := time.Now(), Cause{Reason: outcome.NoStore}
	for i := range 10 * maxRows {
		now = now.Add(time.Millisecond)
		u.Add(Page{Method: "GET", URI: fmt.Sprint("/", i, strings.Repeat("x", 2*maxURILength))}, cause, 0, now)
		if i%1024 == 0 {
			u.Add(Page{Method: "GET", URI: "/costly"}, cause, time.Second, now)
		}
	}
	rows := u.Costliest("", now)
	assert.LessOrEqual(t, len(rows), maxRows)
	assert.Equal(t, "/costly", rows[0].URI)
	assert.EqualValues(t, 40, rows[0].Requests)
	assert.Len(t, rows[1].URI, maxURILength)
}

func TestOnlyCacheBustersAreSuggestedForIgnoring(t *testing.T) {
	for uri, fix := range map[string]string{"/?p=1&id=%d": "", "/?p=1&cb=%d": "ignore_query cb", "/?page=%d&utm_source=x": ""} {
		var u Uncached
		for i := range many {
			u.Add(Page{URI: fmt.Sprintf(uri, i)}, Cause{Kind: QueryDiffers}, 0, time.Now())
		}
		row := u.Costliest("", time.Now())[0]
		assert.Equal(t, fix, row.Explain(row.Page).Fix, uri)
	}
}

func TestCutListOfCookiesSaysSo(t *testing.T) {
	for _, n := range []int{10, maxCulprits, maxCulprits + 1} {
		var u Uncached
		for i := range n {
			cause := Cause{Reason: outcome.Credentials}
			cause.AddCookie(fmt.Sprint("c", i), "1")
			u.Add(Page{}, cause, 0, time.Now())
		}
		e := u.Costliest("", time.Now())[0].Explain(Page{})
		assert.Len(t, strings.Fields(e.Fix), 1+min(n, maxCulprits))
		assert.Equal(t, n > maxCulprits, strings.Contains(e.Meaning, "There are more"))
	}
}
