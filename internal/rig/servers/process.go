// Package servers starts real servers on loopback, for tests and benchmarks.
package servers

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// Patience is how long anything is waited for before a test fails.
const Patience = 30 * time.Second

// Owner is the part of testing.TB that servers need.
type Owner interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Cleanup(func())
}

// Must fails the owner on an error.
func Must(t Owner, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Until waits for a state that no event announces.
func Until(t Owner, what string, reached func() bool) {
	t.Helper()
	ticker := time.NewTicker(3 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(Patience); !reached(); <-ticker.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Missing skips a test for lack of something. Under CI that is a failure.
func Missing(t Owner, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed", what)
	}
	t.Skipf("%s is not installed", what)
}

// Find returns the path of a program, or "".
func Find(program string) string {
	for _, candidate := range []string{program, "/usr/sbin/" + program} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

// Need returns the path of a program, or skips the test.
func Need(t Owner, program string) string {
	t.Helper()
	path := Find(program)
	if path == "" {
		Missing(t, program)
	}
	return path
}

// Dir makes a temporary directory with a path short enough for a Unix socket,
// which servers that drop their privileges can enter.
func Dir(t Owner) string {
	dir, err := os.MkdirTemp("", "bw")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

// Write makes a file in a directory, and returns its path.
func Write(t Owner, dir, name, content string) string {
	path := filepath.Join(dir, name)
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

var handedOut sync.Map

// Port returns a free port. It is below the range from which the system picks
// for outgoing connections, so it stays free.
func Port() int {
	for {
		port := 10_000 + rand.IntN(22_000)
		if _, used := handedOut.LoadOrStore(port, true); used {
			continue
		}
		if listener, err := net.Listen("tcp", Loopback(port)); err == nil && listener.Close() == nil {
			return port
		}
	}
}

// Listeners is the most sockets that listen on a port of any one IPv4 address. It is 0
// where the system does not say.
func Listeners(port int) (n int) {
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return 0
	}
	defer table.Close()
	const listening = "0A"
	rows, sockets := bufio.NewScanner(table), map[string]int{}
	for rows.Scan(); rows.Scan(); {
		columns := strings.Fields(rows.Text())
		if columns[3] != listening { // those come first
			break
		} else if address := columns[1]; strings.HasSuffix(address, fmt.Sprintf(":%04X", port)) {
			sockets[address]++
			n = max(n, sockets[address])
		}
	}
	return n
}

// Loopback is the address of a port.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// Process is a running server.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a command until the owner ends.
func Start(t Owner, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	ownGroup(cmd)
	Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // most are killed
		close(p.exited)
	}()
	t.Cleanup(p.Kill)
	return p
}

func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

// Output is all that the process has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// ID is the process id.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Await waits until the process takes connections at an address.
func (p *Process) Await(t Owner, network, address string) *Process {
	t.Helper()
	Until(t, p.cmd.Path+" listens on "+address, func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s exited:\n%s", p.cmd.Path, p.Output())
		default:
		}
		conn, err := net.Dial(network, address)
		return err == nil && conn.Close() == nil
	})
	return p
}

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait returns the output once the process has ended by itself.
func (p *Process) Wait() string {
	<-p.exited
	return p.Output()
}

// Kill ends the process and its children without warning.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		p.kill()
		<-p.exited
	}
}
