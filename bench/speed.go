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

func (l *load) measurePeers(list []peer, s setup) (cells []string) {
	for _, p := range list {
		cells = append(cells, scoped(func() string {
			if s.redis || s.options != "" || l.long {
				return "" // the row is about Breakwater alone
			}
			started := p.start(&s)
			if started == nil {
				return "no TLS"
			}
			l.fill(started)
			l.record(started)
			return thousands(percentile([]float64{l.rate(started), l.rate(started), l.rate(started)}, 50))
		}))
	}
	return cells
}

func thousands(rate float64) string { return fmt.Sprintf("%.1fk", rate/1000) }

// pinSelf moves the origin to the load's core, or back.
func pinSelf(cores string) {
	must(exec.Command("taskset", "-a", "-p", "-c", cores, strconv.Itoa(os.Getpid())).Output())
}

func speedPeers() []peer {
	if slices.Contains(names(peers), "Varnish") {
		return append(slices.Clip(peers), behindCaddy)
	}
	return peers
}

func startFloor(s *setup, recorded []byte) *server {
	return startCaddy(s, "floor * "+servers.Write(running, servers.Dir(running), "response", string(recorded)))
}

func runHits() {
	against := "Floor"
	if *baseline != "" {
		against = "Baseline"
	}
	t := &table{group: "hits", columns: append([]string{"Breakwater", against, "Ratio"}, names(speedPeers())...)}
	one, zipped := setup{oneCore: true}, setup{oneCore: true, compressed: true}
	with := func(s setup, edit func(*setup)) setup {
		edit(&s)
		return s
	}
	h2 := func(s *setup) { s.tls = true }
	encode := func(s *setup) { s.encode = true }
	many := func(s *setup) { s.megabytes = 4000 }
	smallPage, bigPage := fixed(200, small, validators...), fixed(200, page, validators...)
	for _, row := range []struct {
		name string
		setup
		reply
		load
	}{
		{"1 KB", one, smallPage, load{}},
		{"60 KB page", one, bigPage, load{}},
		{"1 MB", one, fixed(200, megabyte, validators...), load{}},
		{"1 KB, gzip", zipped, smallPage, load{lines: gzipped}},
		{"page, gzip", zipped, bigPage, load{lines: gzipped}},
		{"1 MB, gzip", zipped, fixed(200, megabyte, validators...), load{lines: gzipped}},
		{"page, gzip, with encode", with(zipped, encode), bigPage, load{lines: gzipped}},
		{"1 KB, with encode", with(one, encode), smallPage, load{}},
		{"1 KB, HTTP/2", with(one, h2), smallPage, load{}},
		{"page, gzip, HTTP/2", with(zipped, h2), bigPage, load{lines: gzipped}},
		{"1 MB, HTTP/2", with(one, h2), fixed(200, megabyte, validators...), load{}},
		{"page, browser headers and cookies", zipped, bigPage, load{lines: browser}},
		{"page, browser, Vary", zipped, fixed(200, page, append(validators, "Vary: Accept-Language")...), load{lines: browser}},
		{"page, browser, preset wordpress", with(zipped, func(s *setup) { s.options = "preset wordpress" }), bigPage, load{lines: browser}},
		{"304", one, bigPage, load{lines: []string{`If-None-Match: "v1"`}, want: 304}},
		{"range of 1 KB", one, bigPage, load{lines: []string{"Range: bytes=1000-1999"}, want: 206}},
		{"1 KB, Redis store", with(one, func(s *setup) { s.redis = true }), smallPage, load{}},
		{"1 KB, two cores", setup{}, smallPage, load{}},
		{"page, gzip, two cores", setup{compressed: true}, bigPage, load{lines: gzipped}},
		{"1 KB, 10,000 keys", with(one, many), smallPage, load{keys: 10_000}},
		{"1 KB, 100,000 keys", with(one, many), smallPage, load{keys: 100_000, long: true}},
		{"1 KB, 1,000,000 keys", with(one, many), smallPage, load{keys: 1_000_000, long: true}},
	} {
		t.row(row.name, func() []string {
			s, l := row.setup, row.load
			s.origin, l.path = startOrigin(row.reply), "/posts/a-page-"
			ours := scoped(func() []string {
				started := breakwater.start(&s)
				l.fill(started)
				recorded, before := l.record(started), s.origin.fetches()
				var other *server
				if *baseline != "" {
					other = startBaseline(s, row.reply, &l)
				} else {
					other = startFloor(&s, recorded)
				}
				cells := l.compare(row.name, started, other)
				if s.origin.fetches() != before {
					running.Fatalf("%s: not every request was a hit", row.name)
				}
				return cells
			})
			return append(ours, l.measurePeers(speedPeers(), s)...)
		})
	}
}

func runPaths() {
	t := &table{group: "paths", columns: append([]string{"Breakwater", "Baseline", "Ratio", "The baseline is"}, names(peers)...)}
	const proxy, floor, unlimited = "Caddy, no cache", "the floor", "origin_concurrency unlimited"
	refuse := "bloom {\nsource file " + servers.Write(running, servers.Dir(running), "ids", "/listed\n") + "\nprobe 0\n}"
	stale := firstThen(fixed(200, small, "Cache-Control: max-age=1, stale-while-revalidate=3600"), after(forever, fixed(200, small)))
	for _, row := range []struct {
		name, baseline string
		setup
		reply
		load
	}{
		{"pass, 1 KB", proxy, setup{options: "bypass /pass"}, fixed(200, small), load{path: "/pass"}},
		{"pass, page", proxy, setup{options: "bypass /pass"}, fixed(200, page), load{path: "/pass"}},
		{"private page, 1 KB", proxy, setup{}, fixed(200, small, "Cache-Control: private"), load{path: "/"}},
		{"stored miss, 1 KB", proxy, setup{}, fixed(200, small), load{path: "/", keys: fresh}},
		{"stored miss, page", proxy, setup{}, fixed(200, page), load{path: "/", keys: fresh}},
		{"stored miss, page, gzip, with encode", proxy, setup{encode: true, compressed: true}, fixed(200, page), load{path: "/", keys: fresh, lines: gzipped}},
		{"stored miss, 1 KB, Redis store", proxy, setup{redis: true}, fixed(200, small), load{path: "/", keys: fresh}},
		{"origin limit, pass", unlimited, setup{options: "bypass /pass"}, fixed(200, small), load{path: "/pass"}},
		{"origin limit, stored miss", unlimited, setup{}, fixed(200, small), load{path: "/", keys: fresh}},
		{"stale hit", floor, setup{}, stale, load{path: "/"}},
		{"negative hit", floor, setup{}, fixed(404, small), load{path: "/", want: 404}},
		{"refusal", floor, setup{options: refuse}, fixed(404, small), load{path: "/", keys: fresh, want: 404}},
		{"hit from Redis, 1 KB", floor, setup{redis: true, megabytes: 1}, fixed(200, small), load{path: "/", keys: 50_000}},
	} {
		t.row(row.name, func() []string {
			pinSelf("1")
			defer pinSelf("0,1")
			s, l := row.setup, row.load
			s.oneCore, s.origin = true, startOrigin(row.reply)
			cells := scoped(func() []string {
				started := breakwater.start(&s)
				l.fill(started)
				switch {
				case row.baseline == unlimited:
					other := s
					other.options += "\n" + unlimited
					return l.compare(row.name, started, breakwater.start(&other))
				case *baseline != "":
					l.record(started)
					row.baseline = "the other build"
					return l.compare(row.name, started, startBaseline(s, row.reply, &l))
				case row.baseline == proxy:
					return l.compare(row.name, started, startPlainCaddy(&s))
				}
				return l.compare(row.name, started, startFloor(&s, l.record(started)))
			})
			cells = append(cells, row.baseline)
			if row.baseline == unlimited {
				return append(cells, make([]string, len(peers))...)
			}
			for _, p := range peers {
				s.origin, s.options = startOrigin(row.reply), strings.TrimPrefix(s.options, "bypass /pass")
				cells = append(cells, l.measurePeers([]peer{p}, s)...)
			}
			return cells
		})
	}
}
