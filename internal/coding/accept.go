// Package coding negotiates and converts content encodings.
package coding

import (
	"cmp"
	"net/textproto"
	"strconv"
	"strings"
)

// Coding is a content encoding that the cache can read and write.
type Coding uint8

// The codings. Their numbers are part of the stored format.
const (
	Identity Coding = iota
	Gzip
	Zstd
	Brotli
	Count
)

// MinLength is the size below which compression is not worth its headers.
const MinLength = 512

var codingNames = [Count]string{"identity", "gzip", "zstd", "br"}

func (c Coding) String() string { return codingNames[c] }

// Parse reads the name of a coding. The empty name is Identity.
func Parse(name string) (Coding, bool) {
	switch strings.ToLower(name) {
	case "", "identity":
		return Identity, true
	case "gzip", "x-gzip":
		return Gzip, true
	case "zstd":
		return Zstd, true
	case "br":
		return Brotli, true
	}
	return Identity, false
}

// Accept is a client's weight for each coding, in hundredths.
type Accept [Count]uint8

// ParseAccept reads the lines of an Accept-Encoding field.
func ParseAccept(lines []string) Accept {
	var accept Accept
	var named [Count]bool
	var wildcard uint8
	for _, rest := range lines {
		for rest != "" {
			var member string
			member, rest, _ = strings.Cut(rest, ",")
			name, parameter, _ := strings.Cut(member, ";")
			name = textproto.TrimString(name)
			if c, known := Parse(name); known && name != "" {
				accept[c], named[c] = weight(parameter), true
			} else if name == "*" {
				wildcard = weight(parameter)
			}
		}
	}
	for c := Gzip; c < Count; c++ {
		if !named[c] {
			accept[c] = wildcard
		}
	}
	return accept
}

func weight(parameter string) uint8 {
	if parameter == "" {
		return 100
	}
	_, text, _ := strings.Cut(parameter, "=")
	q, err := strconv.ParseFloat(textproto.TrimString(text), 64)
	if err == nil && q > 0 {
		return uint8(max(1, min(q, 1)*100))
	}
	return 0
}

// Choose picks the client's favourite among the offers and the coding that the
// body came in. Earlier offers win ties, and Identity is the last resort.
func (a Accept) Choose(offers []Coding, source Coding) Coding {
	best, bestWeight := Identity, uint8(0)
	for _, c := range offers {
		if a[c] > bestWeight {
			best, bestWeight = c, a[c]
		}
	}
	if a[source] > bestWeight {
		best, bestWeight = source, a[source]
	}
	if a[Identity] > bestWeight {
		return Identity
	}
	return best
}

// Affordable returns the coding to make for a client whose favourite is c. Brotli takes
// several times as long as the others, so it gives way while conversions are queueing,
// unless the client would then get no compression.
func (a Accept) Affordable(c Coding, offers []Coding) Coding {
	if c != Brotli || !Busy() {
		return c
	}
	a[Brotli] = 0
	return cmp.Or(a.Choose(offers, Identity), c)
}

// Compressible reports whether a media type is text or otherwise shrinks.
func Compressible(mediaType string) bool {
	kind, subtype, _ := strings.Cut(mediaType, "/")
	if kind == "text" || strings.HasSuffix(subtype, "+json") || strings.HasSuffix(subtype, "+xml") {
		return true
	}
	switch subtype {
	case "json", "xml", "javascript", "x-javascript", "ecmascript", "wasm", "yaml", "toml", "x-ndjson",
		"ttf", "otf", "x-ttf", "x-font-ttf", "x-font-opentype", "vnd.ms-fontobject",
		"x-icon", "vnd.microsoft.icon", "bmp", "x-protobuf":
		return true
	}
	return false
}
