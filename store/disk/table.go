package disk

import (
	"iter"
	"math"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	blockSize = 4 << 10
	// nameSize allows for a file's name in its directory, and for its record until
	// the index has been measured again.
	nameSize  = 128
	chunkRows = 4096
)

// row is all that memory holds of one entry. It has no pointer, so the collector
// never looks at it. The hashes are not secret: a file has its whole key, and a
// collision costs only a miss.
type row struct {
	file    uint64 // 0 if the row is free
	key     uint64
	began   int64 // in Unix nanoseconds
	url     uint32
	variant uint32
	blocks  uint32
	expires uint32 // in Unix seconds, as is drops
	drops   uint32
	next    slot // in the same bucket, or in the free list
	vary    uint16
	id      uint16
	// verified is the stamp of the file when its body was checked, or 0.
	verified uint16
	flags    flags
	uses     int8 // above 0, the entry is protected from scans
}

type flags uint8

const (
	negative flags = 1 << iota
	hitForMiss
	softPurged
	slice
	ofUser     // the upper half of its key is a hash of the user
	savedFlags = negative | hitForMiss | softPurged | slice | ofUser

	young     flags = 1 << 5 // the clock's hand has not passed it yet
	savedUsed flags = 1 << 7 // the index knows that it is protected
)

// slot is a row's place in a table. The first is 1.
type slot uint32

func (r *row) size() int64       { return int64(r.blocks)*blockSize + nameSize }
func (r *row) is(f flags) bool   { return r.flags&f != 0 }
func (r *row) protected() bool   { return r.uses > 0 }
func (r *row) isBrief() bool     { return r.is(negative|hitForMiss) && !r.is(ofUser) }
func (r *row) user() uint32      { return uint32(r.key >> 32) }
func seconds(t time.Time) uint32 { return uint32(min(max(t.Unix(), 0), math.MaxUint32)) }

// table is the rows, by key. The store's mutex guards it.
type table struct {
	chunks  []*[chunkRows]row // so that growing copies nothing
	last    slot
	free    slot
	buckets []slot
	urls    map[uint32]uint32 // counts responses
	count   int

	bytes      int64 // of all files, with those being written or removed
	rowBytes   int64
	briefBytes int64 // in shared negative and hit-for-miss entries
	clock

	nextFile uint64
	writing  map[uint64]struct{}
	// replaced has the files that the index on disk still names in place of newer
	// ones. They stay until the next commit, so that a crash loses no page.
	replaced []row
	dirty    map[uint64]slot // the files whose records are out of date; 0 if they are gone

	// checked is the number of the latest purge that every row is known to have escaped.
	checked uint64
	// usersChecked is the same for purges of users.
	usersChecked uint64
	names        map[string]string
}

func newTable(rows int) *table {
	t := &table{
		urls: map[uint32]uint32{}, writing: map[uint64]struct{}{}, dirty: map[uint64]slot{},
		nextFile: uint64(time.Now().UnixNano()),
	}
	t.rehash(rows)
	return t
}

func (t *table) at(i slot) *row { return &t.chunks[i/chunkRows][i%chunkRows] }

func (t *table) bucket(key uint64) *slot { return &t.buckets[key%uint64(len(t.buckets))] }

func (t *table) rehash(rows int) {
	t.buckets, t.ghosts = make([]slot, max(rows, chunkRows)), make([]uint16, max(rows, chunkRows))
	for i := slot(1); i <= t.last; i++ {
		if r := t.at(i); r.file != 0 {
			r.next, *t.bucket(r.key) = *t.bucket(r.key), i
		}
	}
}

// rowsOf visits a key's rows. The loop may remove the one that it has.
func (t *table) rowsOf(key uint64) iter.Seq2[slot, *row] {
	return func(visit func(slot, *row) bool) {
		for i := *t.bucket(key); i != 0; {
			r, current := t.at(i), i
			i = r.next
			if r.key == key && !visit(current, r) {
				return
			}
		}
	}
}

// find returns the row that is now where a copy came from, or 0 if it has gone.
func (t *table) find(copied *row) slot {
	for i, r := range t.rowsOf(copied.key) {
		if r.file == copied.file {
			return i
		}
	}
	return 0
}

// add puts in a row whose bytes have been counted.
func (t *table) add(r row) slot {
	if t.count >= 2*len(t.buckets) {
		t.rehash(t.count)
	}
	i := t.free
	if i != 0 {
		t.free = t.at(i).next
	} else {
		t.last++
		i = t.last
	}
	if int(i/chunkRows) == len(t.chunks) {
		t.chunks = append(t.chunks, new([chunkRows]row))
	}
	r.next, *t.bucket(r.key) = *t.bucket(r.key), i
	*t.at(i) = r
	t.tally(&r, 1)
	return i
}

// remove takes a row out and returns it. Its bytes count until its file is deleted.
func (t *table) remove(i slot) row {
	r := *t.at(i)
	link := t.bucket(r.key)
	for *link != i {
		link = &t.at(*link).next
	}
	*link = r.next
	*t.at(i), t.free = row{next: t.free}, i
	t.tally(&r, -1)
	t.dirty[r.file] = 0
	return r
}

func (t *table) tally(r *row, sign int64) {
	t.count += int(sign)
	t.rowBytes += sign * r.size()
	part := t.partOf(r)
	part.bytes += sign * r.size()
	if r.protected() {
		part.protectedBytes += sign * r.size()
	}
	if r.isBrief() {
		t.briefBytes += sign * r.size()
	}
	if r.is(hitForMiss) {
		return
	}
	t.urls[r.url] += uint32(sign)
	if t.urls[r.url] == 0 {
		delete(t.urls, r.url)
	}
}

// replaces reports whether storing r takes the place of old, which has the same
// key. A hit-for-miss entry replaces no page, since it came from only one variant.
func (r *row) replaces(old *row) bool {
	if r.is(hitForMiss) || old.is(hitForMiss) {
		return old.is(hitForMiss)
	}
	return old.vary != r.vary || old.variant == r.variant
}

// newerThan reports whether r's fetch began after other's. The times of one entry
// shift a little on its way through Redis.
func (r *row) newerThan(other *row) bool {
	return r.began > other.began && (r.id != other.id || r.began-other.began > int64(time.Second))
}

func (t *table) supersedes(r *row) bool {
	for _, old := range t.rowsOf(r.key) {
		if r.replaces(old) && old.newerThan(r) {
			return true
		}
	}
	return false
}

// displace removes the rows that r replaces, unless they are newer.
func (t *table) displace(r *row) (removed []row) {
	for i, old := range t.rowsOf(r.key) {
		if r.replaces(old) && !old.newerThan(r) {
			removed = append(removed, t.remove(i))
		}
	}
	return removed
}

// insert adds a new entry's row in place of those that it replaces.
func (t *table) insert(r row, now time.Time) {
	removed := t.displace(&r)
	// A page that is fetched again is in demand. So is one that was evicted lately.
	if !r.is(negative|hitForMiss) && (len(removed) > 0 || t.wasEvicted(&r)) {
		r.uses = 1
	}
	t.replaced = append(t.replaced, removed...)
	if victim := t.spareVariant(&r, seconds(now)); victim != 0 {
		t.replaced = append(t.replaced, t.remove(victim))
		t.evictions++
	}
	r.flags |= young
	t.dirty[r.file] = t.add(r)
}

// spareVariant returns the variant that must make room for r, if the key has the
// most already: a stale one, then the least used, then the oldest.
func (t *table) spareVariant(r *row, now uint32) (victim slot) {
	worse := func(a, b *row) bool {
		if stale := a.expires <= now; stale != (b.expires <= now) {
			return stale
		}
		return a.uses < b.uses || a.uses == b.uses && a.began < b.began
	}
	variants := 0
	for i, old := range t.rowsOf(r.key) {
		if old.is(hitForMiss) {
			continue
		}
		variants++
		if victim == 0 || worse(old, t.at(victim)) {
			victim = i
		}
	}
	if variants < store.MaxVariants || r.is(hitForMiss) {
		return 0
	}
	return victim
}

// clear forgets every row, and leaves their files for removeOrphans.
func (t *table) clear(checked uint64) {
	empty := newTable(0)
	empty.bytes, empty.evictions = t.bytes-t.rowBytes, t.evictions
	empty.nextFile, empty.writing, empty.replaced = t.nextFile, t.writing, t.replaced
	empty.checked, empty.usersChecked, empty.names = checked, checked, t.names
	*t = *empty
}
