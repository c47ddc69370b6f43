package redis

import (
	"context"
	"runtime"
	"slices"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/breakwater-cache/breakwater/store"
)

// batcher gathers the items that come while earlier ones are being sent. A lone item
// waits for nothing.
type batcher[T any] struct {
	maxItems int
	lanes    chan struct{} // each batch that is being sent takes a place
	send     func([]T) error

	mu   sync.Mutex
	open *batch[T]
}

type batch[T any] struct {
	items []T
	sent  chan struct{}
	err   error
}

func newBatcher[T any](maxItems, lanes int, send func([]T) error) *batcher[T] {
	return &batcher[T]{maxItems: maxItems, lanes: make(chan struct{}, lanes), send: send}
}

// do returns once a batch with the items has been sent, with that batch's error.
func (q *batcher[T]) do(items ...T) error {
	q.mu.Lock()
	first := q.open == nil || len(q.open.items) >= q.maxItems
	if first {
		q.open = &batch[T]{sent: make(chan struct{})}
	}
	b := q.open
	b.items = append(b.items, items...)
	q.mu.Unlock()
	if first {
		q.lead(b)
	}
	<-b.sent
	return b.err
}

func (q *batcher[T]) lead(b *batch[T]) {
	defer close(b.sent)
	q.lanes <- struct{}{}
	defer func() { <-q.lanes }()
	runtime.Gosched() // requests that are ready to run may join
	q.mu.Lock()
	if q.open == b {
		q.open = nil
	}
	q.mu.Unlock()
	b.err = q.send(b.items)
}

const (
	// A pipeline has at most pipelineCalls calls, each with a value of at most
	// pipelinedSize, so that it is sent within the plain timeout.
	pipelineCalls = 32
	pipelinedSize = inlineSize / pipelineCalls
	// pipelines is how many are under way at once. With too few, a distant Redis
	// would make each wait for the one before.
	pipelines = 16
)

// scriptCall is one run of a script.
type scriptCall struct {
	script *goredis.Script
	keys   []string
	args   []any
	reply  *goredis.Cmd // nil until it has been sent
}

// inlineLimit stands among a script's arguments for the most bytes that it may return.
type inlineLimit struct{}

// run is call for a script that sends a value of this size. Concurrent ones share
// a pipeline, which saves most of the system calls on both sides.
func (s *Store) run(script *goredis.Script, size int, keys []string, args ...any) (*goredis.Cmd, error) {
	c := &scriptCall{script: script, keys: keys, args: args}
	if size > pipelinedSize {
		err := s.call(int64(size), func(ctx context.Context) error { return s.runAlone(ctx, c) })
		return c.reply, err
	}
	if !s.awaitAvailable() {
		return nil, store.ErrUnavailable
	}
	err := s.scripts.do(c)
	if c.reply != nil {
		err = c.reply.Err()
	}
	return c.reply, err
}

func (s *Store) runAlone(ctx context.Context, c *scriptCall) error {
	c.reply = c.script.Run(ctx, s.client, c.keys, c.args...)
	return c.reply.Err()
}

func (s *Store) sendScripts(calls []*scriptCall) error {
	for _, c := range calls {
		for i, arg := range c.args {
			if arg == (inlineLimit{}) {
				c.args[i] = inlineSize / len(calls)
			}
		}
	}
	return s.callMany(len(calls), 0, func(ctx context.Context) (failed int, err error) {
		if len(calls) == 1 {
			return 1, s.runAlone(ctx, calls[0])
		}
		s.pipeline(ctx, calls, (*goredis.Script).EvalSha)
		unknown := slices.DeleteFunc(slices.Clone(calls), func(c *scriptCall) bool { return !goredis.HasErrorPrefix(c.reply.Err(), "NOSCRIPT") })
		if len(unknown) > 0 {
			s.pipeline(ctx, unknown, (*goredis.Script).Eval)
		}
		for _, c := range calls {
			if c.reply.Err() != nil {
				failed, err = failed+1, c.reply.Err()
			}
		}
		return failed, err
	})
}

// pipeline sends calls together, and gives each its reply or its error.
func (s *Store) pipeline(ctx context.Context, calls []*scriptCall, eval func(*goredis.Script, context.Context, goredis.Scripter, []string, ...any) *goredis.Cmd) {
	pipeline := s.client.Pipeline()
	for _, c := range calls {
		c.reply = eval(c.script, ctx, pipeline, c.keys, c.args...)
	}
	_, err := pipeline.Exec(ctx)
	for _, c := range calls {
		if c.reply.Val() == nil && c.reply.Err() == nil { // it was never sent: every script returns something
			c.reply.SetErr(err)
		}
	}
}
