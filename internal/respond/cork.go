package respond

import (
	"context"
	"net"
	"net/http"

	"github.com/breakwater-cache/breakwater/internal/cork"
)

// minCorked is twice the size of net/http's buffer. Corking a smaller body gains
// nothing, since its end is still in that buffer when the socket is uncorked.
const minCorked = 8 << 10

type socketKey struct{}

// ConnContext is for an http.Server's field of that name. It remembers the socket
// under a connection, so that responses can cork it. It finds none under
// batch_writes, which corks for itself.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = wrapped.NetConn()
	}
	return context.WithValue(ctx, socketKey{}, cork.Of(conn))
}

func socketOf(r *http.Request) cork.Socket {
	socket, _ := r.Context().Value(socketKey{}).(cork.Socket)
	return socket
}

// writeCorked lets the kernel send a whole body in full packets. net/http writes the
// first 4 KiB by themselves and Caddy the rest in 64 KiB pieces, each of which would
// otherwise be pushed out alone. HTTP/2 is not corked, since that would hold up the
// connection's other streams.
func writeCorked(w http.ResponseWriter, r *http.Request, body []byte) (int, error) {
	if len(body) >= minCorked && r.ProtoMajor == 1 {
		socket := socketOf(r)
		socket.Cork()
		defer socket.Uncork()
	}
	return w.Write(body)
}
