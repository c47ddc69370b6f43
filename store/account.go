package store

import (
	"errors"
	"sync/atomic"
)

// ErrNoRoom means that readers already hold all the memory that they may.
var ErrNoRoom = errors.New("no memory is left to hold the body")

const (
	// freeSize is the most that a reader holds without being counted. A proxied
	// response has a buffer of this size too.
	freeSize = 32 << 10
	// Bodies up to ordinarySize may go over the readers' limit by a quarter, and
	// those up to mediumSize by a sixteenth. Slow downloads of larger bodies
	// therefore cannot keep pages from being hit.
	ordinarySize = 256 << 10
	mediumSize   = 1 << 20
	// minReaderLimit lets a tiny cache serve several clients at once.
	minReaderLimit = 4 << 20
)

// Account counts the memory that a cache uses besides its stored entries, such as
// bodies in flight and evicted bodies that clients are still reading. The memory
// tier shrinks by that much. An Account takes no lock, and a nil one has no limit.
type Account struct {
	readerLimit atomic.Int64
	held        atomic.Int64
	outside     atomic.Int64
	onChange    func()
}

// NewAccount returns an account that calls onChange whenever Outside changes.
// That function must not block.
func NewAccount(maxSize int64, onChange func()) *Account {
	a := &Account{onChange: onChange}
	a.Resize(maxSize)
	return a
}

// Resize lets readers hold half of a cache of this size.
func (a *Account) Resize(maxSize int64) { a.readerLimit.Store(max(maxSize/2, minReaderLimit)) }

// Held is the bytes that readers hold, whether or not they are still stored.
func (a *Account) Held() int64 { return a.held.Load() }

// Outside is the bytes in use that the memory tier does not store.
func (a *Account) Outside() int64 { return a.outside.Load() }

// Add counts n more bytes outside the memory tier, or fewer if n is negative.
// The caller must have a bound of its own.
func (a *Account) Add(n int64) {
	if a != nil && n != 0 {
		a.outside.Add(n)
		a.onChange()
	}
}

// Borrow counts n bytes that one reader needs, such as a decoder, if there is
// room for them. Return must follow.
func (a *Account) Borrow(n int64) bool {
	if a == nil || n <= freeSize {
		return true
	}
	if !a.reserve(n) {
		return false
	}
	a.Add(n)
	return true
}

// Return undoes Borrow.
func (a *Account) Return(n int64) {
	if a != nil && n > freeSize {
		a.held.Add(-n)
		a.Add(-n)
	}
}

// CanHold reports whether a reader could hold a new body of n bytes now.
func (a *Account) CanHold(n int64) bool { return a == nil || n <= freeSize || a.fits(a.Held(), n) }

// fits reports whether n bytes may be added to those held. A body on its own always may.
func (a *Account) fits(held, n int64) bool {
	limit := a.readerLimit.Load()
	if n <= ordinarySize {
		limit += limit / 4
	} else if n <= mediumSize {
		limit += limit / 16
	}
	return held == 0 || held+n <= limit
}

// reserve adds n to the held bytes if they fit.
func (a *Account) reserve(n int64) bool {
	before := a.held.Add(n) - n
	if !a.fits(before, n) {
		a.held.Add(-n)
		return false
	}
	return true
}

// usage says who refers to an entry's bodies. It is packed into one word so that
// it can change without a lock.
type usage uint64

const (
	oneSlot   usage = 1       // 8 bits count the memory tier's slots that have the entry
	oneReader usage = 1 << 8  // 24 bits count the readers
	oneKB     usage = 1 << 32 // 32 bits hold the size that is counted for those readers
)

func (u usage) readers() usage { return u % oneKB / oneReader }
func (u usage) held() int64    { return int64(u/oneKB) << 10 }

func (u usage) outside() int64 {
	if u%oneReader > 0 {
		return 0
	}
	return u.held()
}

// Hold is one reader's claim on an entry's bodies. The zero Hold claims nothing.
type Hold struct {
	account *Account
	entry   *Entry
}

// Hold counts an entry's bodies until the hold is released, even if the entry is
// evicted meanwhile. All readers of an entry count as one. It reports false if
// there is no room.
func (a *Account) Hold(e *Entry) (Hold, bool) {
	size := e.bodyBytes()
	if a == nil || size <= freeSize {
		return Hold{}, true
	}
	for {
		old := usage(e.usage.Load())
		// The entry may have gained a coding since its first reader came.
		more := usage(max(0, size-old.held()+1023) >> 10)
		next := old + oneReader + more*oneKB
		extra := next.held() - old.held()
		if extra > 0 && !a.reserve(extra) {
			return Hold{}, false
		}
		if e.usage.CompareAndSwap(uint64(old), uint64(next)) {
			a.Add(next.outside() - old.outside())
			return Hold{a, e}, true
		}
		a.held.Add(-extra)
	}
}

// Release ends the hold. Later calls do nothing.
func (h *Hold) Release() {
	for h.entry != nil {
		old := usage(h.entry.usage.Load())
		next := old - oneReader
		if next.readers() == 0 {
			next %= oneKB
		}
		if !h.entry.usage.CompareAndSwap(uint64(old), uint64(next)) {
			continue
		}
		if next.readers() == 0 {
			h.account.held.Add(-old.held())
			h.account.Add(-old.outside())
		}
		*h = Hold{}
	}
}

// Stored tells the account that a slot of the memory tier has taken an entry.
func (a *Account) Stored(e *Entry) {
	next := usage(e.usage.Add(uint64(oneSlot)))
	a.Add(next.outside() - (next - oneSlot).outside())
}

// Removed undoes Stored.
func (a *Account) Removed(e *Entry) {
	next := usage(e.usage.Add(^uint64(oneSlot - 1)))
	a.Add(next.outside() - (next + oneSlot).outside())
}
