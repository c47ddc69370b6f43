package spool

import (
	"context"
	"io"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// OpenAs is Open for the body converted from one coding to another. All
// readers of a coding share one conversion. It returns nil also when there is
// no memory for an encoder.
func (b *Body) OpenAs(ctx context.Context, from, to coding.Coding) *Reader {
	if from == to {
		return b.Open(ctx)
	}
	b.recodeMu.Lock()
	defer b.recodeMu.Unlock()
	if b.recoded[to] != nil {
		return b.recoded[to].Open(ctx)
	}
	var cost int64
	if to != coding.Identity {
		if cost = coding.EncoderSize; b.opts.Budget.Used()+cost > b.opts.Budget.limit.Load() {
			return nil
		}
		b.opts.Budget.lingering.Add(cost)
	}
	wanted, unwanted := context.WithCancel(context.Background())
	release := func() {
		unwanted()
		b.opts.Budget.lingering.Add(-cost)
	}
	source := b.Open(wanted)
	if source == nil {
		release()
		return nil
	}
	recoded := New(Options{Budget: b.opts.Budget, Length: -1, Keep: b.Kept(), Limit: b.opts.Limit, Deserted: unwanted})
	b.recoded[to] = recoded
	reader := recoded.Open(ctx)
	go func() {
		defer release()
		recoded.Close(recode(follower{recoded, b}, source, from, to))
	}()
	return reader
}

// follower writes a body that is kept only as long as its source is. Otherwise a
// conversion that nobody reads would be the source's fastest reader.
type follower struct{ recoded, source *Body }

func (f follower) Write(p []byte) (int, error) {
	if !f.source.Kept() {
		f.recoded.Release()
	}
	return f.recoded.Write(p)
}

func recode(w io.Writer, source *Reader, from, to coding.Coding) error {
	return coding.WithDecoder(from, source, func(plain io.Reader) error {
		if to == coding.Identity {
			_, err := io.Copy(w, plain)
			return err
		}
		return coding.WithEncoder(to, w, func(encoder coding.Encoder) error {
			source.BeforeWait = encoder.Flush
			_, err := io.Copy(encoder, plain)
			return err
		})
	})
}
