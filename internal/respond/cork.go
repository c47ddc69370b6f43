package respond

import (
	"context"
	"net"
	"net/http"
	"syscall"
)

// minCorked is twice the size of net/http's buffer. Corking a smaller body gains
// nothing, since its end is still in that buffer when the socket is uncorked.
const minCorked = 8 << 10

type socketKey struct{}

// ConnContext is for an http.Server's field of that name. It remembers the socket
// under a connection, so that responses can cork it.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = wrapped.NetConn()
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		if socket, err := tcp.SyscallConn(); err == nil {
			return context.WithValue(ctx, socketKey{}, socket)
		}
	}
	return ctx
}

// writeCorked lets the kernel send a whole body in full packets. net/http writes the
// first 4 KiB by themselves and Caddy the rest in 64 KiB pieces, each of which would
// otherwise be pushed out alone. HTTP/2 is not corked, since that would hold up the
// connection's other streams.
func writeCorked(w http.ResponseWriter, r *http.Request, body []byte) (int, error) {
	if len(body) >= minCorked && r.ProtoMajor == 1 {
		if socket, ok := r.Context().Value(socketKey{}).(syscall.RawConn); ok {
			setCork(socket, 1)
			defer setCork(socket, 0)
		}
	}
	return w.Write(body)
}
