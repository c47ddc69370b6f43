package coding

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// EncoderSize is about the memory that one streaming encoder holds.
const EncoderSize = 3 << 20

// ErrTooLarge means that a body decodes to more than the limit.
var ErrTooLarge = errors.New("decoded body is over the limit")

// Encoder compresses a stream.
type Encoder interface {
	io.WriteCloser
	Flush() error
	Reset(io.Writer)
}

var encoders = [Count]sync.Pool{
	Gzip: {New: func() any { return gzip.NewWriter(nil) }},
	Zstd: {New: func() any {
		// The options are constants, so this cannot fail.
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<19))
		return w
	}},
	Brotli: {New: func() any { return brotli.NewWriterOptions(nil, brotli.WriterOptions{Quality: 5, LGWin: 19}) }},
}

// cores bounds whole-body compressions at once: more would add memory, not speed.
var cores = make(chan struct{}, runtime.GOMAXPROCS(0))

// WithEncoder lends write an encoder that writes to w, and then closes it.
// The coding must not be Identity.
func WithEncoder(c Coding, w io.Writer, write func(Encoder) error) error {
	encoder := encoders[c].Get().(Encoder)
	encoder.Reset(w)
	err := write(encoder)
	if err == nil {
		err = encoder.Close()
	}
	encoder.Reset(nil)
	encoders[c].Put(encoder)
	return err
}

// Encode compresses a whole body.
func Encode(c Coding, plain []byte) []byte {
	if c == Identity {
		return plain
	}
	cores <- struct{}{}
	defer func() { <-cores }()
	out := bytes.NewBuffer(make([]byte, 0, len(plain)/3+64))
	// Writes to a bytes.Buffer cannot fail.
	_ = WithEncoder(c, out, func(e Encoder) error {
		_, err := e.Write(plain)
		return err
	})
	return bytes.Clone(out.Bytes())
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

var zstdReaders = sync.Pool{New: func() any {
	// RFC 9659 caps the window of the zstd content coding at 8 MB.
	r, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
	return r
}}

// WithDecoder lends read the decoded form of r.
func WithDecoder(c Coding, r io.Reader, read func(io.Reader) error) error {
	switch c {
	case Gzip:
		decoder := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(decoder)
		if err := decoder.Reset(r); err != nil {
			return err
		}
		return read(decoder)
	case Zstd:
		decoder := zstdReaders.Get().(*zstd.Decoder)
		defer zstdReaders.Put(decoder)
		if err := decoder.Reset(r); err != nil {
			return err
		}
		return read(decoder)
	case Brotli:
		return read(brotli.NewReader(r))
	}
	return read(r)
}

// Decode decompresses a whole body of at most limit bytes.
func Decode(c Coding, coded []byte, limit int64) ([]byte, error) {
	if c == Identity || len(coded) == 0 {
		return coded, nil
	}
	var plain []byte
	err := WithDecoder(c, bytes.NewReader(coded), func(r io.Reader) (err error) {
		plain, err = io.ReadAll(io.LimitReader(r, limit+1))
		return err
	})
	if int64(len(plain)) > limit {
		return nil, ErrTooLarge
	}
	return plain, err
}
