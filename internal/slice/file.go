package slice

import (
	"slices"
	"sync"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/tiered"
)

// file is where the readers and runs of one version of a body meet. It exists
// only while it has any.
type file struct {
	id    fileID
	users int // guarded by the lock of files

	mu      sync.Mutex
	length  int64 // -1 until it is known
	runs    []*Run
	readers map[*Reader]struct{}
	grew    chan struct{} // nil unless a reader waits for a run
	moved   sync.Cond     // runs wait on it for their readers
}

type fileID struct {
	cache   *tiered.Cache
	key     string
	variant store.Variant
	version uint64
}

var files = struct {
	sync.Mutex
	open map[fileID]*file
}{open: map[fileID]*file{}}

// openFile returns a head's file. Each call needs one of release.
func (s Store) openFile(head *store.Entry) *file {
	id := fileID{s.Cache, head.Key.ID, head.Variant, versionOf(head)}
	files.Lock()
	defer files.Unlock()
	f := files.open[id]
	if f == nil {
		f = &file{id: id, length: head.Length, readers: map[*Reader]struct{}{}}
		f.moved.L = &f.mu
		files.open[id] = f
	}
	f.users++
	return f
}

func (f *file) release() {
	files.Lock()
	defer files.Unlock()
	f.users--
	if f.users == 0 {
		delete(files.open, f.id)
	}
}

// The methods below are for a caller that holds f.mu.

// bytesAt returns what the runs have in memory from an offset on.
func (f *file) bytesAt(offset int64) []byte {
	for _, run := range f.runs {
		for _, p := range run.pieces {
			if p.start <= offset && offset < p.end() {
				return p.data[offset-p.start:]
			}
		}
	}
	return nil
}

// growth returns a channel that is closed when a run next gains bytes or ends.
func (f *file) growth() <-chan struct{} {
	if f.grew == nil {
		f.grew = make(chan struct{})
	}
	return f.grew
}

func (f *file) wakeReaders() {
	if f.grew != nil {
		close(f.grew)
		f.grew = nil
	}
}

// readersMoved wakes the runs that wait, and frees those that have ended as soon
// as no reader needs their pieces.
func (f *file) readersMoved() {
	f.moved.Broadcast()
	f.runs = slices.DeleteFunc(f.runs, func(run *Run) bool {
		spent := run.closed && run.pins == 0 && !slices.ContainsFunc(run.pieces, run.needs)
		if spent {
			run.free()
		}
		return spent
	})
}

func (f *file) anyReader(matches func(wanted Span) bool) bool {
	for r := range f.readers {
		if r.wanted.Start < r.wanted.End && matches(r.wanted) {
			return true
		}
	}
	return false
}
