package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func tcpPair(t *testing.T, pool *Pool) (*conn, net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	server, err := pool.Listener(l).Accept()
	require.NoError(t, err)
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	client.SetDeadline(time.Now().Add(servers.Patience))
	server.(*conn).Conn.(*net.TCPConn).SetWriteBuffer(16 << 10) // so that sends often block
	return server.(*conn), client
}

// Connections share too few buffers, and each has bytes of its own. Its client must
// get just those that were accepted, in order, with no later call to push them out.
func TestClientsGetExactlyWhatWasAccepted(t *testing.T) {
	pool := NewPool(3)
	t.Run("seeds", func(t *testing.T) {
		var all sync.WaitGroup
		for seed := range 16 {
			all.Go(func() { t.Run(fmt.Sprint(seed), func(t *testing.T) { converse(t, pool, seed) }) })
		}
		all.Wait()
	})
	servers.Until(t, "every buffer is back", func() bool { return pool.Lent() == 0 })
}

func converse(t *testing.T, pool *Pool, seed int) {
	source := rand.NewChaCha8([32]byte{byte(seed)})
	random, data := rand.New(source), make([]byte, 1<<20)
	source.Read(data)
	file, err := os.Open(servers.Write(t, t.TempDir(), "data", string(data)))
	require.NoError(t, err)
	defer file.Close()
	c, client := tcpPair(t, pool)

	var got received
	finished := make(chan error, 1)
	go func() {
		_, err := io.Copy(&got, client)
		finished <- err
	}()
	sent := 0
	for sent < len(data) {
		size := []int{random.IntN(100), random.IntN(5000), random.IntN(20_000), BufferSize - 1 + random.IntN(3), random.IntN(150_000)}[random.IntN(5)]
		piece := bytes.Clone(data[sent:min(sent+size, len(data))])
		c.SetWriteDeadline(time.Time{})
		switch random.IntN(10) {
		case 0:
			file.Seek(int64(sent), io.SeekStart)
			_, err = c.ReadFrom(io.LimitReader(file, int64(len(piece))))
		case 1:
			_, err = c.ReadFrom(bytes.NewReader(piece))
		case 2:
			piece = piece[:interrupted(t, c, piece)]
		default:
			_, err = c.Write(piece)
		}
		require.NoError(t, err)
		sent += len(piece)
		clear(piece) // the caller may reuse it
		if pause := random.IntN(10); pause == 0 {
			servers.Until(t, "nothing is held back", func() bool { return got.len() == sent })
		} else if pause < 4 {
			runtime.Gosched()
		}
	}
	if seed%2 == 0 {
		require.NoError(t, c.Close())
	} else {
		require.NoError(t, c.CloseWrite())
		write(t, client, "still open")
		reads(t, c, "still open")
	}
	_, err = c.Write([]byte("too late"))
	assert.Error(t, err)
	require.NoError(t, <-finished)
	assert.True(t, bytes.Equal(data, got.bytes))
}

// interrupted writes while the deadline expires, and returns how much was accepted.
func interrupted(t *testing.T, c *conn, p []byte) int {
	var expiring sync.WaitGroup
	defer expiring.Wait()
	expiring.Go(func() { c.SetWriteDeadline(longAgo) })
	n, err := c.Write(p)
	require.True(t, err == nil && n == len(p) || errors.Is(err, os.ErrDeadlineExceeded), err)
	return n
}

type received struct {
	mu    sync.Mutex
	bytes []byte
}

func (r *received) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bytes = append(r.bytes, p...)
	return len(p), nil
}

func (r *received) len() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.bytes)
}

// A proxy writes a WebSocket's closing frame while another goroutine copies to it.
func TestConcurrentWritesStayWhole(t *testing.T) {
	c, client := tcpPair(t, NewPool(1))
	const each = 20
	sizes := []int{1, 3000, 40_000, 70_000}
	var writers sync.WaitGroup
	for id, size := range sizes {
		writers.Go(func() {
			for range each {
				_, err := c.Write(bytes.Repeat([]byte{byte(id)}, size))
				assert.NoError(t, err)
			}
		})
	}
	for range each * len(sizes) {
		var id [1]byte
		_, err := io.ReadFull(client, id[:])
		require.NoError(t, err)
		reads(t, client, string(bytes.Repeat(id[:], sizes[id[0]]-1)))
	}
	writers.Wait()
}
