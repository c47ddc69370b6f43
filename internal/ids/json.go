package ids

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// jsonStart matches the start of a JSON array or object, but not an id such as
// "[draft]" or a GUID in braces.
var jsonStart = regexp.MustCompile(`^[\[{]([ \t]*([\r\n"'\[\]{}]|$)|\s*(null|-?[\d.]+)\s*(,|\]\s*$))`)

// readJSON reads an array of items, or one object after another (JSON Lines).
func (w *sourceWalk) readJSON(content io.Reader) error {
	limited := &recordReader{source: content}
	decoder := jsontext.NewDecoder(limited)
	err := w.decodeItems(decoder, limited)
	if err == nil {
		return nil
	}
	unread := decoder.UnreadBuffer()
	if syntax, isSyntax := errors.AsType[*jsontext.SyntacticError](err); isSyntax {
		err = syntax.Err
		unread = bytes.TrimLeft(unread, ", \t\r\n") // point at the broken item, not at the one before
	}
	return fmt.Errorf("line %d of its JSON: %w", 1+limited.newlines-bytes.Count(unread, []byte("\n")), err)
}

func (w *sourceWalk) decodeItems(decoder *jsontext.Decoder, limited *recordReader) error {
	inArray := decoder.PeekKind() == '['
	if inArray {
		_, _ = decoder.ReadToken() // it is the bracket
	}
	for items := 0; !inArray || decoder.PeekKind() != ']'; items++ {
		limited.reset()
		value, err := decoder.ReadValue()
		switch {
		case err == io.EOF && items == 1: // it may be an API's error, which can have an id too
			return errors.New("it is one object; list the ids in a bare array")
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		}
		if err := w.emitValue(value); err != nil {
			return err
		}
	}
	_, _ = decoder.ReadToken() // it is the closing bracket
	switch _, err := decoder.ReadToken(); err {
	case io.EOF:
		return nil
	case nil:
		return errors.New("more follows the end of the array")
	default:
		return err
	}
}

// emitValue takes a number as it is written, since a float would round long ids.
func (w *sourceWalk) emitValue(value jsontext.Value) (err error) {
	if value.Kind() == '{' {
		value, err = idField(value)
		if err != nil {
			return err
		}
	}
	switch value.Kind() {
	case 'n':
		return nil
	case '"':
		value, _ = jsontext.AppendUnquote(nil, value) // the decoder has checked it
	case '0':
	default:
		return fmt.Errorf("%.80q is not an id; list strings or numbers", string(value))
	}
	if id := bytes.TrimSpace(value); len(id) > 0 {
		if err := w.emit(id, nil); err != nil {
			return err
		}
	}
	return w.ctx.Err()
}

func idField(object jsontext.Value) (jsontext.Value, error) {
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(object, &fields); err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(fields))
	field, err := idColumn(names)
	if err != nil {
		return nil, err
	} else if field < 0 {
		return nil, fmt.Errorf("an object with the fields %.80q has no id, slug, path or url; list the ids in a bare array", strings.Join(names, ", "))
	}
	return fields[names[field]], nil
}
