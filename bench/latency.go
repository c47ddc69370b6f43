package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"time"
)

// runLatency times hits on servers that have nothing else to do.
func runLatency() {
	t := &table{group: "latency", columns: append([]string{breakwater.name, batched.name, "Batched ÷ Breakwater"}, names(peers)...)}
	for _, row := range hitRows() {
		if !regexp.MustCompile(`^(1 KB|page, gzip|1 MB)(, TLS|, HTTP/2)?$`).MatchString(row.name) {
			continue
		}
		row.path, row.oneCore = "/", false
		t.row(row.name, func() []string {
			ours := row.enter(breakwater)
			all := append([]*contender{ours, row.enter(batched)}, row.enterPeers(peers, ours)...)
			times := row.timeInTurns(all)
			cells := make([]string, len(all))
			for i, each := range times {
				if each != nil {
					cells[i] = fmt.Sprintf("%d µs, %d µs", percentile(each, 50).Microseconds(), percentile(each, 99).Microseconds())
				}
			}
			ratio := fmt.Sprintf("%.2f", percentile(times[1], 50).Seconds()/percentile(times[0], 50).Seconds())
			return append([]string{cells[0], cells[1], ratio}, cells[2:]...)
		})
	}
}

// timeInTurns asks the servers in random order, one request at a time, each over a
// connection that stays open.
func (l *load) timeInTurns(all []*contender) [][]time.Duration {
	c, times := newClient(), make([][]time.Duration, len(all))
	c.Transport.(*http.Transport).ForceAttemptHTTP2 = l.h2
	for end := time.Now().Add(time.Duration(*rounds**seconds) * time.Second); time.Now().Before(end); {
		for _, i := range rand.Perm(len(all)) {
			if all[i] == nil {
				continue
			}
			v := c.get(all[i].server.base+l.path, l.lines...)
			if v.status != http.StatusOK {
				running.Fatalf("a request to %s failed", all[i].name)
			}
			times[i] = append(times[i], v.whole)
		}
	}
	return times
}
