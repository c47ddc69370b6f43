// Command bench measures Breakwater beside its peers, on loopback, and prints
// tables in Markdown. docs/benchmarks.md has the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var (
	only     = flag.String("only", "", "run only the rows whose `group/name` matches this regular expression")
	rounds   = flag.Int("rounds", 5, "rounds of each speed")
	seconds  = flag.Int("seconds", 1, "each server's time in a round")
	noPeers  = flag.Bool("no-peers", false, "leave out nginx and Varnish")
	without  = flag.String("without", "^$", "leave out the peers whose `name` matches this regular expression")
	byCPU    = flag.Bool("cpu", false, "count requests for each second of a server's CPU time, which a busy machine disturbs less")
	profiles = flag.String("profiles", "", "write a CPU profile of each speed row to this `directory`")
	binary   = flag.String("caddy", "", "use this `binary`, a build of bench/caddy, instead of building one")
	baseline = flag.String("baseline", "", "compare the hits and paths with Breakwater in this `binary`, another build of bench/caddy")
)

func main() {
	flag.Func("peer", "also run another Caddy, given as `name,binary,Caddyfile`; the file may use {$SITE}, {$TLS}, {$PORT}, {$ORIGIN} and {$TTL}", addCaddyPeer)
	flag.Parse()
	if !isPattern(*only) || !isPattern(*without) || flag.NArg() > 0 || *rounds < 1 || *seconds < 1 {
		flag.Usage()
		os.Exit(2)
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt)
	go func() {
		<-interrupted
		running.Fatalf("interrupted")
	}()
	defer running.unwindTo(0)

	if *binary == "" {
		*binary = build()
	}
	findPeers()
	runHits()
	runLatency()
	runPaths()
	runDrills()
	runOverload()
	runBounds()
	runConnections()
	runDisk()
	runScale()
}

func isPattern(text string) bool {
	_, err := regexp.Compile(text)
	return err == nil
}

// build makes the Caddy that has Breakwater and the floor, and returns its path.
func build() string {
	path := filepath.Join(servers.Dir(running), "caddy")
	output, err := exec.Command("go", "build", "-o", path, "github.com/breakwater-cache/breakwater/bench/caddy").CombinedOutput()
	if err != nil {
		running.Fatalf("%v: %s", err, output)
	}
	return path
}

// stack ends what the benchmark has started, latest first.
type stack struct {
	mu       sync.Mutex
	cleanups []func()
}

var running = &stack{}

func (*stack) Helper()                            {}
func (s *stack) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *stack) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	s.unwindTo(0)
	os.Exit(1)
}

func (s *stack) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *stack) unwindTo(depth int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cleanup := range slices.Backward(s.cleanups[depth:]) {
		cleanup()
	}
	s.cleanups = s.cleanups[:depth]
}

// scoped ends whatever f starts when it returns.
func scoped[T any](f func() T) T {
	running.mu.Lock()
	depth := len(running.cleanups)
	running.mu.Unlock()
	defer running.unwindTo(depth)
	return f()
}

func must[T any](value T, err error) T {
	servers.Must(running, err)
	return value
}

// table prints its heading before its first row.
type table struct {
	group   string
	columns []string
	begun   bool
}

// row measures and prints a row, if it was asked for.
func (t *table) row(name string, measure func() []string) {
	if !regexp.MustCompile(*only).MatchString(t.group + "/" + name) {
		return
	}
	if !t.begun {
		t.begun = true
		fmt.Printf("\n| %s | %s |\n|---%s|\n", t.group, strings.Join(t.columns, " | "), strings.Repeat("|---", len(t.columns)))
	}
	fmt.Printf("| %s | %s |\n", name, strings.Join(scoped(measure), " | "))
}

func percentile[T time.Duration | float64](values []T, p int) T {
	return slices.Sorted(slices.Values(values))[(len(values)-1)*p/100]
}

func period(d time.Duration) string {
	switch {
	case d >= time.Second:
		return fmt.Sprintf("%.2f s", d.Seconds())
	case d >= 10*time.Millisecond:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.2f ms", d.Seconds()*1000)
}
