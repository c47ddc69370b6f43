package cork

import "syscall"

// set ignores errors: without a cork the bytes are only sent in more packets.
func (s Socket) set(value int) {
	if s.raw != nil {
		_ = s.raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_CORK, value) })
	}
}
