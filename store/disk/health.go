package disk

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
)

const (
	// These bound the threads that a hanging disk can take.
	maxReaders, maxWriters = 64, 16
	// slowestTransfer is in bytes a second.
	slowestTransfer = 5 << 20
	// writeAllowance is the extra time for a write, which no page waits for.
	writeAllowance = 3 * time.Second
)

var (
	errOff  = errors.New("the disk tier is off")
	errSlow = errors.New("the disk is too slow")
	errFull = errors.New("the file system has less than a tenth of its space free")
)

// system is what tests replace to make a disk fail.
type system struct {
	openFile func(path string, flag int, mode os.FileMode) (*os.File, error)
	space    func(path string) (free, total int64, err error)
	// patience is how long a request waits for the disk.
	patience time.Duration
	// heartbeat is the time between commits of the index.
	heartbeat time.Duration
}

var realSystem = system{openFile: os.OpenFile, space: space, patience: 2 * time.Second, heartbeat: 400 * time.Millisecond}

// health keeps requests away from a failing disk. One that only refuses writes is
// still read. Only upkeep turns the tier on again, so no visitor pays for a probe.
type health struct {
	cause  atomic.Pointer[string] // nil while writes succeed
	slow   atomic.Bool
	closed atomic.Bool
	stuck  atomic.Int32 // operations that were given up, and have not ended

	readers, writers chan struct{} // each operation takes a place in one

	overhead                       atomic.Int64 // the bytes that are in no entry
	reads, writes, damaged, errors atomic.Uint64
}

func (h *health) readable() bool { return !h.slow.Load() && !h.closed.Load() }
func (h *health) writable() bool { return h.readable() && h.cause.Load() == nil }

// fail turns writes off, and reads too if the disk is slow.
func (s *Store) fail(err error) {
	if errors.Is(err, errSlow) {
		s.health.slow.Store(true)
	}
	if old := s.health.cause.Swap(new(err.Error())); old == nil {
		s.health.errors.Add(1)
		s.logger.Error("the disk tier is off until the disk recovers", zap.Error(err))
	}
}

// probe turns the tier on again if a file can be written and read in good time.
func (s *Store) probe() {
	if s.health.cause.Load() == nil || s.health.stuck.Load() > 0 {
		return
	}
	began, path := time.Now(), s.path(probeName)
	if f, _, err := s.openFile(s.path(lockName)); err == nil {
		_ = f.Close() // it was only read
	}
	err := s.writeSynced(path, make([]byte, inlineSize))
	_ = os.Remove(path) // the next probe overwrites it
	if time.Since(began) > s.system.patience/2 {
		return
	}
	s.health.slow.Store(false)
	if err != nil {
		s.fail(err)
		return
	}
	s.health.cause.Store(nil)
	s.logger.Info("the disk tier is back")
}

func (s *Store) writeSynced(path string, data []byte) error {
	f, err := s.system.openFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

func (s *Store) allowance(bytes int64) time.Duration {
	return s.system.patience + time.Duration(bytes/slowestTransfer)*time.Second
}

// attempt runs I/O that a request waits for, on about this many bytes.
func attempt[T any](s *Store, bytes int64, operation func() (T, error), undo func(T)) (T, error) {
	return attemptWithin(s, s.health.readers, s.allowance(bytes), operation, undo)
}

// attemptWithin runs I/O on another goroutine, since a system call cannot be cancelled.
// It fails with errOff if the operation never began. If that ends too late, the error
// is errSlow, and undo gets what it made.
func attemptWithin[T any](s *Store, places chan struct{}, limit time.Duration, operation func() (T, error), undo func(T)) (none T, err error) {
	h := &s.health
	if !h.readable() {
		return none, errOff
	}
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case places <- struct{}{}:
	case <-timer.C:
		s.fail(errSlow)
		return none, errOff
	}
	var value T
	ended := make(chan error, 1)
	go func() {
		defer func() { <-places }()
		var err error
		value, err = operation()
		ended <- err
	}()
	select {
	case err := <-ended:
		return value, err
	case <-timer.C:
	}
	h.stuck.Add(1)
	s.fail(errSlow)
	go func() {
		defer h.stuck.Add(-1)
		if err := <-ended; err == nil && undo != nil {
			undo(value)
		}
	}()
	return none, errSlow
}
