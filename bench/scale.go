package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// scale is what only Breakwater is put through: its limits.
var scale = []drill{
	{"600 MB response, with and without a length: extra memory", setup{}, huge, func(d *stage) string {
		idle := d.memory("VmHWM")
		size := d.get(d.url+"1").size + d.get(d.url+"0").size + d.get(d.url+"2").size
		if size != 18e8 {
			running.Fatalf("a body was cut short")
		}
		return fmt.Sprint(d.memory("VmHWM")-idle, " MB")
	}},
	{"Churn through 256 MB with pages: peak memory over idle", setup{}, sized, churn(150_000)},
	{"Churn through 256 MB with 100-byte bodies: peak memory over idle", setup{}, fixed(200, small[:100]), churn(1_000_000)},
	{"Churn through 32 MB with pages: peak memory over idle", setup{megabytes: 32}, sized, churn(40_000)},
	{"Churn through 32 MB with 100-byte bodies: peak memory over idle", setup{megabytes: 32}, fixed(200, small[:100]), churn(200_000)},
	{"An entry with a 100-byte body, in a full cache: live heap, resident", setup{megabytes: 128}, fixed(200, small[:100]), entrySize},
	{"30,000 404s of 8 KB under 32 MB: good pages evicted", setup{megabytes: 32}, mostlyAbsent, func(d *stage) string {
		ask := func(from int) func(int) visit {
			return func(i int) visit { return d.get(d.url + strconv.Itoa(from+i)) }
		}
		crowd(500, 8, ask(0))
		crowd(30_000, 8, ask(500))
		before := d.origin.fetches()
		crowd(500, 8, ask(0))
		return fmt.Sprint(d.origin.fetches()-before, " of 500")
	}},
	{"10,000,000 ids: time to load, extra memory", setup{}, ok, func(d *stage) string {
		idle := d.memory("VmHWM")
		d.options = idList(10_000_000)
		start := time.Now()
		d.restart()
		d.awaitIDs()
		return fmt.Sprintf("%s, %d MB", period(time.Since(start)), d.memory("VmHWM")-idle)
	}},
	{"Time that Redis adds to a miss", setup{}, ok, func(d *stage) string {
		median := func() time.Duration {
			misses := crowd(3000, 1, func(i int) visit { return d.get(d.url + strconv.Itoa(i)) })
			return percentile(misses.times(func(v visit) time.Duration { return v.whole }), 50)
		}
		without := median()
		d.redis = true
		d.restart()
		return period(median() - without)
	}},
	{"1,000,000 entries, memory store", setup{megabytes: 4000}, tagged, million},
	{"1,000,000 entries, Redis store", setup{megabytes: 4000, redis: true}, tagged, million},
	{"100,000 entries on disk: first hit after kill -9; heap", setup{}, fixed(200, small[:200]), restartOnDisk(100_000)},
	{"1,000,000 entries on disk: first hit after kill -9; heap", setup{}, fixed(200, small[:200]), restartOnDisk(1_000_000)},
}

func runScale() {
	t := &table{group: "scale", columns: []string{breakwater.name}}
	for _, d := range scale {
		t.row(d.name, func() []string { return []string{d.perform(breakwater)} })
	}
}

// memory sums a figure of /proc/PID/status, in MB, over the server and its children.
func (s *server) memory(figure string) (megabytes int) {
	children := must(os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", s.ID())))
	for _, id := range append(strings.Fields(string(children)), strconv.Itoa(s.ID())) {
		_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/"+id+"/status"))), figure+":")
		megabytes += must(strconv.Atoi(strings.Fields(rest)[0])) * 1024 / 1e6
	}
	return megabytes
}

// ask calls the admin API, with a POST if there is a body.
func (d *stage) ask(path, body string) string {
	request := must(http.NewRequest(http.MethodGet, d.admin+path, strings.NewReader(body)))
	if body != "" {
		request.Method = http.MethodPost
	}
	response := must(d.Do(request))
	defer response.Body.Close()
	text := string(must(io.ReadAll(response.Body)))
	if response.StatusCode != http.StatusOK {
		running.Fatalf("%s: %s", path, text)
	}
	return text
}

func (d *stage) timed(path, body string) time.Duration {
	start := time.Now()
	d.ask(path, body)
	return time.Since(start)
}

func huge(w http.ResponseWriter, r *http.Request, _ int) {
	if postNumber(r) == 1 {
		w.Header().Set("Content-Length", "600000000")
	}
	for range 600 {
		_, _ = w.Write(megabyte)
	}
}

func mostlyAbsent(w http.ResponseWriter, r *http.Request, n int) {
	if postNumber(r) < 500 {
		fixed(200, page[:8000])(w, r, n)
	} else {
		fixed(404, page[:8000])(w, r, n)
	}
}

func churn(urls int) func(*stage) string {
	return func(d *stage) string {
		idle := d.memory("VmRSS")
		(&load{path: "/post/", keys: urls}).fill(d.server)
		if d.origin.fetches() < urls {
			running.Fatalf("the load failed")
		}
		extra := d.memory("VmHWM") - idle
		return fmt.Sprintf("%d MB, %.2f times max_size", extra, float64(extra)/float64(d.size()))
	}
}

// entrySize asks for each URL twice, so that the entries have been hit too.
func entrySize(d *stage) string {
	heap, resident := d.liveHeap(), d.memory("VmRSS")
	for range 2 {
		(&load{path: "/post/", keys: 200_000}).fill(d.server)
	}
	resident = d.memory("VmRSS") - resident
	_, stored, _ := strings.Cut(d.ask("/cache/stats", ""), `"pages":`)
	stored, _, _ = strings.Cut(stored, ",")
	entries := must(strconv.Atoi(stored))
	return fmt.Sprintf("%d and %d bytes", (d.liveHeap()-heap)/entries, resident*1e6/entries)
}

func tagged(w http.ResponseWriter, r *http.Request, n int) {
	fixed(200, small[:200], fmt.Sprint("Surrogate-Key: tenth-", postNumber(r)%10))(w, r, n)
}

func million(d *stage) string {
	all, hot := &load{path: "/post/", keys: 1_000_000}, &load{path: "/post/", keys: 1000, long: true}
	all.fill(d.server)
	speed := func() float64 {
		hot.fill(d.server)
		return hot.rate(d.server)
	}
	slowest := func(path string) (worst time.Duration) {
		for range 20 {
			worst = max(worst, d.timed(path, ""))
		}
		return worst
	}
	if !strings.Contains(d.ask("/cache/entry?url=127.0.0.1/post/777777", ""), `"fresh":true`) {
		running.Fatalf("the entries are not there")
	}
	text := fmt.Sprintf("stats %s and inspect %s at worst", period(slowest("/cache/stats")), period(slowest("/cache/entry?url=127.0.0.1/post/777777")))
	hot.warm(d.server)
	before, memory := speed(), d.memory("VmRSS")
	text += fmt.Sprintf("; purging 100,000 by tag %s, by prefix %s",
		period(d.timed("/cache/purge", `{"tags": ["tenth-3"]}`)), period(d.timed("/cache/purge", `{"prefixes": ["/post/5"]}`)))
	for i := range 100_000 {
		d.ask("/cache/purge", fmt.Sprintf(`{"tags": ["other-%d"]}`, i))
	}
	return text + fmt.Sprintf("; after 100,000 more purges, hits run at %.2f of their speed and memory is %d MB, from %d", speed()/before, d.memory("VmRSS"), memory)
}
