package store

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// Header is what downstream handlers did to a response's header, to be done
// again on each hit. It is one string, so that it is immutable, compact and
// free of pointers: lines of an operation, a name, a colon and a value.
type Header string

const (
	opAdd      = '+'
	opSet      = '='
	opDelete   = '-'
	opSuppress = '!' // present with no values, which stops net/http adding its own
)

// DiffHeader returns the changes that turn before into after.
func DiffHeader(before, after http.Header) Header {
	b := make([]byte, 0, 1024)
	line := func(op byte, name, value string) {
		b = append(append(append(b, op), name...), ':')
		b = append(append(b, strings.ReplaceAll(value, "\n", " ")...), '\n')
	}
	for name := range before {
		if _, kept := after[name]; !kept && httpguts.ValidHeaderFieldName(name) {
			line(opDelete, name, "")
		}
	}
	names := slices.AppendSeq(make([]string, 0, len(after)), maps.Keys(after))
	slices.Sort(names)
	for _, name := range names {
		old, had := before[name]
		values := after[name]
		switch {
		case !httpguts.ValidHeaderFieldName(name), had && slices.Equal(old, values):
			continue
		case len(values) == 0:
			line(opSuppress, name, "")
		case len(values) > len(old) && slices.Equal(old, values[:len(old)]):
			values = values[len(old):]
		default:
			line(opSet, name, values[0])
			values = values[1:]
		}
		for _, value := range values {
			line(opAdd, name, value)
		}
	}
	return Header(b)
}

// Apply makes the changes to header, in value slices of its own: Caddy's
// header handler edits those in place. They come from one allocation, of which
// Apply returns spare more slots.
func (h Header) Apply(header http.Header, spare int) []string {
	rest := string(h)
	slots := make([]string, strings.Count(rest, "\n")+spare)
	for {
		end := strings.IndexByte(rest, '\n')
		colon := strings.IndexByte(rest[:end+1], ':')
		if colon < 1 {
			return slots
		}
		op, name, value := rest[0], rest[1:colon], rest[colon+1:end]
		rest = rest[end+1:]
		switch op {
		case opAdd:
			slots = AddValue(header, name, value, slots)
		case opSet:
			slots = SetValue(header, name, value, slots)
		case opDelete:
			delete(header, name)
		case opSuppress:
			header[name] = nil
		}
	}
}

// SetValue sets a canonical field using the first of slots, and returns the rest.
func SetValue(header http.Header, name, value string, slots []string) []string {
	slots[0] = value
	header[name] = slots[:1:1]
	return slots[1:]
}

// AddValue is SetValue that keeps the field's earlier values.
func AddValue(header http.Header, name, value string, slots []string) []string {
	if old := header[name]; len(old) > 0 {
		header[name] = append(slices.Clip(old), value)
		return slots
	}
	return SetValue(header, name, value, slots)
}

// Fields returns the fields that the changes add.
func (h Header) Fields() http.Header {
	header := http.Header{}
	h.Apply(header, 0)
	return header
}

// Without returns the changes to all fields but those that drop picks.
func (h Header) Without(drop func(name string) bool) Header {
	kept := make([]byte, 0, 1024)
	for line := range strings.Lines(string(h)) {
		if name, _, _ := strings.Cut(line[1:], ":"); !drop(name) {
			kept = append(kept, line...)
		}
	}
	return Header(kept)
}

// With returns the changes and one more, which adds a value to a canonical field.
func (h Header) With(name, value string) Header {
	return h + Header(string(opAdd)+name+":"+value+"\n")
}

// Mentions reports whether any change is to a canonical field.
func (h Header) Mentions(name string) bool {
	for line := range strings.Lines(string(h)) {
		if field, _, _ := strings.Cut(line[1:], ":"); field == name {
			return true
		}
	}
	return false
}
