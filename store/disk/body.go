package disk

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/breakwater-cache/breakwater/store"
)

// body is a store.Body in a file. It holds nothing open.
type body struct {
	store       *Store
	key, file   uint64
	path        string
	start, size int64
	sum         uint32
	stamp       uint16 // of the file when its body was checked
}

func (b *body) Size() int64           { return b.size }
func (b *body) Bytes() ([]byte, bool) { return nil, false }

// Open fails with store.ErrBodyLost if the file has gone or changed, or if the disk
// does not answer. Once open, a body can be read even if its entry is evicted.
func (b *body) Open(_ context.Context, off, n int64) (io.ReadCloser, error) {
	s := b.store
	f, err := attempt(s, 0, func() (*os.File, error) { return b.openAt(off) }, func(f *os.File) { _ = f.Close() })
	if err != nil {
		return nil, fmt.Errorf("%w: %w", store.ErrBodyLost, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.table.find(&row{key: b.key, file: b.file}); i != 0 {
		s.table.use(i)
	}
	return &reader{rest: io.LimitedReader{R: f, N: n}, file: f, toEnd: off+n == b.size}, nil
}

func (b *body) openAt(off int64) (*os.File, error) {
	f, info, err := b.store.openFile(b.path)
	if err != nil {
		return nil, err
	}
	err = errDamaged
	if info.Size() == b.start+b.size && stampOf(info) == b.stamp {
		_, err = f.Seek(b.start+off, io.SeekStart)
	}
	if err != nil {
		_ = f.Close() // it was only read
		return nil, err
	}
	return f, nil
}

// reader reads a range of a file.
type reader struct {
	rest  io.LimitedReader
	file  *os.File
	toEnd bool // the range ends where the file does
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.rest.Read(p)
	if err == io.EOF && r.rest.N > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// WriteTo lets a socket take the bytes straight from the file.
func (r *reader) WriteTo(w io.Writer) (n int64, err error) {
	// Caddy puts a limit of its own round the source, and net sees through only one.
	if direct, ok := w.(io.ReaderFrom); ok && r.toEnd {
		n, err = direct.ReadFrom(r.file)
		r.rest.N -= n
	} else {
		buffer := buffers.Get().(*[inlineSize]byte)
		defer buffers.Put(buffer)
		n, err = io.CopyBuffer(struct{ io.Writer }{w}, &r.rest, buffer[:])
	}
	if err == nil && r.rest.N != 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (r *reader) Close() error { return r.file.Close() }
