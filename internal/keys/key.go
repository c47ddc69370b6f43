package keys

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/breakwater-cache/breakwater/internal/names"
	"github.com/breakwater-cache/breakwater/internal/routes"
)

// MaxLength is the size of the longest key.
const MaxLength = 8 << 10

// scopeLength is the bytes of a key that stand for its scope.
const scopeLength = 10

// Builder makes the keys of one cache block.
type Builder struct {
	*Rules
	plan           *routes.Plan
	scope          [scopeLength]byte
	headers        []string
	headerPatterns names.Set
}

// NewBuilder joins what the operator put in the key with what the routes do.
func NewBuilder(name string, r *Rules, plan *routes.Plan) *Builder {
	b := &Builder{Rules: r, plan: plan}
	digest := sha256.Sum256([]byte(name))
	copy(b.scope[:], digest[:])
	var patterns []string
	for _, field := range slices.Concat(r.Headers, plan.KeyHeaders) {
		if strings.Contains(field, "*") {
			patterns = append(patterns, strings.ToLower(field))
		} else {
			b.headers = append(b.headers, http.CanonicalHeaderKey(field))
		}
	}
	slices.Sort(b.headers)
	b.headers, b.headerPatterns = slices.Compact(b.headers), names.NewSet(patterns...)
	return b
}

// Sent is a request as the client sent it, before any rewrite.
type Sent struct {
	Method, RequestURI string
	URL                *url.URL
}

// ID builds a request's key in buffer, from the URI that the client sent and the request
// as it is now. It sets v.Unkeyed if it leaves out or reorders part of a query.
func (b *Builder) ID(buffer []byte, r *http.Request, sent Sent, v *Visitor, repl *caddy.Replacer, refusal string) []byte {
	id := append(append(buffer[:0], b.scope[:]...), flag(v.Credentialed), flag(r.TLS != nil))
	host, uri := strings.ToLower(r.Host), b.uri(sent.RequestURI)
	v.Unkeyed = v.Unkeyed || uri != sent.RequestURI || host != r.Host
	id = appendPart(id, 'u', host, uri)
	if *r.URL != *sent.URL {
		query := b.rewrittenQuery(r.URL.RawQuery, sent.URL.RawQuery)
		v.Unkeyed = v.Unkeyed || query != r.URL.RawQuery
		id = appendPart(id, 'r', r.URL.EscapedPath(), query)
	}
	if refusal != "" {
		id = appendPart(id, 'x', "", refusal)
	}
	id = b.appendRouteState(id, r, repl)
	if v.forwarded { // Caddy passes some of these on only from a trusted proxy
		id = append(id, 't', flag(caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey) == true))
		id = appendFields(id, r.Header, forwardedFields)
	}
	id = b.appendHeaders(id, r.Header)
	if !b.Cookies.Empty() {
		id = b.appendCookies(id, r.Header["Cookie"])
	}
	for _, extra := range b.Extra {
		id = appendPart(id, 'e', extra, repl.ReplaceAll(extra, ""))
	}
	return id
}

func flag(b bool) byte {
	if b {
		return 1
	}
	return 0
}

// appendPart adds a named value with its lengths, so that no text in one part
// can pass for another.
func appendPart(id []byte, kind byte, name, value string) []byte {
	id = append(binary.AppendUvarint(append(id, kind), uint64(len(name))), name...)
	return append(binary.AppendUvarint(id, uint64(len(value))), value...)
}

func (b *Builder) appendRouteState(id []byte, r *http.Request, repl *caddy.Replacer) []byte {
	for _, name := range b.plan.KeyVars {
		if value := caddyhttp.GetVar(r.Context(), name); value != nil {
			id = appendPart(id, 'v', name, caddy.ToString(value))
		}
	}
	for _, name := range b.plan.KeyPlaceholders {
		if value, known := repl.GetString(name); known {
			id = appendPart(id, 'p', name, value)
		}
	}
	for _, group := range b.plan.KeyGroups {
		_, used := routes.Groups(r)[group]
		id = append(id, 'g', flag(used))
	}
	return id
}

func (b *Builder) appendHeaders(id []byte, header http.Header) []byte {
	id = appendFields(id, header, b.headers)
	if b.headerPatterns.Empty() {
		return id
	}
	var matched []string
	for name := range header {
		if b.headerPatterns.Has(strings.ToLower(name)) {
			matched = append(matched, name)
		}
	}
	slices.Sort(matched)
	return appendFields(id, header, matched)
}

func appendFields(id []byte, header http.Header, fields []string) []byte {
	for _, name := range fields {
		for _, value := range header[name] {
			if name == "Cookie" || IsCredentialField(name) {
				digest := sha256.Sum256([]byte(value))
				value = string(digest[:])
			}
			id = appendPart(id, 'h', name, value)
		}
	}
	return id
}

func (b *Builder) appendCookies(id []byte, lines []string) []byte {
	var pairs []string
	for name, pair := range cookies(lines) {
		if b.role(name) == keyCookie {
			pairs = append(pairs, pair)
		}
	}
	sortByName(pairs)
	for _, pair := range pairs {
		id = appendPart(id, 'c', "", pair)
	}
	return id
}

// sortByName keeps the order of pairs with the same name, which origins read.
func sortByName(pairs []string) {
	slices.SortStableFunc(pairs, func(a, b string) int { return strings.Compare(pairName(a), pairName(b)) })
}

func pairName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	if decoded, err := url.QueryUnescape(name); err == nil {
		return decoded
	}
	return name
}
