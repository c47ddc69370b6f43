package disk

import (
	"errors"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// sweepAfter is how many purges of URLs make every entry be compared with the log.
	// It is well below the number at which the log forgets.
	sweepAfter = 8192
	// restFactor keeps a background job to a twentieth of the time.
	restFactor = 20
	// shrinkStep is the bytes that are evicted under one hold of the lock.
	shrinkStep = 4 << 20
)

// unswept is the purges whose files may still be on the disk.
type unswept struct {
	urls  map[uint32]struct{}
	broad bool // any entry may match
	count int  // since every entry was last compared with the log
}

func (u *unswept) add(purges []store.Purge) {
	for _, p := range purges {
		if p.Match == store.MatchUser {
			continue
		}
		u.count++
		switch {
		case u.count >= sweepAfter || !p.Soft && (p.Match != store.MatchURI || p.Host == ""):
			u.broad, u.urls = true, nil
		case u.broad || p.Soft:
		case u.urls == nil:
			u.urls = map[uint32]struct{}{hashURL(p.Host, p.Value): {}}
		default:
			u.urls[hashURL(p.Host, p.Value)] = struct{}{}
		}
	}
}

// takeUnswept also returns the number of the last purge that it covers.
func (j *journal) takeUnswept() (unswept, uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	taken := j.unswept
	j.unswept = unswept{}
	if !taken.broad {
		j.unswept.count = taken.count
	}
	return taken, j.head
}

func (j *journal) sweepAgain() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.unswept.broad, j.unswept.urls = true, nil
}

// tidy frees space in the background. Nothing depends on it for being right.
func (s *Store) tidy() {
	ticker := time.NewTicker(2 * s.system.heartbeat)
	defer ticker.Stop()
	var nextOrphans, nextSweep, nextUsers time.Time
	rested := func(next *time.Time, job func()) {
		if began := time.Now(); began.After(*next) {
			job()
			*next = time.Now().Add(restFactor * time.Since(began))
		}
	}
	for {
		s.shrink()
		if s.health.readable() && s.hasOrphans.Load() {
			rested(&nextOrphans, s.removeOrphans)
		}
		if s.health.readable() {
			rested(&nextUsers, s.sweepUsers)
			rested(&nextSweep, s.sweep)
		}
		select {
		case <-ticker.C:
		case <-s.tidySoon:
		case <-s.stop:
			return
		}
	}
}

// shrink evicts until the entries fit.
func (s *Store) shrink() {
	for s.health.readable() {
		s.mu.Lock()
		victims := s.table.evict(min(s.table.rowBytes-s.capacity.Load(), shrinkStep))
		s.mu.Unlock()
		if len(victims) == 0 {
			return
		}
		s.deleteFiles(victims)
	}
}

// rows visits copies of the rows that pick chooses. It holds the lock only while it picks.
func (s *Store) rows(pick func(*row) bool) iter.Seq[row] {
	return func(visit func(row) bool) {
		var picked []row
		for chunk, more := 0, true; more; chunk++ {
			picked = picked[:0]
			s.mu.Lock()
			more = chunk < len(s.table.chunks)
			for i := 0; more && i < chunkRows; i++ {
				if r := &s.table.chunks[chunk][i]; r.file != 0 && pick(r) {
					picked = append(picked, *r)
				}
			}
			s.mu.Unlock()
			for _, r := range picked {
				if !visit(r) {
					return
				}
			}
		}
	}
}

// sweep deletes the entries that are past their time or have been purged. Once it has
// compared them all with the log, the log may forget at no cost to those that are left.
func (s *Store) sweep() {
	purges, head := s.journal.takeUnswept()
	now, complete := seconds(time.Now()), true
	for r := range s.rows(func(r *row) bool {
		_, named := purges.urls[r.url]
		return purges.broad || named || r.drops < now
	}) {
		if !s.health.readable() {
			complete = false
			break
		} else if r.drops < now {
			s.drop(&r)
			continue
		}
		e, err := s.peek(r)
		if e != nil && e.SoftPurged() {
			s.saveExpiry(&r, e)
		}
		complete = complete && err == nil
		s.shrinkIfAsked()
	}
	if !complete {
		s.journal.sweepAgain()
	} else if purges.broad {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.table.checked = max(s.table.checked, head)
	}
}

// shrinkIfAsked keeps a long job from delaying evictions.
func (s *Store) shrinkIfAsked() {
	select {
	case <-s.tidySoon:
		s.shrink()
	default:
	}
}

func (s *Store) saveExpiry(r *row, e *store.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.table.find(r); i != 0 && !r.is(softPurged) {
		s.table.at(i).noteExpiry(e, time.Now())
		s.table.dirty[r.file] = i
	}
}

// removeOrphans deletes the entries' files that no row has, which a crash leaves
// behind. It touches no file with another kind of name.
func (s *Store) removeOrphans() {
	s.hasOrphans.Store(false)
	s.mu.Lock()
	kept, last := slices.AppendSeq(make([]uint64, 0, s.table.count), maps.Keys(s.table.writing)), s.table.nextFile
	s.mu.Unlock()
	for r := range s.rows(func(*row) bool { return true }) {
		kept = append(kept, r.file)
	}
	slices.Sort(kept)
	for n := range uint64(directories) {
		if !s.health.readable() || !s.owned.Load() {
			s.hasOrphans.Store(true)
			return
		}
		for _, name := range namesIn(s.directoryOf(n)) {
			file, ours := parseFileName(name)
			if _, inUse := slices.BinarySearch(kept, file); !ours || inUse || file > last {
				continue
			}
			if err := os.Remove(filepath.Join(s.directoryOf(n), name)); err != nil && !errors.Is(err, os.ErrNotExist) {
				s.hasOrphans.Store(true)
			}
		}
		s.shrinkIfAsked()
	}
}

func namesIn(path string) []string {
	directory, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer directory.Close()
	names, _ := directory.Readdirnames(0) // the names before an error are still good
	return names
}
