// Package spool holds a response body while it is fetched, for any number of
// clients to read as it grows.
package spool

import (
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

const (
	// window is how far a body that is not kept runs ahead of its fastest reader.
	window = 256 << 10
	// minLag keeps a small size limit from aborting readers that are about as fast.
	minLag   = 4 << 20
	minChunk = 4 << 10
	maxChunk = 64 << 10
)

// Errors of a body.
var (
	ErrDeserted = errors.New("nobody reads the body any more")
	ErrBehind   = errors.New("the reader fell too far behind")
	ErrTooLong  = errors.New("the body is longer than declared")
)

// smallBody is the size up to which a body does not compete with slow clients.
const smallBody = 1 << 20

// Budget bounds the bytes that all bodies in flight hold together.
type Budget struct {
	limit atomic.Int64
	// arriving bytes go at the origin's pace, and lingering ones at clients'.
	arriving, lingering atomic.Int64
}

// AtLeast raises the budget to n bytes, if it is less.
func (b *Budget) AtLeast(n int64) { b.limit.Store(max(n, b.limit.Load())) }

// Used is the bytes held now.
func (b *Budget) Used() int64 { return b.arriving.Load() + b.lingering.Load() }

// reserve takes n more bytes for a body that will then have total. Clients that
// do not read can keep large bodies out, but not ordinary pages.
func (b *Budget) reserve(n, total int64) bool {
	used := b.arriving.Add(n)
	if total > smallBody {
		used += b.lingering.Load()
	}
	if used > b.limit.Load() {
		b.arriving.Add(-n)
		return false
	}
	return true
}

// Options describe a new body.
type Options struct {
	Budget *Budget
	Length int64 // as declared, or -1
	Keep   bool  // hold all of it, while it is within Limit and Budget
	Limit  int64
	// Deserted is called, with the body locked, when the last reader leaves
	// an unfinished body that is not kept.
	Deserted func()
}

// Body has one writer and many readers. While it is kept, the writer never
// waits. Otherwise it flows in constant memory at its fastest reader's pace.
type Body struct {
	opts Options

	mu       sync.Mutex
	grew     sync.Cond
	advanced sync.Cond
	chunks   []chunk
	size     int64
	held     int64 // of the budget's arriving bytes
	lingers  int64 // of its lingering ones
	kept     bool
	err      error // io.EOF once it is complete
	readers  []*Reader

	recodeMu sync.Mutex
	recoded  [coding.Count]*Body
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
	if b.kept && opts.Length > 0 {
		// One exact chunk becomes the stored body without a copy.
		if b.kept = opts.Budget.reserve(opts.Length, opts.Length); b.kept {
			b.held = opts.Length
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
	if !b.kept || b.err != nil || b.opts.Length >= 0 {
		return
	}
	if b.kept = need <= b.opts.Limit; b.kept && need > b.held {
		if b.kept = b.opts.Budget.reserve(need-b.held, need); b.kept {
			b.held = need
		}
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

// append copies as much of p as fits in one chunk. Readers hold only the part
// of a chunk that was already written, so its spare room is the writer's.
func (b *Body) append(p []byte) int {
	last := len(b.chunks) - 1
	if last < 0 || len(b.chunks[last].data) == cap(b.chunks[last].data) {
		room := min(max(minChunk, b.size, int64(len(p))), maxChunk)
		b.chunks = append(b.chunks, chunk{b.size, make([]byte, 0, room)})
		last++
	}
	data := &b.chunks[last].data
	n := min(len(p), cap(*data)-len(*data))
	*data = append(*data, p[:n]...)
	b.size += int64(n)
	return n
}

// keepPace waits for the fastest reader, then drops what every reader has
// passed, and what only readers too far behind still need.
func (b *Body) keepPace() {
	for b.err == nil {
		if len(b.readers) == 0 {
			b.end(ErrDeserted)
			return
		}
		slowest, fastest := int64(math.MaxInt64), int64(0)
		for _, r := range b.readers {
			fastest = max(fastest, r.position)
			if r.position >= b.base() {
				slowest = min(slowest, r.position)
			}
		}
		lag := max(b.opts.Limit, minLag)
		if b.opts.Budget.Used() > b.opts.Budget.limit.Load() {
			lag = minLag
		}
		for len(b.chunks) > 1 && b.chunks[0].end() <= max(slowest, fastest-lag) {
			b.chunks[0] = chunk{}
			b.chunks = b.chunks[1:]
		}
		b.linger(b.size - b.base())
		if b.size-fastest < window {
			return
		}
		b.advanced.Wait()
	}
}

func (b *Body) base() int64 {
	if len(b.chunks) == 0 {
		return 0
	}
	return b.chunks[0].start
}

// linger makes n the bytes that the body holds for its readers alone.
func (b *Body) linger(n int64) {
	b.opts.Budget.arriving.Add(-b.held)
	b.opts.Budget.lingering.Add(n - b.lingers)
	b.held, b.lingers = 0, n
}

// Release stops keeping the body.
func (b *Body) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kept = false; len(b.readers) == 0 && b.err == nil {
		b.desert()
	}
}

func (b *Body) desert() {
	if b.end(ErrDeserted); b.opts.Deserted != nil {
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
		b.linger(0)
	} else {
		b.linger(b.size - b.base())
	}
	b.grew.Broadcast()
	b.advanced.Broadcast()
}
