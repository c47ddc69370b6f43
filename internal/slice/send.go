package slice

import (
	"io"
	"sync"
)

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// WriteTo sends the rest of what the reader wants.
func (r *Reader) WriteTo(w io.Writer) (total int64, err error) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for {
		total += r.sendStored(w)
		n, err := r.Read(buffer[:])
		if err == io.EOF {
			return total, nil
		} else if err != nil {
			return total, err
		}
		n, err = w.Write(buffer[:n])
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}

// sendStored sends the rest of an open slice without copying it, unless the reader
// has to keep a digest. After an error it leaves the next Read and Write to find
// out which side has failed.
func (r *Reader) sendStored(w io.Writer) int64 {
	direct, can := r.source.(io.WriterTo)
	if !can || r.slice == nil || !r.isHeld || !r.resumable {
		return 0
	}
	n, _ := direct.WriteTo(w)
	r.closeSource()
	r.setWanted(Span{r.wanted.Start + n, r.wanted.End})
	return n
}
