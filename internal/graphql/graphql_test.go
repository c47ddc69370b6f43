package graphql

import (
	"crypto/sha256"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func post(target, contentType, body string, known *Documents) bool {
	r := httptest.NewRequest("POST", target, nil)
	r.Header.Set("Content-Type", contentType)
	return known.OnlyReads(r, []byte(body), shelf{})
}

type shelf map[string][]byte

func (s shelf) Load(hash string) []byte       { return s[hash] }
func (s shelf) Save(hash string, data []byte) { s[hash] = data }

func TestOnlyReadsByGET(t *testing.T) {
	for query, want := range map[string]bool{
		"query={a}&variables={}": true, "query=query+A{a}+mutation+B{b}&operationName=A": true,
		"query=mutation{b}": false, "query={a}&query=mutation{b}": false, "documentId=1": false, "query={a}&id=1": false,
		`extensions={"persistedQuery":{"sha256Hash":"1"}}`: false,
	} {
		assert.Equal(t, want, NewDocuments().OnlyReads(httptest.NewRequest("GET", "/?"+query, nil), nil, shelf{}), query)
	}
}

func TestOnlyReads(t *testing.T) {
	const both = `"query":"query A { a } mutation B { b }"`
	for body, want := range map[string]bool{
		`{"query":"{ a }"}`: true,
		" \r\n" + `{"query":"query Q($x: Int) { mutation(x: $x) { ...F } } fragment F on T { a }","variables":{"x":1},"operationName":null}`: true,
		`{"query":"# mutation\n{ a(text: \"mutation { b }\") }","extensions":{"clientLibrary":{"name":"a"}}}`:                                true,
		`{` + both + `,"operationName":"A"}`:    true,
		`[{"query":"{ a }"},{"query":"{ b }"}]`: true,

		`{"query":"mutation { b }"}`:                     false,
		`{"query":"\u006dutation { b }"}`:                false,
		`{"query":"# a\rmutation { b }"}`:                false,
		`{"query":"subscription { b }"}`:                 false,
		`{` + both + `,"operationName":"B"}`:             false,
		`{` + both + `,"operationName":"C"}`:             false,
		`{` + both + `}`:                                 false,
		`{"query":"query A { a } mutation A { b }"}`:     false,
		`[{"query":"{ a }"},{"query":"mutation { b }"}]`: false,
		`{"query":"{ a }","query":"mutation { b }"}`:     false,
		`{"query":"{ a }","Query":"mutation { b }"}`:     false,
		`{"query":"{ a }","documentId":"1"}`:             false,
		`{"query":"{ a }"} {"query":"mutation { b }"}`:   false,
		`{"query":"fragment F on T { a }"}`:              false,
		`{"query":"{ a"}`:                                false,
		`{"query":""}`:                                   false,
		`[]`:                                             false,
		`null`:                                           false,
		``:                                               false,
		`{"query":"` + strings.Repeat("{a", 1001) + strings.Repeat("}", 1001) + `"}`: false,
	} {
		assert.Equal(t, want, post("/", "application/json; charset=UTF-8", body, NewDocuments()), "%.100s", body)
	}
	assert.True(t, post("/", "application/graphql", "{ a }", NewDocuments()))
	assert.True(t, post("/?operationName=A", "application/json", `{`+both+`,"operationName":"A"}`, NewDocuments()))
	assert.False(t, post("/?operationName=B", "application/json", `{`+both+`,"operationName":"A"}`, NewDocuments()))
	assert.False(t, post("/?query=mutation{b}", "application/json", `{"query":"{ a }"}`, NewDocuments()))
	assert.False(t, post("/", "application/json; charset=utf-16", `{"query":"{ a }"}`, NewDocuments()))
	assert.False(t, post("/", "multipart/form-data", `{"query":"{ a }"}`, NewDocuments()))
}

func TestAHashStandsOnlyForItsOwnText(t *testing.T) {
	known := NewDocuments()
	send := func(hashed, text string) bool {
		return post("/", "application/json", fmt.Sprintf(`{"query":%q,"extensions":{"persistedQuery":{"sha256Hash":"%x"}}}`, text, sha256.Sum256([]byte(hashed))), known)
	}
	assert.False(t, send("{ a }", ""))
	assert.True(t, send("{ a }", "{ a }"))
	assert.True(t, send("{ a }", ""))
	assert.False(t, send("mutation { b }", "{ a }"))
	assert.False(t, send("mutation { b }", ""))
	assert.False(t, send("mutation { b }", "mutation { b }"))
	assert.False(t, send("mutation { b }", ""))
}

func TestSucceeded(t *testing.T) {
	for body, want := range map[string]bool{
		`{"data":{"errors":[1]},"extensions":{"errors":[1]}}` + "\n": true,
		`{"errors":null,"data":{}}`:                                  true,
		`[{"data":{}},{"data":{},"errors":[ ]}]`:                     true,

		`{"data":{},"errors":[{}]}`:      false,
		`{"data":{},"\u0065rrors":[{}]}`: false,
		`[{"data":{}},{"errors":[{}]}]`:  false,
		`{"data":null}`:                  false,
		`{"message":"down"}`:             false,
		`{"data":{}} {"errors":[{}]}`:    false,
		`{"data":{`:                      false,
		`[{"data":{}}`:                   false,
		`<html>`:                         false,
		``:                               false,
	} {
		assert.Equal(t, want, Succeeded(strings.NewReader(body)), body)
	}
}

func FuzzOnlyReads(f *testing.F) {
	f.Add("{ a }")
	f.Fuzz(func(t *testing.T, text string) {
		assert.False(t, post("/", "application/graphql", "mutation { b }"+text, NewDocuments()))
	})
}
