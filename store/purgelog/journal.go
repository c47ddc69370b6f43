package purgelog

import (
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// Record is one numbered step of a log. It means the same in any process.
type Record struct {
	Seq uint64 `json:"seq"`
	// Skipped is how many of the numbers just before Seq have no record in the journal.
	Skipped uint64        `json:"skipped,omitempty"`
	Time    time.Time     `json:"time"`
	Purges  []store.Purge `json:"purges,omitempty"`
}

// Journal keeps a log's records across restarts. Calls do not overlap.
type Journal interface {
	// Append returns once the record would survive a crash.
	Append(Record) error
	// Skip takes a record that is only of users. Those are too many to keep, so the
	// journal's tier must drop its users' entries after a crash that loses one. If it
	// is not yet prepared for that, it asks for an Append, without the purges.
	Skip(Record) (mustAppend bool)
	// Replay visits the records, oldest first.
	Replay(visit func(Record)) error
	// Trim may drop the records numbered up to and including seq.
	Trim(seq uint64) error
}

// Restore returns the log that a journal holds, and keeps the journal up to date
// from then on. Where records are missing, every older entry counts as purged.
func Restore(journal Journal) (*Log, error) {
	var l *Log
	err := journal.Replay(func(record Record) {
		if l == nil || record.Seq != l.Head()+record.Skipped+1 {
			l = New(record.Seq - record.Skipped - 1)
		}
		l.apply(record)
	})
	if err != nil {
		return nil, err
	}
	if l != nil {
		l.journal = journal
		return l, nil
	}
	// An empty journal may be one that was lost. Numbering from the clock puts
	// the new log past every number that a surviving entry can have.
	l = New(uint64(time.Now().UnixNano()))
	l.journal = journal
	return l, l.Append(nil)
}
