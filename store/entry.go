package store

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
)

// Kind is what an entry stands for.
type Kind uint8

// The kinds. Their numbers are part of the stored format.
const (
	Page     Kind = iota
	Negative      // a response with a status of 400 or more
	Marker        // no response: a note that this key's responses are not shared
)

// Meta is all of an entry but its body. It never changes once it is shared.
type Meta struct {
	// What a hit reads comes first, to share cache lines.
	Received     time.Time
	Freshness    rules.Freshness
	Header       Header
	Status       int
	Kind         Kind
	Coding       coding.Coding // the one that the origin sent
	Compressible bool
	HandlerError bool           // Caddy returned the status as an error, without a body
	Reason       outcome.Reason // a marker's
	Lead         time.Duration  // how long before expiry a hit starts a refresh
	Variant      Variant

	Key          Key
	Vary         string
	VariantLabel string // the variant for people to read, without credentials
	Tags         string // separated by spaces
	Sequel       string // what later handlers left for the log and for error routes
	Length       int64  // of the decoded body
	Began        time.Time
	Position     Position
	Keep         time.Duration // how long past expiry it can be of use
	Inactive     time.Duration // how long past expiry it stays unread
	ID           uint64
}

// Entry is a stored response: its Meta, its body in each coding that has been
// asked for, and a little state that is safe to change concurrently.
//
// A small entry is two objects: this, and its bytes. The collector visits each
// in every cycle, and each is a cache miss for a hit on a cold page.
type Entry struct {
	checked atomic.Uint64 // the local purge log's head when last compared with it
	cut     atomic.Int64  // lifetime lost to a soft purge
	Hits    atomic.Uint64
	body    []byte
	held    coding.Coding // the body's
	Meta

	recoded   atomic.Pointer[recodings]
	staleRead atomic.Int64 // how long after expiry it was last read
	failure   atomic.Pointer[Failure]
}

// recodings are the bodies that an entry has gained.
type recodings struct {
	bodies [coding.Count]atomic.Pointer[[]byte]
	mu     sync.Mutex
	asked  [coding.Count]bool
}

// Failure is the last failed attempt to refresh an entry.
type Failure struct {
	Condition rules.Condition // 0 if there was no room for the response
	At        time.Time
}

// NewEntry makes an entry whose body is held in the given coding: the origin's
// own or, if that is Identity, any.
func NewEntry(meta Meta, held coding.Coding, body []byte) *Entry {
	e := &Entry{Meta: meta, held: held, body: body}
	if e.ID == 0 {
		e.ID = rand.Uint64()
	}
	e.checked.Store(meta.Position.Local)
	e.pack()
	return e
}

func (m *Meta) texts() [8]*string {
	return [...]*string{&m.Key.ID, (*string)(&m.Header), &m.Vary, &m.Key.Host, &m.Key.URI, &m.VariantLabel, &m.Tags, &m.Sequel}
}

// maxPacked is the size up to which a body is worth copying to lie by its text.
const maxPacked = 4 << 10

// pack moves the texts and a small body into one allocation. That also lets go
// of whatever they were part of, such as a request line.
func (e *Entry) pack() {
	packed := make([]byte, 0, e.packedSize())
	for _, text := range e.texts() {
		if start := len(packed); *text != "" {
			packed = append(packed, *text...)
			*text = unsafe.String(&packed[start], len(*text)) // these bytes never change again
		}
	}
	if len(e.body) <= maxPacked {
		e.body = append(packed, e.body...)[len(packed):]
	}
}

func (e *Entry) packedSize() (size int) {
	for _, text := range e.texts() {
		size += len(*text)
	}
	if len(e.body) <= maxPacked {
		size += len(e.body)
	}
	return size
}

// Renewed makes an entry with new metadata and e's bodies.
func (e *Entry) Renewed(meta Meta) *Entry {
	meta.Coding, meta.Length = e.Coding, e.Length
	renewed := NewEntry(meta, e.held, e.body)
	if old := e.recoded.Load(); old != nil {
		for c := range old.bodies {
			renewed.recodings().bodies[c].Store(old.bodies[c].Load())
		}
	}
	return renewed
}

// Remaining is how long the entry stays fresh. It is negative once stale.
func (e *Entry) Remaining(now time.Time) time.Duration {
	return e.Freshness.Remaining - time.Duration(e.cut.Load()) - now.Sub(e.Received)
}

// Age is the entry's age as the Age header gives it.
func (m *Meta) Age(now time.Time) time.Duration { return m.Freshness.Age + now.Sub(m.Received) }

// Expire ends the entry's freshness at the given time, if it lasted longer.
func (e *Entry) Expire(at time.Time) {
	cut := e.Freshness.Remaining - max(0, at.Sub(e.Received))
	if int64(cut) > e.cut.Load() {
		e.cut.Store(int64(cut))
	}
}

// SoftPurged reports whether Expire cut the entry's life short.
func (e *Entry) SoftPurged() bool { return e.cut.Load() > 0 }

// Retention is how much longer the entry is worth keeping.
func (e *Entry) Retention(now time.Time) time.Duration {
	return max(e.Freshness.Remaining, 0) - now.Sub(e.Received) + min(e.Keep, time.Duration(e.staleRead.Load())+e.Inactive)
}

// MarkRead restarts the Inactive period of an expired entry. It reports
// whether that moved the end of its retention by much.
func (e *Entry) MarkRead(now time.Time) bool {
	sinceExpiry := now.Sub(e.Received) - max(e.Freshness.Remaining, 0)
	if sinceExpiry-time.Duration(e.staleRead.Load()) < e.Inactive/64 {
		return false
	}
	e.staleRead.Store(int64(sinceExpiry))
	return true
}

// Failure returns the last failed refresh, or nil.
func (e *Entry) Failure() *Failure { return e.failure.Load() }

// NoteFailure records a failed refresh.
func (e *Entry) NoteFailure(c rules.Condition) { e.failure.Store(&Failure{c, time.Now()}) }

// Body returns the body in a coding, if the entry holds it.
func (e *Entry) Body(c coding.Coding) ([]byte, bool) {
	if c == e.held {
		return e.body, true
	}
	if r := e.recoded.Load(); r != nil {
		if body := r.bodies[c].Load(); body != nil {
			return *body, true
		}
	}
	return nil, false
}

// Held returns the body in a coding from which all others can be made: the
// origin's if it compressed, else a compressed one if there is any.
func (e *Entry) Held() (coding.Coding, []byte) {
	for c := coding.Count - 1; e.Coding == coding.Identity && c > e.held; c-- {
		if body, ok := e.Body(c); ok {
			return c, body
		}
	}
	return e.held, e.body
}

func (e *Entry) recodings() *recodings {
	if e.recoded.Load() == nil {
		e.recoded.CompareAndSwap(nil, new(recodings))
	}
	return e.recoded.Load()
}

// Recode returns the body in a coding, and holds it from then on. However many
// ask at once, it is made once. If thrifty, it is held only from the second
// request: one crawler should not double the size of every page.
func (e *Entry) Recode(c coding.Coding, thrifty bool) ([]byte, error) {
	r := e.recodings()
	r.mu.Lock()
	defer r.mu.Unlock()
	if body, ok := e.Body(c); ok {
		return body, nil
	}
	plain, ok := e.Body(coding.Identity)
	if !ok {
		held, coded := e.Held()
		var err error
		if plain, err = coding.Decode(held, coded, e.Length); err != nil {
			return nil, err
		}
	}
	body := coding.Encode(c, plain)
	if !thrifty || r.asked[c] {
		r.bodies[c].Store(&body)
	}
	r.asked[c] = true
	return body, nil
}
