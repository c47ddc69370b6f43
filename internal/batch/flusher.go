package batch

import (
	"errors"
	"os"
	"runtime"
	"time"
)

// Linger is how long a closed connection may take to send bytes that were written
// with no deadline. It is Caddy's default for a write that stalls.
const Linger = time.Minute

// minSendTime keeps bytes that were accepted just in time from missing their deadline
// while they wait for the flusher.
const minSendTime = time.Second

// maxYields keeps a steady trickle of writes from delaying the first of them.
const maxYields = 8

// beginBatch gets the connection a buffer and a flusher, if the pool has one to lend.
func (c *conn) beginBatch() {
	c.pending = c.pool.borrow()
	if c.pending != nil {
		go c.flush()
	}
}

// cork is for a batch that overflows its buffer. The flusher takes the cork out.
func (c *conn) cork() {
	if c.pending != nil && !c.corked {
		c.corked = true
		c.tcp.Cork()
	}
}

// flush is the flusher. It ends when it has nothing to send, so an idle connection
// has no goroutine and no buffer.
func (c *conn) flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		c.gather()
		if len(c.pending) > 0 {
			c.sendPending()
		}
		if c.corked {
			c.corked = false
			c.tcp.Uncork()
		}
		if len(c.pending) == 0 {
			break
		}
	}
	if c.closed.Load() {
		_ = c.Conn.Close() // there is nobody to tell
	}
	c.pool.giveBack(c.pending)
	c.pending = nil
}

// gather lets other goroutines run until they stop writing and the socket is free.
func (c *conn) gather() {
	for range maxYields {
		seen := c.writes
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
		if c.writes == seen && c.sender == nobody {
			return
		}
		for c.sender == caller {
			c.changed.Wait()
		}
	}
}

// sendPending sends the buffer. Callers may add to it meanwhile.
func (c *conn) sendPending() {
	held, due := c.pending, c.due
	if due.IsZero() && c.closed.Load() {
		due = time.Now().Add(Linger)
	} else if !due.IsZero() && time.Until(due) < minSendTime {
		due = time.Now().Add(minSendTime)
	}
	c.due = longAgo // so that what is added has only its own deadline
	_, err := c.send(flusher, due, func() (int64, error) { return c.socket.writeBoth(held, nil) })
	if err == nil {
		c.consume(len(held))
		return
	}
	c.err, c.pending = err, c.pending[:0]
	// The server may think that its response is complete, and the client must not
	// wait for the rest. Any other error has reached both already.
	if errors.Is(err, os.ErrDeadlineExceeded) {
		_ = c.Conn.Close()
	}
}
