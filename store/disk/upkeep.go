package disk

import (
	"errors"
	"os"
	"reflect"
	"time"

	"go.uber.org/zap"
)

// directoryBytes allows for the directories themselves, and for the index's next step.
const directoryBytes = directories*blockSize + 512<<10

// keep is the only goroutine that uses the index.
func (s *Store) keep() {
	ticker := time.NewTicker(s.system.heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.commitSoon:
		case <-s.stop:
			return
		}
		s.upkeep()
	}
}

// upkeep brings the index up to date, and finds out how the disk is.
func (s *Store) upkeep() {
	var c *change
	err := s.ensureIndex()
	if err == nil {
		c, err = s.commit()
	}
	if err != nil {
		s.fail(err)
	}
	s.journal.settle(c)
	if s.lock != nil {
		err = errors.Join(err, s.journal.mark(c != nil), s.measure())
	}
	if err != nil {
		s.fail(err)
	} else {
		s.probe()
	}
}

func isStill(path string, info os.FileInfo) bool {
	now, err := os.Stat(path)
	return err == nil && info != nil && os.SameFile(info, now)
}

// ensureIndex starts again with an empty tier if the directory or the index has
// gone, or if the index can no longer be made complete.
func (s *Store) ensureIndex() error {
	if s.lock != nil && !isStill(s.path(lockName), s.lockInfo) {
		_ = s.lock.Close() // its file has gone
		s.lock = nil
		s.owned.Store(false)
		s.startEmpty("its directory has gone")
	}
	if s.lock == nil {
		if err := s.takeDirectory(); err != nil {
			return err
		}
	}
	overflowed := s.journal.takeOverflow()
	switch x := s.index; {
	case overflowed:
		s.startEmpty("too many purges came while the disk was failing")
	case x == nil:
	case !isStill(s.path(indexName), x.info):
		s.startEmpty("its index has gone")
	case x.size() > s.maxSize.Load()/2: // a bbolt file never shrinks
		s.startEmpty("its index is too large for max_size")
	}
	if s.index != nil {
		return nil
	}
	if err := os.Remove(s.path(indexName)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	x, err := openIndex(s.path(indexName), os.O_CREATE|os.O_EXCL)
	if err != nil {
		x.close()
		return err
	}
	syncDirectory(s.root)
	s.index = x
	return nil
}

func (s *Store) startEmpty(why string) {
	s.logger.Warn("the disk tier starts empty", zap.String("cause", why))
	if s.index != nil {
		// A directory that was moved or unmounted may come back, without the purges to come.
		_ = s.index.file.Truncate(0)
	}
	s.closeIndex()
	s.mu.Lock()
	s.table.clear(s.log.Head())
	s.mu.Unlock()
	s.hasOrphans.Store(true)
	signal(s.tidySoon)
}

func (s *Store) closeIndex() {
	if s.index != nil {
		s.index.close()
		s.index = nil
	}
}

// commit saves what has changed, and then deletes the files that were replaced.
func (s *Store) commit() (*change, error) {
	s.mu.Lock()
	t, c := s.table, new(change)
	dirty, replaced := t.dirty, t.replaced
	t.dirty, t.replaced = map[uint64]slot{}, nil
	c.state.Checked, c.state.Rows, c.state.Names = t.checked, t.count, t.names
	c.state.Secret, c.usersChecked = *s.secret, t.usersChecked
	for file, i := range dirty {
		c.rows = append(c.rows, t.toSave(file, i))
	}
	s.mu.Unlock()
	s.journal.describe(c)

	var err error
	// A commit that had purges is made twice, because bbolt falls back on the one
	// before the last if that is damaged.
	if x := s.index; len(c.rows) > 0 || x.repeat || !reflect.DeepEqual(x.saved, &c.state) {
		err = x.commit(c)
	}
	s.deleteFiles(replaced)
	switch {
	case err == nil:
		s.index.saved, s.index.repeat = &c.state, len(c.records) > 0
		return c, nil
	case errors.Is(err, errIndexDamaged):
		s.startEmpty(err.Error())
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for file, i := range dirty {
		if _, newer := t.dirty[file]; !newer {
			t.dirty[file] = i
		}
	}
	return nil, err
}

// toSave returns a dirty file's row, which has no blocks if the file is gone.
func (t *table) toSave(file uint64, i slot) row {
	if i == 0 {
		return row{file: file}
	}
	r := t.at(i)
	if r.protected() {
		r.flags |= savedUsed
	}
	return *r
}

// measure works out how much the entries may take.
func (s *Store) measure() error {
	overhead := int64(directoryBytes)
	if s.index != nil {
		overhead += s.index.size()
	}
	s.mu.Lock()
	used := s.table.bytes
	s.mu.Unlock()
	free, total, err := s.system.space(s.root)
	if err != nil {
		return err
	}
	capacity := s.maxSize.Load() - overhead
	if total > 0 {
		capacity = min(capacity, used+free-total/10)
	}
	s.health.overhead.Store(overhead)
	s.capacity.Store(max(capacity, 0))
	if used > capacity {
		signal(s.tidySoon)
	}
	if capacity < MinSize/16 {
		return errFull
	}
	return nil
}
