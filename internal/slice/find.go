package slice

import (
	"errors"
	"io"
	"time"
)

const (
	// maxFailures bounds the tries for one byte. The last is a request of the
	// reader's own, which depends on neither the store nor other readers.
	maxFailures = 4
	// maxStalled bounds the requests for one slice that a silent origin gets.
	maxStalled = 3
	retryAfter = 250 * time.Millisecond
)

var errGaveUp = errors.New("the rest of the body could not be fetched")

// find returns once the reader's next byte is in a run or its source. If the
// client's response has begun, a failure would cut it off, so find tries harder.
func (r *Reader) find() error {
	for since := time.Now(); r.failures < maxFailures; {
		found, midBody, err := r.try()
		switch {
		case found:
			return nil
		case err == nil:
		case errors.Is(err, errStored), errors.Is(err, errUnwanted):
			r.failures, err = r.failures+1, nil // counted, in case the slice cannot be read
		case errors.Is(err, errUnshareable):
			r.failures, err = maxFailures-1, nil
		case errors.Is(err, errChanged):
			return ErrGone
		case err == io.EOF, r.ctx.Err() != nil, errors.Is(err, ErrGone), errors.Is(err, errNoOrigin), !r.begun && !midBody:
			return err
		case errors.Is(err, ErrShed) && time.Since(since) < r.slices.Settings.FetchTimeout:
			err = r.pause(nil, retryAfter)
		default:
			err = r.pause(nil, time.Duration(r.failures)*retryAfter)
			r.failures++
		}
		if err != nil {
			return err
		}
	}
	return errGaveUp
}

// try looks in the runs, then in the store, and then asks the origin. If it neither
// finds the byte nor fails, the caller should try again. midBody is set if the
// error is that of a response that had begun.
func (r *Reader) try() (found, midBody bool, err error) {
	run, found, err := r.join(false)
	lastTry := r.failures == maxFailures-1
	switch {
	case found || err != nil:
		return found, false, err
	case run != nil:
		return r.await(run)
	}
	found = !lastTry && r.openStored()
	if found {
		return true, false, nil
	} else if r.origin == nil {
		return false, false, errNoOrigin
	}
	if r.resumable && !lastTry {
		run, found, _ = r.join(true)
	}
	if run != nil {
		return r.await(run)
	} else if !found {
		err = r.fetchAlone()
	}
	return err == nil, false, err
}

// join finds the next byte in a run's memory, or the run that will bring it. With
// start set, it starts one if need be.
func (r *Reader) join(start bool) (_ *Run, found bool, err error) {
	f := r.file
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bytesAt(r.wanted.Start) != nil {
		return nil, true, nil
	} else if f.length >= 0 && r.wanted.Start >= f.length {
		return nil, false, io.EOF
	}
	for _, run := range f.runs {
		if run.reaches(r.wanted.Start) && !r.mayTakeOver(run) {
			return run, false, nil
		}
	}
	if !start {
		return nil, false, nil
	}
	r.fetched = true
	return r.startRun(), false, nil
}

// mayTakeOver reports whether a run has stalled, so that another should begin. A
// lone reader waits on, as it would without the cache.
func (r *Reader) mayTakeOver(run *Run) bool {
	lockAge, stalled := r.slices.Settings.LockAge, 0
	if !r.resumable || len(r.file.readers) == 1 || run.idle() < lockAge {
		return false
	}
	for _, other := range r.file.runs {
		if other.reaches(r.wanted.Start) && other.idle() >= lockAge {
			stalled++
		}
	}
	return stalled < maxStalled
}

// await waits until a run brings the next byte, ends or stalls.
func (r *Reader) await(run *Run) (found, midBody bool, err error) {
	f, lockAge := r.file, r.slices.Settings.LockAge
	r.waited = true
	for err == nil {
		f.mu.Lock()
		found, midBody, err = f.bytesAt(r.wanted.Start) != nil, run.answered, run.err
		goesOn := run.reaches(r.wanted.Start) && !r.mayTakeOver(run)
		grew, untilStalled := f.growth(), lockAge-run.idle()%lockAge
		f.mu.Unlock()
		switch {
		case found, err == io.EOF:
			return found, false, nil
		case !goesOn:
			return false, midBody, err
		}
		err = r.pause(grew, untilStalled)
	}
	return false, false, err
}

// fetchAlone makes a reply that nobody shares the reader's source.
func (r *Reader) fetchAlone() (err error) {
	s, head, sent, end := r.slices, r.head, r.sent, r.wanted.End
	if r.resumable {
		sent.End = r.wanted.Start
	} else {
		s.drop(head, false) // it lacks a slice for good
	}
	if !r.resumable && (!r.begun || r.hasGaps) {
		return ErrGone
	}
	if end == unknownEnd {
		end = -1
	}
	r.waited, r.fetched = true, true
	r.flush()
	r.source, err = s.refetch(r.ctx, r.origin, &head.Meta, head.Length, sent, end)
	if errors.Is(err, errChanged) {
		s.drop(head, true)
	}
	return err
}
