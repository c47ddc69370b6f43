package main

import (
	"crypto/tls"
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
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// load is what the clients of a speed row send.
type load struct {
	path  string
	lines []string
	body  string // if there is one, the request is a POST
	h2    bool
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
	if l.h2 {
		args = []string{"h2load", "-t1", "-c8", "-m8", fmt.Sprintf("-D%d", duration)}
	} else if l.keys != 0 {
		args = append(args, "-s", l.script(inOrder))
	} else if l.body != "" {
		args = append(args, "-s", servers.Write(running, servers.Dir(running), "post.lua", "wrk.method, wrk.body = 'POST', [==["+l.body+"]==]"))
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

// record returns the response to the load's request, once it is stored.
func (l *load) record(s *server) []byte {
	path := l.path
	if l.keys > 0 {
		path += "1"
	}
	c := newClient()
	c.body = l.body
	c.get(s.base+path, l.lines...)
	response := must(c.open(s.base+path, l.lines...))
	defer response.Body.Close()
	if response.TLS != nil && response.TLS.CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		running.Fatalf("%s chose %s, which is not the others' cipher", s.base, tls.CipherSuiteName(response.TLS.CipherSuite))
	}
	if response.StatusCode != max(l.want, http.StatusOK) {
		running.Fatalf("%s gave %s", s.base+path, response.Status)
	}
	response.Proto, response.ProtoMajor, response.ProtoMinor = "HTTP/1.1", 1, 1
	return must(httputil.DumpResponse(response, true))
}

// warm runs the load until the server's memory has all but stopped growing. The
// first use of a page is slow, above all in a virtual machine, and happens once.
func (l *load) warm(s *server) {
	for before, seconds := s.memory("VmHWM"), 0; seconds < 90; seconds++ {
		l.start(s, 1, false).Wait()
		after := s.memory("VmHWM")
		if after-before < 5 {
			return
		}
		before = after
	}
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
