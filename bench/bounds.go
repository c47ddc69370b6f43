package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

var (
	json5MB    = slices.Concat(text, text[:800_000])
	text15MB   = slices.Repeat(json5MB, 3)
	gzippedAPI = sync.OnceValue(func() reply { return gzipping(json5MB, "Content-Type: application/json") })
)

// bounds are loads that could make a cache hold memory or sockets without limit.
var bounds = []drill{
	{"The origin hangs, and 200 clients ask for another page every 0.5 s", setup{}, after(forever, ok), hungOrigin},
	{"400 clients miss on 5 MB of gzipped JSON", setup{}, largeJSON, func(d *stage) string {
		d.Timeout = time.Minute
		results := crowd(400, 400, func(i int) visit { return d.get(d.url+strconv.Itoa(i), gzipped...) })
		return fmt.Sprint(len(results)-results.ok(), " failed")
	}},
	{"130 slow readers of such pages, without gzip", setup{}, largeJSON, slowReaders(130)},
	{"1,200 slow readers of 1 MB files", setup{}, fixed(200, megabyte, "Content-Type: image/png"), slowReaders(1200)},
	// A socket's buffers can take all of 1 MB, and the server then holds nothing.
	{"1,200 slow readers of 5 MB files", setup{}, fixed(200, json5MB, "Content-Type: image/png"), func(d *stage) string {
		for i := range 1200 {
			stall(d.url + strconv.Itoa(i))
		}
		time.Sleep(2 * time.Second)
		return ""
	}},
	{"Four 16 MB downloads drip on one site", setup{sites: 2}, dripping, func(d *stage) string {
		for i := range 4 {
			stall(d.url+"drip"+strconv.Itoa(i), "Host: "+siteName(0))
		}
		time.Sleep(2 * time.Second)
		for range 3 {
			d.get(d.url, "Host: "+siteName(1))
		}
		return fmt.Sprint(d.origin.fetches()-4, " fetches for 3 requests of 5 MB on another")
	}},
	{"40 pages hang on refresh", setup{ttl: 10, options: "jitter off"}, hangingRefreshes, hungRefreshes},
	{"50 clients want br of 15 MB pages", setup{}, largeOrSmall, func(d *stage) string {
		d.Timeout = time.Minute
		var large sync.WaitGroup
		defer large.Wait()
		large.Go(func() {
			crowd(150, 50, func(i int) visit { return d.get(d.url+"large"+strconv.Itoa(i%50), "Accept-Encoding: br") })
		})
		cold := paced(50, 5*time.Second, func(i int) visit { return d.get(d.url+strconv.Itoa(i), "Accept-Encoding: br") })
		return "cold pages p99 " + cold.p(99)
	}},
	{"One site stores 80 MB of images beside 49 others", setup{sites: 50}, fixed(200, text[:200_000], "Content-Type: image/png"), func(d *stage) string {
		others := func(i int) visit { return d.get(d.url+strconv.Itoa(i/49), "Host: "+siteName(1+i%49)) }
		crowd(98, 8, others)
		crowd(1200, 8, func(i int) visit { return d.get(d.url+strconv.Itoa(i/3), "Host: "+siteName(0)) })
		before := d.origin.fetches()
		crowd(98, 8, others)
		return fmt.Sprint(d.origin.fetches()-before, " of their 98 pages fetched again")
	}},
}

func runBounds() {
	both := []peer{breakwater, {"Caddy, no cache", startPlainCaddy}}
	t := &table{group: "bounds", columns: names(both)}
	for _, d := range bounds {
		run := d.run
		d.megabytes, d.run = 64, func(s *stage) string {
			result := run(s)
			return strings.TrimSuffix(fmt.Sprintf("%d MB; %s", s.memory("VmHWM"), result), "; ")
		}
		t.row(d.name, func() (cells []string) {
			for _, p := range both {
				cells = append(cells, scoped(func() string { return d.perform(p) }))
			}
			return cells
		})
	}
}

func largeJSON(w http.ResponseWriter, r *http.Request, n int) { gzippedAPI()(w, r, n) }

func largeOrSmall(w http.ResponseWriter, r *http.Request, n int) {
	if strings.Contains(r.URL.Path, "large") {
		fixed(200, text15MB)(w, r, n)
	} else {
		fixed(200, page)(w, r, n)
	}
}

// dripping sends all but the last bytes of a download, and ordinary bodies whole.
func dripping(w http.ResponseWriter, r *http.Request, n int) {
	if !strings.Contains(r.URL.Path, "drip") {
		fixed(200, json5MB, "Content-Type: image/png")(w, r, n)
		return
	}
	fixed(200, text15MB, "Content-Type: video/mp4", "Content-Length: 16000000")(w, r, n)
	<-r.Context().Done()
}

// stall starts a download through a small receive buffer, and reads no more than its header.
func stall(url string, lines ...string) {
	c := newClient()
	c.Timeout, c.Transport.(*http.Transport).DialContext = 0, func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			err = conn.(*net.TCPConn).SetReadBuffer(4096)
		}
		return conn, err
	}
	response := must(c.open(url, lines...))
	running.Cleanup(func() { _ = response.Body.Close() })
}

// slowReaders gives each reader a page of its own, which another client has just asked for.
func slowReaders(n int) func(*stage) string {
	return func(d *stage) string {
		crowd(n, 4, func(i int) visit {
			first := d.get(d.url+strconv.Itoa(i), gzipped...)
			stall(d.url + strconv.Itoa(i))
			return first
		})
		time.Sleep(2 * time.Second)
		return ""
	}
}

func hungOrigin(d *stage) string {
	d.Timeout = 500 * time.Millisecond
	crowd(4800, 200, func(i int) visit { return d.get(d.url + strconv.Itoa(i)) })
	open := len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", d.ID()))))
	return fmt.Sprintf("at most %d requests at the origin; %d descriptors open after 12 s", d.origin.takePeak(), open)
}

// hangingRefreshes answers the first 41 requests, and from then on only those for the last page.
func hangingRefreshes(w http.ResponseWriter, r *http.Request, n int) {
	if n <= 41 || postNumber(r) == 40 {
		fixed(200, small[:n%1000])(w, r, n)
	} else {
		after(forever, ok)(w, r, n)
	}
}

func hungRefreshes(d *stage) string {
	ask := func(i int) visit { return d.get(d.url + strconv.Itoa(i)) }
	old := crowd(41, 1, ask)[40].size
	time.Sleep(11 * time.Second)
	d.Timeout = time.Second
	crowd(40, 40, ask)
	start := time.Now()
	for ask(40).size == old && time.Since(start) < time.Minute {
		time.Sleep(100 * time.Millisecond)
	}
	return "another page is new after " + period(time.Since(start))
}
