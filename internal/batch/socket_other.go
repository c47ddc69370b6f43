//go:build !linux || !(amd64 || arm64)

package batch

import "net"

func newSocket(conn net.Conn) socket { return anySocket{conn} }
