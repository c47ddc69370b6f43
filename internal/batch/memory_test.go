package batch

import (
	"net"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// stub is a socket that takes everything and costs nothing.
type stub struct{ net.Conn }

func (*stub) Write(p []byte) (int, error) { return len(p), nil }

func liveHeap() int {
	runtime.GC()
	runtime.GC() // a sync.Pool empties in two
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestAnIdleConnectionHasNoBufferAndNoGoroutine(t *testing.T) {
	pool, socket, conns := NewPool(8), &stub{}, make([]*conn, 10_000)
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	for i := range conns {
		conns[i] = newConn(socket, pool)
		write(t, conns[i], "x")
		runtime.Gosched()
	}
	servers.Until(t, "the flushers have ended", func() bool { return runtime.NumGoroutine() <= goroutines })
	each := (liveHeap() - heap) / len(conns)
	t.Log(each, "bytes for each")
	assert.Less(t, each, 1000)
	runtime.KeepAlive(conns)
}
