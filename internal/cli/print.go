package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/stats"
)

// show prints an answer as JSON or, through describe, as aligned text.
func (c *client) show(cmd *cobra.Command, answer any, describe func(page)) error {
	if c.json {
		return printJSON(cmd.OutOrStdout(), answer)
	}
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	describe(page{w})
	return w.Flush()
}

// printJSON also escapes the control codes that JSON allows in a string, such as U+009B.
func printJSON(w io.Writer, answer any) error {
	encoded, err := json.MarshalIndent(answer, "", "  ")
	if err != nil {
		return err
	}
	text := make([]byte, 0, len(encoded)+1)
	for _, r := range string(encoded) {
		if r == '\n' || !unprintable(r) {
			text = utf8.AppendRune(text, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			text = fmt.Appendf(text, `\u%04x`, unit)
		}
	}
	_, err = w.Write(append(text, '\n'))
	return err
}

type page struct{ w io.Writer }

// line prints a line. Text that visitors chose cannot reach the terminal as
// control codes.
func (p page) line(format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = printable(text)
		}
	}
	_, _ = fmt.Fprintf(p.w, format+"\n", args...) // Flush reports it
}

// more ends a list that has been cut short.
func (p page) more(n int) {
	if n > 0 {
		p.line("  and %s more", count(uint64(n)))
	}
}

func printable(text string) string {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unprintable) {
		return strconv.Quote(text)
	}
	return text
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) }

func describeRemedy(p page, indent string, a *admin.Advice) {
	if a.Remedy != "" {
		p.line("%s%s", indent, a.Remedy)
	}
	if a.Fix != "" {
		p.line("%s-> %s", indent, a.Fix)
	}
}

func count(n uint64) string { return humanize.Comma(int64(n)) }
func size(n int64) string   { return humanize.Bytes(uint64(n)) }

func counted(n uint64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return count(n) + " " + many
}

func share(part, whole uint64) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
}

func period(seconds int64) time.Duration { return time.Duration(seconds) * time.Second }

// brief gives seconds in three digits or so.
func brief(seconds float64) string {
	switch {
	case seconds < .01:
		return fmt.Sprintf("%.1f ms", 1000*seconds)
	case seconds < 1:
		return fmt.Sprintf("%.0f ms", 1000*seconds)
	}
	return fmt.Sprintf("%.1f s", seconds)
}

func latency(l *stats.Latency) string {
	return fmt.Sprintf("median %s, 95%% within %s", brief(l.Median), brief(l.P95))
}
