package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
)

// drill is a failure that every cache is put through.
type drill struct {
	name string
	setup
	reply
	run func(d *stage) string
}

// stage is one cache in one drill.
type stage struct {
	*client
	*server
	*setup
	peer peer
	url  string
}

var ok = fixed(200, small)

var drills = []drill{
	{"500 clients, cold key, 100 ms origin: fetches, p99", setup{}, after(100*time.Millisecond, ok), func(d *stage) string {
		// Five cold keys, over connections that are already open.
		d.together(500, d.url+"open")
		var p99s []time.Duration
		before := d.origin.fetches()
		for i := range 5 {
			results := d.together(500, d.url+strconv.Itoa(i))
			p99s = append(p99s, percentile(results.times(func(v visit) time.Duration { return v.whole }), 99))
		}
		return fmt.Sprintf("%v, %s", float64(d.origin.fetches()-before)/5, period(percentile(p99s, 50)))
	}},
	{"Hot key expired, 200 clients: how many wait", setup{ttl: 10}, after(500*time.Millisecond, ok), func(d *stage) string {
		d.get(d.url)
		time.Sleep(12 * time.Second)
		return strconv.Itoa(d.together(200, d.url).slowerThan(400 * time.Millisecond))
	}},
	{"Body takes 2 s, 50 clients: first byte p99", setup{}, trickle, func(d *stage) string {
		return period(percentile(d.together(50, d.url).times(func(v visit) time.Duration { return v.firstByte }), 99))
	}},
	{"100 clients, private 300 ms page: p99 of first wave, second", setup{}, after(300*time.Millisecond, fixed(200, small, "Cache-Control: private")), func(d *stage) string {
		return d.together(100, d.url).p(99) + ", " + d.together(100, d.url).p(99)
	}},
	{"500 clients, 7 s origin: fetches", setup{}, after(7*time.Second, ok), func(d *stage) string {
		d.together(500, d.url)
		return strconv.Itoa(d.origin.fetches())
	}},
	{"First fetch hangs, 200 clients: fetches, p95", setup{}, firstThen(after(forever, ok), after(100*time.Millisecond, ok)), func(d *stage) string {
		results := d.together(200, d.url)
		return fmt.Sprintf("%d, %s", d.origin.fetches(), results.p(95))
	}},
	{"Origin gives 500, 200 requests in 2 s: stale served, retries", setup{ttl: 1}, firstThen(ok, fixed(500, small)), func(d *stage) string {
		d.get(d.url)
		time.Sleep(2200 * time.Millisecond)
		results := paced(200, 2*time.Second, func(int) visit { return d.get(d.url) })
		return fmt.Sprintf("%d, %d", results.ok(), d.origin.fetches()-1)
	}},
	{"50,000 absent ids beside 100,000 real: reach the origin, real ones refused", setup{}, postsUpTo(100_000), flood},
	{"2,000 pages expire together, 200 ms origin: most fetches at once, in one second", setup{ttl: 10}, after(200*time.Millisecond, ok), massExpiry},
	{"100 requests a second, max-age=5, 300 ms origin, 20 s: waited, stale", setup{}, after(300*time.Millisecond, stamped), hotPage},
	{"4 nodes, 400 clients, cold key, 200 ms origin: fetches, p99", setup{redis: true}, after(200*time.Millisecond, ok), fleet},
	{"Redis frozen: hot page p99; 400 cold pages at the origin at once", setup{}, after(300*time.Millisecond, ok), frozenRedis},
	{"Zipf and a crawler, 32 MB: fetches in 300,000 requests; resident memory", setup{megabytes: 32, compressed: true}, sized, zipf},
}

func runDrills() {
	all := append([]peer{breakwater}, peers...)
	t := &table{group: "drills", columns: names(all)}
	for _, d := range drills {
		t.row(d.name, func() (cells []string) {
			for _, p := range all {
				cells = append(cells, scoped(func() string { return d.perform(p) }))
			}
			return cells
		})
	}
}

func (d drill) perform(p peer) string {
	d.origin = startOrigin(d.reply)
	s := &stage{client: newClient(), setup: &d.setup, peer: p}
	s.restart()
	return d.run(s)
}

// restart starts the cache with the stage's setup as it is now.
func (d *stage) restart() {
	d.server = d.peer.start(d.setup)
	d.url = d.base + "/post/"
}

func (d *stage) ours() bool { return d.peer.name == breakwater.name }

func trickle(w http.ResponseWriter, _ *http.Request, _ int) {
	for range 20 {
		_, _ = w.Write(small)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(100 * time.Millisecond)
	}
}

func postNumber(r *http.Request) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/post/"))
	return n
}

func postsUpTo(count int) reply {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		if postNumber(r) < count {
			ok(w, r, n)
		} else {
			fixed(404, small)(w, r, n)
		}
	}
}

// idList writes the ids from 0 up, and returns a bloom block that reads them.
func idList(count int) string {
	var list []byte
	for id := range int64(count) {
		list = append(strconv.AppendInt(list, id, 10), '\n')
	}
	return "bloom /post/* {\nid {path.1}\nsource file " + servers.Write(running, servers.Dir(running), "ids", string(list)) + "\n}"
}

func (d *stage) awaitIDs() {
	servers.Until(running, "the ids have loaded", func() bool { return strings.Contains(d.ask("/cache/stats", ""), `"loaded":true`) })
}

func flood(d *stage) string {
	if d.ours() {
		d.options = idList(100_000)
		d.restart()
		d.awaitIDs()
	}
	const absent, listed = 50_000, 100_000
	results := crowd(absent+listed, 32, func(i int) visit {
		if i%3 == 2 {
			return d.get(d.url + strconv.Itoa(listed+i))
		}
		return d.get(d.url + strconv.Itoa(i/3*2+i%3))
	})
	return fmt.Sprintf("%d, %d", d.origin.fetches()-results.ok(), listed-results.ok())
}

// massExpiry keeps asking for every page once a second, across their expiry.
func massExpiry(d *stage) string {
	const pages = 2000
	ask := func(i int) visit { return d.get(d.url + strconv.Itoa(i%pages)) }
	crowd(pages, 1000, ask)
	d.origin.takePeak()
	paced(16*pages, 16*time.Second, ask)
	return fmt.Sprintf("%d, %d", d.origin.takePeak(), d.origin.busiestSecond(pages))
}

func stamped(w http.ResponseWriter, r *http.Request, n int) {
	fixed(200, small, "Cache-Control: max-age=5", fmt.Sprint("Made: ", time.Now().UnixMilli()))(w, r, n)
}

func hotPage(d *stage) string {
	d.get(d.url)
	results := paced(2000, 20*time.Second, func(int) (v visit) {
		start := time.Now()
		response := must(d.open(d.url))
		defer response.Body.Close()
		made, _ := strconv.ParseInt(response.Header.Get("Made"), 10, 64)
		return visit{whole: time.Since(start), firstByte: start.Sub(time.UnixMilli(made))}
	})
	stale := results.count(func(v visit) bool { return v.firstByte > 5*time.Second })
	return fmt.Sprintf("%d, %d", results.slowerThan(200*time.Millisecond), stale)
}

func fleet(d *stage) string {
	nodes := []*server{d.server, d.peer.start(d.setup), d.peer.start(d.setup), d.peer.start(d.setup)}
	wave := func(path string) visits {
		return crowd(400, 400, func(i int) visit { return d.get(nodes[i%4].base+path, "Host: fleet.test") })
	}
	wave("/open")
	before := d.origin.fetches()
	results := wave("/cold")
	return fmt.Sprintf("%d, %s", d.origin.fetches()-before, results.p(99))
}

func frozenRedis(d *stage) string {
	if !d.ours() {
		return ""
	}
	redis := servers.StartRedis(running)
	d.redisURL = redis.URL()
	d.restart()
	d.get(d.url)
	redis.Freeze()
	hot := make(chan visits)
	go func() { hot <- paced(400, 4*time.Second, func(int) visit { return d.get(d.url) }) }()
	cold := crowd(400, 400, func(i int) visit { return d.get(d.url + strconv.Itoa(i)) })
	return fmt.Sprintf("%s; %d, with %d failed", (<-hot).p(99), d.origin.takePeak(), len(cold)-cold.ok())
}

// sized gives each post its own text, of about 20 KB.
func sized(w http.ResponseWriter, r *http.Request, n int) {
	random := rand.New(rand.NewPCG(uint64(postNumber(r)), 3))
	size, start := min(int(16_000*math.Exp(0.6*random.NormFloat64())), 200_000), random.IntN(len(text)-200_000)
	fixed(200, text[start:start+size])(w, r, n)
}

// zipf has browsers pick among 50,000 posts by Zipf's law with exponent 0.9. Every
// fifth request is a crawler's, which goes through all of them in turn.
func zipf(d *stage) string {
	if d.peer.name == "nginx" {
		return "" // its cache is on disk, and trimmed only now and then
	}
	const posts, requests = 50_000, 300_000
	cumulative, random, picks := make([]float64, posts+1), rand.New(rand.NewPCG(4, 5)), make([]int, requests)
	for i := range posts {
		cumulative[i+1] = cumulative[i] + math.Pow(float64(i+1), -0.9)
	}
	for i := range picks {
		picks[i] = sort.SearchFloat64s(cumulative[1:], random.Float64()*cumulative[posts])
	}
	idle := d.memory("VmRSS")
	crowd(requests, 4, func(i int) visit {
		if i%5 == 0 {
			return d.get(d.url+strconv.Itoa(i/5*7919%posts), gzipped...)
		}
		return d.get(d.url+strconv.Itoa(picks[i]), "Accept-Encoding: gzip, deflate, br, zstd")
	})
	return fmt.Sprintf("%d; %d MB over %d MB idle", d.origin.fetches(), d.memory("VmRSS")-idle, idle)
}
