package respond

import "syscall"

// setCork ignores errors: without a cork the body is only sent in more packets.
func setCork(socket syscall.RawConn, value int) {
	_ = socket.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_CORK, value) })
}
