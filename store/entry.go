package store

import (
	"math/rand/v2"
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
	Page       Kind = iota
	Negative        // a response with a status of 400 or more
	HitForMiss      // no response, only a note that this key's responses cannot be shared
)

// Meta is all of an entry but its body. It never changes once it is shared.
type Meta struct {
	// The fields that a hit reads come first, so that they share cache lines.
	Received     time.Time
	Freshness    rules.Freshness
	Header       Header
	Status       int
	Kind         Kind
	Coding       coding.Coding // the one that the origin sent
	Compressible bool
	HandlerError bool           // Caddy returned the status as an error, without a body
	Asset        bool           // the response is a static asset, not a page
	Sliced       bool           // the body is in slices, so this entry has none; Length is the whole body's
	Slice        bool           // the entry is one slice of a body, and no response by itself
	DiskOnly     bool           // part of a body that is too large for memory and Redis to keep
	Reason       outcome.Reason // why a HitForMiss entry's responses cannot be shared
	RefreshAhead time.Duration  // how long before expiry a hit starts a refresh
	Variant      Variant

	Key             Key
	Vary            string
	VariantLabel    string // the variant for people to read, without credentials
	Tags            string // separated by spaces
	SurrogateHeader Header // the fields that only a CDN in front may see; see IsSurrogateField
	Replay          string // the variables that later handlers set for the log and for error routes
	Length          int64  // of the decoded body
	Began           time.Time
	Position        Position
	Keep            time.Duration // how long past expiry it can be of use
	Inactive        time.Duration // how long past expiry it is kept without being read
	ID              uint64
}

// Entry is a stored response: its Meta, its body in each coding that has been
// asked for, and a little state that is safe to change concurrently.
//
// A small entry is only two objects, this struct and its bytes. More would cost
// the collector time in every cycle, and a hit on a cold page more cache misses.
type Entry struct {
	purgeChecked       atomic.Uint64 // the local purge log's head when last compared with it
	softPurgedLifetime atomic.Int64  // the lifetime that a soft purge took away
	Hits               HitCount
	body               []byte
	held               coding.Coding // the coding of body or external
	Meta

	derived   atomic.Pointer[derived]
	external  Body          // replaces body if the bytes are not in memory
	usage     atomic.Uint64 // a packed usage
	staleRead atomic.Int64  // how long after expiry it was last read
	failure   atomic.Pointer[Failure]

	EarlierHits atomic.Uint64 // the hits on the copies that it has replaced
}

// Failure is the last failed attempt to refresh an entry.
type Failure struct {
	Condition rules.Condition // 0 if there was no room for the response
	At        time.Time
}

// NewEntry makes an entry whose body is in the given coding. That must be the
// origin's own coding, unless the origin sent Identity.
func NewEntry(meta Meta, held coding.Coding, body []byte) *Entry {
	e := &Entry{Meta: meta, held: held, body: body}
	if e.ID == 0 {
		e.ID = rand.Uint64()
	}
	e.purgeChecked.Store(meta.Position.Local)
	e.pack()
	return e
}

// NewEntryWithBody is NewEntry for a body that need not be in memory.
func NewEntryWithBody(meta Meta, held coding.Coding, body Body) *Entry {
	if data, ok := body.Bytes(); ok {
		return NewEntry(meta, held, data)
	}
	e := NewEntry(meta, held, nil)
	e.external = body
	return e
}

func (m *Meta) texts() [10]*string {
	return [...]*string{
		&m.Key.ID, (*string)(&m.Header), &m.Vary, &m.Key.Host, &m.Key.URI, &m.Key.User,
		&m.VariantLabel, &m.Tags, (*string)(&m.SurrogateHeader), &m.Replay,
	}
}

// maxPacked is the size of the largest body that is copied next to the entry's texts.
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
	renewed.external = e.external
	if old := e.derived.Load(); old != nil {
		for c := range old.bodies {
			if body := old.bodies[c].Load(); body != nil {
				renewed.derive().bodies[c].Store(body)
			}
		}
	}
	return renewed
}

// Loaded returns a copy of an entry whose body is outside memory, with the bytes of
// that body.
func (e *Entry) Loaded(body []byte) *Entry {
	loaded := NewEntry(e.Meta, e.held, body)
	// The number comes first, so that a soft purge in between is met again.
	loaded.purgeChecked.Store(e.purgeChecked.Load())
	loaded.softPurgedLifetime.Store(e.softPurgedLifetime.Load())
	loaded.Hits.Store(e.Hits.Load())
	loaded.EarlierHits.Store(e.EarlierHits.Load())
	loaded.staleRead.Store(e.staleRead.Load())
	loaded.failure.Store(e.failure.Load())
	return loaded
}

// Remaining is how long the entry stays fresh. It is negative once stale.
func (e *Entry) Remaining(now time.Time) time.Duration {
	return e.Freshness.Remaining - time.Duration(e.softPurgedLifetime.Load()) - now.Sub(e.Received)
}

// Age is the entry's age as the Age header gives it.
func (m *Meta) Age(now time.Time) time.Duration { return m.Freshness.Age + now.Sub(m.Received) }

// Expire ends the entry's freshness at the given time, if it lasted longer.
func (e *Entry) Expire(at time.Time) {
	lost := e.Freshness.Remaining - max(0, at.Sub(e.Received))
	if int64(lost) > e.softPurgedLifetime.Load() {
		e.softPurgedLifetime.Store(int64(lost))
	}
}

// SoftPurged reports whether Expire has shortened the entry's life.
func (e *Entry) SoftPurged() bool { return e.softPurgedLifetime.Load() > 0 }

// PurgeChecked is the number of the latest local purge that the entry is known
// to have escaped.
func (e *Entry) PurgeChecked() uint64 { return e.purgeChecked.Load() }

// SetPurgeChecked records that the entry has escaped all purges up to seq.
func (e *Entry) SetPurgeChecked(seq uint64) { e.purgeChecked.Store(seq) }

// Retention is how much longer the entry is worth keeping.
func (e *Entry) Retention(now time.Time) time.Duration {
	return max(e.Freshness.Remaining, 0) - now.Sub(e.Received) + min(e.Keep, time.Duration(e.staleRead.Load())+e.Inactive)
}

// MarkRead restarts the Inactive period of an expired entry. It does nothing,
// and returns false, if that would hardly change the entry's retention.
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
