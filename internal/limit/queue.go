package limit

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxLane is the most requests that wait under one Cap, or under none.
	maxLane = 5000
	// reorderEvery is how often ranks are brought up to date.
	reorderEvery = 200 * time.Millisecond
	// A queue that would clear within shortWait serves the oldest among equals, so
	// that nobody starves. A longer one must shed some, and serves the newest, whose
	// clients are still there.
	shortWait = 3 * time.Second
	// These are what a second of waiting does to a rank in the two cases.
	shortQueueAging, longQueueAging = -0.05, 0.01
)

// waiting is what a request has only while it is queued.
type waiting struct {
	standing
	since time.Duration
	rank  float64 // the lowest goes first
	wake  func()
}

// queue is the requests that wait for an origin. Each Cap has a lane of its own,
// so that a full one holds up nobody else.
type queue struct {
	lanes  []*lane
	length int

	long      bool
	orderedAt time.Duration
	served    tally
}

type lane struct {
	cap     *Cap
	permits []*Permit // the best last
}

func (l *lane) best() *Permit { return l.permits[len(l.permits)-1] }

func worstFirst(a, b *Permit) int { return cmp.Compare(b.waiting.rank, a.waiting.rank) }

func (q *queue) rank(p *Permit, c *crowd, now time.Duration) {
	aging := shortQueueAging
	if q.long {
		aging = longQueueAging
	}
	p.waiting.rank = c.weigh(p, now) + aging*(q.orderedAt-p.waiting.since).Seconds()
}

func (q *queue) laneOf(c *Cap) int {
	return slices.IndexFunc(q.lanes, func(l *lane) bool { return l.cap == c })
}

// add queues a request. If there is no room it takes out the worst, and returns it.
func (q *queue) add(p *Permit, c *crowd, now time.Duration) (worst *Permit) {
	i := q.laneOf(p.Cap)
	if i < 0 {
		i = len(q.lanes)
		q.lanes = append(q.lanes, &lane{cap: p.Cap})
		p.Cap.watch(p.origin, true)
	}
	l := q.lanes[i]
	q.rank(p, c, now)
	at, _ := slices.BinarySearchFunc(l.permits, p, worstFirst)
	l.permits = slices.Insert(l.permits, at, p)
	q.length++
	l.cap.addQueued(1)
	if len(l.permits) > maxLane {
		worst = l.permits[0]
		q.removeAt(i, 0)
	}
	return worst
}

func (q *queue) remove(p *Permit) {
	i := q.laneOf(p.Cap)
	permits := q.lanes[i].permits
	from, _ := slices.BinarySearchFunc(permits, p, worstFirst)
	q.removeAt(i, from+slices.Index(permits[from:], p))
}

func (q *queue) removeAt(i, at int) {
	l := q.lanes[i]
	p := l.permits[at]
	if at == 0 {
		l.permits[0], l.permits = nil, l.permits[1:] // a flood leaves here, so nothing is moved
	} else {
		l.permits = slices.Delete(l.permits, at, at+1)
	}
	q.length--
	l.cap.addQueued(-1)
	if len(l.permits) == 0 {
		l.cap.watch(p.origin, false)
		q.lanes = slices.Delete(q.lanes, i, i+1)
	}
}

// next takes out the best request that can have a place under its Cap, and gives
// it that place. It returns nil if there is none.
func (q *queue) next() *Permit {
	for {
		best := -1
		for i, l := range q.lanes {
			if l.cap.hasRoom() && (best < 0 || worstFirst(l.best(), q.lanes[best].best()) > 0) {
				best = i
			}
		}
		if best < 0 {
			return nil
		}
		l := q.lanes[best]
		taken := l.cap.take() // another origin may have been quicker
		if taken {
			p := l.best()
			q.removeAt(best, len(l.permits)-1)
			q.served.add(q.orderedAt)
			return p
		}
	}
}

// extract takes out the matching requests, as far as their Caps have places.
func (q *queue) extract(matches func(*Permit) bool) (taken []*Permit) {
	for _, l := range q.lanes {
		for _, p := range slices.Backward(l.permits) {
			leaves := matches(p) && l.cap.take()
			if leaves {
				taken = append(taken, p)
			}
		}
	}
	for _, p := range taken {
		q.remove(p)
	}
	return taken
}

// waitsForOrigin reports whether anybody waits for more than a Cap.
func (q *queue) waitsForOrigin() bool {
	return slices.ContainsFunc(q.lanes, func(l *lane) bool { return l.cap.hasRoom() })
}

// reorder ranks the queue afresh now and then, since shares and waiters change.
func (q *queue) reorder(c *crowd, now time.Duration) {
	if now-q.orderedAt < reorderEvery {
		return
	}
	q.orderedAt = now
	q.long = float64(q.length) > q.served.perSecond(now)*shortWait.Seconds()
	for _, l := range q.lanes {
		for _, p := range l.permits {
			q.rank(p, c, now)
		}
		slices.SortFunc(l.permits, worstFirst)
	}
}
