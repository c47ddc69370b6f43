//go:build amd64 || arm64

package batch

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// rawSocket makes its system calls without telling Go's scheduler, which is safe
// because they never block. A call that the scheduler knows of loses its processor
// after 20 µs, and that keeps the runtime's monitor thread waking every 20 µs.
type rawSocket struct {
	tcp *net.TCPConn
	raw syscall.RawConn

	// The calls' state is kept here, so that they allocate nothing.
	tryRead, tryWrite func(fd uintptr) (done bool)

	reading   sync.Mutex
	into      []byte
	read      int
	readErrno syscall.Errno

	first, second []byte
	writeErrno    syscall.Errno
}

func newSocket(conn net.Conn) socket {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return anySocket{conn}
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return anySocket{conn}
	}
	s := &rawSocket{tcp: tcp, raw: raw}
	s.tryRead, s.tryWrite = s.receive, s.send
	return s
}

func (s *rawSocket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return s.tcp.Read(p)
	}
	s.reading.Lock()
	defer s.reading.Unlock()
	s.into = p
	err := s.raw.Read(s.tryRead)
	s.into = nil
	if err != nil || s.readErrno != 0 {
		return 0, s.asNetWould("read", err, s.readErrno)
	} else if s.read == 0 {
		return 0, io.EOF
	}
	wakeMonitor()
	return s.read, nil
}

var monitorWoken atomic.Int64 // in time since started

// wakeMonitor makes an ordinary system call, unless there has just been one. The
// monitor sleeps from an idle moment until the next such call, and meanwhile would
// not preempt a handler that computes for long.
func wakeMonitor() {
	now := time.Since(started)
	if now-time.Duration(monitorWoken.Load()) > lull {
		monitorWoken.Store(int64(now))
		_, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0)
	}
}

var started = time.Now()

func (s *rawSocket) receive(fd uintptr) (done bool) {
	for {
		n, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&s.into[0])), uintptr(len(s.into)), syscall.MSG_DONTWAIT, 0, 0)
		if errno != syscall.EINTR {
			s.read, s.readErrno = int(n), errno
			return errno != syscall.EAGAIN
		}
	}
}

func (s *rawSocket) writeBoth(a, b []byte) (int64, error) {
	s.first, s.second, s.writeErrno = a, b, 0
	err := s.raw.Write(s.tryWrite)
	n := len(a) + len(b) - len(s.first) - len(s.second)
	s.first, s.second = nil, nil
	if err != nil || s.writeErrno != 0 {
		err = s.asNetWould("write", err, s.writeErrno)
	}
	return int64(n), err
}

func (s *rawSocket) send(fd uintptr) (done bool) {
	for len(s.first)+len(s.second) > 0 {
		pieces := [2]syscall.Iovec{
			{Base: unsafe.SliceData(s.first), Len: uint64(len(s.first))},
			{Base: unsafe.SliceData(s.second), Len: uint64(len(s.second))},
		}
		message := syscall.Msghdr{Iov: &pieces[0], Iovlen: 2}
		n, _, errno := syscall.RawSyscall(syscall.SYS_SENDMSG, fd, uintptr(unsafe.Pointer(&message)), syscall.MSG_DONTWAIT|syscall.MSG_NOSIGNAL)
		switch errno {
		case 0:
			ofFirst := min(int(n), len(s.first))
			s.first, s.second = s.first[ofFirst:], s.second[int(n)-ofFirst:]
		case syscall.EINTR:
		case syscall.EAGAIN:
			return false
		default:
			s.writeErrno = errno
			return true
		}
	}
	return true
}

// asNetWould makes the error that the connection's own Read or Write would return,
// since net/http tells a client's departure by it.
func (s *rawSocket) asNetWould(op string, err error, errno syscall.Errno) error {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		failed.Op = op
		return failed
	}
	return &net.OpError{Op: op, Net: "tcp", Source: s.tcp.LocalAddr(), Addr: s.tcp.RemoteAddr(), Err: os.NewSyscallError(op, errno)}
}
