package store

import (
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// Tiny is an entry with a tiny body, in about half the memory: most of such an entry
// is its struct. A Tiny keeps only the state that a fresh hit changes, so whatever
// else happens to the entry must happen to an Entry that takes its place.
type Tiny struct {
	data               string // the entry's fields, in the order of walk
	site               *Site
	purgeChecked       atomic.Uint64
	softPurgedLifetime atomic.Int64
	hits               atomic.Uint64
}

// HitCount counts an entry's hits, also for the Tiny that the entry is a copy of.
type HitCount struct {
	atomic.Uint64
	tiny *Tiny
}

// Add counts n hits, and returns the entry's new count.
func (c *HitCount) Add(n uint64) uint64 {
	if c.tiny != nil {
		c.tiny.hits.Add(n)
	}
	return c.Uint64.Add(n)
}

// Detach makes the count the entry's own. It must come before the entry is shared.
func (c *HitCount) Detach() { c.tiny = nil }

// Shrink returns the entry as a Tiny, or nil if it is unfit for that.
func (e *Entry) Shrink() *Tiny {
	if e.Length >= coding.MinLength || e.held != coding.Identity || e.Slice || e.Sliced || e.external != nil ||
		e.derived.Load() != nil || e.failure.Load() != nil || e.staleRead.Load() != 0 || e.Began.IsZero() {
		return nil
	}
	room := rooms.Get().(*[2 << 10]byte)
	defer rooms.Put(room)
	if e.packedSize() > len(room)-maxNumbersSize {
		return nil
	}
	w := fieldWalker{data: room[:]}
	w.walk(e)
	t := &Tiny{data: string(room[:w.at]), site: e.Key.Site}
	t.Learn(e)
	t.hits.Store(e.Hits.Load())
	return t
}

// Entry returns a new entry that shares the bytes of t.
func (t *Tiny) Entry() *Entry {
	e := new(Entry) // on the caller's stack, if it does not keep it
	t.fill(e)
	return e
}

func (t *Tiny) fill(e *Entry) {
	w := fieldWalker{data: bytesOf(t.data), reading: true}
	w.walk(e)
	e.Key.Site = t.site
	// The number comes first, so that a soft purge in between is met again.
	e.purgeChecked.Store(t.purgeChecked.Load())
	e.softPurgedLifetime.Store(t.softPurgedLifetime.Load())
	e.Hits.Store(t.hits.Load())
	e.Hits.tiny = t
}

// Learn keeps what a comparison with the purge log has noted on one of t's entries.
func (t *Tiny) Learn(e *Entry) {
	checked, lost := e.purgeChecked.Load(), e.softPurgedLifetime.Load()
	for old := t.softPurgedLifetime.Load(); lost > old; old = t.softPurgedLifetime.Load() {
		t.softPurgedLifetime.CompareAndSwap(old, lost)
	}
	if checked != t.purgeChecked.Load() {
		t.purgeChecked.Store(checked)
	}
}

// Weight is the bytes of memory that t holds.
func (t *Tiny) Weight() int { return allocated(int(unsafe.Sizeof(*t))) + allocated(len(t.data)) }

var rooms = sync.Pool{New: func() any { return new([2 << 10]byte) }}

// maxNumbersSize is more than all that walk writes besides the texts and the body.
const maxNumbersSize = 512

// fieldWalker writes an entry's fields to data, or reads them from it. One list of
// fields serves both ways, so they cannot disagree.
type fieldWalker struct {
	data    []byte
	at      int
	reading bool
}

func (w *fieldWalker) walk(e *Entry) {
	f, p := &e.Freshness, &e.Position
	for _, n := range [...]*time.Duration{&f.Remaining, &f.Age, &f.WhileRevalidate, &f.IfError, &e.RefreshAhead, &e.Keep, &e.Inactive} {
		walkNumber(w, n)
	}
	for _, n := range [...]*uint64{&e.ID, &p.Local, &p.Epoch, &p.Seq, &p.UsersEpoch, &p.UsersSeq} {
		walkNumber(w, n)
	}
	walkNumber(w, &e.Status)
	walkNumber(w, &e.Length)
	walkNumber(w, &e.Kind)
	walkNumber(w, &e.Coding)
	walkNumber(w, &e.Reason)
	walkNumber(w, &f.Source)
	w.flags(&f.MustRevalidate, &f.SharedMaxAge, &e.Compressible, &e.HandlerError, &e.Asset, &e.DiskOnly, &e.Key.Credentialed)
	w.time(&e.Received)
	w.time(&e.Began)
	earlier := e.EarlierHits.Load()
	walkNumber(w, &earlier)
	for _, text := range e.texts() {
		if b := w.bytes(bytesOf(*text)); w.reading {
			*text = unsafe.String(unsafe.SliceData(b), len(b)) // these bytes never change
		}
	}
	variant := e.Variant[:]
	if e.Variant == (Variant{}) {
		variant = nil
	}
	variant, body := w.bytes(variant), w.bytes(e.body)
	if w.reading {
		e.EarlierHits.Store(earlier)
		copy(e.Variant[:], variant)
		e.body = body
	}
}

func walkNumber[N ~uint8 | ~int | ~int64 | ~uint64](w *fieldWalker, n *N) {
	if !w.reading {
		w.at += binary.PutUvarint(w.data[w.at:], uint64(*n))
		return
	}
	value, size := binary.Uvarint(w.data[w.at:])
	*n, w.at = N(value), w.at+size
}

func (w *fieldWalker) flags(flags ...*bool) {
	var bits byte
	for i, flag := range flags {
		bits |= bitIf(*flag, 1<<i)
	}
	walkNumber(w, &bits)
	for i, flag := range flags {
		if w.reading {
			*flag = bits&(1<<i) != 0
		}
	}
}

// processStart lets a time be kept as a number without losing the monotonic clock.
var processStart = time.Now()

func (w *fieldWalker) time(t *time.Time) {
	var since time.Duration
	if !w.reading {
		since = t.Sub(processStart)
	}
	walkNumber(w, &since)
	if w.reading {
		*t = processStart.Add(since)
	}
}

// bytes writes b, or reads what takes its place.
func (w *fieldWalker) bytes(b []byte) []byte {
	length := len(b)
	walkNumber(w, &length)
	place := w.data[w.at : w.at+length : w.at+length]
	if !w.reading {
		copy(place, b)
	}
	w.at += length
	return place
}

// bytesOf returns a text's own bytes, which must only be read.
func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }
