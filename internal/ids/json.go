package ids

import (
	"bytes"
	"encoding/json"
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
	decoder := json.NewDecoder(limited)
	decoder.UseNumber() // a float would round long ids
	err := w.decodeItems(decoder, limited)
	if err == nil {
		return nil
	}
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	unread, _ := io.ReadAll(decoder.Buffered()) // it is in memory
	if _, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		unread = bytes.TrimLeft(unread, ", \t\r\n") // point at the broken item, not at the one before
	}
	return fmt.Errorf("line %d of its JSON: %w", 1+limited.newlines-bytes.Count(unread, []byte("\n")), err)
}

func (w *sourceWalk) decodeItems(decoder *json.Decoder, limited *recordReader) error {
	var first [1]byte
	decoder.More() // it skips white space, and buffers what follows
	_, _ = decoder.Buffered().Read(first[:])
	if first[0] == '[' {
		_, _ = decoder.Token() // it is the bracket
	}
	items := 0
	for ; decoder.More(); items++ {
		limited.reset()
		if err := w.decodeItem(decoder); err != nil {
			return err
		}
	}
	if first[0] == '[' {
		if _, err := decoder.Token(); err != nil {
			return err
		}
	} else if items == 1 { // it may be an API's error, which can have an id too
		return errors.New("it is one object; list the ids in a bare array")
	}
	switch _, err := decoder.Token(); err {
	case io.EOF:
		return nil
	case nil:
		return errors.New("more follows the end of the array")
	default:
		return err
	}
}

func (w *sourceWalk) decodeItem(decoder *json.Decoder) error {
	var value any
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	if object, isObject := value.(map[string]any); isObject {
		names := slices.Sorted(maps.Keys(object))
		field, err := idColumn(names)
		if err != nil {
			return err
		} else if field < 0 {
			return fmt.Errorf("an object with the fields %.80q has no id, slug, path or url; list the ids in a bare array", strings.Join(names, ", "))
		}
		value = object[names[field]]
	}
	switch value.(type) {
	case nil:
	case string, json.Number:
		if id := strings.TrimSpace(fmt.Sprint(value)); id != "" {
			if err := w.emit([]byte(id), nil); err != nil {
				return err
			}
		}
	default:
		return fmt.Errorf("%.80q is not an id; list strings or numbers", fmt.Sprint(value))
	}
	return w.ctx.Err()
}
