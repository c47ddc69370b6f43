package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// turn is short, because a shared machine's speed changes from second to second.
const turn = 50 * time.Millisecond

// settling is each server's time before the first round, in which its clients connect.
const settling = 500 * time.Millisecond

// contender is a server and its load, which run only in their turns.
type contender struct {
	name   string
	server *server
	*load
	origin         *origin // nil if it has none
	fetchesAtStart int
	response       []byte // to the load's request

	generator *servers.Process
	now       progress
	marks     []progress // at the start of each round, and at the end of the last
	rates     []float64  // requests a second, in each round
}

// progress counts the bytes that a load generator has read, since it tells the
// number of its answers only when it ends.
type progress struct {
	bytes int
	spent time.Duration
}

// compare measures servers side by side, and leaves their rates in them. It skips nil ones.
func compare(row string, all ...*contender) {
	all = slices.DeleteFunc(slices.Clone(all), func(c *contender) bool { return c == nil })
	for _, c := range all {
		c.warm(c.server)
		c.server.freeze()
	}
	count, n := *rounds, time.Duration(len(all))
	if all[0].long {
		count = min(count, 3)
	}
	round := n * time.Duration(all[0].roundSeconds()) * time.Second
	end := time.Now().Add(n * settling)
	// The generators must outlast the last round.
	length := int((n*(settling+turn)+time.Duration(count)*round)/time.Second) + 1
	for range 1 + count {
		for first := true; first || time.Now().Before(end); first = false {
			for _, c := range all {
				c.takeTurn(length)
			}
		}
		for _, c := range all {
			c.mark()
		}
		end = end.Add(round)
	}
	for _, c := range all {
		c.generator.Thaw()
	}
	time.Sleep(turn) // they read what is left in their sockets
	for _, c := range all {
		c.countBytes()
	}
	for _, c := range all {
		c.finish()
	}
	for _, c := range all {
		c.server.thaw()
		if *profiles != "" && c.server.admin != "" {
			c.profile(row+" "+c.name, c.server)
		}
	}
}

func (c *contender) takeTurn(seconds int) {
	start := time.Now()
	c.server.thaw()
	if c.generator == nil {
		c.generator = c.start(c.server, seconds, false)
	}
	c.generator.Thaw()
	time.Sleep(turn)
	c.generator.Freeze()
	c.server.freeze()
	c.now.spent += time.Since(start)
}

func (c *contender) mark() {
	c.countBytes()
	if *byCPU {
		c.now.spent = c.server.cpuTime()
	}
	c.marks = append(c.marks, c.now)
}

func (c *contender) countBytes() {
	if counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", c.generator.ID())); err == nil { // it may just have ended
		_, _ = fmt.Sscanf(string(counters), "rchar: %d", &c.now.bytes)
	}
}

// finish turns each round's bytes into requests a second.
func (c *contender) finish() {
	perByte := c.answers(c.generator) / float64(c.now.bytes)
	for i, after := range c.marks[1:] {
		before := c.marks[i]
		if after.bytes == before.bytes {
			running.Fatalf("%s answered nothing for a whole round", c.name)
		}
		c.rates = append(c.rates, perByte*float64(after.bytes-before.bytes)/(after.spent-before.spent).Seconds())
	}
}

// rate is the median of the rounds.
func (c *contender) rate() string {
	rate := percentile(c.rates, 50) / 1000
	if rate < 5 {
		return fmt.Sprintf("%.2fk", rate)
	}
	return fmt.Sprintf("%.1fk", rate)
}

// over is the median of the rounds' ratios to another contender.
func (c *contender) over(other *contender) string {
	var ratios []float64
	for i, rate := range c.rates {
		ratios = append(ratios, rate/other.rates[i])
	}
	return fmt.Sprintf("%.2f", percentile(ratios, 50))
}

// processes lists the ids of a server's process, its workers, and any server behind it.
func (s *server) processes() []int {
	if s.ids != nil {
		return s.ids
	}
	s.ids = []int{s.ID()}
	for child := range strings.FieldsSeq(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", s.ID()))))) {
		s.ids = append(s.ids, must(strconv.Atoi(child)))
	}
	if s.behind != nil {
		s.ids = append(s.ids, s.behind.processes()...)
	}
	return s.ids
}

// cpuTime is what a server has used so far, in the kernel too.
func (s *server) cpuTime() (total time.Duration) {
	const tick = 10 * time.Millisecond
	for _, id := range s.processes() {
		_, stat, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", id)))), ") ")
		for _, ticks := range strings.Fields(stat)[11:13] {
			total += tick * time.Duration(must(strconv.Atoi(ticks)))
		}
	}
	return total
}
