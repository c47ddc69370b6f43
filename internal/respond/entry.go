package respond

import (
	"context"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

// hotAfter is the number of hits after which an entry is worth more memory.
const hotAfter = 256

// OpenEntry opens a response with an entry's body. It fails with store.ErrNoRoom if
// slow clients hold too much memory already. Any other error means that the body
// cannot be read, and the entry has then been dropped from memory.
//
// After an error, the caller must let go of the entry before it does anything slow,
// since nothing counts the entry's body.
func (rs *Responder) OpenEntry(rp *Response, e *store.Entry) error {
	rs.begin(rp, &e.Meta)
	rp.entry, rp.hot = e, e.Hits.Load() > hotAfter
	if _, held := e.Bytes(rp.coding); !held {
		rp.avoidRecoding()
	}
	rp.applyPreconditions()
	body, inMemory := e.Bytes(rp.coding)
	rp.length = int64(len(body))
	if !inMemory {
		rp.length = lengthIn(e, rp.coding)
	}
	if !rp.hasBody() {
		return nil
	}
	rp.bytes = body
	err := rp.openBody(inMemory)
	if err != nil {
		rp.Close()
		rp.opened = opened{} // so that the entry can be collected
		if err != store.ErrNoRoom && rp.R.Context().Err() == nil {
			rs.discard(e)
		}
	}
	return err
}

// lengthIn is the length of an entry's body in a coding, or -1 if only making that
// body would tell.
func lengthIn(e *store.Entry, c coding.Coding) int64 {
	if body := e.Body(c); body != nil {
		return body.Size()
	} else if c == coding.Identity {
		return e.Length
	}
	return -1
}

// recodesInline reports whether a client may be made to wait while an entry's body
// is recoded.
func recodesInline(e *store.Entry) bool { return e.InMemory() && e.Length <= coding.LargeBody }

// avoidRecoding switches the response to a coding that the entry has, where making
// the client's favourite would cost too much time or memory.
func (rp *Response) avoidRecoding() {
	e := rp.entry
	if rp.coding == coding.Identity || e.Body(rp.coding) != nil {
		return
	}
	held, _ := e.Source()
	switch {
	case !recodesInline(e):
		rp.coding = coding.Identity // any body can be decoded as it is sent
	case rp.Owner && held != e.Coding:
		// The body has just been compressed for this client, perhaps in a busier moment.
	case coding.Busy():
		rp.coding = rp.affordable()
	case rp.hot || !rp.responder.Memory.Full():
		// In a full cache, another compressed body would push out a page to save a few
		// bytes in a hundred. That pays only for a hot page.
		return
	}
	for c := coding.Gzip; c < coding.Count; c++ {
		if e.Body(c) != nil && rp.accepts(c) {
			rp.coding = c
		}
	}
}

// openBody gets hold of the body that the response needs, or of its range.
func (rp *Response) openBody(inMemory bool) error {
	e, rs := rp.entry, rp.responder
	if !inMemory && recodesInline(e) {
		if err := rp.recode(); err != nil {
			return err
		}
		inMemory = rp.bytes != nil
	}
	var room bool
	rp.hold, room = rs.Memory.Account().Hold(e)
	if !room {
		return store.ErrNoRoom
	}
	if e.Length > coding.LargeBody {
		rp.recodeForLater()
	}
	if rp.Conditional {
		rp.applyRanges(inMemory)
	}
	if inMemory {
		return nil
	}
	return rp.openStored()
}

// recode makes a small body in the response's coding. It leaves rp.bytes nil if the
// body is better decoded as it is sent.
func (rp *Response) recode() error {
	e, memory := rp.entry, rp.responder.Memory
	// A full cache keeps a coding only from its second request, so that one crawler
	// does not double the size of every page.
	keep := e.AskedBefore(rp.coding) || !memory.Full()
	if !keep && rp.coding == coding.Identity {
		return nil
	}
	body, err := e.Recode(rp.R.Context(), rp.coding, keep)
	if err != nil {
		return err
	}
	rp.bytes, rp.length = body, int64(len(body))
	if keep {
		memory.Reweigh(e)
		return nil
	}
	return rp.borrow(rp.length)
}

func (rp *Response) borrow(n int64) error {
	room := rp.responder.Memory.Account().Borrow(n)
	if !room {
		return store.ErrNoRoom
	}
	rp.borrowed = n
	return nil
}

// recodingLarge is set while a large body is being recoded. One at a time is enough
// for the whole process, since no client waits for it.
var recodingLarge atomic.Bool

// recodeForLater makes a large body in the client's favourite coding in the
// background, if the entry lacks that and this is not the first client to want it.
func (rp *Response) recodeForLater() {
	e, memory := rp.entry, rp.responder.Memory
	wanted := rp.responder.favourite(rp, rp.meta)
	if _, held := e.Bytes(wanted); held || !e.InMemory() {
		return
	}
	// Evicting other pages is worth it only for a body that is hit often.
	repeated := e.AskedBefore(wanted)
	if !repeated || !rp.hot && !memory.HasRoom(e.Length) || !memory.Affords(int64(e.Weight())+e.Length) {
		return
	}
	busy := recodingLarge.Swap(true)
	if busy {
		return
	}
	go func() {
		defer recodingLarge.Store(false)
		working := e.Length // an estimate of the source, and of the result while it grows
		memory.Account().Add(working)
		_, err := e.Recode(context.Background(), wanted, true)
		memory.Account().Add(-working)
		if err == nil {
			memory.Reweigh(e)
		}
	}()
}

// discard drops an entry whose body cannot be read.
func (rs *Responder) discard(e *store.Entry) {
	_ = rs.Memory.Delete(context.Background(), e) // it never fails
}
