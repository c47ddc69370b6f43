package store

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// The format is described in docs/redis-format.md.
const (
	formatMagic   = "BW"
	formatVersion = 1
	userVersion   = 2 // for an entry of one user, which earlier releases must not read
	maxBodyLength = 1 << 30
	// minPackedLength is the size of the smallest body that is compressed for storage.
	// Below it, that saves less room than an entry's keys take, and slows every read.
	minPackedLength = 2 << 10
)

const (
	flagCompressible = 1 << iota
	flagHandlerError
	flagMustRevalidate
	flagSharedMaxAge
	flagPacked // the body is compressed only for storage, and no client gets it that way
	flagAsset
	flagSliced
	flagSlice
)

var (
	errCorrupt = errors.New("not an entry of this format")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// numbers and storedTexts list an entry's fields in their stored order.
func numbers(m *Meta) []*int64 {
	f := &m.Freshness
	return []*int64{
		&m.Length, (*int64)(&f.Remaining), (*int64)(&f.Age), (*int64)(&f.WhileRevalidate), (*int64)(&f.IfError),
		(*int64)(&m.RefreshAhead), (*int64)(&m.Keep), (*int64)(&m.Inactive),
	}
}

func storedTexts(m *Meta, reason *string, header *Header) []*string {
	return []*string{reason, &m.Vary, &m.VariantLabel, &m.Tags, &m.Replay, (*string)(header)}
}

// Encode returns an entry in the stored format. It leaves out the times, the local
// position and all of the key but its User, which each tier keeps in its own way. It
// fails only if the body is not in memory and cannot be read.
func Encode(ctx context.Context, e *Entry) ([]byte, error) {
	held, source := e.Compact()
	body, err := ReadAll(ctx, source)
	if err != nil {
		return nil, err
	}
	var flags byte
	if held == coding.Identity && len(body) >= minPackedLength {
		if packed := coding.Encode(coding.Zstd, body); len(packed) < len(body) {
			held, body, flags = coding.Zstd, packed, flagPacked
		}
	}
	return marshal(&e.Meta, held, flags, body), nil
}

// EncodeMeta is Encode for a tier that keeps the body apart, in the given coding.
func EncodeMeta(m *Meta, held coding.Coding) []byte { return marshal(m, held, 0, nil) }

func marshal(m *Meta, held coding.Coding, flags byte, body []byte) []byte {
	flags |= bitIf(m.Compressible, flagCompressible) | bitIf(m.Asset, flagAsset) | bitIf(m.HandlerError, flagHandlerError) |
		bitIf(m.Freshness.MustRevalidate, flagMustRevalidate) | bitIf(m.Freshness.SharedMaxAge, flagSharedMaxAge) |
		bitIf(m.Sliced, flagSliced) | bitIf(m.Slice, flagSlice)
	b := append(make([]byte, 0, 256+len(m.Header)+len(m.SurrogateHeader)+len(m.Tags)+len(body)), formatMagic...)
	version := byte(formatVersion)
	if m.Key.User != "" {
		version = userVersion
	}
	b = append(b, version, byte(m.Kind), flags, byte(m.Coding), byte(held), byte(m.Freshness.Source))
	b = binary.BigEndian.AppendUint16(b, uint16(m.Status))
	for _, n := range []uint64{m.ID, m.Position.Epoch, m.Position.Seq} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	b = append(b, m.Variant[:]...)
	for _, n := range numbers(m) {
		b = binary.AppendVarint(b, *n)
	}
	reason, header := m.Reason.String(), m.Header+m.SurrogateHeader
	for _, text := range storedTexts(m, &reason, &header) {
		b = append(binary.AppendVarint(b, int64(len(*text))), *text...)
	}
	if version == userVersion {
		b = binary.AppendVarint(binary.AppendVarint(b, int64(m.Position.UsersEpoch)), int64(m.Position.UsersSeq))
		b = append(binary.AppendVarint(b, int64(len(m.Key.User))), m.Key.User...)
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

const fixedLength = len(formatMagic) + 6 + 2 + 3*8 + len(Variant{})

// Decode reads what Encode wrote. The caller gives m the key, the times and the
// local position. Decode fails with ErrNoRoom if the account, which may be nil,
// cannot lend the memory for the body.
func Decode(value []byte, m Meta, account *Account) (*Entry, error) {
	held, flags, rest, err := unmarshal(value, &m)
	if err != nil {
		return nil, err
	}
	size := int64(len(rest))
	if flags&flagPacked != 0 && m.Sliced {
		return nil, errCorrupt
	} else if flags&flagPacked != 0 {
		size = m.Length
	}
	if !account.Borrow(size) {
		return nil, ErrNoRoom
	}
	defer account.Return(size)
	if flags&flagPacked == 0 {
		if len(rest) > maxPacked { // NewEntry copies a smaller one
			rest = slices.Clone(rest)
		}
		return NewEntry(m, held, rest), nil
	}
	body, err := coding.Convert(held, coding.Identity, rest, m.Length)
	if err != nil {
		return nil, errCorrupt
	}
	return NewEntry(m, coding.Identity, body), nil
}

// DecodeMeta reads what EncodeMeta wrote into m, and returns the body's coding.
func DecodeMeta(value []byte, m *Meta) (coding.Coding, error) {
	held, _, _, err := unmarshal(value, m)
	return held, err
}

func unmarshal(value []byte, m *Meta) (held coding.Coding, flags byte, body []byte, err error) {
	end := len(value) - crc32.Size
	if end < fixedLength || string(value[:2]) != formatMagic || value[2] != formatVersion && value[2] != userVersion ||
		crc32.Checksum(value[:end], castagnoli) != binary.BigEndian.Uint32(value[end:]) {
		return 0, 0, nil, errCorrupt
	}
	flags, held = value[4], coding.Coding(value[6])
	m.Kind, m.Coding, m.Freshness.Source = Kind(value[3]), coding.Coding(value[5]), rules.Source(value[7])
	m.Compressible, m.HandlerError, m.Asset = flags&flagCompressible != 0, flags&flagHandlerError != 0, flags&flagAsset != 0
	m.Freshness.MustRevalidate, m.Freshness.SharedMaxAge = flags&flagMustRevalidate != 0, flags&flagSharedMaxAge != 0
	m.Sliced, m.Slice = flags&flagSliced != 0, flags&flagSlice != 0
	m.Status = int(binary.BigEndian.Uint16(value[8:]))
	for i, n := range []*uint64{&m.ID, &m.Position.Epoch, &m.Position.Seq} {
		*n = binary.BigEndian.Uint64(value[10+8*i:])
	}
	m.Variant = Variant(value[34:fixedLength])

	rest, ok := value[fixedLength:end], true
	next := func() int64 {
		n, size := binary.Varint(rest)
		ok, rest = ok && size > 0, rest[max(size, 0):]
		return n
	}
	for _, n := range numbers(m) {
		*n = next()
	}
	nextText := func() (text string) {
		length := next()
		ok = ok && length >= 0 && length <= int64(len(rest))
		if ok {
			text, rest = string(rest[:length]), rest[length:]
		}
		return text
	}
	var reason string
	for _, text := range storedTexts(m, &reason, &m.Header) {
		*text = nextText()
	}
	m.Key.User = ""
	if value[2] == userVersion {
		m.Position.UsersEpoch, m.Position.UsersSeq, m.Key.User = uint64(next()), uint64(next()), nextText()
	}
	m.Reason = outcome.ReasonNamed(reason)
	m.Header, m.SurrogateHeader = m.Header.SplitSurrogate()
	if !ok || !plausible(m, held) {
		return 0, 0, nil, errCorrupt
	}
	return held, flags, rest, nil
}

func plausible(m *Meta, held coding.Coding) bool {
	return m.Kind <= HitForMiss && held < coding.Count && (m.Coding == coding.Identity || m.Coding == held) &&
		m.Freshness.Source < rules.SourceCount && m.Length >= 0 && (m.Length <= maxBodyLength || m.Sliced) &&
		(m.Kind == HitForMiss || m.Status >= 200 && m.Status <= 999)
}
