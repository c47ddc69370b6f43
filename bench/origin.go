package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
)

// origin answers as a row tells it to, and counts.
type origin struct {
	address string

	mu           sync.Mutex
	arrivals     []time.Time
	active, peak int
}

// reply answers the origin's nth request, counted from 1.
type reply func(w http.ResponseWriter, r *http.Request, n int)

func startOrigin(answer reply) *origin {
	o := &origin{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := o.arrive(1)
		defer o.arrive(-1)
		answer(w, r, n)
	}))
	running.Cleanup(func() { _ = server.Config.Close() })
	o.address = server.Listener.Addr().String()
	return o
}

func (o *origin) arrive(delta int) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if delta > 0 {
		o.arrivals = append(o.arrivals, time.Now())
	}
	o.active += delta
	o.peak = max(o.peak, o.active)
	return len(o.arrivals)
}

func (o *origin) fetches() int { return o.arrive(0) }

// takePeak returns the most requests at once since it was last called.
func (o *origin) takePeak() (peak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	peak, o.peak = o.peak, 0
	return peak
}

// busiestSecond is the most requests in any one second, from the nth on.
func (o *origin) busiestSecond(from int) (most int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for first, last := from, from; last < len(o.arrivals); last++ {
		for o.arrivals[last].Sub(o.arrivals[first]) >= time.Second {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}

// fixed answers with a body and "Name: value" lines.
func fixed(status int, body []byte, lines ...string) reply {
	return func(w http.ResponseWriter, _ *http.Request, _ int) {
		for _, line := range append([]string{"Content-Type: text/html", "Content-Length: " + strconv.Itoa(len(body))}, lines...) {
			name, value, _ := strings.Cut(line, ": ")
			w.Header().Set(name, value)
		}
		w.WriteHeader(status)
		_, _ = w.Write(body)
	}
}

// gzipping is an origin that compresses for whoever takes gzip, so that no cache has to.
func gzipping(body []byte, lines ...string) reply {
	lines = append([]string{"Vary: Accept-Encoding"}, lines...) // a later Vary replaces it
	plain, zipped := fixed(200, body, lines...), fixed(200, coding.Encode(coding.Gzip, body), append(lines, "Content-Encoding: gzip")...)
	return func(w http.ResponseWriter, r *http.Request, n int) {
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			zipped(w, r, n)
		} else {
			plain(w, r, n)
		}
	}
}

func after(delay time.Duration, answer reply) reply {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-time.After(delay):
			answer(w, r, n)
		case <-r.Context().Done():
		}
	}
}

// firstThen answers the first request in one way, and the rest in another.
func firstThen(first, rest reply) reply {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		if n == 1 {
			first(w, r, n)
		} else {
			rest(w, r, n)
		}
	}
}

// text is seeded HTML that compresses about as well as a real page does.
var text = func() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	words, pick := make([]string, 3000), rand.NewZipf(random, 1.1, 2, 2999)
	for i := range words {
		for range 3 + random.IntN(7) {
			words[i] += string("etaoinshrdlucmfwyp"[random.IntN(18)])
		}
	}
	var page []byte
	for len(page) < 4<<20 {
		page = fmt.Appendf(page, `<p class="entry-text"><a href="/posts/%s/">`, words[pick.Uint64()])
		for range 20 + random.IntN(40) {
			page = append(append(page, words[pick.Uint64()]...), ' ')
		}
		page = append(page, "</a></p>\n"...)
	}
	return page
}()

var small, page, megabyte = text[:1000], text[:60_000], text[:1_000_000]
