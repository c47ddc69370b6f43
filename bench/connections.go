package main

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// runConnections measures what batch_writes adds to the memory of open connections.
func runConnections() {
	t := &table{group: "connections", columns: []string{breakwater.name, batched.name, "Difference"}}
	for _, row := range []struct {
		name string
		body []byte
	}{{"10,000 idle after a hit: live memory", small}, {"10,000 stalled in 1 MB: live memory", megabyte}} {
		t.row(row.name, func() []string {
			plain := scoped(func() float64 { return openConnections(breakwater, row.body) })
			wrapped := scoped(func() float64 { return openConnections(batched, row.body) })
			return []string{fmt.Sprintf("%.1f MB", plain), fmt.Sprintf("%.1f MB", wrapped), fmt.Sprintf("%.1f MB", wrapped-plain)}
		})
	}
}

// openConnections returns the megabytes of heap and stacks that clients cost which ask
// for a body and read one byte. They use a Unix socket, which takes 200 KB of each
// response where loopback TCP would take megabytes.
func openConnections(p peer, body []byte) float64 {
	s := &setup{origin: startOrigin(fixed(http.StatusOK, body)), socket: filepath.Join(servers.Dir(running), "socket")}
	d := &stage{client: newClient(), setup: s, peer: p}
	d.restart()
	d.Await(running, "unix", s.socket)
	d.get(d.base, "Host: localhost")
	idle := d.liveMemory()
	for range 10_000 {
		conn := must(net.Dial("unix", s.socket))
		running.Cleanup(func() { _ = conn.Close() })
		must(fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
		must(conn.Read(make([]byte, 1)))
	}
	time.Sleep(time.Second)
	return float64(d.liveMemory()-idle) / 1e6
}

// liveMemory is the bytes of heap and stacks, once the pools have been emptied.
func (d *stage) liveMemory() int {
	d.liveHeap()
	heap := d.liveHeap()
	_, rest, _ := strings.Cut(d.ask("/debug/pprof/heap?debug=1", ""), "# Stack = ")
	var stacks int
	must(fmt.Sscan(rest, &stacks))
	return heap + stacks
}
