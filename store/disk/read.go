package disk

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

// inlineSize is the size of the largest file that is read into memory at once. A
// larger body is sent from its file.
const inlineSize = 32 << 10

var buffers = sync.Pool{New: func() any { return new([inlineSize]byte) }}

// hashKey has the user in it, so that a sweep finds a user's rows without their files.
func hashKey(key *store.Key) uint64 {
	hash := xxhash.Sum64String(key.ID)
	if key.User != "" {
		return uint64(hashUser(key.User))<<32 | hash>>32
	}
	return hash
}

func hashUser(user string) uint32        { return uint32(xxhash.Sum64String(user)) }
func hashURL(host, uri string) uint32    { return uint32(xxhash.Sum64String(host + " " + uri)) }
func hashVary(vary string) uint16        { return uint16(xxhash.Sum64String(vary)) }
func hashVariant(v store.Variant) uint32 { return uint32(xxhash.Sum64(v[:])) }

// Holds reports whether the tier may have a response for a URL.
func (s *Store) Holds(host, uri string) bool {
	url := hashURL(host, uri)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.urls[url] > 0
}

// Get implements store.Tier. A file that is damaged, gone or purged is a miss. The
// entry's body stays in its file unless it is small.
func (s *Store) Get(_ context.Context, q store.Query) (e *store.Entry, vary string, err error) {
	rows := s.rowsOf(hashKey(q.Key))
	if len(rows) == 0 {
		return nil, "", nil
	}
	vary, err = s.varyOf(rows, q)
	if err != nil {
		return nil, "", err
	}
	variant := q.Selector(vary)
	for _, wanted := range [...]flags{0, hitForMiss} {
		for _, r := range rows {
			if r.flags&hitForMiss != wanted || wanted == 0 && r.variant != hashVariant(variant) {
				continue
			}
			e, err = s.read(r, q.Key)
			if err != nil || e != nil && e.Variant == q.Selector(e.Vary) {
				return e, vary, err
			}
		}
	}
	return nil, vary, nil
}

func (s *Store) rowsOf(key uint64) (rows []row) {
	now := seconds(time.Now())
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.table.rowsOf(key) {
		if r.drops >= now {
			rows = append(rows, *r)
		}
	}
	return rows
}

// varyOf returns the fields that a key's responses vary by. Rows have only their
// hash, so it may take a look at a file.
func (s *Store) varyOf(rows []row, q store.Query) (string, error) {
	for _, r := range rows {
		switch {
		case r.is(hitForMiss):
			continue
		case r.variant == hashVariant(store.Variant{}):
			return "", nil
		case q.Vary != "" && r.vary == hashVary(q.Vary):
			return q.Vary, nil
		}
		e, err := s.peek(r)
		if err != nil {
			return "", err
		} else if e != nil && e.Key.ID == q.Key.ID {
			return e.Vary, nil
		}
	}
	return "", nil
}

// read returns the entry of a row for a request, or nil.
func (s *Store) read(r row, key *store.Key) (*store.Entry, error) {
	e, stamp, err := s.openRow(r, key)
	if e == nil {
		return nil, err
	}
	now := time.Now()
	if e.Retention(now) <= 0 && r.drops <= seconds(now.Add(e.Retention(now)))+1 {
		return nil, nil // no read has put off its end
	}
	e.MarkRead(now)
	s.health.reads.Add(1)
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.table.find(&r)
	if i == 0 {
		return nil, nil // it was deleted or replaced meanwhile
	}
	s.table.at(i).verified = stamp
	s.table.extend(i, now.Add(e.Retention(now)))
	if e.InMemory() { // other bodies count when they are opened
		s.table.use(i)
	}
	return e, nil
}

// extend keeps an entry at least until a time.
func (t *table) extend(i slot, until time.Time) {
	if r := t.at(i); seconds(until) > r.drops+1 {
		r.drops, t.dirty[r.file] = seconds(until), i
	}
}

// peek returns the entry of a row without checking its body or counting a read.
func (s *Store) peek(r row) (*store.Entry, error) {
	e, _, err := s.openRow(r, nil)
	return e, err
}

// openRow reads a row's file. With a key, it checks that and the body too. It returns
// no entry if the file is damaged or has been purged, and then deletes it.
func (s *Store) openRow(r row, key *store.Key) (*store.Entry, uint16, error) {
	s.mu.Lock()
	checked, usersChecked, i := s.table.checked, s.table.usersChecked, s.table.find(&r)
	if i != 0 {
		r = *s.table.at(i)
	}
	s.mu.Unlock()
	if i == 0 {
		return nil, 0, nil
	}
	f, err := attempt(s, r.size(), func() (*content, error) { return s.readFile(&r, key != nil) }, nil)
	if errors.Is(err, errDamaged) || errors.Is(err, os.ErrNotExist) {
		s.dropDamaged(&r, err)
		return nil, 0, nil
	} else if err != nil || key != nil && (key.ID != f.Key.ID || key.User != f.Key.User) {
		return nil, 0, err
	}
	if key != nil {
		f.Key = *key
	}
	f.Position.Local = max(f.Position.Local, checked)
	e := store.NewEntryWithBody(f.Meta, f.held, f.body)
	if r.is(softPurged) {
		e.Expire(time.Unix(int64(r.expires), 0))
	}
	purged := s.log.CheckPurgesAfter(e, usersChecked)
	if purged {
		s.drop(&r)
		return nil, 0, nil
	}
	return e, f.stamp, nil
}

// content is what readFile finds.
type content struct {
	header
	body  store.Body
	stamp uint16
}

func (s *Store) readFile(r *row, verify bool) (*content, error) {
	path := s.pathOf(r.file)
	f, info, err := s.openFile(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	buffer := buffers.Get().(*[inlineSize]byte)
	defer buffers.Put(buffer)
	first := buffer[:]
	if info.Size() > inlineSize || !verify {
		first = buffer[:blockSize]
	}
	h, start, err := readHeader(f, r.file, info.Size(), first)
	if err != nil {
		return nil, asDamage(err)
	}
	c := &content{header: h, stamp: stampOf(info)}
	if verify && int64(len(start)) == h.bodySize {
		c.body = store.MemoryBody(append([]byte{}, start...))
		return c, h.check(crc32.Checksum(start, castagnoli))
	}
	c.body = &body{store: s, key: r.key, file: r.file, path: path, start: h.size, size: h.bodySize, sum: h.bodySum, stamp: c.stamp}
	if !verify || r.verified == c.stamp {
		return c, nil
	}
	sum := crc32.New(castagnoli)
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(f, h.size, h.bodySize), buffer[:]); err != nil {
		return nil, asDamage(err)
	}
	return c, h.check(sum.Sum32())
}

func (h *header) check(bodySum uint32) error {
	if bodySum != h.bodySum {
		return errDamaged
	}
	return nil
}

// asDamage blames the file for a failed read, so that a bad sector costs one entry.
func asDamage(err error) error { return errors.Join(errDamaged, err) }

func (s *Store) openFile(path string) (*os.File, os.FileInfo, error) {
	f, err := s.system.openFile(path, os.O_RDONLY|openQuickly, 0)
	if errors.Is(err, os.ErrPermission) {
		return nil, nil, asDamage(err)
	} else if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		_ = f.Close() // it was only read
		return nil, nil, err
	}
	return f, info, nil
}

func (s *Store) dropDamaged(r *row, cause error) {
	dropped := s.drop(r)
	if !dropped { // the tier itself has deleted the file
		return
	}
	if count := s.health.damaged.Add(1); count&(count-1) == 0 {
		s.logger.Warn("dropped an entry whose file is damaged or gone", zap.Uint64("so_far", count), zap.Error(cause))
	}
}

// Entries returns what the tier holds for a URL, slices apart, without counting as a read.
func (s *Store) Entries(host, uri string) (entries []*store.Entry, err error) {
	if !s.Holds(host, uri) {
		return nil, nil
	}
	url, now := hashURL(host, uri), seconds(time.Now())
	for r := range s.rows(func(r *row) bool { return r.url == url && r.drops >= now && !r.is(hitForMiss|slice) }) {
		e, err := s.peek(r)
		if err != nil || len(entries) == maxInspected {
			return entries, err
		} else if e != nil && e.Key.Host == host && e.Key.URI == uri {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// maxInspected bounds the work of Entries, since extras in the key can give a URL
// any number of them.
const maxInspected = 1000
