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
	cause := Cause{Kind: QueryDiffers}
	assert.Empty(t, cause.Explain(Page{URI: "/?p=1&id=2"}).Fix)
	assert.Equal(t, "ignore_query cb", cause.Explain(Page{URI: "/?p=1&cb=2"}).Fix)
}
