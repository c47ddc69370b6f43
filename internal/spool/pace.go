package spool

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// window is how far a body that is not kept runs ahead of its fastest reader.
	window = 256 << 10
	// tightWindow replaces window while memory is short.
	tightWindow = 4 << 10
	// tightSpan is how many bytes a body stays tight for. Bodies would otherwise take
	// turns with the last of the budget, and make garbage of a window each time. It is
	// more than a socket's buffers take in, so only a client that reads gets past it.
	tightSpan = 8 << 20
	// minLag keeps a small size limit from parting readers that are about as fast
	// as the fastest.
	minLag = 4 << 20
)

// keepPace waits for the fastest reader of a body that is not kept. It also waits
// for those that are too far behind, and drops what all the others have passed.
func (b *Body) keepPace() {
	for b.err == nil {
		if len(b.readers) == 0 {
			b.end(ErrDeserted)
			return
		}
		fastest, inUse := int64(0), int64(math.MaxInt64)
		for _, r := range b.readers {
			fastest, inUse = max(fastest, r.position), min(inUse, r.using)
		}
		ahead, lag := int64(window), max(b.opts.Limit, minLag)
		if b.opts.Budget.exhausted() {
			b.tighten()
			lag = minLag
		}
		if b.tight() {
			ahead = tightWindow
		}
		slowest, patience := b.slowest(min(fastest, b.size) - lag)
		b.drop(slowest, inUse)
		b.holdForReaders(b.size - b.base() + b.trimSpares(ahead))
		switch {
		case patience > 0:
			timer := time.AfterFunc(patience, b.wakeWriter)
			b.advanced.Wait()
			timer.Stop()
		case b.size-fastest >= ahead:
			b.advanced.Wait()
		default:
			return
		}
	}
}

func (b *Body) tighten()    { b.tightUntil = b.size + tightSpan }
func (b *Body) tight() bool { return b.size < b.tightUntil }

// slowest returns the first offset that a reader still needs. If any are before
// the limit, it also says how long to wait for them.
func (b *Body) slowest(limit int64) (offset int64, patience time.Duration) {
	offset = math.MaxInt64
	for _, r := range b.readers {
		if r.position < b.base() {
			continue
		}
		if r.position < limit {
			left := r.patienceLeft()
			if left <= 0 {
				offset = min(offset, limit)
				continue
			}
			patience = min(left, cmp.Or(patience, left))
		}
		// The chunk that it is sending is in memory anyway. If that stays, it is
		// counted, and can be written again afterwards.
		offset = min(offset, r.position, max(r.using, r.position-maxChunk))
	}
	return offset, patience
}

func (b *Body) wakeWriter() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advanced.Broadcast()
}

// drop removes the chunks before an offset. Those before inUse become spares.
func (b *Body) drop(offset, inUse int64) {
	n := 0
	for ; n < len(b.chunks)-1 && b.chunks[n].end() <= offset; n++ {
		if c := b.chunks[n]; c.end() <= inUse && !b.noReuse && cap(c.data) <= maxChunk {
			b.spares = append(b.spares, c.data[:0])
		}
	}
	if len(b.chunks)-n <= window/minChunk {
		b.chunks = slices.Delete(b.chunks, 0, n) // the next append then allocates nothing
	} else {
		clear(b.chunks[:n])
		b.chunks = b.chunks[n:]
	}
}

// trimSpares keeps the spares that fit in limit bytes, and returns their size.
func (b *Body) trimSpares(limit int64) (size int64) {
	b.spares = slices.DeleteFunc(b.spares, func(spare []byte) bool {
		if size+int64(cap(spare)) > limit {
			return true
		}
		size += int64(cap(spare))
		return false
	})
	return size
}

// newChunk returns an empty chunk for n bytes that wait to be written. Relaying a body
// through the same few chunks keeps it from making garbage as large as itself.
func (b *Body) newChunk(n int) []byte {
	last := len(b.spares) - 1
	if last < 0 {
		return make([]byte, 0, b.chunkSize(n))
	}
	spare := b.spares[last]
	b.spares = slices.Delete(b.spares, last, last+1)
	return spare
}

// base is the offset of the first byte that the body still has.
func (b *Body) base() int64 {
	if len(b.chunks) == 0 {
		return 0
	}
	return b.chunks[0].start
}

// holdForReaders tells the budget that the body now has n bytes, and has them only
// for its readers' sake.
func (b *Body) holdForReaders(n int64) {
	if n == 0 {
		b.stored.Release()
		b.isStored = false
	}
	if b.isStored {
		n = 0
	}
	b.opts.Budget.move(b.opts.Site, -b.arriving, n-b.heldForReaders)
	b.arriving, b.heldForReaders = 0, n
}
