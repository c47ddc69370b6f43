package main

import (
	"crypto/tls"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// forever is longer than any drill.
const forever = 10 * time.Minute

type client struct {
	http.Client
	body string // if there is one, requests are POSTs
}

func newClient() *client {
	transport := &http.Transport{
		DisableCompression: true, MaxIdleConnsPerHost: 1000,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, // the benchmark made the certificate
	}
	running.Cleanup(transport.CloseIdleConnections)
	return &client{Client: http.Client{Transport: transport, Timeout: 20 * time.Second}}
}

func (c *client) open(url string, lines ...string) (*http.Response, error) {
	request := must(http.NewRequest(http.MethodGet, url, strings.NewReader(c.body)))
	if c.body != "" {
		request.Method = http.MethodPost
	}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Set(name, value)
		if name == "Host" {
			request.Host = value
		}
	}
	return c.Do(request)
}

// visit is one request, timed. Its status is 0 if it failed.
type visit struct {
	status           int
	cacheStatus      string
	size             int64
	firstByte, whole time.Duration
}

func (c *client) get(url string, lines ...string) (v visit) {
	start := time.Now()
	defer func() { v.whole = time.Since(start) }()
	response, err := c.open(url, lines...)
	if err != nil {
		return v
	}
	defer response.Body.Close()
	first, _ := io.CopyN(io.Discard, response.Body, 1)
	v.firstByte = time.Since(start)
	rest, err := io.Copy(io.Discard, response.Body)
	if err == nil {
		v.status, v.size, v.cacheStatus = response.StatusCode, first+rest, response.Header.Get("Cache-Status")
	}
	return v
}

type visits []visit

// crowd makes n requests, so many at a time.
func crowd(n, atOnce int, request func(i int) visit) visits {
	results := make(visits, n)
	var next atomic.Int64
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				results[i] = request(i)
			}
		})
	}
	workers.Wait()
	return results
}

// paced starts n requests at even intervals, whether or not earlier ones are done.
func paced(n int, over time.Duration, request func(i int) visit) visits {
	results, start := make(visits, n), time.Now()
	var requests sync.WaitGroup
	for i := range n {
		time.Sleep(time.Until(start.Add(over * time.Duration(i) / time.Duration(n))))
		requests.Go(func() { results[i] = request(i) })
	}
	requests.Wait()
	return results
}

func (c *client) together(n int, url string) visits {
	return crowd(n, n, func(int) visit { return c.get(url) })
}

func (vs visits) count(matches func(visit) bool) int {
	return len(vs) - len(slices.DeleteFunc(slices.Clone(vs), matches))
}

func (vs visits) ok() int { return vs.count(func(v visit) bool { return v.status == http.StatusOK }) }

func (vs visits) slowerThan(d time.Duration) int {
	return vs.count(func(v visit) bool { return v.whole > d })
}

func (vs visits) times(of func(visit) time.Duration) (times []time.Duration) {
	for _, v := range vs {
		times = append(times, of(v))
	}
	return times
}

// p describes a percentile of the whole times, and any failures.
func (vs visits) p(n int) string {
	text := period(percentile(vs.times(func(v visit) time.Duration { return v.whole }), n))
	if failed := len(vs) - vs.ok(); failed > 0 {
		text += " (" + strconv.Itoa(failed) + " failed)"
	}
	return text
}
