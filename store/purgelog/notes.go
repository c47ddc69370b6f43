package purgelog

import (
	"slices"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/store"
)

// Notes are what a node's log remembers about its fleet. They travel among a
// record's purges, so that the journal keeps both or neither. Each has the form of
// a purge in a realm that no site is in.
const (
	noteDoubt  store.Realm = "doubt"
	noteCursor store.Realm = "cursor"
)

type notes struct {
	doubted atomic.Uint64 // the number of the latest doubt
	cursor  atomic.Pointer[string]
}

// Doubt returns the record of a node that may have missed a purge. It expires
// every entry, and makes Doubts true of them.
func Doubt() []store.Purge {
	return []store.Purge{{Match: store.MatchAll, Soft: true}, {Match: store.MatchTag, Realm: noteDoubt, Soft: true}}
}

// WithCursor adds to a record how far the node has now read the fleet's log.
func WithCursor(purges []store.Purge, cursor string) []store.Purge {
	return append(slices.Clip(purges), store.Purge{Match: store.MatchTag, Realm: noteCursor, Value: cursor, Soft: true})
}

// Doubts reports whether a purge numbered after number may be missing from the log.
func (l *Log) Doubts(number uint64) bool { return number < l.notes.doubted.Load() }

// Cursor is the latest cursor given to WithCursor, or "".
func (l *Log) Cursor() string {
	if cursor := l.notes.cursor.Load(); cursor != nil {
		return *cursor
	}
	return ""
}

// Floor is the number up to which the log has forgotten its purges.
func (l *Log) Floor() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.generations[0].after
}

// take keeps a record's notes, and returns its purges without them.
func (n *notes) take(record Record) []store.Purge {
	purges := make([]store.Purge, 0, len(record.Purges))
	for _, p := range record.Purges {
		switch p.Realm {
		case noteDoubt:
			n.doubted.Store(record.Seq)
		case noteCursor:
			n.cursor.Store(&p.Value)
		default:
			purges = append(purges, p)
		}
	}
	return purges
}
