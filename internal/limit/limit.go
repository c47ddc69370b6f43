// Package limit bounds how many fetches reach an origin at once.
package limit

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// Limits are one cache block's two caps.
type Limits struct {
	origin   *semaphore.Weighted // nil if unlimited
	degraded *semaphore.Weighted
	queued   atomic.Int64
}

// New returns limits of so many fetches. An origin limit of 0 is none.
func New(origin, degraded int) *Limits {
	l := &Limits{degraded: semaphore.NewWeighted(int64(degraded))}
	if origin > 0 {
		l.origin = semaphore.NewWeighted(int64(origin))
	}
	return l
}

// Queued is the number of fetches that are waiting for their turn.
func (l *Limits) Queued() int64 { return l.queued.Load() }

// Turn is one fetch's place under the limits. The zero Turn holds nothing.
type Turn struct {
	origin, degraded atomic.Pointer[semaphore.Weighted]
}

// Take waits, first come first served and for at most patience, until a fetch
// may start. It reports whether it may.
func (t *Turn) Take(ctx context.Context, l *Limits, degraded bool, patience time.Duration) bool {
	deadline := time.Now().Add(patience)
	if degraded {
		if !l.wait(ctx, l.degraded, deadline) {
			return false
		}
		t.degraded.Store(l.degraded)
	}
	if l.origin != nil && !l.wait(ctx, l.origin, deadline) {
		t.Release()
		return false
	}
	t.origin.Store(l.origin)
	return true
}

func (l *Limits) wait(ctx context.Context, s *semaphore.Weighted, deadline time.Time) bool {
	if s.TryAcquire(1) {
		return true
	}
	l.queued.Add(1)
	defer l.queued.Add(-1)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return s.Acquire(ctx, 1) == nil
}

// Answered gives up the degraded place, which lasts until the headers arrive.
func (t *Turn) Answered() { release(&t.degraded) }

// Release gives up both places. It may be called more than once.
func (t *Turn) Release() {
	release(&t.degraded)
	release(&t.origin)
}

func release(held *atomic.Pointer[semaphore.Weighted]) {
	if s := held.Swap(nil); s != nil {
		s.Release(1)
	}
}
