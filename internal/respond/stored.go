package respond

import (
	"context"
	"io"
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

// storedReader reads a body that is not at hand as bytes, because it is outside
// memory or has to be decoded.
type storedReader struct {
	ctx    context.Context
	body   store.Body
	decode coding.Coding // the coding to undo, or Identity
	size   int64         // after decoding
	end    int64         // nothing from this offset on is needed

	position int64 // of the next Read
	source   io.ReadCloser
	decoder  *coding.Decoder
	reached  int64 // the offset of the next byte that source or decoder gives
	err      error // why the body could not be read
}

// openStored opens the entry's body at the first byte that the response needs, so
// that a failure shows before anything is written.
func (rp *Response) openStored() error {
	r := &storedReader{ctx: rp.R.Context(), body: rp.entry.Body(rp.coding), size: lengthIn(rp.entry, rp.coding)}
	if r.body == nil {
		r.decode, r.body = rp.entry.Source()
		if err := rp.borrow(coding.DecoderSize(r.decode, r.size)); err != nil {
			return err
		}
	}
	r.position, r.end = rp.rangeStart, rp.rangeStart+rp.length
	rp.stored = r
	err := r.moveToPosition()
	if err == nil && rp.deservesMemory() {
		rp.responder.Memory.LoadLater(rp.entry)
	}
	return err
}

// loadEvery is how many hits earn a body on disk a place in a memory that is full.
const loadEvery = 64

// deservesMemory reports whether the entry's body is on disk and should be brought
// into memory, where it is cheaper to send and can be recoded.
func (rp *Response) deservesMemory() bool {
	e, memory := rp.entry, rp.responder.Memory
	hits := e.Hits.Load()
	if e.InMemory() || e.DiskOnly || hits < 2 || !memory.Affords(e.Length) {
		return false
	}
	return hits%loadEvery == 0 || memory.HasRoom(e.Length) || e.Body(rp.responder.favourite(rp, rp.meta)) == nil
}

// sendStored writes the body that openStored has opened. A file goes to a plain
// socket without passing through the process.
func (rp *Response) sendStored() (n int64, err error) {
	r := rp.stored
	file, direct := r.source.(io.WriterTo)
	if !direct || r.decoder != nil {
		return coding.Copy(rp.W, io.LimitReader(r, rp.length))
	}
	if rp.R.ProtoMajor != 1 {
		return file.WriteTo(struct{ io.Writer }{rp.W})
	}
	socket := socketOf(rp.R)
	socket.Cork()
	defer socket.Uncork()
	if rp.R.TLS != nil {
		return file.WriteTo(struct{ io.Writer }{rp.W})
	}
	// Until the header is out, net/http would read the file's start to guess its type.
	if _, typed := rp.W.Header()["Content-Type"]; typed {
		_ = http.NewResponseController(rp.W).Flush() // if the client has gone, the next write says so
	}
	return file.WriteTo(rp.W)
}

func (r *storedReader) Read(p []byte) (n int, err error) {
	if r.position >= r.end {
		return 0, io.EOF
	}
	r.err = r.moveToPosition()
	if r.err != nil {
		return 0, r.err
	}
	if r.decoder != nil {
		n, err = r.decoder.Read(p)
	} else {
		n, err = r.source.Read(p)
	}
	r.position += int64(n)
	r.reached = r.position
	if err == io.EOF && r.position < r.end {
		err = io.ErrUnexpectedEOF
	}
	if err != io.EOF {
		r.err = err
	}
	return n, err
}

// moveToPosition opens the body if need be. A coded body can only be read from its
// start, so the bytes before the position are decoded and dropped.
func (r *storedReader) moveToPosition() error {
	if r.source != nil && r.reached == r.position {
		return nil
	}
	if r.source == nil || r.decoder == nil || r.reached > r.position {
		if err := r.reopen(); err != nil {
			return err
		}
	}
	if r.decoder == nil {
		return nil
	}
	skipped, err := io.CopyN(io.Discard, r.decoder, r.position-r.reached)
	r.reached += skipped
	return err
}

func (r *storedReader) reopen() error {
	r.close()
	off, n := r.position, r.end-r.position
	if r.decode != coding.Identity {
		off, n = 0, r.body.Size()
	}
	source, err := r.body.Open(r.ctx, off, n)
	if err != nil {
		return err
	}
	r.source, r.reached = source, off
	if r.decode != coding.Identity {
		r.decoder = coding.NewDecoder(r.decode, source)
	}
	return nil
}

// Seek implements io.Seeker. The work is left to the next Read.
func (r *storedReader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.position
	case io.SeekEnd:
		offset += r.size
	}
	r.position = offset
	return offset, nil
}

func (r *storedReader) close() {
	if r.decoder != nil {
		r.decoder.Release()
	}
	if r.source != nil {
		_ = r.source.Close() // nothing was written to it
	}
	r.source, r.decoder = nil, nil
}
