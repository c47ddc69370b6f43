//go:build !unix

package servers

import "os/exec"

func ownGroup(*exec.Cmd) {}

func (p *Process) kill() { _ = p.cmd.Process.Kill() }

// Freeze needs a Unix signal. The servers that are frozen run only on Unix.
func (p *Process) Freeze() { panic("only Unix can freeze a process") }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Freeze() }
