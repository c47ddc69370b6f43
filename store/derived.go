package store

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// PreparedSlots is how many prepared headers an entry can keep.
const PreparedSlots = 2 * int(coding.Count)

// derived is what serving an entry has added to it. Most entries have none.
type derived struct {
	bodies   [coding.Count]atomic.Pointer[[]byte]
	asked    [coding.Count]atomic.Bool
	recoding sync.Mutex
	prepared atomic.Pointer[[PreparedSlots]atomic.Value]
}

func (e *Entry) derive() *derived {
	if e.derived.Load() == nil {
		e.derived.CompareAndSwap(nil, new(derived))
	}
	return e.derived.Load()
}

// Bytes returns the body in a coding, if the entry has that in memory.
func (e *Entry) Bytes(c coding.Coding) ([]byte, bool) {
	if c == e.held && e.external == nil {
		return e.body, true
	}
	if d := e.derived.Load(); d != nil {
		if body := d.bodies[c].Load(); body != nil {
			return *body, true
		}
	}
	return nil, false
}

// Body returns the body in a coding, or nil if the entry does not have that.
func (e *Entry) Body(c coding.Coding) Body {
	if data, ok := e.Bytes(c); ok {
		return MemoryBody(data)
	}
	if c == e.held {
		return e.external
	}
	return nil
}

// InMemory reports whether the body that the entry was made with is in memory.
func (e *Entry) InMemory() bool { return e.external == nil }

// Shares reports whether data is the very memory that the entry was made with.
func (e *Entry) Shares(data []byte) bool {
	return len(data) > 0 && len(data) == len(e.body) && &data[0] == &e.body[0]
}

// Source returns the body that the entry was made with, and its coding.
func (e *Entry) Source() (coding.Coding, Body) { return e.held, e.Body(e.held) }

// Compact returns the body that is best for another tier to keep. That is the
// origin's if the origin compressed it, and otherwise any compressed one.
func (e *Entry) Compact() (coding.Coding, Body) {
	for c := coding.Count - 1; e.Coding == coding.Identity && c > e.held; c-- {
		if body := e.Body(c); body != nil {
			return c, body
		}
	}
	return e.Source()
}

// AskedBefore notes that a client wants a coding that the entry lacks, and
// reports whether another client has wanted it too.
func (e *Entry) AskedBefore(c coding.Coding) bool { return e.derive().asked[c].Swap(true) }

// Recode returns the body in a coding. With keep set, the entry has it from then
// on, so it is made only once however many callers ask at the same time.
func (e *Entry) Recode(ctx context.Context, c coding.Coding, keep bool) ([]byte, error) {
	d := e.derive()
	d.recoding.Lock()
	defer d.recoding.Unlock()
	if body, ok := e.Bytes(c); ok {
		return body, nil
	}
	from, source := e.Source()
	if plain := e.Body(coding.Identity); plain != nil {
		from, source = coding.Identity, plain
	}
	data, err := ReadAll(ctx, source)
	if err != nil {
		return nil, err
	}
	body, err := coding.Convert(from, c, data, e.Length)
	if err == nil && keep {
		d.bodies[c].Store(&body)
	}
	return body, err
}

// Prepared returns the header that SetPrepared left in a slot, or nil.
func (e *Entry) Prepared(slot int) any {
	if d := e.derived.Load(); d != nil {
		if slots := d.prepared.Load(); slots != nil {
			return slots[slot].Load()
		}
	}
	return nil
}

// SetPrepared keeps a response header that is ready for the next hit. It reports
// whether the slot was empty, in which case the entry's Weight has grown.
func (e *Entry) SetPrepared(slot int, header any) (grew bool) {
	d := e.derive()
	if d.prepared.Load() == nil {
		d.prepared.CompareAndSwap(nil, new([PreparedSlots]atomic.Value))
	}
	return d.prepared.Load()[slot].Swap(header) == nil
}
