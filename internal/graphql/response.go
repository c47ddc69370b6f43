package graphql

import (
	"encoding/json/jsontext"
	"io"
)

// Succeeded reports whether a body is a result, or a batch of results, with data
// and no errors. Its memory does not grow with the number of values in the body.
func Succeeded(body io.Reader) bool {
	decoder := jsontext.NewDecoder(body, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	if decoder.PeekKind() != '[' {
		return isSuccess(decoder) && isAtEnd(decoder)
	}
	_, _ = decoder.ReadToken() // it has been peeked
	for decoder.PeekKind() != ']' {
		if !isSuccess(decoder) {
			return false
		}
	}
	_, _ = decoder.ReadToken()
	return isAtEnd(decoder)
}

func isAtEnd(decoder *jsontext.Decoder) bool {
	_, err := decoder.ReadToken()
	return err == io.EOF
}

// isSuccess reads one result.
func isSuccess(decoder *jsontext.Decoder) (hasData bool) {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return false
	}
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return err == nil && hasData
		}
		switch token.String() {
		case "data":
			hasData = decoder.PeekKind() == '{'
			err = decoder.SkipValue()
		case "errors":
			if !isEmpty(decoder) {
				return false
			}
		default:
			err = decoder.SkipValue()
		}
		if err != nil {
			return false
		}
	}
}

// isEmpty reads a value that is null or [], which some servers send for no errors.
func isEmpty(decoder *jsontext.Decoder) bool {
	token, _ := decoder.ReadToken() // after an error, it is of no kind
	if token.Kind() != '[' {
		return token.Kind() == 'n'
	}
	token, _ = decoder.ReadToken()
	return token.Kind() == ']'
}
