// Package spool holds a response body while it is fetched, for any number of
// clients to read as it grows.
package spool

import (
	"errors"
	"io"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

const (
	minChunk = 4 << 10
	maxChunk = 64 << 10
	// maxPreallocated is the longest declared length that is counted and allocated
	// at once. Longer bodies count as they arrive, since that may take long.
	maxPreallocated = 256 << 10
)

// The ways in which a body or a reader can end early.
var (
	ErrDeserted = errors.New("nobody reads the body any more")
	ErrBehind   = errors.New("the reader fell too far behind")
	ErrTooLong  = errors.New("the body is longer than declared")
)

// Options describe a new body.
type Options struct {
	Budget *Budget
	Site   string // whose part of the budget the body takes
	Length int64  // as declared, or -1
	Keep   bool   // hold all of it, while it is within Limit and Budget
	Limit  int64
	// Patience is how long a reader that is too far behind may go without reading.
	Patience time.Duration
	// Deserted is called, with the body locked, when the last reader leaves
	// an unfinished body that is not kept.
	Deserted func()
}

// Body has one writer and many readers. While it is kept, the writer never
// waits. Otherwise it flows in constant memory at its fastest reader's pace,
// and a reader that falls too far behind moves to another source if it can.
type Body struct {
	opts Options

	mu             sync.Mutex
	grew           sync.Cond
	advanced       sync.Cond
	chunks         []chunk
	size           int64
	arriving       int64      // bytes counted in the budget while the body is kept
	heldForReaders int64      // bytes counted in the budget after that
	stored         store.Hold // counts the bytes instead, once an entry has them
	isStored       bool
	kept           bool
	tightUntil     int64    // the size up to which it flows through tightWindow
	err            error    // io.EOF once it is complete
	spares         [][]byte // dropped chunks that can be written again
	noReuse        bool     // a reader has left while it may still be using a chunk
	readers        []*Reader
	moved          func() // see Divert

	recodeMu sync.Mutex
	recoded  [coding.Count]*conversion
}

type chunk struct {
	start int64
	data  []byte
}

func (c chunk) end() int64 { return c.start + int64(len(c.data)) }

// New starts an empty body.
func New(opts Options) *Body {
	b := &Body{opts: opts, kept: opts.Keep && opts.Length <= opts.Limit}
	b.grew.L, b.advanced.L = &b.mu, &b.mu
	noRoom := b.kept && !opts.Budget.account.CanHold(opts.Length)
	if noRoom || !opts.Budget.ample() {
		b.tighten()
	}
	b.kept = b.kept && !noRoom
	if b.kept && opts.Length > 0 && opts.Length <= maxPreallocated {
		b.reserve(int(opts.Length))
		if b.kept {
			// One exact chunk becomes the stored body without a copy.
			b.chunks = []chunk{{data: make([]byte, 0, opts.Length)}}
		}
	}
	return b
}

// Kept reports whether the body still holds all that was written.
func (b *Body) Kept() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.kept
}

// Size is the number of bytes written.
func (b *Body) Size() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size
}

// Reserve makes room for n more bytes and reports whether the body is still
// kept. When it is not, the next Write may wait for readers.
func (b *Body) Reserve(n int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reserve(n)
	return b.kept
}

func (b *Body) reserve(n int) {
	need := b.size + int64(n)
	if b.opts.Length >= 0 {
		need = min(need, b.opts.Length) // Write rejects the rest
	}
	if !b.kept || b.err != nil || need <= b.arriving {
		return
	}
	b.kept = need <= b.opts.Limit && b.opts.Budget.reserve(&b.opts, need-b.arriving, need)
	if b.kept {
		b.arriving = need
	} else if need <= b.opts.Limit {
		b.tighten()
	}
}

func (b *Body) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.opts.Length >= 0 && b.size+int64(len(p)) > b.opts.Length {
		b.end(ErrTooLong)
	}
	b.reserve(len(p))
	written := 0
	for written < len(p) {
		if !b.kept {
			b.keepPace()
		}
		if b.err != nil {
			return written, b.err
		}
		written += b.append(p[written:])
		b.grew.Broadcast()
	}
	return written, nil
}

// append copies as much of p as fits in one chunk. Readers only see the part
// of a chunk that is already written, so the writer may fill the rest.
func (b *Body) append(p []byte) int {
	last := len(b.chunks) - 1
	if last < 0 || len(b.chunks[last].data) == cap(b.chunks[last].data) {
		b.chunks = append(b.chunks, chunk{b.size, b.newChunk(len(p))})
		last++
	}
	data := &b.chunks[last].data
	n := min(len(p), cap(*data)-len(*data))
	*data = append(*data, p[:n]...)
	b.size += int64(n)
	return n
}

// chunkSize is the capacity of the next chunk, when n bytes wait to be written. It
// leaves little spare room, since the budget counts only what is written.
func (b *Body) chunkSize(n int) int64 {
	size := max(minChunk, int64(n))
	if b.kept && b.size == 0 {
		size = int64(n) // a body that comes in one write then needs no copy
	} else if b.kept {
		size = max(size, b.size/16)
	} else if b.tight() {
		size = min(size, tightWindow)
	}
	if b.opts.Length >= 0 {
		size = min(size, b.opts.Length-b.size)
	}
	return min(size, maxChunk)
}

// Release stops keeping the body.
func (b *Body) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept = false
	if len(b.readers) == 0 && b.err == nil {
		b.desert()
	}
}

func (b *Body) desert() {
	b.end(ErrDeserted)
	if b.opts.Deserted != nil {
		b.opts.Deserted()
	}
}

// Bytes returns the whole of a kept body that has reached its declared length.
func (b *Body) Bytes() ([]byte, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.kept || b.err != nil || b.short() {
		return nil, false
	}
	if len(b.chunks) != 1 || len(b.chunks[0].data) != cap(b.chunks[0].data) {
		whole := make([]byte, 0, b.size)
		for _, c := range b.chunks {
			whole = append(whole, c.data...)
		}
		b.chunks = []chunk{{data: whole}}
	}
	return b.chunks[0].data, true
}

// StoredAs says that an entry was made of the body's Bytes. Clients that are still
// reading then count as readers of that entry, so that the bytes are not counted
// twice. It must come before Close.
func (b *Body) StoredAs(e *store.Entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil || b.isStored || len(b.readers) == 0 || len(b.chunks) != 1 || !e.Shares(b.chunks[0].data) {
		return
	}
	b.stored, b.isStored = b.opts.Budget.account.Hold(e)
	if b.isStored {
		b.holdForReaders(b.size)
	}
}

// Short reports whether less than the declared length has been written.
func (b *Body) Short() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.short()
}

func (b *Body) short() bool { return b.size < b.opts.Length }

// Close ends the body: complete if err is nil, and broken otherwise.
func (b *Body) Close(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil && b.short() || errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	} else if err == nil {
		err = io.EOF
	}
	b.end(err)
}

func (b *Body) end(err error) {
	if b.err == nil {
		b.err = err
	}
	if len(b.readers) == 0 {
		b.holdForReaders(0)
	} else {
		b.holdForReaders(b.size - b.base())
	}
	b.spares = nil
	b.grew.Broadcast()
	b.advanced.Broadcast()
}
