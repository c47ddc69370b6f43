// Package cork lets the kernel send a body in full packets. net/http writes the
// first 4 KiB by themselves and Caddy the rest in 64 KiB pieces, each of which
// would otherwise be pushed out alone.
package cork

import (
	"context"
	"net"
	"net/http"
	"syscall"
)

// minSize is twice net/http's buffer. The end of a smaller body would still be in
// that when the cork comes out.
const minSize = 8 << 10

type socketKey struct{}

// Remember is an http.Server's ConnContext. It finds the socket under a connection.
func Remember(ctx context.Context, conn net.Conn) context.Context {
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

// Write writes a whole body. It leaves HTTP/2 alone, where a cork would hold up
// the connection's other streams.
func Write(w http.ResponseWriter, r *http.Request, body []byte) (int, error) {
	if len(body) >= minSize && r.ProtoMajor == 1 {
		if socket, ok := r.Context().Value(socketKey{}).(syscall.RawConn); ok {
			setCork(socket, 1)
			defer setCork(socket, 0)
		}
	}
	return w.Write(body)
}
