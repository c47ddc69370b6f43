// Package graphql tells GraphQL requests that only read from those that may write,
// and results without errors from all other responses. What it cannot make sense of
// counts as a write, or as an error.
package graphql

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"

	"github.com/breakwater-cache/breakwater/internal/field"
)

// operation is one request of GraphQL over HTTP.
type operation struct {
	Query      string         `json:"query"`
	Name       string         `json:"operationName"`
	Variables  jsontext.Value `json:"variables"`
	Extensions jsontext.Value `json:"extensions"`
}

// persisted is the extension by which a hash stands for a document that was sent before.
type persisted struct {
	Query *struct {
		Hash string `json:"sha256Hash"`
	} `json:"persistedQuery"`
}

// documentParameters are those by which servers take a document from the URL, even of a POST.
var documentParameters = []string{"query", "extensions", "documentId", "doc_id", "queryId", "id"}

// InURL reports whether a URL may carry an operation.
func InURL(u *url.URL) bool {
	return u.RawQuery != "" && slices.ContainsFunc(field.Parse(u.RawQuery), func(f field.Field) bool { return slices.Contains(documentParameters, f.Name) })
}

// OnlyReads reports whether every operation of a request is known to be a query, and
// learns any persisted query in it. body is all of the request's.
func (known *Documents) OnlyReads(r *http.Request, body []byte, shelf Shelf) bool {
	parameters, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return false
	}
	var operations []operation
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		operations = takeFromURL(parameters)
	} else {
		operations = decode(r.Header, body)
	}
	if len(operations) == 0 || slices.ContainsFunc(documentParameters, parameters.Has) {
		return false
	}
	for _, o := range operations {
		names := append(slices.Clip(parameters["operationName"]), o.Name)
		if !known.documentOf(&o, shelf).onlyReads(names...) {
			return false
		}
	}
	return true
}

// takeFromURL removes a GET's operation from its parameters, and returns it or nil.
func takeFromURL(parameters url.Values) []operation {
	if len(parameters["query"]) > 1 || len(parameters["extensions"]) > 1 {
		return nil
	}
	o := operation{Query: parameters.Get("query"), Name: parameters.Get("operationName"), Extensions: jsontext.Value(parameters.Get("extensions"))}
	parameters.Del("query")
	parameters.Del("extensions")
	return []operation{o}
}

// decode returns the operations in a body, or nil. A repeated or unknown member is
// refused, since the server might take it for the document.
func decode(header http.Header, body []byte) (operations []operation) {
	mediaType, parameters, _ := mime.ParseMediaType(strings.Join(header["Content-Type"], ","))
	if charset := parameters["charset"]; header["Content-Encoding"] != nil || charset != "" && !strings.EqualFold(charset, "utf-8") {
		return nil
	}
	switch mediaType {
	case "application/graphql":
		return []operation{{Query: string(body)}}
	case "application/json":
	default:
		return nil
	}
	var target any = &operations
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("[")) {
		operations = make([]operation, 1)
		target = &operations[0]
	}
	if json.Unmarshal(body, target, json.RejectUnknownMembers(true)) != nil {
		return nil
	}
	return operations
}

func (known *Documents) documentOf(o *operation, shelf Shelf) document {
	var p persisted
	if len(o.Extensions) > 0 && json.Unmarshal(o.Extensions, &p) != nil {
		return nil
	}
	switch {
	case p.Query == nil:
		return parse(o.Query)
	case o.Query == "":
		return known.find(p.Query.Hash, shelf)
	}
	return known.learn(p.Query.Hash, o.Query, shelf)
}

// document says of each operation's name whether it is a query. It is nil for a
// text that does not parse.
type document map[string]bool

func parse(text string) document {
	parsed, err := parser.ParseQuery(&ast.Source{Input: text})
	if err != nil {
		return nil
	}
	d := document{}
	for _, o := range parsed.Operations {
		if _, repeated := d[o.Name]; repeated {
			return nil
		}
		d[o.Name] = o.Operation == ast.Query
	}
	return d
}

// onlyReads reports whether the server will run a query, whichever name it goes by.
// Without a name, it could run any operation.
func (d document) onlyReads(names ...string) bool {
	if len(names) > 0 && !slices.Contains(names, "") {
		return !slices.ContainsFunc(names, func(name string) bool { return !d[name] })
	}
	for _, isQuery := range d {
		if !isQuery {
			return false
		}
	}
	return len(d) > 0
}
