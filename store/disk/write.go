package disk

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

var errNoRoom = errors.New("the disk tier has no room for the entry")

// MaxBody is the size of the largest body that the tier takes, or 0 while it takes none.
func (s *Store) MaxBody() int64 {
	if !s.health.writable() {
		return 0
	}
	return min(s.maxSize.Load()/4, s.capacity.Load()/2)
}

func rowOf(e *store.Entry, now time.Time) row {
	r := row{
		key: hashKey(&e.Key), url: hashURL(e.Key.Host, e.Key.URI), vary: hashVary(e.Vary), variant: hashVariant(e.Variant),
		id: uint16(e.ID), began: e.Began.UnixNano(), drops: seconds(now.Add(e.Retention(now))),
	}
	r.noteExpiry(e, now)
	if e.Key.User != "" {
		r.flags |= ofUser
	}
	switch {
	case e.Kind == store.Negative:
		r.flags |= negative
	case e.Kind == store.HitForMiss:
		r.flags |= hitForMiss
	case e.Slice: // the client that it was fetched for reads it once in any case
		r.flags, r.uses = r.flags|slice, -1
	}
	return r
}

func (r *row) noteExpiry(e *store.Entry, now time.Time) {
	r.expires = seconds(now.Add(e.Remaining(now)))
	if e.SoftPurged() {
		r.flags |= softPurged
	}
}

// Put implements store.Tier. On return a Get finds the entry, and so does the next
// process if this one lasts another second. If it fails, the entry that it would
// have replaced is gone.
func (s *Store) Put(ctx context.Context, e *store.Entry) error {
	now := time.Now()
	r := rowOf(e, now)
	held, source := e.Compact()
	header := encodeHeader(e, held)
	r.blocks = uint32((int64(len(header)) + source.Size() + blockSize - 1) / blockSize)
	err := ctx.Err()
	switch {
	case err != nil, e.Retention(now) <= 0:
	case !s.health.writable():
		err = errOff
	case source.Size() > s.MaxBody() || len(header) > maxHeader:
		err = errNoRoom
	default:
		_, err = attemptWithin(s, s.health.writers, writeAllowance+s.allowance(r.size()), func() (struct{}, error) {
			return struct{}{}, s.write(r, e, header, source)
		}, nil)
		if err == nil {
			return nil
		}
	}
	s.displace(&r)
	return err
}

func (s *Store) write(r row, e *store.Entry, header []byte, source store.Body) error {
	victims, err := s.reserve(&r)
	s.deleteFiles(victims)
	if err != nil {
		return err
	}
	err = s.writeFile(r.file, header, source)
	if err != nil && !errors.Is(err, store.ErrBodyLost) {
		s.fail(err)
	}
	err = s.publish(r, e, err)
	if err != nil {
		s.deleteFiles([]row{r})
	}
	return err
}

// reserve gives a row its file's number and counts its bytes. It returns the files
// that must be deleted first, also with an error.
func (s *Store) reserve(r *row) (victims []row, err error) {
	capacity := s.capacity.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.table
	switch {
	case t.supersedes(r):
		return nil, store.ErrSuperseded
	case r.isBrief() && t.briefBytes > capacity/10: // so a flood of 404s evicts few pages
		return nil, errNoRoom
	}
	lacking, enough := min(r.size(), t.bytes+r.size()-capacity), true
	if r.is(ofUser) {
		victims, enough = t.evictForUser(lacking)
	} else {
		victims = t.evict(lacking)
	}
	if !enough {
		return victims, errNoRoom
	}
	t.nextFile++
	r.file, t.writing[t.nextFile] = t.nextFile, struct{}{}
	t.bytes += r.size()
	return victims, nil
}

// publish ends a write, and makes the entry visible unless that failed.
func (s *Store) publish(r row, e *store.Entry, writeErr error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.table.writing, r.file)
	// Comparing under the lock keeps the table's checked number true of every row.
	purged := s.log.CheckPurges(e)
	switch {
	case writeErr != nil:
		return writeErr
	case !s.health.readable(): // Put may have given up, and a Delete may have followed
		return errSlow
	case purged:
		return store.ErrPurged
	case s.table.supersedes(&r):
		return store.ErrSuperseded
	}
	now := time.Now()
	r.noteExpiry(e, now)
	s.table.insert(r, now)
	s.health.writes.Add(1)
	return nil
}

// writeFile does not sync. After a power cut, the checksums tell what was lost.
func (s *Store) writeFile(file uint64, header []byte, source store.Body) (err error) {
	const create = os.O_WRONLY | os.O_CREATE | os.O_EXCL | openQuickly
	f, err := s.system.openFile(s.pathOf(file), create, fileMode)
	if errors.Is(err, os.ErrNotExist) {
		// The root is left to upkeep, which must lock it again if it has gone.
		_ = os.Mkdir(s.path(bodiesName), directoryMode)
		_ = os.Mkdir(s.directoryOf(file), directoryMode)
		f, err = s.system.openFile(s.pathOf(file), create, fileMode)
	}
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, f.Close()) }()
	sum, err := writeBody(io.NewOffsetWriter(f, int64(len(header))), source)
	if err != nil {
		return err
	}
	sealHeader(header, file, source.Size(), sum)
	_, err = f.WriteAt(header, 0)
	return err
}

func writeBody(w io.Writer, source store.Body) (sum uint32, err error) {
	if data, ok := source.Bytes(); ok {
		_, err = w.Write(data)
		return crc32.Checksum(data, castagnoli), err
	}
	r, err := source.Open(context.Background(), 0, source.Size())
	if err != nil {
		return 0, errors.Join(store.ErrBodyLost, err)
	}
	defer r.Close()
	hash := crc32.New(castagnoli)
	_, err = io.Copy(io.MultiWriter(w, hash), r)
	if copied, ours := source.(*body); errors.Is(err, io.ErrUnexpectedEOF) || err == nil && ours && copied.sum != hash.Sum32() {
		err = store.ErrBodyLost
	}
	return hash.Sum32(), err
}

// Delete implements store.Tier. It never fails.
func (s *Store) Delete(_ context.Context, e *store.Entry) error {
	s.displace(new(rowOf(e, time.Now())))
	return nil
}

func (s *Store) displace(r *row) {
	s.mu.Lock()
	removed := s.table.displace(r)
	s.mu.Unlock()
	s.discard(removed)
}

// drop removes the entry that a row was copied from, and reports whether it was still there.
func (s *Store) drop(r *row) bool {
	var removed []row
	s.mu.Lock()
	if i := s.table.find(r); i != 0 {
		removed = append(removed, s.table.remove(i))
	}
	s.mu.Unlock()
	s.discard(removed)
	return removed != nil
}

// discard deletes files at once, so that no crash brings them back. If the disk does
// not answer, it leaves them for later.
func (s *Store) discard(removed []row) {
	if len(removed) == 0 {
		return
	}
	_, err := attempt(s, 0, func() (struct{}, error) {
		s.deleteFiles(removed)
		return struct{}{}, nil
	}, nil)
	if errors.Is(err, errOff) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.table.replaced = append(s.table.replaced, removed...)
	}
}

// deleteFiles deletes the files of rows that are no longer in the table.
func (s *Store) deleteFiles(removed []row) {
	if len(removed) == 0 {
		return
	}
	var bytes int64
	for _, r := range removed {
		bytes += r.size()
		if err := os.Remove(s.pathOf(r.file)); err != nil && !errors.Is(err, os.ErrNotExist) {
			s.hasOrphans.Store(true)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table.bytes -= bytes
}

// Touch tells the tier that an entry is being served from memory, where its reads
// would otherwise not count.
func (s *Store) Touch(e *store.Entry) {
	now := time.Now()
	touched := rowOf(e, now)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, r := range s.table.rowsOf(touched.key) {
		if touched.replaces(r) && !r.protected() {
			s.table.use(i)
		}
	}
}
