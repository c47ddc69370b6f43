package rules

import (
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

var dateLayouts = []string{http.TimeFormat, "Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC}

// parseDate parses the three forms of HTTP-date: exact in form, in any case.
// http.ParseTime is the reverse on both counts.
func parseDate(lines []string) (time.Time, bool) {
	if len(lines) != 1 {
		return time.Time{}, false
	}
	text := strings.ToUpper(strings.TrimSpace(lines[0]))
	for _, layout := range dateLayouts {
		t, err := time.Parse(layout, text)
		if err == nil && strings.EqualFold(afterWeekday(t.Format(layout)), afterWeekday(text)) {
			return t, true
		}
	}
	return time.Time{}, false
}

type formattedDate struct {
	second int64
	text   string
}

var lastFormatted atomic.Pointer[formattedDate]

// FormatDate returns a time as an HTTP-date. Most calls are for the same second as the last.
func FormatDate(t time.Time) string {
	last := lastFormatted.Load()
	if last == nil || last.second != t.Unix() {
		last = &formattedDate{t.Unix(), t.UTC().Format(http.TimeFormat)}
		lastFormatted.Store(last)
	}
	return last.text
}

// afterWeekday drops the day's name, which need not agree with the date.
func afterWeekday(date string) string {
	_, rest, _ := strings.Cut(date, " ")
	return rest
}

// initialAge is a response's age on arrival (RFC 9111 section 4.2.3).
//
// Date is cut to whole seconds, so only a gap beyond one second counts. The
// time that the request took counts only if another cache answered it: a page
// that an origin took seven seconds to build is not seven seconds old.
func initialAge(header http.Header, sent, received time.Time) time.Duration {
	var age time.Duration
	// Most responses are dated this very second, and comparing is quicker than parsing.
	if lines := header["Date"]; len(lines) == 1 && lines[0] != FormatDate(received) {
		if date, ok := parseDate(lines); ok {
			age = min(max(0, received.Sub(date.Add(time.Second))), maxDelta*time.Second)
		}
	}
	for first := range members(header["Age"], ",") {
		if stated, ok := parseDelta(first); ok {
			age = max(age, stated+received.Sub(sent))
		}
		break
	}
	return age
}
