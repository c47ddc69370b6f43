package fetch

import "sync/atomic"

// pausesPerSlot is generous, since a paused body holds no place under the origin
// limit, and many healthy pages send their first part early.
const pausesPerSlot = 8

// Slots bounds the fetches that go on although nobody waits for them.
type Slots struct {
	slow   quota // fetches that have stalled or lost their clients
	paused quota // refreshes whose body has paused, though not yet for lock_age
}

// NewSlots returns n slots.
func NewSlots(n int) *Slots {
	return &Slots{slow: quota{size: int64(n)}, paused: quota{size: int64(n) * pausesPerSlot}}
}

// quota is a semaphore that nobody waits for.
type quota struct {
	size int64
	used atomic.Int64
}

func (q *quota) take() bool {
	if q.used.Add(1) > q.size {
		q.release()
		return false
	}
	return true
}

func (q *quota) release() { q.used.Add(-1) }
