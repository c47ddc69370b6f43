package spool

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// maxFlushes bounds what a conversion remembers. A reader that is past them cannot move.
const maxFlushes = 1 << 15

var errNotRepeated = errors.New("the conversion could not be repeated")

// resumeBy turns the Resume of a conversion's source into that of the conversion.
// It converts the source again from its start. An encoder that is flushed at the
// same places gives the same bytes, and the digest shows whether it did.
func (c *conversion) resumeBy(resume Resume) Resume {
	if resume == nil {
		return nil
	}
	return func(ctx context.Context, sent Sent) (io.ReadCloser, error) {
		opts := &c.body.opts
		giveBack := c.takeMemory(opts)
		if giveBack == nil {
			return nil, errNotRepeated
		}
		ctx, cancel := context.WithCancel(ctx)
		rest, pipe := io.Pipe()
		context.AfterFunc(ctx, func() { pipe.CloseWithError(ctx.Err()) })
		go func() {
			defer cancel()
			defer giveBack()
			pipe.CloseWithError(c.repeat(ctx, pipe, resume))
		}()
		watchdog := time.AfterFunc(opts.Patience, cancel)
		defer watchdog.Stop()
		same, err := sent.Skip(rest, 0, func() { watchdog.Reset(opts.Patience) })
		if err != nil || !same {
			cancel()
			return nil, errors.Join(errNotRepeated, err)
		}
		return rest, nil
	}
}

func (c *conversion) repeat(ctx context.Context, w io.Writer, resume Resume) error {
	source, err := resume(ctx, SentFrom(0))
	if err != nil {
		return err
	}
	defer source.Close()
	c.mu.Lock()
	flushes := c.flushes // its elements never change
	c.mu.Unlock()
	return c.recode(w, source, func(encoder coding.Encoder) io.Writer { return &flushReplayer{encoder: encoder, flushes: flushes} })
}

// flushLogger notes where a conversion's encoder is flushed.
type flushLogger struct {
	encoder coding.Encoder
	c       *conversion
	written int64
}

func (l *flushLogger) Write(p []byte) (int, error) {
	l.written += int64(len(p))
	return l.encoder.Write(p)
}

func (l *flushLogger) flush() error {
	l.c.mu.Lock()
	if len(l.c.flushes) < maxFlushes {
		l.c.flushes = append(l.c.flushes, l.written)
	}
	l.c.mu.Unlock()
	return l.encoder.Flush()
}

// flushReplayer flushes an encoder at given offsets.
type flushReplayer struct {
	encoder coding.Encoder
	flushes []int64
	written int64
}

func (r *flushReplayer) Write(p []byte) (total int, err error) {
	for err == nil {
		n := len(p) - total
		if len(r.flushes) > 0 {
			n = int(min(int64(n), r.flushes[0]-r.written))
		}
		switch {
		case len(r.flushes) > 0 && r.flushes[0] == r.written:
			r.flushes, err = r.flushes[1:], r.encoder.Flush()
		case n == 0:
			return total, nil
		default:
			n, err = r.encoder.Write(p[total : total+n])
			total, r.written = total+n, r.written+int64(n)
		}
	}
	return total, err
}
