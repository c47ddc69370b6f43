package redis

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// maxBacklog bounds the bytes of each part of the backlog: purges, writes and ids.
	maxBacklog   = 16 << 20
	itemOverhead = 192
)

// backlog is what this node could not tell the fleet. Visitors decide how many writes
// and ids there are, so those have bounds of their own, and never grow into a purge
// of anything else.
type backlog struct {
	count                       atomic.Int64 // with those being replayed
	fullWarning, unsavedWarning throttle

	saving sync.Mutex // taken before mu, and held while files are used
	files  pendingFiles

	mu             sync.Mutex
	purges, writes purgeSet
	users          purgeSet // at most the one purge of them all
	ids            []record
	idBytes        int
	unsaved        []record
	taken          int
}

type purgeSet struct {
	items map[wirePurge]struct{}
	bytes int
}

func (w wirePurge) size() int {
	return itemOverhead + len(w.Plain.Host) + len(w.Plain.Realm) + len(w.Plain.Value) + len(w.Exact)
}

// add reports whether the purge is new, and whether the set has it now.
func (s *purgeSet) add(w wirePurge, limit int) (isNew, kept bool) {
	if _, has := s.items[w]; has || s.bytes+w.size() > limit {
		return false, has
	}
	if s.items == nil {
		s.items = map[wirePurge]struct{}{}
	}
	s.items[w], s.bytes = struct{}{}, s.bytes+w.size()
	return true, true
}

func (s *purgeSet) records(writes bool) []record {
	return recordsOf(slices.Collect(maps.Keys(s.items)), writes)
}

func (b *backlog) size() int { return int(b.count.Load()) }

// add keeps records until they are taken, and reports whether it dropped any writes or ids.
func (b *backlog) add(records []record) (dropped bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	added, dropped := b.merge(records)
	b.unsaved = append(b.unsaved, added...)
	return dropped
}

// merge returns the part of the records that was new.
func (b *backlog) merge(records []record) (added []record, dropped bool) {
	for _, r := range records {
		fresh := record{Writes: r.Writes}
		for _, w := range r.Purges {
			var isNew, kept bool
			switch {
			case w.Plain.Match == store.MatchUser:
				w = wirePurge{Plain: store.Purge{Match: store.MatchUser}}
				isNew, _ = b.users.add(w, maxBacklog)
			case r.Writes:
				isNew, kept = b.writes.add(w, maxBacklog)
				dropped = dropped || !kept
			default:
				w, isNew = b.addPurge(w)
			}
			if isNew {
				fresh.Purges = append(fresh.Purges, w)
			}
		}
		if size := r.IDs.size(); b.idBytes+size > maxBacklog {
			dropped = true
		} else if r.IDs != nil {
			b.ids, b.idBytes, fresh.IDs = append(b.ids, record{IDs: r.IDs}), b.idBytes+size, r.IDs
		}
		if fresh.IDs != nil || fresh.Purges != nil {
			added = append(added, fresh)
		}
	}
	b.count.Store(int64(len(b.users.items) + len(b.purges.items) + len(b.writes.items) + len(b.ids) + b.taken))
	return added, dropped
}

// addPurge never drops a purge. If there is no room for it, it keeps one of its whole
// host and realm instead, or at last one of everything.
func (b *backlog) addPurge(w wirePurge) (added wirePurge, isNew bool) {
	wider := []wirePurge{w, {Plain: widen(w.Plain)}, {Plain: store.Purge{Match: store.MatchAll}}}
	for i := range wider {
		isNew, kept := b.purges.add(wider[i], maxBacklog+i*maxBacklog/16)
		if kept {
			return wider[i], isNew
		}
	}
	return w, false // not reached: there is always room for the last
}

func (ids *IDs) size() (bytes int) {
	if ids == nil {
		return 0
	}
	for _, id := range slices.Concat(ids.IDs, ids.URLs) {
		bytes += 16 + len(id)
	}
	return itemOverhead + bytes
}

// save returns once all that has been added is on disk. Callers that wait for one
// write share the next.
func (b *backlog) save() error {
	b.saving.Lock()
	defer b.saving.Unlock()
	b.mu.Lock()
	unsaved := b.unsaved
	b.unsaved = nil
	b.mu.Unlock()
	err := b.files.write(unsaved)
	if err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.unsaved = append(unsaved, b.unsaved...)
	}
	return err
}

// adopt takes over what earlier processes left on disk.
func (b *backlog) adopt() error {
	records, names, err := adoptFiles(b.files.directory)
	b.inherit(records, names)
	return err
}

// inherit adds records with the files that hold them.
func (b *backlog) inherit(records []record, files []string) {
	b.saving.Lock()
	defer b.saving.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.files.closed = append(b.files.closed, files...)
	b.merge(records)
}

// take empties the backlog, and returns it with the files that hold it. A purge of users
// comes first. The caller must then give putBack what it could not send.
func (b *backlog) take() (records []record, files []string) {
	_ = b.save() // whoever is waiting for that hears of a failure
	b.saving.Lock()
	defer b.saving.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	records = slices.Concat(b.users.records(false), b.purges.records(false), b.writes.records(true), b.ids)
	b.users, b.purges, b.writes, b.ids, b.idBytes = purgeSet{}, purgeSet{}, purgeSet{}, nil, 0
	b.taken = b.size()
	return records, b.files.take()
}

func (b *backlog) putBack(records []record, files []string) {
	b.inherit(records, files)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count.Add(int64(-b.taken))
	b.taken = 0
	if b.size() == 0 {
		b.unsaved = nil
	}
}

// open lists the stores that have not been closed.
var open sync.Map

// transferBacklog hands the backlog of a closed store to another of the same fleet:
// a reload that changes a store's settings makes a new one. Without one, the files
// wait for the next start.
func (s *Store) transferBacklog() {
	if s.backlog.size() == 0 {
		return
	}
	for key := range open.Range {
		if successor := key.(*Store); successor.ctx.Err() == nil && successor.options.fleet() == s.options.fleet() {
			successor.backlog.inherit(s.backlog.take())
			signal(successor.breaker.recheck)
			return
		}
	}
	if err := s.backlog.save(); err != nil {
		s.logger.Error("some purges never reached Redis; purge again when it is back", zap.Int("purges", s.backlog.size()), zap.Error(err))
		return
	}
	s.logger.Warn("some purges have not reached Redis; they will be sent after the next start", zap.Int("purges", s.backlog.size()))
}
