package coding

import (
	"bytes"
	"io"
	"runtime"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// EncoderSize is about the memory that one streaming encoder holds.
const EncoderSize = 3 << 20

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

// WithEncoder calls write with an encoder that writes to w, and then closes the encoder.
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
	coded, _ := Convert(Identity, c, plain, int64(len(plain))) // only decoding can fail
	return coded
}

// minYield is the size from which a conversion first lets other requests run. They then
// do not wait for it, and conversions follow each other with their tables still cached.
const minYield = 16 << 10

// Convert returns a whole body in another coding. It fails if the body is damaged
// or decodes to more than length bytes.
func Convert(from, to Coding, body []byte, length int64) ([]byte, error) {
	if from == to {
		return body, nil
	}
	// On one core, the queue forms in the yield and never reaches the lane.
	Backlog.Add(1)
	defer Backlog.Add(-1)
	if length >= minYield {
		runtime.Gosched()
	}
	lane := converting.enter(length)
	defer func() { <-lane }()
	if to == Identity {
		plain := bytes.NewBuffer(make([]byte, 0, length))
		_, err := decodeTo(plain, from, body, length)
		return plain.Bytes(), err
	}
	coded := outputs.Get().(*bytes.Buffer)
	defer putOutput(coded)
	coded.Grow(int(min(length/3, LargeBody)))
	err := WithEncoder(to, coded, func(encoder Encoder) (err error) {
		if from == Identity {
			_, err = encoder.Write(body)
		} else {
			_, err = decodeTo(encoder, from, body, length)
		}
		return err
	})
	return bytes.Clone(coded.Bytes()), err
}

// outputs are where bodies are compressed, before they are copied at their exact size.
var outputs = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func putOutput(b *bytes.Buffer) {
	if b.Cap() <= LargeBody {
		b.Reset()
		outputs.Put(b)
	}
}
