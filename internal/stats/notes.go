package stats

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// Notes remembers why URLs were last not stored. It keeps no text and has a
// fixed size: a URL's note lasts until another URL takes its place.
type Notes struct {
	slots [1 << 14]atomic.Uint64 // a hash, with the reason in its low byte
}

var noteSeed = maphash.MakeSeed()

func (n *Notes) slot(host, uri string) (*atomic.Uint64, uint64) {
	hash := maphash.Comparable(noteSeed, [2]string{host, uri})
	return &n.slots[hash%uint64(len(n.slots))], hash &^ 0xff
}

// Set notes a reason for a URL. None says that it was stored.
func (n *Notes) Set(host, uri string, reason outcome.Reason) {
	slot, hash := n.slot(host, uri)
	slot.Store(hash | uint64(reason))
}

// Get returns a URL's note, and whether it has one.
func (n *Notes) Get(host, uri string) (outcome.Reason, bool) {
	slot, hash := n.slot(host, uri)
	if note := slot.Load(); note&^0xff == hash {
		return outcome.Reason(note & 0xff), true
	}
	return outcome.None, false
}

// Clear forgets every note.
func (n *Notes) Clear() {
	for i := range n.slots {
		n.slots[i].Store(0)
	}
}
