package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

func onDisk() string { return "disk " + servers.Dir(running) }

func runDisk() {
	t := &table{group: "disk", columns: []string{"Breakwater", "Baseline", "Ratio", "The baseline is"}}
	const memory, workingSet = 64, 640e6
	hits := func(name string, body []byte, baseline string, start func(*setup) *server) {
		t.row(name, func() []string {
			l := load{path: "/posts/a-page-", keys: workingSet / len(body)}
			s := setup{oneCore: true, megabytes: memory, options: onDisk(), origin: startOrigin(fixed(200, body, validators...))}
			ours := breakwater.start(&s)
			s.megabytes, s.options = 2000, ""
			other := start(&s)
			for before := -1; before != s.origin.fetches(); { // a disk that falls behind drops some writes
				before = s.origin.fetches()
				l.fill(ours)
				l.fill(other)
			}
			before := s.origin.fetches()
			a, b := &contender{name: breakwater.name, server: ours, load: &l}, &contender{name: "baseline", server: other, load: &l}
			compare(name, a, b)
			if s.origin.fetches() != before {
				running.Fatalf("%s: not every request was a hit", name)
			}
			return []string{a.rate(), b.rate(), a.over(b), baseline}
		})
	}
	if slices.Contains(names(peers), "nginx") {
		hits("1 MB hits", megabyte, "nginx", startNginx)
	}
	hits("60 KB hits", page, "Breakwater, all in memory", startBreakwater)
	t.row("Median time of a 60 KB miss", missOnDisk)
}

// missOnDisk asks two caches in turn, so that both meet the same machine. The
// origin takes a millisecond, since no real one answers at once.
func missOnDisk() []string {
	answer := after(time.Millisecond, fixed(200, page))
	with := breakwater.start(&setup{options: onDisk(), origin: startOrigin(answer)})
	without := breakwater.start(&setup{origin: startOrigin(answer)})
	c := newClient()
	var a, b []time.Duration
	for i := range 3000 {
		a = append(a, c.get(with.base+"/"+strconv.Itoa(i)).whole)
		b = append(b, c.get(without.base+"/"+strconv.Itoa(i)).whole)
	}
	ours, other := percentile(a, 50), percentile(b, 50)
	return []string{period(ours), period(other), fmt.Sprintf("%.2f", ours.Seconds()/other.Seconds()), "Breakwater without a disk"}
}

// restartOnDisk stores small pages, kills the server, and times the next one's first hit.
func restartOnDisk(entries int) func(*stage) string {
	return func(d *stage) string {
		d.port, d.options = servers.Port(), onDisk()
		d.Kill() // the stage began with a cache that has no disk
		d.restart()
		idle := d.liveHeap()
		(&load{path: "/post/", keys: entries}).fill(d.server)
		time.Sleep(3 * time.Second)
		d.Kill()
		start, before := time.Now(), d.origin.fetches()
		d.restart()
		if d.get(d.url+"10").status != 200 || d.origin.fetches() != before {
			running.Fatalf("the first request was not a hit")
		}
		took := time.Since(start)
		_, stored, _ := strings.Cut(d.ask("/cache/stats", ""), `"entries":`)
		stored, _, _ = strings.Cut(stored, ",")
		time.Sleep(15 * time.Second) // for the search for files that the index does not name
		return fmt.Sprintf("%s; %d bytes for each of %s", period(took), (d.liveHeap()-idle)/must(strconv.Atoi(stored)), stored)
	}
}

// liveHeap is in bytes, after a collection.
func (d *stage) liveHeap() int {
	_, rest, _ := strings.Cut(d.ask("/debug/pprof/heap?gc=1&debug=1", ""), "# HeapAlloc = ")
	return must(strconv.Atoi(strings.Fields(rest)[0]))
}
