package spool

import (
	"context"
	"io"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// OpenAs is Open for the body converted from one coding to another. All
// readers of a coding share one conversion. It returns nil also when there is
// no memory for the conversion. resume may be nil, and gives the rest unconverted.
func (b *Body) OpenAs(ctx context.Context, from, to coding.Coding, resume Resume) *Reader {
	if from == to {
		return b.open(ctx, resume)
	}
	b.recodeMu.Lock()
	defer b.recodeMu.Unlock()
	if b.recoded[to] != nil {
		return b.recoded[to].Open(ctx)
	}
	cost, budget := coding.DecoderSize(from, -1), b.opts.Budget
	if to != coding.Identity {
		cost += coding.EncoderSize
	}
	// A gzip decoder is small, and a client that accepts no coding depends on it.
	if (from != coding.Gzip || to != coding.Identity) && !budget.fits(cost) {
		return nil
	}
	budget.move(b.opts.Site, 0, cost)
	wanted, unwanted := context.WithCancel(context.Background())
	release := func() {
		unwanted()
		budget.move(b.opts.Site, 0, -cost)
	}
	source := b.open(wanted, resume)
	if source == nil {
		release()
		return nil
	}
	recoded := New(Options{Budget: budget, Site: b.opts.Site, Length: -1, Keep: b.Kept(), Limit: b.opts.Limit, Patience: b.opts.Patience, Deserted: unwanted})
	b.recoded[to] = recoded
	reader := recoded.Open(ctx)
	go func() {
		defer release()
		defer source.Close()
		recoded.Close(recode(follower{recoded, b}, source, from, to))
	}()
	return reader
}

// follower writes a body that is kept only as long as its source is. A kept
// conversion never waits, so it would race ahead of the source's real readers.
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
			_, err := coding.Copy(w, plain)
			return err
		}
		return coding.WithEncoder(to, w, func(encoder coding.Encoder) error {
			source.BeforeWait = encoder.Flush
			_, err := coding.Copy(encoder, plain)
			return err
		})
	})
}
