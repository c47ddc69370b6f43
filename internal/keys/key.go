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

	"github.com/breakwater-cache/breakwater/internal/routes"
	"github.com/breakwater-cache/breakwater/internal/rules"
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
	keyed, fetched filter
	keyHeaders     fieldSet
	ignoreHeaders  fieldSet
	ignoresAccept  bool
}

// NewBuilder joins what the operator put in the key with what the routes do.
// Blocks share entries only if their scopes are equal.
func NewBuilder(scope []byte, r *Rules, plan *routes.Plan) *Builder {
	b := &Builder{
		Rules: r, plan: plan, keyed: r.keyFilter(), fetched: r.fetchFilter(),
		keyHeaders: newFieldSet(slices.Concat(r.Headers, plan.KeyHeaders)), ignoreHeaders: newFieldSet(r.IgnoreHeaders),
	}
	digest := sha256.Sum256(scope)
	copy(b.scope[:], digest[:])
	b.ignoresAccept = b.ignoreHeaders.has("Accept")
	return b
}

// Credentialed reports whether a visitor's entries are apart from anonymous ones.
// Otherwise its key is the one that it would have without credentials.
func (k *Rules) Credentialed(v *Visitor) bool {
	return k.Credentials != Private && v.Identity != Anonymous
}

// Personal reports whether a visitor has entries of its own.
func (k *Rules) Personal(v *Visitor) bool { return k.Credentials == PerUser && v.Identity != Anonymous }

// Sent is a request as the client sent it, before any rewrite.
type Sent struct {
	Method, RequestURI string
	URL                *url.URL
}

// sealed follows the scope in a sealed ID, where others have a flag.
const sealed = 2

// ID builds a request's key in buffer, from the URI that the client sent and the
// request as it is now. A personal one has credentials in it until it is sealed.
func (b *Builder) ID(buffer []byte, r *http.Request, sent Sent, v *Visitor, repl *caddy.Replacer, refusal string) []byte {
	id := append(append(buffer[:0], b.scope[:]...), flag(b.Credentialed(v)), flag(r.TLS != nil), byte(v.Prefers))
	id = b.appendURL(id, r, sent, v)
	if refusal != "" { // another node with this name may lack the rule
		id = appendPart(id, 'x', "", refusal)
	}
	id = b.appendRouteState(id, r, repl)
	personal := b.Personal(v)
	if personal { // it will be sealed, which hides them too
		id = appendHeaders(id, r, v.Keyed)
	} else if len(v.Keyed) > 0 {
		// Any of them may be a secret.
		var text [256]byte
		digest := sha256.Sum256(appendHeaders(text[:0], r, v.Keyed))
		id = append(append(id, 'h'), digest[:16]...)
	}
	if !b.Cookies.Empty() || personal {
		id = b.appendCookies(id, r.Header["Cookie"], personal)
	}
	if personal {
		id = b.appendLogin(id, r, repl)
	}
	for _, extra := range b.Extra {
		id = appendPart(id, 'e', extra, repl.ReplaceAll(extra, ""))
	}
	return id
}

// urlOffset is where an ID has its URL: after the scope and three flags.
const urlOffset = scopeLength + 3

func (b *Builder) appendURL(id []byte, r *http.Request, sent Sent, v *Visitor) []byte {
	uri := b.keyed.uri(sent.RequestURI)
	fetched := uri
	if !b.ForwardQuery.Empty() {
		fetched = b.fetched.uri(sent.RequestURI)
	}
	v.QueryDiffers, v.QueryForwarded = fetched != sent.RequestURI, fetched != uri
	id = appendPart(id, 'u', strings.ToLower(r.Host), uri)
	if *r.URL != *sent.URL {
		raw := r.URL.RawQuery
		v.QueryDiffers = v.QueryDiffers || b.fetched.query(raw, sent.URL.RawQuery) != raw
		id = appendPart(id, 'r', r.URL.EscapedPath(), b.keyed.query(raw, sent.URL.RawQuery))
	}
	return id
}

// Reduced returns the ID that a request would have without the parts of its query
// that the origin says do not matter. id must not be sealed.
func Reduced(id []byte, rule *rules.NoVarySearch) []byte {
	f := filterOf(rule)
	host, uri, rest := cutPart(id[urlOffset:])
	reduced := appendPart(slices.Clone(id[:urlOffset]), 'u', host, f.uri(uri))
	if len(rest) > 0 && rest[0] == 'r' {
		var path, query string
		path, query, rest = cutPart(rest)
		_, sent, _ := strings.Cut(uri, "?")
		reduced = appendPart(reduced, 'r', path, f.query(query, sent))
	}
	return append(reduced, rest...)
}

// AppendBody adds to an ID a request's method, and a digest of its body and of the
// fields that say how to read it.
func AppendBody(id []byte, r *http.Request, body []byte) []byte {
	digest := sha256.Sum256(body)
	id = append(appendPart(id, 'b', "", r.Method), digest[:]...)
	return AppendFields(id, r.Header, "Content-Type", "Content-Encoding")
}

// AppendFields adds the whole text of some fields to an ID.
func AppendFields(id []byte, header http.Header, fields ...string) []byte {
	for _, name := range fields {
		for _, value := range header[name] {
			id = appendPart(id, 'f', name, value)
		}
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

// cutPart undoes appendPart.
func cutPart(part []byte) (name, value string, rest []byte) {
	rest = part[1:]
	for _, text := range [...]*string{&name, &value} {
		length, n := binary.Uvarint(rest)
		*text, rest = string(rest[n:][:length]), rest[n:][length:]
	}
	return name, value, rest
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

func appendHeaders(text []byte, r *http.Request, fields []string) []byte {
	slices.Sort(fields)
	for _, name := range fields {
		for _, value := range r.Header[name] {
			text = appendPart(text, 'h', name, KeyedValue(name, value))
		}
	}
	if slices.ContainsFunc(fields, changesURL) {
		// Caddy passes some of these on only from a trusted proxy.
		text = append(text, 't', flag(caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey) == true))
	}
	return text
}

// KeyedValue is the part of a header's value that is in the key: all of it,
// except for the client and proxy addresses in Forwarded.
func KeyedValue(name, value string) string {
	if name != "Forwarded" {
		return value
	}
	var kept []string
	for element := range strings.SplitSeq(value, ",") {
		pairs := slices.DeleteFunc(strings.Split(element, ";"), isAddressPair)
		if len(pairs) > 0 {
			kept = append(kept, strings.Join(pairs, ";"))
		}
	}
	return strings.Join(kept, ",")
}

// isAddressPair is false of a pair with an open quote, which could hide the next.
func isAddressPair(pair string) bool {
	name, value, _ := strings.Cut(strings.TrimSpace(pair), "=")
	return (strings.EqualFold(name, "for") || strings.EqualFold(name, "by")) &&
		strings.Count(value, `"`)%2 == 0 && !strings.ContainsAny(value, `=\`)
}

func (b *Builder) appendCookies(id []byte, lines []string, personal bool) []byte {
	var buffer [8]string
	pairs := buffer[:0]
	for name, pair := range cookies(lines) {
		if role := b.role(name); role == keyCookie || role == unknownCookie && personal {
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
