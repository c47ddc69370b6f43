package slice

import (
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// runMemory is the most that a run holds: the piece that it fills, the one before
// that, and one more for readers that are a little behind.
const runMemory = 3 * Size

// unknownEnd is the end of a body whose length is not known.
const unknownEnd = math.MaxInt64 - Size

var (
	errUnwanted = errors.New("nobody reads the rest of the body")
	errStored   = errors.New("the next slice is stored already")
	errTooLong  = errors.New("the body is longer than declared")
)

// Source describes the response that is written to a run.
type Source struct {
	Span // End is -1 if it is not known
	// Cancel ends the request to the origin. It may be nil.
	Cancel func()
	// Eager makes the run go on without readers, as a refresh has to.
	Eager bool
	// Backlog is the number of bytes that clients have from elsewhere. The run takes
	// them without waiting for a reader.
	Backlog int64
	// TooLarge is called if a body of unknown length outgrows the disk.
	TooLarge func()
}

// Run cuts one response into slices, and stores them. It stays at most two slices
// ahead of its fastest reader, and stops when it has none. One goroutine calls
// Write and then End.
type Run struct {
	slices    Store
	head      *store.Entry
	file      *file
	source    Source
	resumable bool

	// These belong to the writer.
	ticket   store.Ticket // for the slice that is being filled, or is next
	storing  bool
	tooLarge bool // the body will not be kept, so slices are stored only for slower readers

	// These are guarded by the file's lock.
	position int64
	pieces   []*piece
	pins     int
	answered bool      // the origin has sent the response's header
	progress time.Time // when it last sent anything; zero while the run is not waiting for it
	err      error     // why no more bytes will come; io.EOF if all have
	closed   bool      // End has been called
	watchdog *time.Timer
}

// piece is a slice in memory, or the part of one that a response has.
type piece struct {
	start int64
	data  []byte
}

func (p *piece) end() int64 { return p.start + int64(len(p.data)) }

// Begin returns a run for the response that a new head was made of, or nil if
// there is no memory for one. The run waits for readers until the pin is closed.
func (s Store) Begin(head *store.Entry, source Source) (*Run, *Pin) {
	run := s.newRun(head, source)
	if run == nil {
		return nil, nil
	}
	run.answered, run.pins = true, 1
	// The lease comes before the head is stored, so that other nodes wait for this run.
	run.ticket, _ = run.claim(source.Start, 0)
	run.file.mu.Lock()
	defer run.file.mu.Unlock()
	run.enter()
	return run, &Pin{run: run}
}

func (s Store) newRun(head *store.Entry, source Source) *Run {
	room := s.Cache.Account().Borrow(runMemory)
	if !room {
		return nil
	}
	if source.End < 0 {
		source.End = unknownEnd
	}
	return &Run{
		slices: s, head: head, file: s.openFile(head), source: source, resumable: Resumable(&head.Meta, head.Length),
		storing: true, position: source.Start,
	}
}

// Pin stands for clients that are about to read a run.
type Pin struct {
	run  *Run
	once sync.Once
}

// Close says that those clients have opened their readers, or gone.
func (p *Pin) Close() {
	p.once.Do(func() {
		f := p.run.file
		f.mu.Lock()
		defer f.mu.Unlock()
		p.run.pins--
		f.readersMoved()
	})
}

// Write waits until a reader is near enough to want the bytes. It fails once no
// reader will.
func (run *Run) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		var full *piece
		n, full, err = run.append(p[written:])
		written += n
		if full != nil {
			run.finishPiece(full)
		} else if n == 0 && err == nil {
			err = run.startPiece()
		}
	}
	if err != nil {
		run.stop(err)
	}
	return written, err
}

// append copies what fits into the last piece, and returns that piece if it is now full.
func (run *Run) append(p []byte) (n int, full *piece, err error) {
	run.file.mu.Lock()
	defer run.file.mu.Unlock()
	switch {
	case run.err != nil:
		return 0, nil, run.err
	case int64(len(p)) > run.source.End-run.position:
		return 0, nil, errTooLong
	case len(run.pieces) == 0:
		return 0, nil, nil
	}
	last := run.pieces[len(run.pieces)-1]
	n = min(len(p), cap(last.data)-len(last.data))
	last.data = append(last.data, p[:n]...)
	run.position, run.progress = last.end(), time.Now()
	run.file.wakeReaders()
	if n > 0 && len(last.data) == cap(last.data) {
		full = last
	}
	return n, full, nil
}

func (run *Run) startPiece() error {
	if err := run.awaitReaders(); err != nil {
		return err
	}
	if run.ticket == nil {
		var stored bool
		run.ticket, stored = run.claim(run.position, 0)
		if stored {
			return errStored
		}
	}
	size := min(alignDown(run.position)+Size, run.source.End) - run.position
	next := &piece{run.position, make([]byte, 0, size)}
	run.file.mu.Lock()
	defer run.file.mu.Unlock()
	if len(run.pieces) > 0 {
		older, last := run.pieces[:len(run.pieces)-1], run.pieces[len(run.pieces)-1]
		run.pieces = []*piece{last}
		if i := slices.IndexFunc(older, func(p *piece) bool { return run.pins > 0 || run.needs(p) }); i >= 0 {
			run.pieces = []*piece{older[i], last}
		}
	}
	run.pieces = append(run.pieces, next)
	return nil
}

// awaitReaders waits until the next piece is due.
func (run *Run) awaitReaders() error {
	run.file.mu.Lock()
	defer run.file.mu.Unlock()
	for run.err == nil && !run.due() {
		if !run.awaited() {
			return errUnwanted
		}
		run.progress = time.Time{}
		run.file.moved.Wait()
	}
	run.progress = time.Now()
	return run.err
}

// End says that the response is over: whole if err is nil, and broken otherwise.
func (run *Run) End(err error) {
	if err == nil {
		err = run.complete()
	}
	if run.ticket != nil {
		run.ticket.Abort()
	}
	if err != nil && !run.resumable {
		run.stopStoring()
	}
	run.stop(cmp.Or(err, io.EOF))
	f := run.file
	f.mu.Lock()
	defer f.mu.Unlock()
	run.closed = true
	f.readersMoved()
}

// stop makes Write fail from now on. Any goroutine may call it.
func (run *Run) stop(cause error) {
	f := run.file
	f.mu.Lock()
	if run.err == nil {
		run.err = cause
	}
	if run.err == io.EOF && f.length < 0 {
		f.length = run.position
	}
	run.watchdog.Stop()
	f.wakeReaders()
	f.moved.Broadcast()
	f.mu.Unlock()
	if run.source.Cancel != nil && cause != io.EOF {
		run.source.Cancel()
	}
}

// watch stops a run whose origin has stalled, or trickles to nobody.
func (run *Run) watch() {
	timeout := run.slices.Settings.FetchTimeout
	run.file.mu.Lock()
	idle := run.idle()
	goesOn := run.err == nil && idle < timeout && run.awaited()
	if goesOn {
		run.watchdog.Reset(timeout - idle)
	}
	run.file.mu.Unlock()
	if !goesOn {
		run.stop(errStalled)
	}
}

// The methods below are for a caller that holds the file's lock.

func (run *Run) enter() {
	run.progress, run.watchdog = time.Now(), time.AfterFunc(run.slices.Settings.FetchTimeout, run.watch)
	run.file.runs = append(run.file.runs, run)
}

func (run *Run) free() {
	run.pieces = nil
	run.slices.Cache.Account().Return(runMemory)
	run.file.release()
}

// idle is the time for which the run has been waiting for the origin.
func (run *Run) idle() time.Duration {
	if run.progress.IsZero() {
		return 0
	}
	return time.Since(run.progress)
}

// reaches reports whether a reader at this offset should wait for the run. Further
// than the slice at hand, a range request is quicker, if the origin takes one.
func (run *Run) reaches(offset int64) bool {
	near := offset < min(alignDown(run.position)+Size, run.source.End)
	return run.err == nil && offset >= run.position && (near || !run.resumable)
}

// serves reports whether a reader will come to the run's next bytes.
func (run *Run) serves(wanted Span) bool {
	behind := wanted.Start >= run.source.Start && wanted.Start <= run.position
	return wanted.End > run.position && (behind || run.reaches(wanted.Start))
}

func (run *Run) awaited() bool {
	return run.source.Eager || run.pins > 0 || run.file.anyReader(run.serves)
}

func (run *Run) due() bool {
	return run.source.Eager || len(run.pieces) == 0 || run.position < run.source.Backlog ||
		run.file.anyReader(func(wanted Span) bool { return run.serves(wanted) && wanted.Start >= run.position-Size })
}

// needs reports whether a reader is in a piece, or about to be.
func (run *Run) needs(p *piece) bool {
	return run.file.anyReader(func(wanted Span) bool {
		return wanted.Start >= max(p.start-Size, run.source.Start) && wanted.Start < p.end() && wanted.End > p.start
	})
}
