package spool

import (
	"context"
	"io"
	"sync"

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
	if c := b.recoded[to]; c != nil {
		return c.body.open(ctx, c.resumeBy(resume))
	}
	if to != coding.Identity {
		coding.WaitTurn()
	}
	c := &conversion{from: from, to: to}
	giveBack := c.takeMemory(&b.opts)
	if giveBack == nil {
		return nil
	}
	wanted, unwanted := context.WithCancel(context.Background())
	release := func() {
		unwanted()
		giveBack()
	}
	source := b.open(wanted, resume)
	if source == nil {
		release()
		return nil
	}
	opts := b.opts
	opts.Length, opts.Keep, opts.Deserted = -1, b.Kept(), unwanted
	c.body, b.recoded[to] = New(opts), c
	reader := c.body.open(ctx, c.resumeBy(resume))
	go func() {
		defer release()
		defer source.Close()
		c.body.Close(c.recode(follower{c.body, b}, source, func(encoder coding.Encoder) io.Writer {
			logged := &flushLogger{encoder: encoder, c: c}
			source.BeforeWait = logged.flush
			return logged
		}))
	}()
	return reader
}

// conversion is a body in another coding.
type conversion struct {
	from, to coding.Coding
	body     *Body

	mu      sync.Mutex
	flushes []int64 // the plain offsets at which the encoder was flushed
}

// takeMemory counts a decoder and an encoder in the budget, and returns the function
// that undoes that. It returns nil if there is no room.
func (c *conversion) takeMemory(opts *Options) (giveBack func()) {
	cost := coding.DecoderSize(c.from, -1)
	if c.to != coding.Identity {
		cost += coding.EncoderSize
	}
	// A gzip decoder is small, and a client that accepts no coding depends on it.
	if (c.from != coding.Gzip || c.to != coding.Identity) && !opts.Budget.fits(cost) {
		return nil
	}
	opts.Budget.move(opts.Site, 0, cost)
	return func() { opts.Budget.move(opts.Site, 0, -cost) }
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

// recode converts source to w. If there is an encoder, it is written through wrap.
func (c *conversion) recode(w io.Writer, source io.Reader, wrap func(coding.Encoder) io.Writer) error {
	return coding.WithDecoder(c.from, source, func(plain io.Reader) error {
		if c.to == coding.Identity {
			_, err := coding.Copy(w, plain)
			return err
		}
		return coding.WithEncoder(c.to, w, func(encoder coding.Encoder) error {
			_, err := coding.Copy(wrap(encoder), plain)
			return err
		})
	})
}
