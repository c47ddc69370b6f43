package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// load is what the clients of a speed row send.
type load struct {
	path  string
	lines []string
	keys  int  // how many different URLs; 0 for one, fresh for never the same
	long  bool // the heap is large, so a round must be long enough to have its share of collections
	want  int  // the status, if not 200
}

const fresh = -1

var runs atomic.Int64

// script makes wrk ask for numbered URLs: at random or, for a fill, in order.
func (l *load) script(inOrder bool) string {
	number := fmt.Sprintf("math.random(%d)", l.keys)
	if l.keys == fresh {
		number = fmt.Sprintf(`"%d-" .. n`, runs.Add(1))
	} else if inOrder {
		number = fmt.Sprintf("(n %% %d + 1)", l.keys)
	}
	text := fmt.Sprintf(`local n, head, tail = 0
function init() math.randomseed(%d); head, tail = wrk.format(nil, wrk.path .. "@"):match("^(.-)@(.*)$") end
function request() n = n + 1; return head .. %s .. tail end
`, runs.Add(1), number)
	if inOrder {
		text += fmt.Sprintf("local done = 0\nfunction response() done = done + 1; if done > %d + 200 then os.exit(0) end end\n", l.keys)
	}
	return servers.Write(running, servers.Dir(running), "keys.lua", text)
}

func (l *load) start(s *server, duration int, inOrder bool) *servers.Process {
	args := []string{"wrk", "-t1", "-c64", fmt.Sprintf("-d%ds", duration), "--timeout", "10s"}
	if strings.HasPrefix(s.base, "https") {
		args = []string{"h2load", "-t1", "-c8", "-m8", fmt.Sprintf("-D%d", duration)}
	} else if l.keys != 0 {
		args = append(args, "-s", l.script(inOrder))
	}
	servers.Need(running, args[0])
	for _, line := range l.lines {
		args = append(args, "-H", line)
	}
	return servers.Start(running, exec.Command("taskset", slices.Concat([]string{"-c", "1"}, args, []string{s.base + l.path})...))
}

// fill asks for each of the load's URLs.
func (l *load) fill(s *server) {
	if l.keys > 0 {
		l.start(s, 600, true).Wait()
	}
}

var (
	answersPattern = regexp.MustCompile(`([0-9]+) (requests in|done,)`)
	failurePattern = regexp.MustCompile(`Socket errors|Non-2xx| [1-9][0-9]* (5xx|4xx)`)
)

func (l *load) roundSeconds() int {
	if l.long {
		return max(*seconds, 12)
	}
	return *seconds
}

// answers is how many requests a finished load has had answered.
func (l *load) answers(generator *servers.Process) float64 {
	output := generator.Wait()
	match := answersPattern.FindStringSubmatch(output)
	if match == nil || l.want < 400 && failurePattern.MatchString(output) {
		running.Fatalf("the load failed:\n%s", output)
	}
	return must(strconv.ParseFloat(match[1], 64))
}

// rate is requests a second in one round.
func (l *load) rate(s *server) float64 {
	start := time.Now()
	return l.answers(l.start(s, l.roundSeconds(), false)) / time.Since(start).Seconds()
}

// turn is short, because a shared machine's speed changes from second to second.
const turn = 50 * time.Millisecond

// contender is a server and its load, which run only in their turns.
type contender struct {
	server    *server
	generator *servers.Process
	ran       time.Duration
	finished  bool
}

func (c *contender) takeTurn(l *load) {
	start := time.Now()
	c.server.Thaw()
	if c.generator == nil {
		c.generator = l.start(c.server, 2*l.roundSeconds(), false)
	}
	c.generator.Thaw()
	select {
	case <-c.generator.Exited():
		c.finished = true
	case <-time.After(turn):
		c.generator.Freeze()
	}
	c.server.Freeze()
	c.ran += time.Since(start)
}

// rates is requests a second in one round, in which the servers take turns.
func (l *load) rates(first, second *server) (float64, float64) {
	defer first.Thaw()
	defer second.Thaw()
	second.Freeze()
	a, b := &contender{server: first}, &contender{server: second}
	for !a.finished || !b.finished {
		for _, c := range []*contender{a, b} {
			if !c.finished {
				c.takeTurn(l)
			}
		}
	}
	return l.answers(a.generator) / a.ran.Seconds(), l.answers(b.generator) / b.ran.Seconds()
}

// record returns the response to the load's request, once it is stored.
func (l *load) record(s *server) []byte {
	path := l.path
	if l.keys > 0 {
		path += "1"
	}
	c := newClient()
	c.get(s.base+path, l.lines...)
	response := must(c.open(s.base+path, l.lines...))
	defer response.Body.Close()
	if response.StatusCode != max(l.want, http.StatusOK) {
		running.Fatalf("%s gave %s", s.base+path, response.Status)
	}
	response.Proto, response.ProtoMajor, response.ProtoMinor = "HTTP/1.1", 1, 1
	return must(httputil.DumpResponse(response, true))
}

// warm runs the load until the server's memory has all but stopped growing. The
// first use of a page is slow, above all in a virtual machine, and happens once.
func (l *load) warm(s *server) {
	for before, seconds := 0, 0; seconds < 90; seconds += 2 {
		l.start(s, 2, false).Wait()
		after := s.memory("VmHWM")
		if after-before < 5 {
			return
		}
		before = after
	}
}

// compare measures Breakwater and a baseline. The ratio is the median of the rounds'.
func (l *load) compare(name string, ours, baseline *server) []string {
	l.warm(ours)
	l.warm(baseline)
	var a, b, ratios []float64
	for len(ratios) < *rounds && (!l.long || len(ratios) < 3) {
		var x, y float64
		if len(ratios)%2 == 0 {
			x, y = l.rates(ours, baseline)
		} else {
			y, x = l.rates(baseline, ours)
		}
		a, b, ratios = append(a, x), append(b, y), append(ratios, x/y)
	}
	if *profiles != "" {
		l.profile(name, ours)
		l.profile(name+" baseline", baseline)
	}
	return []string{thousands(percentile(a, 50)), thousands(percentile(b, 50)), fmt.Sprintf("%.2f", percentile(ratios, 50))}
}

func (l *load) profile(name string, s *server) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.start(s, 9, false).Wait()
	}()
	response := must(newClient().open(s.admin + "/debug/pprof/profile?seconds=8"))
	defer response.Body.Close()
	file := regexp.MustCompile(`\W+`).ReplaceAllString(name, "-") + ".prof"
	servers.Must(running, os.WriteFile(filepath.Join(*profiles, file), must(io.ReadAll(response.Body)), 0o644))
	<-done
}
