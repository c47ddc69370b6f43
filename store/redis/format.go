package redis

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// The format is described in docs/redis-format.md.
const (
	formatMagic   = "BW"
	formatVersion = 1
	maxBodyLength = 1 << 30
)

const (
	flagCompressible = 1 << iota
	flagHandlerError
	flagMustRevalidate
	flagSharedMaxAge
	flagPacked // compressed only for Redis: no client is sent it that way
)

var (
	errCorrupt = errors.New("not an entry of this format")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// numbers and texts list an entry's fields in their stored order.
func numbers(m *store.Meta) []*int64 {
	f := &m.Freshness
	return []*int64{
		&m.Length, (*int64)(&f.Remaining), (*int64)(&f.Age), (*int64)(&f.WhileRevalidate), (*int64)(&f.IfError),
		(*int64)(&m.Lead), (*int64)(&m.Keep), (*int64)(&m.Inactive),
	}
}

func texts(m *store.Meta, reason *string) []*string {
	return []*string{reason, &m.Vary, &m.VariantLabel, &m.Tags, &m.Sequel, (*string)(&m.Header)}
}

// encode leaves out the key, which the reader knows, and the times, which are
// kept by Redis's clock so that the nodes' clocks need not agree.
func encode(e *store.Entry) []byte {
	held, body := e.Held()
	flags := bitIf(e.Compressible, flagCompressible) | bitIf(e.HandlerError, flagHandlerError) |
		bitIf(e.Freshness.MustRevalidate, flagMustRevalidate) | bitIf(e.Freshness.SharedMaxAge, flagSharedMaxAge)
	if held == coding.Identity && len(body) >= coding.MinLength {
		if packed := coding.Encode(coding.Zstd, body); len(packed) < len(body) {
			held, body, flags = coding.Zstd, packed, flags|flagPacked
		}
	}
	b := append(make([]byte, 0, 256+len(e.Header)+len(e.Tags)+len(body)), formatMagic...)
	b = append(b, formatVersion, byte(e.Kind), flags, byte(e.Coding), byte(held), byte(e.Freshness.Source))
	b = binary.BigEndian.AppendUint16(b, uint16(e.Status))
	for _, n := range []uint64{e.ID, e.Position.Epoch, e.Position.Seq} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(b, e.Variant[:]...)
	for _, n := range numbers(&e.Meta) {
		b = binary.AppendVarint(b, *n)
	}
	reason := e.Reason.String()
	for _, text := range texts(&e.Meta, &reason) {
		b = append(binary.AppendVarint(b, int64(len(*text))), *text...)
	}
	b = append(b, body...)
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func bitIf(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

const fixedLength = len(formatMagic) + 6 + 2 + 3*8 + len(store.Variant{})

// decode completes m, which has the key, the times and the local position.
func decode(value []byte, m store.Meta) (*store.Entry, error) {
	end := len(value) - crc32.Size
	if end < fixedLength || string(value[:2]) != formatMagic || value[2] != formatVersion ||
		crc32.Checksum(value[:end], castagnoli) != binary.BigEndian.Uint32(value[end:]) {
		return nil, errCorrupt
	}
	flags, held := value[4], coding.Coding(value[6])
	m.Kind, m.Coding, m.Freshness.Source = store.Kind(value[3]), coding.Coding(value[5]), rules.Source(value[7])
	m.Compressible, m.HandlerError = flags&flagCompressible != 0, flags&flagHandlerError != 0
	m.Freshness.MustRevalidate, m.Freshness.SharedMaxAge = flags&flagMustRevalidate != 0, flags&flagSharedMaxAge != 0
	m.Status = int(binary.BigEndian.Uint16(value[8:]))
	for i, n := range []*uint64{&m.ID, &m.Position.Epoch, &m.Position.Seq} {
		*n = binary.BigEndian.Uint64(value[10+8*i:])
	}
	m.Variant = store.Variant(value[34:fixedLength])

	rest, ok := value[fixedLength:end], true
	next := func() int64 {
		n, size := binary.Varint(rest)
		ok, rest = ok && size > 0, rest[max(size, 0):]
		return n
	}
	for _, n := range numbers(&m) {
		*n = next()
	}
	var reason string
	for _, text := range texts(&m, &reason) {
		length := next()
		if !ok || length < 0 || length > int64(len(rest)) {
			return nil, errCorrupt
		}
		*text, rest = string(rest[:length]), rest[length:]
	}
	if m.Reason = outcome.ReasonNamed(reason); !plausible(&m, held) {
		return nil, errCorrupt
	}
	if flags&flagPacked == 0 {
		return store.NewEntry(m, held, append([]byte{}, rest...)), nil
	}
	body, err := coding.Decode(held, rest, m.Length)
	if err != nil {
		return nil, errCorrupt
	}
	return store.NewEntry(m, coding.Identity, body), nil
}

func plausible(m *store.Meta, held coding.Coding) bool {
	return m.Kind <= store.Marker && held < coding.Count && (m.Coding == coding.Identity || m.Coding == held) &&
		m.Freshness.Source < rules.SourceCount && m.Length >= 0 && m.Length <= maxBodyLength &&
		(m.Kind == store.Marker || m.Status >= 200 && m.Status <= 999)
}

// milliseconds rounds up, since Redis takes an expiry of zero as an error.
func milliseconds(d time.Duration) int64 { return max(1, (d + time.Millisecond - 1).Milliseconds()) }
