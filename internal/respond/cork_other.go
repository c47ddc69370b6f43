//go:build !linux

package respond

import "syscall"

func setCork(syscall.RawConn, int) {}
