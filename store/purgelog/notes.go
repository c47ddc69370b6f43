package purgelog

import (
	"slices"

	"github.com/breakwater-cache/breakwater/store"
)

// Notes are what a node's log remembers about its fleet. They travel among a
// record's purges, so that the journal keeps both or neither. Each has the form of
// a purge in a realm that no site is in.
const (
	noteDoubt  store.Realm = "doubt"
	noteCursor store.Realm = "cursor"
	// noteUsersCursor is a place in the fleet's log of users' purges.
	noteUsersCursor store.Realm = "users cursor"
)

// Notes is the latest note of each kind. A journal that drops old records keeps
// their Notes, and gives them to Recall.
type Notes struct {
	Doubt       Record // without its purges
	Cursor      string
	UsersCursor string
}

// Take keeps a record's notes, and returns its purges without them.
func (n *Notes) Take(record Record) []store.Purge {
	purges := make([]store.Purge, 0, len(record.Purges))
	for _, p := range record.Purges {
		switch p.Realm {
		case noteDoubt:
			n.Doubt = Record{Seq: record.Seq, Time: record.Time}
		case noteCursor:
			n.Cursor = p.Value
		case noteUsersCursor:
			n.UsersCursor = p.Value
		default:
			purges = append(purges, p)
		}
	}
	return purges
}

// Recall replaces the log's notes.
func (l *Log) Recall(notes Notes) { l.notes.Store(&notes) }

// Doubt returns the record of a node that may have missed a purge. It expires
// every entry, and makes Doubts true of them.
func Doubt() []store.Purge {
	return []store.Purge{{Match: store.MatchAll, Soft: true}, {Match: store.MatchTag, Realm: noteDoubt, Soft: true}}
}

// WithCursor adds to a record how far the node has now read the fleet's log.
func WithCursor(purges []store.Purge, cursor string) []store.Purge {
	return withNote(purges, noteCursor, cursor)
}

// WithUsersCursor is WithCursor for the fleet's log of users' purges.
func WithUsersCursor(purges []store.Purge, cursor string) []store.Purge {
	return withNote(purges, noteUsersCursor, cursor)
}

func withNote(purges []store.Purge, note store.Realm, value string) []store.Purge {
	return append(slices.Clip(purges), store.Purge{Match: store.MatchTag, Realm: note, Value: value, Soft: true})
}

// DoubtsSince reports whether a purge numbered after number may be missing from the log.
func (l *Log) DoubtsSince(number uint64) bool {
	return number < l.notes.Load().Doubt.Seq
}

// Doubts reports whether a purge of an entry may be missing from the log. A tier may
// move an entry's position on and remember only that it was expired, or nothing if it
// was stale already, so its age counts too.
func (l *Log) Doubts(e *store.Entry) bool {
	doubt := &l.notes.Load().Doubt
	return e.Position.Local < doubt.Seq || e.Began.Before(doubt.Time) && (e.SoftPurged() || e.Remaining(doubt.Time) <= 0)
}

// Cursor is the latest cursor given to WithCursor, or "".
func (l *Log) Cursor() string { return l.notes.Load().Cursor }

// UsersCursor is the latest cursor given to WithUsersCursor, or "".
func (l *Log) UsersCursor() string { return l.notes.Load().UsersCursor }

// Floor is the number up to which the log has forgotten its purges.
func (l *Log) Floor() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.generations[0].after
}
