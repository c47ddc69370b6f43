package ids

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// phpError matches what PHP prints into a response, as text or as HTML.
var phpError = regexp.MustCompile(`(Fatal error|Parse error|Warning|Notice|Deprecated)(</b>)?: .*( on line (<b>)?\d+| in \S+\.php:\d+)`)

var roundedNumber = regexp.MustCompile(`^\d[.,]\d+E\+\d+$`)

// readLines reads one item a line. If lines may be rows of a table, separator
// is what ends their first cell; otherwise it is 0.
func (w *sourceWalk) readLines(content io.Reader, separator byte) error {
	lines := bufio.NewScanner(content)
	lines.Buffer(nil, maxLineBytes)
	lines.Split(splitLines)
	for number := 1; lines.Scan(); number++ {
		if number%4096 == 0 && w.ctx.Err() != nil {
			return w.ctx.Err()
		}
		line := bytes.TrimSpace(lines.Bytes())
		if len(line) == 0 {
			continue
		}
		var alternative []byte
		if cell := unquote(line); len(cell) > 0 { // CSV quotes only the cells that need it
			line, alternative = cell, line
		} else if separator != 0 {
			alternative, _, _ = bytes.Cut(line, []byte{separator})
		}
		if err := w.emit(line, bytes.TrimSpace(alternative)); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("it has a line over %d KiB", maxLineBytes>>10)
	}
	return lines.Err()
}

// emit passes on an item of a list, a table or a JSON array, unless it shows
// that the source is something else.
func (w *sourceWalk) emit(text, alternative []byte) error {
	switch {
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return fmt.Errorf("%.40q is not UTF-8 text; save the list as UTF-8, or percent-encode its ids", text)
	case bytes.Contains(text, []byte(": ")) && phpError.Match(text):
		return fmt.Errorf("%.120q is an error from PHP", text)
	case w.root.Sitemap && !isLocation(text):
		return fmt.Errorf("%.80q is not a URL or a path, so this is not a sitemap", text)
	case bytes.IndexByte(text, '\t') >= 0:
		return fmt.Errorf("%.80q has a tab in it; %s", text, columnAdvice)
	case bytes.Contains(text, []byte("E+")) && roundedNumber.Match(text):
		return fmt.Errorf("%.80q is a number that a spreadsheet has rounded; save the column as text", text)
	}
	if len(alternative) == 0 {
		alternative = respell(text)
	}
	return w.item(text, alternative)
}

// respell undoes what an export may have done to an id, or returns nil. Data
// frames write 7 as 7.0, SQL quotes it, and macOS splits an accent from its letter.
func respell(text []byte) []byte {
	if end := len(text) - 1; end > 1 && text[0] == '\'' && text[end] == '\'' {
		return text[1:end]
	}
	if whole, found := bytes.CutSuffix(text, []byte(".0")); found && len(bytes.Trim(whole, "0123456789")) == 0 {
		return whole
	}
	if norm.NFC.QuickSpan(text) < len(text) {
		return norm.NFC.Bytes(text)
	}
	return nil
}

// splitLines is bufio.ScanLines that also ends a line at a lone CR.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	switch end := bytes.IndexAny(data, "\r\n"); {
	case end < 0 && atEOF && len(data) > 0:
		return len(data), data, nil
	case end < 0, data[end] == '\r' && end == len(data)-1 && !atEOF:
		return 0, nil, nil
	case bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	default:
		return end + 1, data[:end], nil
	}
}

// recordReader keeps a decoder from buffering a row or a value of any size. The
// caller resets it before each one.
type recordReader struct {
	source   io.Reader
	used     int // bytes read since the reset
	newlines int // in all that was read
}

func (r *recordReader) reset() { r.used = 0 }

func (r *recordReader) Read(p []byte) (int, error) {
	if r.used >= maxLineBytes {
		return 0, fmt.Errorf("a row or value is over %d KiB", maxLineBytes>>10)
	}
	n, err := r.source.Read(p[:min(len(p), 4096)])
	r.used += n
	r.newlines += bytes.Count(p[:n], []byte("\n"))
	return n, err
}
