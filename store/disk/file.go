package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	fileMagic = "BWD\x01"
	// prefixSize covers the magic, the header's checksum and size, the file's number,
	// and the body's size and checksum.
	prefixSize = 4 + 4 + 4 + 8 + 8 + 4
	fixedSize  = prefixSize + 3*8 + 1
	maxHeader  = 16 << 20
	// directories is how many the files are spread over.
	directories = 256
)

const (
	fileDiskOnly = 1 << iota
	fileCredentialed
	fileSecure
)

var (
	errDamaged = errors.New("the file is damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	order      = binary.BigEndian
)

// fileName ends with a checksum of the number, so that no file that somebody else
// made is taken for an entry.
func fileName(file uint64) string {
	return fmt.Sprintf("%016x%08x", file, crc32.Checksum(order.AppendUint64(nil, file), castagnoli))
}

func parseFileName(name string) (file uint64, ours bool) {
	file, err := strconv.ParseUint(name[:min(len(name), 16)], 16, 64)
	return file, err == nil && name == fileName(file)
}

func (s *Store) directoryOf(file uint64) string {
	return filepath.Join(s.root, bodiesName, fmt.Sprintf("%02x", file%directories))
}

func (s *Store) pathOf(file uint64) string { return filepath.Join(s.directoryOf(file), fileName(file)) }

// header is the start of a file. The body takes up the rest.
type header struct {
	store.Meta
	held     coding.Coding
	size     int64
	bodySize int64
	bodySum  uint32
}

func keyTexts(key *store.Key) [5]*string {
	return [...]*string{&key.ID, &key.Host, &key.URI, &key.Site.ID, &key.Site.Name}
}

// encodeHeader leaves the prefix for sealHeader.
func encodeHeader(e *store.Entry, held coding.Coding) []byte {
	b := make([]byte, prefixSize, 1024)
	for _, n := range [...]uint64{uint64(e.Began.UnixNano()), uint64(e.Received.UnixNano()), e.Position.Local} {
		b = order.AppendUint64(b, n)
	}
	var bits byte
	for i, set := range [...]bool{e.DiskOnly, e.Key.Credentialed, e.Key.Site.Secure} {
		if set {
			bits |= 1 << i
		}
	}
	b = append(b, bits)
	for _, text := range keyTexts(&e.Key) {
		b = append(binary.AppendUvarint(b, uint64(len(*text))), *text...)
	}
	return append(b, store.EncodeMeta(&e.Meta, held)...)
}

func sealHeader(b []byte, file uint64, bodySize int64, bodySum uint32) {
	copy(b, fileMagic)
	order.PutUint32(b[8:], uint32(len(b)))
	order.PutUint64(b[12:], file)
	order.PutUint64(b[20:], uint64(bodySize))
	order.PutUint32(b[28:], bodySum)
	order.PutUint32(b[4:], crc32.Checksum(b[8:], castagnoli))
}

// readHeader reads the header of a file with this number and size. It also returns
// the part of the body that came with it, which is in buffer.
func readHeader(f io.ReaderAt, file uint64, size int64, buffer []byte) (h header, bodyStart []byte, err error) {
	b := buffer[:min(size, int64(len(buffer)))]
	if _, err := f.ReadAt(b, 0); err != nil {
		return h, nil, err
	}
	if len(b) < fixedSize || string(b[:4]) != fileMagic || order.Uint64(b[12:]) != file {
		return h, nil, errDamaged
	}
	h.size, h.bodySize, h.bodySum = int64(order.Uint32(b[8:])), int64(order.Uint64(b[20:])), order.Uint32(b[28:])
	if h.size < fixedSize || h.size > min(maxHeader, size) || h.bodySize != size-h.size {
		return h, nil, errDamaged
	}
	if h.size > int64(len(b)) {
		b = make([]byte, h.size)
		if _, err := f.ReadAt(b, 0); err != nil {
			return h, nil, err
		}
	}
	if order.Uint32(b[4:]) != crc32.Checksum(b[8:h.size], castagnoli) {
		return h, nil, errDamaged
	}
	return h, b[h.size:], h.decode(b[prefixSize:h.size])
}

func (h *header) decode(b []byte) (err error) {
	// The times get this process's monotonic clock, and none lies in the future.
	now := time.Now()
	timeAt := func(b []byte) time.Time {
		return now.Add(min(0, time.Duration(int64(order.Uint64(b))-now.UnixNano())))
	}
	h.Began, h.Received, h.Position.Local = timeAt(b), timeAt(b[8:]), order.Uint64(b[16:])
	bits, rest := b[24], b[25:]
	h.DiskOnly, h.Key.Credentialed = bits&fileDiskOnly != 0, bits&fileCredentialed != 0
	h.Key.Site = &store.Site{Secure: bits&fileSecure != 0}
	for _, text := range keyTexts(&h.Key) {
		length, n := binary.Uvarint(rest)
		if n <= 0 || length > uint64(len(rest)-n) {
			return errDamaged
		}
		*text, rest = string(rest[n:n+int(length)]), rest[n+int(length):]
	}
	h.held, err = store.DecodeMeta(rest, &h.Meta)
	if err != nil {
		return errDamaged
	}
	return nil
}

// stampOf changes when a file is written to. It is never 0.
func stampOf(info os.FileInfo) uint16 {
	return max(1, uint16(uint64(info.ModTime().UnixNano())*0x9e3779b97f4a7c15>>48))
}
