package batch

import "net"

// socket moves bytes to and from any connection. newSocket may return a faster one.
type socket interface {
	Read(p []byte) (int, error)
	// writeBoth writes a and then b, in one system call if it can. Calls must not overlap.
	writeBoth(a, b []byte) (int64, error)
}

type anySocket struct{ net.Conn }

func (s anySocket) writeBoth(a, b []byte) (int64, error) {
	both := make(net.Buffers, 0, 2)
	for _, p := range [][]byte{a, b} {
		if len(p) > 0 {
			both = append(both, p)
		}
	}
	return both.WriteTo(s.Conn)
}
