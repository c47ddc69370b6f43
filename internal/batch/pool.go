// Package batch merges a connection's small writes into few system calls, with no
// timer. A write is copied to a buffer, and a goroutine sends the buffer as soon as
// the connection's other goroutines have stopped adding to it.
package batch

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// BufferSize is the most that a connection holds back.
const BufferSize = 64 << 10

type buffer [BufferSize]byte

// Pool lends buffers to connections. One that gets none writes straight to its socket.
type Pool struct {
	limit    int64
	lent     atomic.Int64
	draining atomic.Bool
	free     sync.Pool

	started   time.Time
	lastSmall atomic.Int64 // the time of the latest small write, from started
}

// NewPool returns a pool that lends at most so many buffers at once.
func NewPool(buffers int) *Pool {
	return &Pool{limit: int64(buffers), started: time.Now(), free: sync.Pool{New: func() any { return new(buffer) }}}
}

const (
	// smallWrite is the size of net/http's buffer. A write below it probably ends a response.
	smallWrite = 4 << 10
	// lull is a few times what a hit takes, so a busy server seldom has one.
	lull = 100 * time.Microsecond
)

// isLone reports whether a write is small and the server has little else to do.
// Batching it would only add the flusher's few microseconds to its latency.
func (p *Pool) isLone(write []byte) bool {
	if len(write) >= smallWrite || p.Lent() > 0 {
		return false
	}
	now := time.Since(p.started)
	return now-time.Duration(p.lastSmall.Swap(int64(now))) > lull
}

// borrow returns an empty buffer, or nil. Bytes that another connection left in it
// lie beyond its length, and only append ever makes it longer.
func (p *Pool) borrow() []byte {
	lent := p.lent.Add(1)
	if lent > p.limit || p.draining.Load() {
		p.lent.Add(-1)
		return nil
	}
	return p.free.Get().(*buffer)[:0]
}

func (p *Pool) giveBack(b []byte) {
	p.free.Put((*buffer)(b[:BufferSize]))
	p.lent.Add(-1)
}

// Lent is the number of connections that have a buffer.
func (p *Pool) Lent() int64 { return p.lent.Load() }

// Drain is for the end of the process. It turns batching off for good, and waits
// until every buffer has been sent or has failed, or until the context ends.
func (p *Pool) Drain(ctx context.Context) error {
	p.draining.Store(true)
	for p.Lent() > 0 {
		select {
		case <-time.After(time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Listener batches the writes of a listener's connections.
func (p *Pool) Listener(l net.Listener) net.Listener { return listener{l, p} }

type listener struct {
	net.Listener
	pool *Pool
}

func (l listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return newConn(inner, l.pool), nil
}
