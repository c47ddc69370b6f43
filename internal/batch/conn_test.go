package batch

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// piped runs a test on a fake clock, over a socket that takes no byte until the
// client reads it. Every buffer must be back at the end.
func piped(t *testing.T, test func(t *testing.T, c *conn, client net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		socket, client := net.Pipe()
		c := newConn(socket, NewPool(1))
		test(t, c, client)
		client.Close()
		c.Close()
		synctest.Wait()
		assert.Zero(t, c.pool.Lent())
	})
}

func write(t *testing.T, w io.Writer, text string) {
	t.Helper()
	n, err := io.WriteString(w, text)
	require.NoError(t, err)
	require.Equal(t, len(text), n)
}

func reads(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(r, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func ends(t *testing.T, r io.Reader, want string) {
	t.Helper()
	rest, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, want, string(rest))
}

// blocked starts a call, and returns once it waits.
func blocked(t *testing.T, call func() (int, error)) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := call()
		result <- err
	}()
	synctest.Wait()
	require.Empty(t, result)
	return result
}

var tooLarge = bytes.Repeat([]byte("x"), BufferSize+1)

func TestWritesAreMergedAndNeedNoTimer(t *testing.T) {
	piped(t, func(t *testing.T, c *conn, client net.Conn) {
		start := time.Now()
		write(t, c, "first")
		synctest.Wait()
		for _, piece := range []string{"a", "b", "c"} {
			write(t, c, piece)
		}
		reads(t, client, "first")
		n, _ := client.Read(make([]byte, 10))
		assert.Equal(t, 3, n)
		synctest.Wait()
		assert.Zero(t, c.pool.Lent())
		assert.Zero(t, time.Since(start))
	})
}

func TestASmallWriteAfterALullIsNotBatched(t *testing.T) {
	piped(t, func(t *testing.T, c *conn, client net.Conn) {
		time.Sleep(time.Millisecond)
		writing := blocked(t, func() (int, error) { return c.Write([]byte("lone")) })
		reads(t, client, "lone")
		require.NoError(t, <-writing)
		write(t, c, "the next")
		reads(t, client, "the next")
	})
}

func TestBytesKeepTheDeadlineThatTheyWereWrittenWith(t *testing.T) {
	for name, later := range map[string]time.Time{"cleared, as net/http does": {}, "expired, as crypto/tls does": longAgo} {
		begin := func(t *testing.T, c *conn) {
			c.SetWriteDeadline(time.Now().Add(time.Hour))
			write(t, c, "the end")
			c.SetWriteDeadline(later)
		}
		t.Run(name+", met", func(t *testing.T) {
			piped(t, func(t *testing.T, c *conn, client net.Conn) {
				begin(t, c)
				require.NoError(t, c.Close())
				time.Sleep(59 * time.Minute)
				ends(t, client, "the end")
			})
		})
		t.Run(name+", missed", func(t *testing.T) {
			piped(t, func(t *testing.T, c *conn, client net.Conn) {
				begin(t, c)
				time.Sleep(61 * time.Minute)
				ends(t, client, "") // the client is not left waiting
				c.SetWriteDeadline(time.Time{})
				_, err := c.Write([]byte("more"))
				assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			})
		})
	}
}

func TestAShortDeadlineFailsOnlyItsOwnWrite(t *testing.T) {
	for _, flusherFirst := range []bool{false, true} {
		piped(t, func(t *testing.T, c *conn, client net.Conn) {
			write(t, c, "accepted")
			if flusherFirst {
				synctest.Wait()
			}
			start := time.Now()
			c.SetWriteDeadline(start.Add(time.Second))
			n, err := c.Write(tooLarge)
			assert.Zero(t, n)
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.Equal(t, time.Second, time.Since(start))
			_, err = c.Write([]byte("late"))
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			c.Close()
			ends(t, client, "accepted")
		})
	}
}

func TestDeadlinesAndCloseEndCallsThatWait(t *testing.T) {
	for want, interrupt := range map[error]func(*conn){
		os.ErrDeadlineExceeded: func(c *conn) { c.SetDeadline(time.Now().Add(time.Second)) },
		net.ErrClosed:          func(c *conn) { c.Close() },
	} {
		for _, before := range []string{"", "accepted"} {
			piped(t, func(t *testing.T, c *conn, client net.Conn) {
				write(t, c, before)
				synctest.Wait()
				writing := blocked(t, func() (int, error) { return c.Write(tooLarge) })
				reading := blocked(t, func() (int, error) { return c.Read(make([]byte, 1)) })
				interrupt(c)
				assert.ErrorIs(t, <-writing, want)
				assert.ErrorIs(t, <-reading, want)
				c.Close()
				ends(t, client, before)
			})
		}
	}
}

func TestAClosedConnectionLingersOnlySoLong(t *testing.T) {
	for _, flusherFirst := range []bool{false, true} {
		piped(t, func(t *testing.T, c *conn, client net.Conn) {
			write(t, c, "never read")
			if flusherFirst {
				synctest.Wait()
			}
			require.NoError(t, c.Close())
			assert.ErrorIs(t, c.Close(), net.ErrClosed)
			assert.ErrorIs(t, c.SetDeadline(time.Time{}), net.ErrClosed)
			time.Sleep(Linger - time.Second)
			assert.EqualValues(t, 1, c.pool.Lent())
			time.Sleep(2 * time.Second)
			ends(t, client, "")
		})
	}
}

func TestAFailedSendFailsTheNextWrite(t *testing.T) {
	piped(t, func(t *testing.T, c *conn, client net.Conn) {
		write(t, c, "lost")
		client.Close()
		synctest.Wait()
		_, err := c.Write([]byte("more"))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
		assert.ErrorIs(t, c.CloseWrite(), errors.ErrUnsupported)
	})
}

func TestWithoutABufferWritesGoStraightThrough(t *testing.T) {
	piped(t, func(t *testing.T, c *conn, _ net.Conn) {
		write(t, c, "holds the only buffer")
		socket, client := net.Pipe()
		other := newConn(socket, c.pool)
		writing := blocked(t, func() (int, error) { return other.Write([]byte("direct")) })
		reads(t, client, "direct")
		assert.NoError(t, <-writing)
	})
}

func TestDrainWaitsForEveryByteAndEndsBatching(t *testing.T) {
	piped(t, func(t *testing.T, c *conn, client net.Conn) {
		write(t, c, "before")
		grace, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, c.pool.Drain(grace), context.DeadlineExceeded)
		draining := blocked(t, func() (int, error) { return 0, c.pool.Drain(t.Context()) })
		writing := blocked(t, func() (int, error) { return c.Write([]byte("after")) })
		reads(t, client, "beforeafter")
		assert.NoError(t, <-draining)
		assert.NoError(t, <-writing)
	})
}

func TestACopyThatPausesKeepsNoWriterOut(t *testing.T) {
	c, client := tcpPair(t, NewPool(1))
	backend, feed := tcpPair(t, NewPool(0))
	go io.Copy(c, backend.Conn)
	write(t, feed, "copied")
	reads(t, client, "copied")
	write(t, c, "written")
	reads(t, client, "written")
}

// fileTaker is a socket that notes which readers it is given.
type fileTaker struct {
	net.Conn
	readers []io.Reader
}

func (f *fileTaker) ReadFrom(r io.Reader) (int64, error) {
	f.readers = append(f.readers, r)
	return 0, nil
}

func TestFilesReachTheSocketAsFiles(t *testing.T) {
	socket, file := new(fileTaker), new(os.File)
	c, asCaddyGivesIt := newConn(socket, NewPool(1)), io.LimitReader(file, 1)
	c.ReadFrom(file)
	c.ReadFrom(asCaddyGivesIt)
	c.ReadFrom(bytes.NewReader(nil))
	assert.Equal(t, []io.Reader{file, asCaddyGivesIt}, socket.readers)
}
