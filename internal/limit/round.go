package limit

import (
	"math"
	"time"
)

// A slowdown is the logarithm of latency over what is usual.
const (
	noQueue   = 0.15 // about 1.15 times; below this the limit doubles
	someQueue = 0.34 // headroom times, which a cut aims for
	longQueue = 0.69 // twice; above this the limit is cut
	farSlower = 1.1  // three times

	// smallShare, over the limit, is added to longQueue. A low limit bears more, so
	// that no node is squeezed out by the others.
	smallShare = 0.8

	// A round ends when its slowdown is known this well, or is plainly too high.
	precision              = 0.12
	minSamples, maxSamples = 8, 200

	// A dip takes the limit to dipDepth of what the origin can work on.
	dipEvery, dipDepth = 8 * time.Second, 0.7
)

// round is a measurement of latency under one limit.
type round struct {
	number   int
	began    time.Duration
	lastHeld time.Duration
	slowdown float64 // that of the last round

	count                int
	sum, squares, levels float64
	shapes               []*shape

	beforeDip  float64 // the limit to go back to; 0 unless this round is a dip
	throughput float64 // the logarithm of the best since the last cut, in the origin's usual times
	climbs     int     // raises since the last cut
	highDips   int     // dips in a row that left latency high
	// These are the slowdowns of the requests sent early and late as the queue formed.
	early, late mean
	helped      bool // a round has had low latency
	descent     descent
}

// descent is a series of rounds with high latency, which cuts should bring down.
type descent struct {
	level, slowdown float64 // when the slowdown last changed
	rounds          int     // since then
}

func (r *round) clear() {
	for _, s := range r.shapes {
		s.slowdown = mean{}
	}
	r.count, r.sum, r.squares, r.levels, r.shapes = 0, 0, 0, 0, nil
}

func (c *controller) setLimit(limit float64, now time.Duration) {
	c.limit = min(max(limit, minLimit), float64(c.ceiling))
	c.phase, c.round.began = settling, now
	c.round.clear()
}

// measure takes in one response's slowdown, and changes the limit when there are enough.
func (c *controller) measure(p *Permit, slowdown float64, now time.Duration) {
	r, s := &c.round, p.shape
	if c.phase == draining {
		c.measureDrain(p, slowdown)
		return
	}
	if c.phase == settling {
		if p.sentAt >= r.began {
			r.count++
		}
		if 3*r.count >= min(c.places(), c.used) && r.count > 0 {
			c.phase, r.began, r.count = measuring, now, 0
		}
		return
	}
	if s.slowdown.count == 0 {
		r.shapes = append(r.shapes, s)
	}
	s.slowdown.add(slowdown)
	r.count++
	r.sum += slowdown
	r.squares += slowdown * slowdown
	r.levels += float64(p.flight.level)
	n := float64(r.count)
	slowdown = r.sum / n
	// A round shorter than the latency would hear only from the quickest requests.
	if r.count < minSamples || now-r.began < max(durationOf(c.typical.log+max(slowdown, 0)), slack) {
		return
	}
	if r.beforeDip > 0 && now-r.began < 5*c.typical.usual { // slower nodes need the time
		return
	}
	doubt := math.Sqrt(max(r.squares/n-slowdown*slowdown, 0) / (n - 1))
	if doubt < precision || slowdown-3*doubt > longQueue || slowdown+3*doubt < someQueue || r.count >= maxSamples {
		r.number++
		slowdown += c.calibrate()
		r.slowdown = max(slowdown, 0)
		c.setLimit(c.nextLimit(slowdown, doubt, r.levels/n, now), now)
	}
}

// measureDrain takes in a request from before the limit. If those sent later took no
// longer, there may be no queue, and the first round can confirm it.
func (c *controller) measureDrain(p *Permit, slowdown float64) {
	r, e := &c.round, &c.episode
	if e.brought(p.shape) {
		return
	}
	if p.sentAt >= (e.since+e.began)/2 {
		r.late.add(slowdown)
	} else if p.sentAt >= e.since {
		r.early.add(slowdown)
	}
	r.descent = descent{}
	if r.early.count >= 3 && r.late.count >= 3 && r.late.value-r.early.value < noQueue {
		r.descent = descent{level: float64(e.level), slowdown: r.late.value}
	}
}

// calibrate corrects the usual times of shapes that came with the overload, which
// may have a queue in them, by the slowdown of the shapes that were known before.
// It returns what that adds to the round's slowdown.
func (c *controller) calibrate() (added float64) {
	var sum, count float64
	for _, s := range c.round.shapes {
		if !c.episode.brought(s) {
			sum += s.slowdown.value * float64(s.slowdown.count)
			count += float64(s.slowdown.count)
		}
	}
	for _, s := range c.round.shapes {
		if c.episode.brought(s) && count > 0 {
			n := min(count, float64(s.slowdown.count))
			by := min((s.slowdown.value-sum/count)*n/(n+3), max(s.first.value-s.log, 0))
			s.shift(by)
			s.slowdown.value -= by
			added -= by * float64(s.slowdown.count) / float64(c.round.count)
		}
	}
	return added
}

// nextLimit decides on a round in which about level requests were in flight.
func (c *controller) nextLimit(slowdown, doubt, level float64, now time.Duration) float64 {
	r := &c.round
	r.helped = r.helped || slowdown < longQueue
	if r.beforeDip > 0 {
		return c.afterDip(slowdown, doubt)
	}
	// Once a limit has lowered latency, the queue was real. If latency is high again,
	// other nodes may be the cause, and only a dip can tell.
	slower := !r.helped && r.descent.isFutile(slowdown, level, r.number == 1)
	switch {
	case slower:
		limit := min(r.descent.level, 2*level) * math.Exp(slowdown)
		c.relearn(slowdown)
		return limit
	case slowdown >= longQueue+smallShare/c.limit, r.lostThroughput(slowdown-doubt, level):
		r.climbs = 0
		return min(c.limit, level) * max(math.Exp(someQueue-slowdown), 0.5)
	case r.lastHeld < r.began:
		return c.limit
	case c.refusals.wall > 0:
		return c.refusals.raise(c.limit, now)
	}
	if r.climbs == 0 || math.Log(level)-slowdown > r.throughput {
		r.throughput = math.Log(level) - slowdown
	}
	r.climbs++
	if slowdown < noQueue && r.climbs > 1 {
		return 2 * c.limit
	}
	// The steps grow, since an origin with room to spare does not get slower with them.
	return c.limit*min(max(math.Exp(someQueue-slowdown), 1+0.05*float64(r.climbs)), 2) + 0.25
}

// lostThroughput reports whether raising the limit has made the origin do less, as
// one that thrashes does.
func (r *round) lostThroughput(slowdown, level float64) bool {
	return r.climbs > 0 && level >= minQueue && slowdown > someQueue && math.Log(level)-slowdown < r.throughput-0.03
}

// isFutile takes in a round with high latency, and reports whether fewer requests
// have not lowered it. Then the origin has no queue but has become slower.
func (d *descent) isFutile(slowdown, level float64, first bool) bool {
	// Behind a queue, latency would have fallen in proportion to the level.
	tolerance := min(max(math.Log(d.level/level)/2, noQueue), someQueue)
	if d.level == 0 || math.Abs(slowdown-d.slowdown) > tolerance {
		*d = descent{level: level, slowdown: slowdown}
		return false
	}
	d.rounds++
	if d.level < minQueue { // there is little left to cut
		return d.rounds >= 3 || d.rounds >= 2 && slowdown > farSlower
	}
	return level <= 0.3*d.level || level <= 0.6*d.level && (first || slowdown > farSlower)
}

// dipIfDue lowers the limit now and then to below what the origin can work on, to
// check the usual times. It goes by the clock, so that all nodes dip together.
func (c *controller) dipIfDue(previous, now time.Duration) {
	period, r := dipEvery, &c.round
	for period < 32*c.typical.usual {
		period *= 2
	}
	due := previous/period != now/period && now-r.lastHeld < pressureGap
	if due && r.number > 0 && r.beforeDip == 0 && r.slowdown >= noQueue {
		r.beforeDip = c.limit
		c.setLimit(c.limit*dipDepth*math.Exp(-min(r.slowdown, longQueue)), now)
	}
}

func (c *controller) afterDip(slowdown, doubt float64) float64 {
	r := &c.round
	limit := r.beforeDip
	r.beforeDip = 0
	r.highDips++
	if slowdown < longQueue {
		r.highDips = 0
	}
	switch {
	case slowdown+2*doubt < -noQueue: // the usual times had a queue in them, and may still
		c.relearn(slowdown)
		r.beforeDip = c.limit
		return c.limit * dipDepth
	case r.highDips >= 2 || slowdown-doubt > farSlower+someQueue:
		r.highDips = 0
		c.relearn(slowdown)
		return max(limit, c.limit*math.Exp(slowdown))
	}
	r.climbs = 0
	return min(limit, 2*c.limit)
}

// relearn takes the round's latencies as the usual ones.
func (c *controller) relearn(slowdown float64) {
	for _, s := range c.round.shapes {
		n := float64(s.slowdown.count)
		s.shift((n*s.slowdown.value + 2*slowdown) / (n + 2)) // few samples lean on those of all shapes
	}
	// A shape that the round did not hear from has changed too, if it is always late.
	for _, s := range c.episode.late {
		if slowdown > 0 && s.slowdown.count == 0 && s.streak.length > 0 {
			s.shift(slowdown)
			s.streak.length = 0
		}
	}
	c.typical.shift(slowdown)
	c.round.slowdown, c.round.descent = 0, descent{}
	c.round.helped = c.round.helped && slowdown < 0
	c.round.throughput += slowdown
}
