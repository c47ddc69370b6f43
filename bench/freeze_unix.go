//go:build unix

package main

import "syscall"

// freeze stops a server with its connections open, so that it does no work out of turn.
func (s *server) freeze() { s.signal(syscall.SIGSTOP) }

func (s *server) thaw() { s.signal(syscall.SIGCONT) }

func (s *server) signal(signal syscall.Signal) {
	for _, id := range s.processes() {
		_ = syscall.Kill(id, signal) // if it has died, its load fails
	}
}
