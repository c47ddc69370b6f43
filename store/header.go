package store

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/breakwater-cache/breakwater/internal/rules"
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

// Change is one line of a Header, ready to be made.
type Change struct {
	Name        string
	Values      []string
	Add, Delete bool
}

// Changes appends the changes to list. Their value slices are new, since Caddy's
// header handler edits those in place. They share one allocation, which has room
// for spare more values. Changes returns that room too.
func (h Header) Changes(list []Change, spare int) ([]Change, []string) {
	rest := string(h)
	slots := make([]string, strings.Count(rest, "\n")+spare)
	for {
		end := strings.IndexByte(rest, '\n')
		colon := strings.IndexByte(rest[:end+1], ':')
		if colon < 1 {
			return list, slots
		}
		c := Change{Name: rest[1:colon], Add: rest[0] == opAdd, Delete: rest[0] == opDelete}
		if c.Add || rest[0] == opSet {
			slots[0] = rest[colon+1 : end]
			c.Values, slots = slots[:1:1], slots[1:]
		}
		list, rest = append(list, c), rest[end+1:]
	}
}

// ApplyChanges makes changes to a header.
func ApplyChanges(header http.Header, list []Change) {
	for i := range list {
		c := &list[i]
		switch {
		case c.Delete:
			delete(header, c.Name)
		case c.Add && len(header[c.Name]) > 0:
			header[c.Name] = slices.Concat(header[c.Name], c.Values)
		default:
			header[c.Name] = c.Values
		}
	}
}

// Apply makes the changes to a header.
func (h Header) Apply(header http.Header) {
	var room [24]Change
	list, _ := h.Changes(room[:0], 0)
	ApplyChanges(header, list)
}

// Fields returns the fields that the changes add.
func (h Header) Fields() http.Header {
	header := make(http.Header, strings.Count(string(h), "\n"))
	h.Apply(header)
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

// IsSurrogateField reports whether a canonical field belongs in
// Meta.SurrogateHeader: it names purge tags, or it is Surrogate-Control.
func IsSurrogateField(name string) bool {
	return slices.Contains(rules.SurrogateFields, name)
}

// SplitSurrogate separates the changes to surrogate fields from the others.
func (h Header) SplitSurrogate() (others, surrogate Header) {
	surrogate = h.Without(func(name string) bool { return !IsSurrogateField(name) })
	if surrogate == "" {
		return h, ""
	}
	return h.Without(IsSurrogateField), surrogate
}

// With returns the changes and one more, which adds a value to a canonical field.
func (h Header) With(name, value string) Header {
	return Header(string(h) + string(opAdd) + name + ":" + value + "\n")
}

// Get returns the first value that the changes give a canonical field.
func (h Header) Get(name string) string {
	value, _ := h.find(name)
	return value
}

// Mentions reports whether any change is to a canonical field.
func (h Header) Mentions(name string) bool {
	_, found := h.find(name)
	return found
}

func (h Header) find(name string) (value string, found bool) {
	for line := range strings.Lines(string(h)) {
		if rest, ok := strings.CutPrefix(line[1:], name); ok && strings.HasPrefix(rest, ":") {
			return strings.TrimSuffix(rest[1:], "\n"), true
		}
	}
	return "", false
}
