package store

import (
	"bytes"
	"context"
	"errors"
	"io"
)

// ErrBodyLost means that a tier no longer has a body that it handed out, or cannot
// read it. Asking the tiers again gives a newer entry or a miss.
var ErrBodyLost = errors.New("the stored body is no longer available")

// Body is the bytes of a stored response, wherever they are. They never change.
type Body interface {
	Size() int64
	// Open reads n bytes from offset off. The range must lie within the body.
	// If the reader is an io.WriterTo, that is the cheapest way to send it.
	Open(ctx context.Context, off, n int64) (io.ReadCloser, error)
	// Bytes returns the whole body if it is in memory.
	Bytes() ([]byte, bool)
}

// MemoryBody is a Body in memory.
type MemoryBody []byte

// Size implements Body.
func (b MemoryBody) Size() int64 { return int64(len(b)) }

// Open implements Body.
func (b MemoryBody) Open(_ context.Context, off, n int64) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(b[off : off+n])), nil
}

// Bytes implements Body.
func (b MemoryBody) Bytes() ([]byte, bool) { return b, true }

// ReadAll returns the whole of a body, loading it if it is not in memory.
func ReadAll(ctx context.Context, body Body) ([]byte, error) {
	if data, ok := body.Bytes(); ok {
		return data, nil
	}
	r, err := body.Open(ctx, 0, body.Size())
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, body.Size())
	_, err = io.ReadFull(r, data)
	return data, err
}
