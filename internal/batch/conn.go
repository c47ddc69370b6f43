package batch

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/breakwater-cache/breakwater/internal/cork"
)

// sender says who is writing to the socket. It does so without the lock.
type sender uint8

const (
	nobody  sender = iota
	caller         // Write or ReadFrom, under the caller's deadline
	flusher        // the goroutine, under the deadline that the bytes were written with
)

// conn treats bytes that Write has accepted as the kernel would: neither a later
// deadline nor Close takes them back.
type conn struct {
	net.Conn
	pool   *Pool
	socket socket
	tcp    cork.Socket
	closed atomic.Bool // set under the lock

	mu      sync.Mutex
	changed sync.Cond
	pending []byte // a buffer from the pool, or nil; the flusher runs while there is one
	writes  uint   // counts calls, so that the flusher can see them stop
	sender  sender
	corked  bool
	err     error // why nothing more can be written

	deadline time.Time // the caller's
	due      time.Time // the latest deadline among the pending bytes
	armed    time.Time // the socket's
}

func newConn(inner net.Conn, pool *Pool) *conn {
	c := &conn{Conn: inner, pool: pool, socket: newSocket(inner), tcp: cork.Of(inner)}
	c.changed.L = &c.mu
	return c
}

// Write adds p to the buffer. If it does not fit, both are sent at once.
func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes++
	err := c.await(func() bool { return c.sender == nobody || c.sender == flusher && c.fits(p) })
	if err != nil || len(p) == 0 {
		return 0, err
	}
	if c.pending == nil && !c.pool.isLone(p) {
		c.beginBatch()
	}
	if c.pending == nil || !c.fits(p) {
		c.cork()
		return c.sendNow(p)
	}
	if len(c.pending) == 0 || c.deadline.IsZero() || !c.due.IsZero() && c.deadline.After(c.due) {
		c.due = c.deadline
	}
	c.pending = append(c.pending, p...)
	return len(p), nil
}

func (c *conn) fits(p []byte) bool {
	return len(c.pending)+len(p) <= BufferSize && !c.pool.draining.Load()
}

// sendNow sends the buffer and then p, and returns how much of p went. What an
// error leaves in the buffer is for the flusher.
func (c *conn) sendNow(p []byte) (int, error) {
	held := c.pending
	n, err := c.send(caller, c.deadline, func() (int64, error) { return c.socket.writeBoth(held, p) })
	c.consume(min(int(n), len(held)))
	return max(int(n)-len(held), 0), err
}

// send lets go of the lock while it writes to the socket.
func (c *conn) send(who sender, deadline time.Time, write func() (int64, error)) (int64, error) {
	c.sender = who
	c.arm(deadline)
	c.mu.Unlock()
	n, err := write()
	c.mu.Lock()
	c.sender = nobody
	c.changed.Broadcast()
	if err != nil && who == caller && c.closed.Load() {
		err = opError("write", net.ErrClosed)
	}
	return n, err
}

// consume drops the first n pending bytes.
func (c *conn) consume(n int) { c.pending = append(c.pending[:0], c.pending[n:]...) }

// await waits until a caller may write, and fails when the socket's own Write would.
func (c *conn) await(ready func() bool) error {
	for {
		switch {
		case c.closed.Load():
			return opError("write", net.ErrClosed)
		case c.err != nil:
			return c.err
		case !c.deadline.IsZero() && time.Until(c.deadline) <= 0:
			return opError("write", os.ErrDeadlineExceeded)
		case ready():
			return nil
		case c.deadline.IsZero():
			c.changed.Wait()
		default:
			timer := time.AfterFunc(time.Until(c.deadline), c.wake)
			c.changed.Wait()
			timer.Stop()
		}
	}
}

func (c *conn) wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed.Broadcast()
}

// ReadFrom lets the socket take a file's bytes by itself, after the buffer's.
func (c *conn) ReadFrom(r io.Reader) (int64, error) {
	direct, ok := c.Conn.(io.ReaderFrom)
	if !ok || !isFile(r) {
		return c.copy(r)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writes++
	if err := c.await(func() bool { return c.sender == nobody }); err != nil {
		return 0, err
	}
	if c.pending == nil {
		c.beginBatch()
	}
	c.cork()
	if len(c.pending) > 0 {
		if _, err := c.sendNow(nil); err != nil {
			return 0, err
		}
		if c.closed.Load() {
			return 0, opError("write", net.ErrClosed)
		}
	}
	return c.send(caller, c.deadline, func() (int64, error) { return direct.ReadFrom(r) })
}

// isFile reports whether net would use sendfile for a reader. Any other reader
// may pause for long, and must not keep the socket from other writers meanwhile.
func isFile(r io.Reader) bool {
	if limited, ok := r.(*io.LimitedReader); ok {
		r = limited.R
	}
	_, ok := r.(interface {
		syscall.Conn
		Stat() (os.FileInfo, error)
	})
	return ok
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

func (c *conn) copy(r io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c}, struct{ io.Reader }{r}, buffer[:])
}

// Read fails after Close, though the socket may stay open for the pending bytes.
func (c *conn) Read(p []byte) (int, error) {
	n, err := c.socket.Read(p)
	if err != nil && c.closed.Load() {
		err = opError("read", net.ErrClosed)
	}
	return n, err
}

// CloseWrite ends the stream after the pending bytes.
func (c *conn) CloseWrite() error {
	half, ok := c.Conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.pending) > 0 && !c.closed.Load() {
		c.changed.Wait()
	}
	if c.closed.Load() {
		return opError("close", net.ErrClosed)
	}
	err := c.err
	c.err = opError("write", syscall.EPIPE)
	return errors.Join(err, half.CloseWrite())
}

// Close ends all calls, and does not wait for the client. If bytes are pending, the
// flusher closes the socket after them.
func (c *conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return opError("close", net.ErrClosed)
	}
	c.closed.Store(true)
	c.changed.Broadcast()
	if c.pending == nil {
		return c.Conn.Close()
	}
	if c.sender == caller {
		c.arm(longAgo)
	} else if c.sender == flusher && c.armed.IsZero() {
		c.arm(time.Now().Add(Linger))
	}
	return c.Conn.SetReadDeadline(longAgo)
}

var longAgo = time.Unix(1, 0)

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return opError("set", net.ErrClosed)
	}
	return c.Conn.SetReadDeadline(t)
}

// SetWriteDeadline applies to calls, and not to the bytes of earlier ones. net/http
// clears the deadline after a response, and crypto/tls expires it before it closes.
func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() {
		return opError("set", net.ErrClosed)
	}
	c.deadline = t
	if c.sender == caller {
		c.arm(t)
	}
	if c.sender != nobody {
		c.changed.Broadcast()
	}
	return nil
}

// arm sets the socket's deadline.
func (c *conn) arm(deadline time.Time) {
	if !deadline.Equal(c.armed) {
		c.armed = deadline
		_ = c.Conn.SetWriteDeadline(deadline) // if the socket is closed, the write says so
	}
}

// opError leaves the addresses out, since the PROXY protocol may block to read them.
func opError(op string, err error) error { return &net.OpError{Op: op, Err: err} }
