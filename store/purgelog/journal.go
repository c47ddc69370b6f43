package purgelog

import (
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// Record is one numbered step of a log. It means the same in any process.
type Record struct {
	Seq    uint64        `json:"seq"`
	Time   time.Time     `json:"time"`
	Purges []store.Purge `json:"purges,omitempty"`
}

// Journal keeps a log's records across restarts. Calls do not overlap.
type Journal interface {
	// Append returns once the record would survive a crash.
	Append(Record) error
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
		if l == nil || record.Seq != l.Head()+1 {
			l = New(record.Seq - 1)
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
