package disk

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// maxPending bounds the purges that wait for a failing disk. Past it, the tier
// starts empty when it recovers.
const maxPending = 1 << 14

// journal implements purgelog.Journal on the index.
//
// Whenever the node has acknowledged a purge that the index lacks,
// the journal deletes the file named intactName, without which the next process
// starts empty. Deleting a file works on a full disk.
type journal struct {
	store     *Store
	abandoned atomic.Bool

	mu          sync.Mutex
	restored    []purgelog.Record
	floor, head uint64
	notes       purgelog.Notes
	pending     []purgelog.Record
	pendingSize int
	late        bool          // an Append has returned before its record was committed
	overflowed  bool          // records were dropped, so the index must start again
	committed   chan struct{} // closed when the next commit has been tried
	durable     uint64        // the last record that is in the index
	unswept     unswept
	users       userPurges

	marking sync.Mutex
	intact  bool // the file may be there
	helping atomic.Bool
}

func (j *journal) restore(s *Store, saved state, records []purgelog.Record, intact bool) {
	// A crash may have come between numbering a purge and saving it. An entry can have
	// that number or a skipped one, so an empty record keeps them from other purges.
	head := saved.Head + purgelog.MaxSkipped + 1
	j.pending = []purgelog.Record{{Seq: head, Skipped: purgelog.MaxSkipped}}
	j.store, j.restored, j.intact = s, append(records, j.pending...), intact
	j.floor, j.head, j.durable = saved.Floor, head, saved.Head
	j.notes, j.committed = saved.Notes, make(chan struct{})
	for _, record := range records {
		j.unswept.add(record.Purges)
	}
}

func (j *journal) Replay(visit func(purgelog.Record)) error {
	for _, record := range j.restored {
		visit(record)
	}
	j.restored = nil
	return nil
}

func (j *journal) Trim(seq uint64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.floor = max(j.floor, seq)
	return nil
}

func (j *journal) Append(record purgelog.Record) error {
	s := j.store
	if s.health.closed.Load() {
		return nil // a newer config has the purge, or the tier has been abandoned
	}
	j.add(record)
	committed := j.awaitCommit(record.Seq)
	if committed {
		return nil
	}
	if err := j.unmarkWithin(s.system.patience); err != nil {
		return fmt.Errorf("%w: %w", store.ErrNotDurable, err)
	}
	return nil
}

func (j *journal) add(record purgelog.Record) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.head = record.Seq
	purges := j.notes.Take(record)
	j.unswept.add(purges)
	j.users.add(record.Seq, purges)
	j.pending, j.pendingSize = append(j.pending, record), j.pendingSize+len(record.Purges)
	if j.late && j.pendingSize > maxPending {
		j.pending, j.pendingSize, j.overflowed = nil, 0, true
	}
}

// awaitCommit reports whether a record has reached the index in good time.
func (j *journal) awaitCommit(seq uint64) bool {
	s := j.store
	timer := time.NewTimer(s.system.patience)
	defer timer.Stop()
	for waiting := true; ; {
		j.mu.Lock()
		done, next := j.durable >= seq, j.committed
		j.late = j.late || !done && (!waiting || !s.health.writable())
		late := j.late
		j.mu.Unlock()
		if done || late {
			return done
		}
		signal(s.commitSoon)
		select {
		case <-next:
		case <-timer.C:
			waiting = false
			s.fail(errSlow)
		}
	}
}

// unmarkWithin is mark for a caller that cannot wait for a disk that hangs.
func (j *journal) unmarkWithin(limit time.Duration) error {
	stillHanging := j.helping.Swap(true)
	if stillHanging {
		return errSlow
	}
	ended := make(chan error, 1)
	go func() {
		err := j.mark(false)
		j.helping.Store(false)
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-time.After(limit):
		return errSlow
	}
}

// mark deletes the file that vouches for the index if that is no longer complete.
// After a commit, it may also make the file.
func (j *journal) mark(committed bool) error {
	s := j.store
	j.marking.Lock()
	defer j.marking.Unlock()
	j.mu.Lock()
	complete := !j.late && !j.abandoned.Load()
	j.mu.Unlock()
	path := s.path(intactName)
	switch {
	case complete && committed && (!j.intact || !exists(path)):
		j.intact = true
		return s.writeSynced(path, nil)
	case complete || !j.intact:
		return nil
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	j.intact = false
	syncDirectory(s.root)
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// syncDirectory does what it can, since not every system can sync a directory.
func syncDirectory(path string) {
	if directory, err := os.Open(path); err == nil {
		_ = errors.Join(directory.Sync(), directory.Close())
	}
}

// describe adds the journal's part to a change. Purges up to checked are of no more use.
func (j *journal) describe(c *change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.floor = max(j.floor, c.state.Checked)
	c.state.Floor, c.state.Head, c.records = j.floor, max(j.head, j.floor), slices.Clone(j.pending)
	c.state.Notes = j.notes
	c.state.UsersUnswept = j.users.last > c.usersChecked
	j.users.prepared = j.users.prepared && c.state.UsersUnswept
}

// settle wakes those who wait for a commit. c is nil if that failed.
func (j *journal) settle(c *change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if c != nil && !j.overflowed {
		j.durable = c.state.Head
		j.pending = slices.DeleteFunc(j.pending, func(r purgelog.Record) bool { return r.Seq <= j.durable })
		j.late = j.late && len(j.pending) > 0
		j.pendingSize = 0
		for _, record := range j.pending {
			j.pendingSize += len(record.Purges)
		}
	}
	close(j.committed)
	j.committed = make(chan struct{})
}

// takeOverflow reports whether records have been dropped since the last call.
func (j *journal) takeOverflow() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	overflowed := j.overflowed
	j.overflowed = false
	return overflowed
}
