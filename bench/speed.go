package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

var (
	gzipped = []string{"Accept-Encoding: gzip"}
	browser = []string{
		"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
		"Accept-Encoding: gzip, deflate, br, zstd", "Accept-Language: en-GB,en;q=0.9", "Referer: https://example.com/",
		"Sec-Fetch-Dest: document", "Sec-Fetch-Mode: navigate", "Sec-Fetch-Site: same-origin", "Sec-Fetch-User: ?1",
		`Sec-Ch-Ua: "Chromium";v="140"`, "Sec-Ch-Ua-Mobile: ?0", "Upgrade-Insecure-Requests: 1", "Priority: u=0, i",
		"Cookie: _ga=GA1.1.1234567890.1700000000; _ga_ABC123=GS1.1.1700000000.1.0.1700000000.0.0.0; _fbp=fb.1.1700000000.123",
	}
	validators = []string{`ETag: "v1"`, "Last-Modified: Sat, 01 Jan 2000 00:00:00 GMT", "X-Frame-Options: DENY"}
)

// pinSelf moves the origin to the load's core, or back.
func pinSelf(cores string) {
	must(exec.Command("taskset", "-a", "-p", "-c", cores, strconv.Itoa(os.Getpid())).Output())
}

// speed is a row of requests a second.
type speed struct {
	name string
	setup
	reply
	load
}

// enter starts a server with an origin and a store of its own, and fills it. It
// returns nil if the server cannot do what the row asks.
func (row speed) enter(p peer) *contender {
	row.origin = startOrigin(row.reply)
	c := &contender{name: p.name, server: p.start(&row.setup), load: &row.load, origin: row.origin}
	if c.server == nil {
		return nil
	}
	c.fill(c.server)
	c.response = c.record(c.server)
	c.fetchesAtStart = row.origin.fetches()
	return c
}

// enterPeers has nil in the place of each peer that cannot take part.
func (row speed) enterPeers(list []peer, ours *contender) []*contender {
	entered := make([]*contender, len(list))
	row.options = strings.TrimPrefix(row.options, bypass) // their configs have it
	if row.redis || row.options != "" || row.long {
		return entered // the row is about Breakwater alone
	}
	row.responseSize = len(ours.response)
	for i, p := range list {
		entered[i] = row.enter(p)
	}
	return entered
}

// floorOf starts a bare Caddy handler that gives the same response as a contender.
func (row speed) floorOf(c *contender) *contender {
	floor := startCaddy(&row.setup, "floor * "+servers.Write(running, servers.Dir(running), "response", string(c.response)))
	return &contender{name: "floor", server: floor, load: c.load}
}

// peerCells gives each peer's rate, and how many times as fast ours was.
func peerCells(ours *contender, others []*contender) []string {
	cells := make([]string, len(others))
	for i, other := range others {
		if other != nil {
			cells[i] = fmt.Sprintf("%s (%s)", other.rate(), ours.over(other))
		}
	}
	return cells
}

var otherBuild = peer{"baseline", startOtherBuild}

func hitRows() []speed {
	one, zipped := setup{oneCore: true}, setup{oneCore: true, compressed: true}
	with := func(s setup, edit func(*setup)) setup {
		edit(&s)
		return s
	}
	tls := func(s *setup) { s.tls = true }
	encode := func(s *setup) { s.encode = true }
	many := func(s *setup) { s.megabytes = 4000 }
	smallPage, bigPage, file := fixed(200, small, validators...), fixed(200, page, validators...), fixed(200, megabyte, validators...)
	zippedPage := gzipping(page, validators...)
	return []speed{
		{"1 KB", one, smallPage, load{}},
		{"60 KB page", one, bigPage, load{}},
		{"1 MB", one, file, load{}},
		{"1 KB, gzip", zipped, gzipping(small, validators...), load{lines: gzipped}},
		{"page, gzip", zipped, zippedPage, load{lines: gzipped}},
		{"1 MB, gzip", zipped, gzipping(megabyte, validators...), load{lines: gzipped}},
		{"page, gzip, with encode", with(zipped, encode), zippedPage, load{lines: gzipped}},
		{"1 KB, with encode", with(one, encode), smallPage, load{}},
		{"1 KB, TLS", with(one, tls), smallPage, load{}},
		{"page, gzip, TLS", with(zipped, tls), zippedPage, load{lines: gzipped}},
		{"1 MB, TLS", with(one, tls), file, load{}},
		{"1 KB, HTTP/2", with(one, tls), smallPage, load{h2: true}},
		{"page, gzip, HTTP/2", with(zipped, tls), zippedPage, load{lines: gzipped, h2: true}},
		{"1 MB, HTTP/2", with(one, tls), file, load{h2: true}},
		{"page, browser headers and cookies", zipped, zippedPage, load{lines: browser}},
		{"page, browser, Vary", zipped, gzipping(page, append(validators, "Vary: Accept-Encoding, Accept-Language")...), load{lines: browser}},
		{"page, browser, preset wordpress", with(zipped, func(s *setup) { s.options = "preset wordpress" }), zippedPage, load{lines: browser}},
		{"304", one, bigPage, load{lines: []string{`If-None-Match: "v1"`}, want: 304}},
		{"range of 1 KB", one, bigPage, load{lines: []string{"Range: bytes=1000-1999"}, want: 206}},
		{"1 KB, Redis store", with(one, func(s *setup) { s.redis = true }), smallPage, load{}},
		{"1 KB, two cores", setup{}, smallPage, load{}},
		{"page, gzip, two cores", setup{compressed: true}, zippedPage, load{lines: gzipped}},
		{"page, gzip, HTTP/2, two cores", setup{compressed: true, tls: true}, zippedPage, load{lines: gzipped, h2: true}},
		{"1 KB, 10,000 keys", with(one, many), smallPage, load{keys: 10_000}},
		{"1 KB, 100,000 keys", with(one, many), smallPage, load{keys: 100_000, long: true}},
		{"1 KB, 1,000,000 keys", with(one, many), smallPage, load{keys: 1_000_000, long: true}},
	}
}

func runHits() {
	against, others := "Floor", slices.Clone(peers)
	if *baseline != "" {
		against = "Baseline"
	}
	if slices.Contains(names(peers), "Varnish") {
		others = wanted(append(others, behindCaddy))
	}
	t := &table{group: "hits", columns: append([]string{breakwater.name, batched.name, against, "Ratio", "Batched ratio"}, names(others)...)}
	for _, row := range hitRows() {
		row.path = "/posts/a-page-"
		t.row(row.name, func() []string {
			ours, wrapped := row.enter(breakwater), row.enter(batched)
			rivals := row.enterPeers(others, ours)
			var base *contender
			if *baseline != "" {
				base = row.enter(otherBuild)
			} else {
				base = row.floorOf(ours)
			}
			all := append([]*contender{ours, wrapped, base}, rivals...)
			compare(row.name, all...)
			requireHits(row.name, all...)
			return append([]string{ours.rate(), wrapped.rate(), base.rate(), ours.over(base), wrapped.over(base)}, peerCells(wrapped, rivals)...)
		})
	}
}

func requireHits(row string, all ...*contender) {
	for _, c := range all {
		if c != nil && c.origin != nil && c.origin.fetches() != c.fetchesAtStart {
			running.Fatalf("%s: not every request to %s was a hit", row, c.name)
		}
	}
}
