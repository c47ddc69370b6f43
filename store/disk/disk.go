// Package disk is the tier that keeps entries in files. It is also the journal of
// the node's purge log. docs/disk-format.md describes what it writes.
//
// Each entry is one file that never changes. A table in memory says which files
// there are, so a miss costs no I/O, and an index in bbolt keeps that table and the
// purges across restarts.
package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// The names under the user's directory. The first has the format's version.
const (
	rootName   = "breakwater-v1"
	lockName   = "lock"
	indexName  = "index"
	intactName = "intact"
	probeName  = "probe"
	bodiesName = "entries"
)

// Entries can be private, so nobody else may read them.
const (
	directoryMode = 0o700
	fileMode      = 0o600
)

// MinSize is the size of the smallest tier.
const MinSize = 16e6

// Options say where a tier is, and how large.
type Options struct {
	Directory string
	MaxSize   int64
}

// Store is a store.Tier in a directory that it owns until it is closed.
type Store struct {
	directory, root string
	logger          *zap.Logger
	system          system
	log             *purgelog.Log
	secret          *[32]byte

	maxSize  atomic.Int64
	capacity atomic.Int64 // what the entries may take, with the index and the file system allowed for
	health   health
	journal  journal

	mu    sync.Mutex
	table *table

	// Only the goroutine that runs keep uses these, once it has started.
	lock     *flock.Flock
	lockInfo os.FileInfo
	index    *index

	commitSoon, tidySoon chan struct{}
	stop                 chan struct{}
	running              sync.WaitGroup
	owned                atomic.Bool // lock is held
	hasOrphans           atomic.Bool
}

// Open takes over a directory, making it if need be. Entries that are there from an
// earlier process are kept only if the purges since can be known.
func Open(options Options, logger *zap.Logger) (*Store, error) {
	return open(options, logger, realSystem)
}

func open(options Options, logger *zap.Logger, sys system) (*Store, error) {
	s := &Store{
		directory: options.Directory, root: filepath.Join(options.Directory, rootName), system: sys,
		logger:     logger.With(zap.String("directory", options.Directory)),
		commitSoon: make(chan struct{}, 1), tidySoon: make(chan struct{}, 1), stop: make(chan struct{}),
	}
	s.health.readers, s.health.writers = make(chan struct{}, maxReaders), make(chan struct{}, maxWriters)
	s.maxSize.Store(options.MaxSize)
	if err := s.takeDirectory(); err != nil {
		return nil, err
	}
	s.load()
	s.log, _ = purgelog.Restore(&s.journal) // it only reads what load has read
	s.log.Recall(s.journal.notes)
	s.hasOrphans.Store(true)
	s.upkeep()
	s.running.Go(s.keep)
	s.running.Go(s.tidy)
	return s, nil
}

func (s *Store) path(name string) string { return filepath.Join(s.root, name) }

func (s *Store) takeDirectory() error {
	if err := os.MkdirAll(s.root, directoryMode); err != nil {
		return fmt.Errorf("cannot make the directory %s: %w; name one that Caddy's user can write to", s.directory, err)
	}
	lock := flock.New(s.path(lockName), flock.SetPermissions(fileMode))
	locked, err := lock.TryLock()
	if err != nil {
		return fmt.Errorf("cannot use the directory %s: %w; name one that Caddy's user can write to", s.directory, err)
	} else if !locked {
		return fmt.Errorf("the directory %s is in use by another Caddy; give each its own", s.directory)
	}
	s.lock = lock
	s.owned.Store(true)
	s.lockInfo, _ = os.Stat(lock.Path()) // without it, upkeep takes the directory again
	return nil
}

// load reads the index. If that cannot be trusted, the tier starts empty.
func (s *Store) load() {
	var err error
	var saved *contents
	s.index, saved, err = loadIndex(s.path(indexName))
	_, markErr := os.Stat(s.path(intactName))
	if err == nil && markErr != nil {
		err = errors.New("purges may have been made that the index does not have")
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		s.logger.Warn("the disk tier starts empty", zap.Error(err))
	}
	if err != nil {
		s.closeIndex()
		// Numbering from the clock puts the log past every number that a file can have.
		head := uint64(time.Now().UnixNano())
		saved = &contents{table: newTable(0), state: state{Checked: head, Floor: head, Head: head}}
	}
	s.table, s.secret = saved.table, &saved.state.Secret
	if *s.secret == [32]byte{} {
		s.secret = store.NewSecret()
	}
	if saved.state.UsersUnswept {
		s.table.dropUsers()
	}
	s.table.checked, s.table.names = saved.state.Checked, saved.state.Names
	s.journal.restore(s, saved.state, saved.records, markErr == nil)
}

// Directory is the one in the tier's options.
func (s *Store) Directory() string { return s.directory }

// Log returns the node's purge log, which the tier keeps across restarts.
func (s *Store) Log() *purgelog.Log { return s.log }

// Secret is a key for the digests in store.Key.User that lasts as long as the entries.
func (s *Store) Secret() *[32]byte { return s.secret }

// Resize changes the tier's size, and keeps the entries that fit.
func (s *Store) Resize(maxSize int64) {
	if old := s.maxSize.Swap(maxSize); old != maxSize {
		signal(s.commitSoon)
	}
}

// Routes returns the digests that SetRoutes was last given, also by an earlier process.
func (s *Store) Routes() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.names
}

// SetRoutes notes a digest of the routes that fill the entries of each named block.
// The map must not change afterwards.
func (s *Store) SetRoutes(digests map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table.names = digests
}

// Abandon makes the next Open start empty. It is for a tier that is closed while
// the node goes on, and so misses purges.
func (s *Store) Abandon() { s.journal.abandoned.Store(true) }

// Close saves the index and gives up the directory. It does not wait long for a
// disk that hangs.
func (s *Store) Close() {
	s.health.closed.Store(true)
	close(s.stop)
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.running.Wait()
		s.sweepUsers()
		s.upkeep()
		s.closeIndex()
		if s.lock != nil {
			_ = s.lock.Close() // the end of the process releases it in any case
		}
	}()
	select {
	case <-closed:
	case <-time.After(s.system.patience + writeAllowance):
		s.logger.Error("the disk does not answer, so its directory is still in use")
	}
}

// Usage is the state of a tier. Counts are since it was opened.
type Usage struct {
	Directory string `json:"directory"`
	Up        bool   `json:"up"`
	Cause     string `json:"cause,omitempty"` // why it takes no entries
	MaxBytes  int64  `json:"max_bytes"`
	// UsableBytes is less than MaxBytes if the file system is short of space.
	UsableBytes int64  `json:"usable_bytes"`
	Bytes       int64  `json:"bytes"`
	Entries     int    `json:"entries"`
	Reads       uint64 `json:"reads"`
	Writes      uint64 `json:"writes"`
	Evictions   uint64 `json:"evictions"`
	Damaged     uint64 `json:"damaged"`
	Errors      uint64 `json:"errors"`
}

// Usage does no I/O.
func (s *Store) Usage() Usage {
	h := &s.health
	overhead := h.overhead.Load()
	u := Usage{
		Directory: s.directory, Up: h.writable(), MaxBytes: s.maxSize.Load(), UsableBytes: s.capacity.Load() + overhead,
		Reads: h.reads.Load(), Writes: h.writes.Load(), Damaged: h.damaged.Load(), Errors: h.errors.Load(),
	}
	u.Cause = *cmp.Or(h.cause.Load(), new(""))
	s.mu.Lock()
	defer s.mu.Unlock()
	u.Bytes, u.Entries, u.Evictions = s.table.bytes+overhead, s.table.count, s.table.evictions
	return u
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

var _ store.Tier = (*Store)(nil)
