package disk

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/breakwater-cache/breakwater/store/purgelog"
)

var (
	entriesBucket = []byte("entries")
	purgesBucket  = []byte("purges")
	stateBucket   = []byte("state")

	errIndexDamaged = errors.New("the index is damaged")
)

// index keeps the table and the purges. Having both in one file means that neither
// can be lost without the other.
type index struct {
	db   *bbolt.DB
	file *os.File
	info os.FileInfo

	saved  *state // as last committed
	repeat bool   // the next commit is made even if nothing has changed
}

// state is the index's one record about itself.
type state struct {
	Checked      uint64         // see table
	Floor, Head  uint64         // the index has the purges numbered after Floor, up to Head
	Notes        purgelog.Notes // as of Head
	UsersUnswept bool           // see userPurges
	Secret       [32]byte
	Rows         int
	Names        map[string]string
}

// contents is all that an index holds.
type contents struct {
	state   state
	table   *table
	records []purgelog.Record
}

// change is what one commit does.
type change struct {
	state   state
	rows    []row // one without blocks is deleted
	records []purgelog.Record

	usersChecked uint64 // the table's, as of rows
}

// guarded turns bbolt's panics and faults on a damaged file into an error.
func guarded(operation func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errIndexDamaged, cause)
		}
	}()
	return operation()
}

// openIndex returns an index that must be closed even after an error.
func openIndex(path string, flag int) (*index, error) {
	x := new(index)
	err := guarded(func() (err error) {
		x.db, err = bbolt.Open(path, fileMode, &bbolt.Options{
			Timeout: time.Second, FreelistType: bbolt.FreelistMapType,
			OpenFile: func(path string, _ int, mode os.FileMode) (_ *os.File, err error) {
				x.file, err = os.OpenFile(path, os.O_RDWR|flag, mode)
				return x.file, err
			},
		})
		if err != nil {
			return err
		}
		x.db.AllocSize = 256 << 10 // the file counts towards the tier's size
		x.info, err = x.file.Stat()
		return err
	})
	return x, err
}

func (x *index) size() int64 {
	info, err := x.file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

func (x *index) close() {
	if x.db != nil {
		_ = guarded(x.db.Close) // every commit has been synced
	} else if x.file != nil {
		_ = x.file.Close() // bbolt has failed to open it
	}
}

// loadIndex reads all of an index. It returns the open index only if it succeeds.
func loadIndex(path string) (*index, *contents, error) {
	c := new(contents)
	x, err := openIndex(path, 0)
	if err == nil {
		err = guarded(func() error { return x.db.View(func(tx *bbolt.Tx) error { return c.read(tx, x.info.Size()) }) })
	}
	// Opening it afresh lets go of the pages that have been mapped.
	x.close()
	if err != nil {
		return nil, nil, err
	}
	x, err = openIndex(path, 0)
	if err != nil {
		x.close()
		return nil, nil, err
	}
	x.saved = new(c.state)
	return x, c, nil
}

func (c *contents) read(tx *bbolt.Tx, fileSize int64) error {
	states, purges, entries := tx.Bucket(stateBucket), tx.Bucket(purgesBucket), tx.Bucket(entriesBucket)
	if tx.Size() > fileSize || states == nil || purges == nil || entries == nil {
		return errIndexDamaged
	}
	if err := decodeValue(stateBucket, states.Get(stateBucket), &c.state); err != nil {
		return err
	}
	// The purges of a damaged record could have matched any entry.
	for seq := c.state.Head; seq > c.state.Floor; {
		var record purgelog.Record
		key := order.AppendUint64(nil, seq)
		if err := decodeValue(key, purges.Get(key), &record); err != nil {
			return err
		}
		c.records, seq = append(c.records, record), seq-min(record.Skipped+1, seq)
	}
	slices.Reverse(c.records)
	c.table = newTable(c.state.Rows)
	t, previous := c.table, uint64(0)
	err := entries.ForEach(func(key, value []byte) error {
		r, ok := decodeRow(key, value)
		if !ok || r.file <= previous {
			return errIndexDamaged
		}
		t.add(r)
		t.bytes, previous = t.bytes+r.size(), r.file
		return nil
	})
	t.nextFile = max(t.nextFile, previous)
	return err
}

// commit returns once a change would survive a power cut.
func (x *index) commit(c *change) error {
	slices.SortFunc(c.rows, func(a, b row) int { return cmp.Compare(a.file, b.file) })
	return guarded(func() error { return x.db.Update(c.write) })
}

func (c *change) write(tx *bbolt.Tx) error {
	entries, err1 := tx.CreateBucketIfNotExists(entriesBucket)
	purges, err2 := tx.CreateBucketIfNotExists(purgesBucket)
	states, err3 := tx.CreateBucketIfNotExists(stateBucket)
	err := cmp.Or(err1, err2, err3)
	if err != nil {
		return err
	}
	entries.FillPercent, purges.FillPercent = 1, 1 // new keys always come last
	for _, r := range c.rows {
		if key := order.AppendUint64(nil, r.file); r.blocks == 0 {
			err = cmp.Or(err, entries.Delete(key))
		} else {
			err = cmp.Or(err, entries.Put(key, encodeRow(key, &r)))
		}
	}
	for _, record := range c.records {
		key := order.AppendUint64(nil, record.Seq)
		err = cmp.Or(err, purges.Put(key, encodeValue(key, record)))
	}
	var trimmed [][]byte
	cursor := purges.Cursor()
	for key, _ := cursor.First(); key != nil && order.Uint64(key) <= c.state.Floor; key, _ = cursor.Next() {
		trimmed = append(trimmed, key)
	}
	for _, key := range trimmed {
		err = cmp.Or(err, purges.Delete(key))
	}
	return cmp.Or(err, states.Put(stateBucket, encodeValue(stateBucket, c.state)))
}

// seal adds a checksum of a record's key and value, since bbolt has none.
func seal(key, value []byte) []byte {
	return order.AppendUint32(value, crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value))
}

func unseal(key, sealed []byte) (value []byte, ok bool) {
	end := len(sealed) - crc32.Size
	if end < 0 {
		return nil, false
	}
	return sealed[:end], order.Uint32(sealed[end:]) == crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, sealed[:end])
}

// encodeValue uses gob because JSON would alter a URL that is not UTF-8.
func encodeValue(key []byte, v any) []byte {
	var b bytes.Buffer
	_ = gob.NewEncoder(&b).Encode(v) // only numbers, strings and times
	return seal(key, b.Bytes())
}

func decodeValue(key, sealed []byte, v any) error {
	value, ok := unseal(key, sealed)
	if !ok {
		return errIndexDamaged
	}
	return gob.NewDecoder(bytes.NewReader(value)).Decode(v)
}

const rowLength = 2*8 + 5*4 + 2*2 + 2

func encodeRow(key []byte, r *row) []byte {
	b := make([]byte, 0, rowLength+crc32.Size)
	b = order.AppendUint64(order.AppendUint64(b, r.key), uint64(r.began))
	for _, n := range [...]uint32{r.url, r.variant, r.blocks, r.expires, r.drops} {
		b = order.AppendUint32(b, n)
	}
	b = order.AppendUint16(order.AppendUint16(b, r.vary), r.id)
	return seal(key, append(b, byte(r.flags&savedFlags), byte(r.uses)))
}

func decodeRow(key, sealed []byte) (r row, ok bool) {
	b, ok := unseal(key, sealed)
	if !ok || len(b) != rowLength || len(key) != 8 {
		return r, false
	}
	r = row{
		file: order.Uint64(key), key: order.Uint64(b), began: int64(order.Uint64(b[8:])),
		url: order.Uint32(b[16:]), variant: order.Uint32(b[20:]), blocks: order.Uint32(b[24:]),
		expires: order.Uint32(b[28:]), drops: order.Uint32(b[32:]), vary: order.Uint16(b[36:]), id: order.Uint16(b[38:]),
		flags: flags(b[40]) & savedFlags, uses: int8(b[41]),
	}
	if r.protected() {
		r.flags |= savedUsed
	}
	return r, true
}
