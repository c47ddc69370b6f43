package coding

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// ErrTooLarge means that a body decodes to more than the limit.
var ErrTooLarge = errors.New("decoded body is over the limit")

// DecoderSize is about the most memory that a decoder holds for a body of this
// decoded length. The length is -1 if it is not known.
func DecoderSize(c Coding, length int64) int64 {
	const state, maxWindow = 96 << 10, 16 << 20
	switch {
	case c == Identity:
		return 0
	case c == Gzip:
		return state
	case length < 0:
		return maxWindow / 2
	}
	return 2*state + min(2*length, maxWindow)
}

// Decoder reads the decoded form of a stream. An empty stream decodes to an
// empty body: origins label those with a coding too.
type Decoder struct {
	coding Coding
	source *bufio.Reader
	plain  io.Reader // nil until the first Read
	gzip   *gzip.Reader
	zstd   *zstd.Decoder
}

var decoders [Count]sync.Pool

// NewDecoder returns a decoder of r. It reads nothing yet.
func NewDecoder(c Coding, r io.Reader) *Decoder {
	d, _ := decoders[c].Get().(*Decoder)
	if d == nil {
		d = &Decoder{coding: c, source: bufio.NewReader(nil)}
	}
	d.source.Reset(r)
	return d
}

func (d *Decoder) Read(p []byte) (int, error) {
	if d.plain == nil {
		if _, err := d.source.Peek(1); err != nil {
			return 0, err
		}
		plain, err := d.start()
		if err != nil {
			return 0, err
		}
		d.plain = plain
	}
	return d.plain.Read(p)
}

func (d *Decoder) start() (io.Reader, error) {
	switch d.coding {
	case Gzip:
		if d.gzip == nil {
			d.gzip = new(gzip.Reader)
		}
		err := d.gzip.Reset(d.source)
		if err == io.EOF { // the stream ends within the gzip header
			err = io.ErrUnexpectedEOF
		}
		return d.gzip, err
	case Zstd:
		if d.zstd == nil {
			// RFC 9659 caps the window at 8 MB. Constant options cannot fail.
			d.zstd, _ = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		}
		return d.zstd, d.zstd.Reset(d.source)
	case Brotli:
		return brotli.NewReader(d.source), nil
	}
	return d.source, nil
}

// Release frees the decoder for another stream. It must not be used afterwards.
func (d *Decoder) Release() {
	d.source.Reset(nil)
	d.plain = nil
	decoders[d.coding].Put(d)
}

var copyBuffers = sync.Pool{New: func() any { return new([16 << 10]byte) }}

// Copy is io.Copy through a small pooled buffer. Once a body has proved not to be
// small, it yields the processor after each piece. Otherwise every step of a small
// request would wait for a whole time slice of each large conversion.
func Copy(w io.Writer, r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[16 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(&yieldingWriter{w: w}, r, buffer[:])
}

type yieldingWriter struct {
	w       io.Writer
	written int64
}

func (y *yieldingWriter) Write(p []byte) (int, error) {
	y.written += int64(len(p))
	if y.written > smallBody {
		runtime.Gosched()
	}
	return y.w.Write(p)
}

// decodeTo streams the decoded form of a body to w, and returns its length.
func decodeTo(w io.Writer, c Coding, coded []byte, limit int64) (int64, error) {
	decoder := NewDecoder(c, bytes.NewReader(coded))
	defer decoder.Release()
	length, err := Copy(w, io.LimitReader(decoder, limit+1))
	if length > limit {
		return length, ErrTooLarge
	}
	return length, err
}

// Measure checks that a coded body is whole, and returns its decoded length. It
// writes the decoded bytes to plain, unless that is nil, and does not hold them.
// It stops with ErrTooLarge after limit bytes.
func Measure(c Coding, coded []byte, limit int64, plain io.Writer) (int64, error) {
	if plain == nil {
		plain = io.Discard
	}
	if c == Identity {
		if int64(len(coded)) > limit {
			return int64(len(coded)), ErrTooLarge
		}
		n, err := plain.Write(coded)
		return int64(n), err
	}
	const typicalRatio = 4
	lane := measuring.enter(typicalRatio * int64(len(coded)))
	defer func() { <-lane }()
	return decodeTo(plain, c, coded, limit)
}

// Decode decompresses a whole body of at most limit bytes.
func Decode(c Coding, coded []byte, limit int64) ([]byte, error) {
	if c == Identity {
		return coded, nil
	}
	var plain bytes.Buffer
	if _, err := decodeTo(&plain, c, coded, limit); err != nil {
		return nil, err
	}
	return plain.Bytes(), nil
}

// WithDecoder calls read with the decoded form of r.
func WithDecoder(c Coding, r io.Reader, read func(io.Reader) error) error {
	decoder := NewDecoder(c, r)
	defer decoder.Release()
	return read(decoder)
}
