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

// contender is a server and its load, which run only in their turns.
type contender struct {
	name   string
	server *server
	*load
	origin         *origin // nil if it has none
	fetchesAtStart int
	response       []byte    // to the load's request
	rates          []float64 // requests a second, in each round
}

// compare measures servers side by side, and leaves their rates in them. It skips nil ones.
func compare(row string, all ...*contender) {
	all = slices.DeleteFunc(slices.Clone(all), func(c *contender) bool { return c == nil })
	for _, c := range all {
		c.warm(c.server)
		c.server.freeze()
	}
	for round := 0; round < *rounds && (!all[0].long || round < 3); round++ {
		runRound(all)
		all = append(all[1:], all[0]) // so that none is always first
	}
	for _, c := range all {
		c.server.thaw()
		if *profiles != "" && c.server.admin != "" {
			c.profile(row+" "+c.name, c.server)
		}
	}
}

// runRound has the contenders take turns until each one's load has ended.
func runRound(all []*contender) {
	var runs []*run
	for _, c := range all {
		runs = append(runs, &run{contender: c, seconds: len(all) * c.roundSeconds(), cpuAtStart: c.server.cpuTime()})
	}
	for len(runs) > 0 {
		for _, r := range runs {
			r.takeTurn()
		}
		runs = slices.DeleteFunc(runs, func(r *run) bool { return r.finished })
	}
}

// run is a contender's part in one round.
type run struct {
	*contender
	seconds         int // of the whole round
	generator       *servers.Process
	ran, cpuAtStart time.Duration
	finished        bool
}

func (r *run) takeTurn() {
	start := time.Now()
	r.server.thaw()
	if r.generator == nil {
		r.generator = r.start(r.server, r.seconds, false)
	}
	r.generator.Thaw()
	select {
	case <-r.generator.Exited():
		r.finished = true
	case <-time.After(turn):
		r.generator.Freeze()
	}
	r.server.freeze()
	r.ran += time.Since(start)
	if !r.finished {
		return
	}
	if *byCPU {
		r.ran = r.server.cpuTime() - r.cpuAtStart
	}
	r.rates = append(r.rates, r.answers(r.generator)/r.ran.Seconds())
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
