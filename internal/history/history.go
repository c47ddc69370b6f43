// Package history keeps a node's recent traffic and events, in bounded memory.
package history

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"
)

// Times are in Unix seconds.
const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
	// pauseAfter is the time between samples from which the process was not running.
	pauseAfter = 3
)

// Counts are the traffic since the node started, or in one point.
type Counts struct {
	Requests       uint64 `json:"requests"`
	Hits           uint64 `json:"hits"`
	Stale          uint64 `json:"stale"`
	Rejected       uint64 `json:"rejected"`
	OriginRequests uint64 `json:"origin_requests"`
	OriginErrors   uint64 `json:"origin_errors"`
	Answers        uint64 `json:"-"`
	AnswerMicros   uint64 `json:"-"`
}

func (c *Counts) fields() [8]*uint64 {
	return [...]*uint64{&c.Requests, &c.Hits, &c.Stale, &c.Rejected, &c.OriginRequests, &c.OriginErrors, &c.Answers, &c.AnswerMicros}
}

// Point is the traffic in a stretch of time.
type Point struct {
	Time    int64 `json:"time"`
	Seconds int64 `json:"seconds"` // for which the node was watched
	Counts
	Latency float64 `json:"latency"` // the origin's mean, in seconds
	Queued  int     `json:"queued"`  // the most that was seen
}

// add takes in what has happened between two totals.
func (p *Point) add(seconds int64, before, after *Counts, queued int) {
	from, to := before.fields(), after.fields()
	for i, field := range p.fields() {
		*field += *to[i] - *from[i]
	}
	p.Seconds, p.Queued = p.Seconds+seconds, max(p.Queued, queued)
	p.Latency = math.Round(float64(p.AnswerMicros)/float64(max(p.Answers, 1))) / 1e6
}

// History is the last hour by the second, and the last day by the minute.
type History struct {
	mu               sync.Mutex
	started, sampled int64
	totals           Counts
	seconds, minutes []Point
	events           []Event
	lastID           uint64
	ongoing          map[Trouble]uint64 // the IDs of their events, by kind and subject
}

// Start begins the history.
func (h *History) Start(now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.started, h.sampled = now.Unix(), now.Unix()
	h.add(Event{Time: h.started, Kind: Start})
}

// Sample records the totals, the queue and the troubles as they are now. It is
// meant to be called as each second begins.
func (h *History) Sample(now time.Time, totals Counts, queued int, troubles []Trouble) {
	h.mu.Lock()
	defer h.mu.Unlock()
	from, to := h.sampled, now.Unix()
	switch {
	case to == from:
		return
	case to < from: // the clock has been set back
		from = to - 1
		h.seconds, h.minutes = h.seconds[:indexOf(h.seconds, from)], h.minutes[:indexOf(h.minutes, from+1)]
	case to-from >= pauseAfter:
		h.add(Event{Time: from, End: to - 1, Kind: Pause})
		from = to - 1
	}
	h.seconds = append(h.seconds[indexOf(h.seconds, to-hour):], Point{Time: from})
	if start := from - from%minute; len(h.minutes) == 0 || h.minutes[len(h.minutes)-1].Time != start {
		h.minutes = append(h.minutes[indexOf(h.minutes, start-day+minute):], Point{Time: start})
	}
	h.seconds[len(h.seconds)-1].add(to-from, &h.totals, &totals, queued)
	h.minutes[len(h.minutes)-1].add(to-from, &h.totals, &totals, queued)
	h.sampled, h.totals = to, totals
	h.follow(from, to, troubles)
}

// indexOf finds the first point that is not before a time.
func indexOf(points []Point, time int64) int {
	i, _ := slices.BinarySearchFunc(points, time, func(p Point, time int64) int { return cmp.Compare(p.Time, time) })
	return i
}

// View is the answer to GET /cache/history. Its lists begin with the oldest.
type View struct {
	Time    int64   `json:"time"`
	Started int64   `json:"started"`
	Seconds []Point `json:"seconds"`
	Minutes []Point `json:"minutes"`
	Events  []Event `json:"events"`
}

// View returns what has happened from a time on.
func (h *History) View(now time.Time, since int64) View {
	h.mu.Lock()
	defer h.mu.Unlock()
	v := View{
		Time: now.Unix(), Started: h.started, Events: []Event{},
		Seconds: append([]Point{}, h.seconds[indexOf(h.seconds, since):]...),
		Minutes: append([]Point{}, h.minutes[indexOf(h.minutes, since):]...),
	}
	for _, e := range h.events {
		if e.Ongoing || max(e.Time, e.End, e.repeated) >= max(since, v.Time-day) {
			v.Events = append(v.Events, e)
		}
	}
	return v
}
