// Package traffic groups requests by who sends them and by what they look like,
// so that a flood can be told from visitors.
package traffic

import (
	"hash/maphash"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Client is an IPv4 address or an IPv6 /64. It is zero where there is no
// address, as on a Unix socket.
type Client = netip.Prefix

// Address is a client's address as text. Most are never parsed, since a calm
// origin has no need to tell its clients apart.
type Address string

// AddressOf returns the address that Caddy has worked out for a request, which
// respects trusted_proxies.
func AddressOf(r *http.Request) Address {
	text, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	return Address(text)
}

// Client returns the client that has the address.
func (a Address) Client() Client {
	address, err := netip.ParseAddr(string(a))
	if err != nil {
		return Client{}
	}
	address = address.Unmap().WithZone("")
	client, _ := address.Prefix(min(address.BitLen(), 64)) // the length is in range
	return client
}

// Shape is what requests that cost the origin about the same have in common,
// such as "GET /posts/* ?page" or "POST /*.php".
type Shape string

// A visitor chooses the text of a shape, so its parts are cut short.
const (
	maxWord       = 32
	maxParameters = 8
)

// ShapeOf returns a request's method, first directory, extension and the names
// of its parameters. The last segment is left out: it is the page's own name.
func ShapeOf(method string, u *url.URL) Shape {
	var buffer [128]byte
	shape := append(appendWord(buffer[:0], method), " /"...)
	directory, _, nested := strings.Cut(strings.Trim(u.Path, "/"), "/")
	if nested {
		shape = append(appendWord(shape, directory), '/')
	}
	if directory != "" {
		shape = appendWord(append(shape, '*'), path.Ext(u.Path))
	}
	if u.RawQuery != "" {
		shape = appendNames(shape, u.RawQuery)
	}
	return intern(shape)
}

// recentShapes spares most requests an allocation, since a site has few shapes.
var (
	recentShapes [256]atomic.Pointer[Shape]
	shapeSeed    = maphash.MakeSeed()
)

func intern(text []byte) Shape {
	slot := &recentShapes[maphash.Bytes(shapeSeed, text)%uint64(len(recentShapes))]
	if known := slot.Load(); known != nil && string(*known) == string(text) {
		return *known
	}
	shape := Shape(text)
	slot.Store(&shape)
	return shape
}

func appendNames(shape []byte, query string) []byte {
	names := make([]string, 0, maxParameters)
	for pair := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(pair, "=")
		if name != "" && len(names) < maxParameters && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	separator := " ?"
	for _, name := range names {
		shape, separator = appendWord(append(shape, separator...), name), "&"
	}
	return shape
}

func appendWord(shape []byte, word string) []byte {
	return append(shape, word[:min(len(word), maxWord)]...)
}
