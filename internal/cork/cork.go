// Package cork makes the kernel send a long response in full packets, though it is
// written in pieces. It does so for TCP on Linux, and nothing elsewhere.
package cork

import (
	"net"
	"syscall"
)

// Socket can be corked. The zero value does nothing.
type Socket struct{ raw syscall.RawConn }

// Of returns a connection's socket, or the zero value if it is not bare TCP.
func Of(conn net.Conn) Socket {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return Socket{}
	}
	raw, _ := tcp.SyscallConn() // nil on an error
	return Socket{raw}
}

// Cork holds back any packet that is not full.
func (s Socket) Cork() { s.set(1) }

// Uncork sends what was held back.
func (s Socket) Uncork() { s.set(0) }
