package ids

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

const (
	// separators are tried in this order: commas are common inside cells.
	separators = "\t;|,"
	// maxTitleLines is how many lines may come before a table's header.
	maxTitleLines = 10
	// sampleLines is how many lines decide whether a list is a table.
	sampleLines = 200

	columnAdvice = "keep one column, or name the right one id, slug, path or url in a header"
)

// idNames are the names of a column or JSON field that holds ids.
var idNames = []string{"id", "slug", "path", "url", "loc"}

func isIDName(name string) bool {
	return slices.Contains(idNames, strings.ToLower(strings.TrimSpace(name)))
}

// spacedRow matches a number or a list's dash, followed by more words.
var spacedRow = regexp.MustCompile(`^(\d+|-) +\S`)

// table is the layout of a CSV file.
type table struct {
	separator byte
	header    []string // nil if there is none, so that a row may fill only one cell
}

// readList reads text as a table or as one item a line, going by its head.
func (w *sourceWalk) readList(content io.Reader, head []byte) error {
	sample := sampleOf(head)
	t, isTable := findHeader(sample)
	if !isTable {
		if slices.ContainsFunc(sample[:min(len(sample), maxTitleLines+1)], jsonStart.MatchString) {
			return fmt.Errorf("it has the line %.80q before its JSON; remove that", sample[0])
		}
		t.separator = commonSeparator(sample)
		startsWithLocation := mostly(sample, func(line string) bool { return isLocation([]byte(line)) })
		switch {
		case startsWithLocation && t.separator != '\t':
			// A URL may have a comma or a space in it, so these may or may not be rows.
			if t.separator == 0 && mostly(sample, func(line string) bool { return strings.Contains(line, " ") }) {
				t.separator = ' '
			}
			return w.readLines(content, t.separator)
		case t.separator == 0 && len(sample) > 1 && mostly(sample, spacedRow.MatchString):
			return fmt.Errorf("lines such as %.80q have more than an id; keep only the id, or write its spaces as %%20", sample[len(sample)/2])
		case t.separator == 0:
			return w.readLines(content, 0)
		}
	}
	if !bytes.Contains(head, []byte("\n")) { // encoding/csv does not end a row at a lone CR
		content = transform.NewReader(content, runes.Map(func(r rune) rune {
			if r == '\r' {
				return '\n'
			}
			return r
		}))
	}
	return w.readTable(content, t)
}

// sampleOf returns the first lines that are not blank.
func sampleOf(head []byte) (sample []string) {
	for line := range bytes.FieldsFuncSeq(head, func(r rune) bool { return r == '\r' || r == '\n' }) {
		if text := bytes.TrimSpace(line); len(text) > 0 {
			sample = append(sample, string(text))
		}
		if len(sample) == sampleLines {
			break
		}
	}
	return sample
}

// mostly allows for a table's title and total, which are not like its rows.
func mostly(sample []string, holds func(line string) bool) bool {
	count := 0
	for _, line := range sample {
		if holds(line) {
			count++
		}
	}
	return count > 0 && 4*count >= 3*len(sample)
}

// findHeader looks for a row that names a column of ids, among other columns.
func findHeader(sample []string) (t table, found bool) {
	for i, line := range sample[:min(len(sample), maxTitleLines+1)] {
		for _, separator := range []byte(separators) {
			cells := splitRow(line, separator)
			if len(cells) < 2 || !slices.ContainsFunc(cells, isIDName) || isLocation([]byte(line)) {
				continue
			}
			// An id such as "a,id" in a plain list has no rows below it.
			below := sample[i+1:]
			if len(below) == 0 && i == 0 || slices.ContainsFunc(below, func(row string) bool { return strings.IndexByte(row, separator) >= 0 }) {
				return table{separator, cells}, true
			}
		}
	}
	return table{}, false
}

// commonSeparator returns the one that splits most lines, or 0.
func commonSeparator(sample []string) byte {
	for _, separator := range []byte(separators) {
		if mostly(sample, func(line string) bool { return len(splitRow(line, separator)) > 1 }) {
			return separator
		}
	}
	return 0
}

func newCSVReader(content io.Reader, separator byte) *csv.Reader {
	rows := csv.NewReader(content)
	rows.Comma, rows.FieldsPerRecord, rows.TrimLeadingSpace = rune(separator), -1, separator != '\t'
	return rows
}

func splitRow(line string, separator byte) []string {
	rows := newCSVReader(strings.NewReader(line), separator)
	rows.LazyQuotes = true
	cells, _ := rows.Read() // with LazyQuotes, any line can be read
	return cells
}

// unquote returns the text of a line that is one quoted cell, or nil.
func unquote(line []byte) []byte {
	if len(line) < 2 || line[0] != '"' || line[len(line)-1] != '"' {
		return nil
	}
	if inner := line[1 : len(line)-1]; !bytes.Contains(inner, []byte(`"`)) { // the usual case needs no parser
		return bytes.TrimSpace(inner)
	}
	cells, err := newCSVReader(bytes.NewReader(line), ',').Read()
	if err != nil || len(cells) != 1 {
		return nil
	}
	return bytes.TrimSpace([]byte(cells[0]))
}

func (w *sourceWalk) readTable(content io.Reader, t table) error {
	limited := &recordReader{source: content}
	rows := newCSVReader(limited, t.separator)
	rows.ReuseRecord = true
	column := -1 // until the header has been read
	for w.ctx.Err() == nil {
		limited.reset()
		row, err := rows.Read()
		switch {
		case err == io.EOF:
			return nil
		case errors.Is(err, csv.ErrBareQuote) && len(row) > column && column >= 0:
			// A stray quote, as in 5" disk, comes after the id, which is sound.
		case err != nil:
			return err
		}
		id := ""
		switch {
		case t.header == nil:
			id, err = onlyCell(row, t.separator)
		case column < 0:
			column, err = idColumn(row)
		default:
			id, err = t.cell(row, column)
		}
		if id != "" {
			err = w.emit([]byte(id), nil)
		}
		if err != nil {
			line, _ := rows.FieldPos(0)
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	return w.ctx.Err()
}

// idColumn returns the place of the one name in idNames, or -1 if there is none.
func idColumn(names []string) (int, error) {
	column := slices.IndexFunc(names, isIDName)
	if other := slices.IndexFunc(names[column+1:], isIDName); other >= 0 {
		return -1, fmt.Errorf("both %q and %q could be the ids; remove or rename one", names[column], names[column+1+other])
	}
	return column, nil
}

// cell returns a row's id, or "" if it has none.
func (t table) cell(row []string, column int) (string, error) {
	switch {
	case len(row) == 1 && phpError.MatchString(row[0]):
		return "", fmt.Errorf("%.120q is an error from PHP", row[0])
	case column > 0 && len(row) > len(t.header) && strings.TrimSpace(cmp.Or(row[len(t.header):]...)) != "":
		return "", fmt.Errorf("it has %d cells and the header has %d; quote the cells that have a %q in them", len(row), len(t.header), t.separator)
	case column >= len(row):
		return "", nil
	}
	return strings.TrimSpace(row[column]), nil
}

// onlyCell returns the one cell of a row that is not blank, if any.
func onlyCell(row []string, separator byte) (id string, err error) {
	for _, cell := range row {
		cell = strings.TrimSpace(cell)
		if cell != "" && id != "" {
			return "", fmt.Errorf("%.80q has several columns; %s; if the %q is part of the id, put the id in quotes or write %%%02X",
				strings.Join(row, string(rune(separator))), columnAdvice, separator, separator)
		}
		id = cmp.Or(id, cell)
	}
	return id, nil
}
