package spool

import (
	"cmp"
	"math"
	"time"
)

const (
	// window is how far a body that is not kept runs ahead of its fastest reader.
	window = 256 << 10
	// tightWindow replaces window while the budget is exhausted.
	tightWindow = 4 << 10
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
			ahead, lag = tightWindow, minLag
		}
		slowest, patience := b.slowest(min(fastest, b.size) - lag)
		for len(b.chunks) > 1 && b.chunks[0].end() <= slowest {
			if b.chunks[0].end() <= inUse && !b.noReuse && cap(b.chunks[0].data) <= maxChunk {
				b.spare = b.chunks[0].data
			}
			b.chunks[0] = chunk{}
			b.chunks = b.chunks[1:]
		}
		b.holdForReaders(b.size - b.base())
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
		offset = min(offset, r.position)
	}
	return offset, patience
}

func (b *Body) wakeWriter() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advanced.Broadcast()
}

// newChunk returns an empty chunk of about this capacity. Relaying a body through
// the same few chunks keeps it from making garbage as large as itself.
func (b *Body) newChunk(size int64) []byte {
	spare := b.spare
	b.spare = nil
	if int64(cap(spare)) == size {
		return spare[:0]
	}
	return make([]byte, 0, size)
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
