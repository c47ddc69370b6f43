package field

import (
	"encoding/hex"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/peek"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

const (
	// maxPeek is how much of a body is searched.
	maxPeek = 1 << 20
	// MaxFields is how many of a form's or query's fields are read.
	MaxFields = 10_000

	// URLEncoded is the media type of a form without files.
	URLEncoded = "application/x-www-form-urlencoded"
)

// Field is a field of a query or form, decoded.
type Field struct{ Name, Value string }

// Parse returns the fields of a query or URL-encoded form, in order.
func Parse(text string) (fields []Field) {
	for pair := range strings.SplitSeq(text, "&") {
		if pair != "" && len(fields) < MaxFields {
			name, value, _ := strings.Cut(pair, "=")
			fields = append(fields, Field{unescape(name), unescape(value)})
		}
	}
	return fields
}

// unescape keeps a malformed escape and decodes the rest, as browsers and PHP
// do. url.QueryUnescape gives up on the whole text.
func unescape(text string) string {
	if !strings.ContainsAny(text, "%+") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '+' {
			c = ' '
		} else if c == '%' && i+2 < len(text) {
			var b [1]byte
			if _, err := hex.Decode(b[:], []byte(text[i+1:i+3])); err == nil {
				c, i = b[0], i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

// Form returns the fields at the start of a request's form, apart from files.
// It leaves the body whole.
func Form(r *http.Request) []Field {
	switch rules.MediaType(r.Header) {
	case URLEncoded:
		start, _ := Peek(r)
		return Parse(start)
	case "multipart/form-data":
		_, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		start, _ := Peek(r)
		return parseParts(multipart.NewReader(strings.NewReader(start), parameters["boundary"]))
	}
	return nil
}

func parseParts(parts *multipart.Reader) (fields []Field) {
	for len(fields) < MaxFields {
		part, err := parts.NextRawPart()
		if err != nil {
			break
		}
		if part.FileName() != "" {
			continue
		}
		value, _ := io.ReadAll(part) // the last field may be cut short
		fields = append(fields, Field{part.FormName(), string(value)})
	}
	return fields
}

// Peek returns the start of a request's body, and whether that is all of it. It
// leaves the body whole.
func Peek(r *http.Request) (start string, whole bool) {
	body, whole := peek.Body(r, maxPeek)
	return string(body), whole
}
