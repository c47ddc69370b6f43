package limit

import (
	"slices"
	"time"
)

const (
	// minQueue is the fewest requests in flight that are worth a limit.
	minQueue = 8
	// With manyAbandoned requests in flight, there are few others to judge by.
	manyAbandoned = 32
	// A shape's usual time may have a queue in it until it has been known for newFor.
	newFor = 2 * time.Second
	// slowerSamples is how many responses show that a shape has become slow.
	slowerSamples = 3
	// With smallCrowd more in flight than usual, a request has hardly had to queue.
	smallCrowd = 4
	// maxLateShapes bounds the shapes that an episode remembers.
	maxLateShapes = 64
)

// prompt notes a response that was on time.
func (c *controller) prompt(p *Permit, latency, now time.Duration) {
	s, level := p.shape, p.flight.level
	asUsual := latency <= s.usual+s.usual/10+slack
	// Behind a growing queue, a request sent after the shape's first answer would be slower,
	// unless the ceiling had stopped the growth.
	s.confirmed = s.confirmed || asUsual && c.phase == open && p.sentAt > s.firstAt && level < minCeiling/2
	s.streak.prompt(p.sentAt)
	c.streak.prompt(p.sentAt)
	if now-s.firstAt > newFor {
		c.oldStreak.prompt(p.sentAt)
	}
	if s.confirmed || asUsual {
		c.ceiling = max(c.ceiling, 2*level)
	}
	c.passedQueue(p, latency, now)
	if !c.exempt(s) {
		c.passedAt = max(c.passedAt, p.sentAt)
	}
}

// passedQueue notes a response that may have passed what was taken for a queue. That
// shows that there is none, or at least none for its shape.
func (c *controller) passedQueue(p *Permit, latency, now time.Duration) {
	s, level, e := p.shape, p.flight.level, &c.episode
	if c.phase == open || e.culprit == nil || c.round.number > 0 || 2*level < e.level || float64(level) <= 2*c.limit {
		return
	}
	if c.survey.lastWave != 0 { // the usual times have been forgotten, so nothing is on time
		return
	}
	if s == e.culprit {
		c.reopen(now)
	} else if latency <= lateAfter(max(e.culprit.usual, min(s.usual, minSpan))) && !c.exempt(s) {
		s.exemptIn, c.newlyExempt = e.number, true
	}
}

// becameSlower takes in a response, and reports whether its shape has simply become
// slow. It has if several requests that met little more than the usual crowd took
// longer than all those in flight should have, one after another.
func (c *controller) becameSlower(p *Permit, latency, now time.Duration) bool {
	s, e := p.shape, &c.episode
	if s != e.culprit || float64(p.flight.level) > s.level+smallCrowd {
		return false
	}
	// One that was sent under the limit may have queued behind other nodes' requests.
	needed := slowerSamples
	if p.sentAt >= e.began {
		needed *= 4
	}
	if latency < time.Duration(max(e.level, minQueue))*(s.usual+jitter/3) || !c.mostlyOf(s) {
		e.unqueued = mean{}
		return false
	}
	e.unqueued.add(logOf(latency))
	if e.unqueued.count < needed {
		return false
	}
	s.shift(e.unqueued.value - s.log)
	s.samples, s.quickest, s.learnedAt = firstSamples, s.usual, now // few, so that it soon recovers from a mere pause
	s.confirmed = true
	return true
}

// late notes a request that has had longer than it should need, and begins a limit
// if that shows a queue.
func (c *controller) late(p *Permit, now time.Duration) {
	p.flight.late = true
	if p.sentAt < c.openedAt {
		return
	}
	s, e := p.shape, &c.episode
	runs := []*streak{&s.streak, &c.streak, &c.oldStreak}
	if now-s.firstAt <= newFor {
		runs = runs[:2]
	}
	for _, run := range runs {
		if run.first < c.openedAt {
			run.length = 0
		}
		run.late(p.sentAt)
		if c.phase == open && c.showsQueue(run, p, now) {
			c.begin(s, run.first, now)
		}
	}
	c.survey.active = c.survey.active && !s.confirmed // its usual time will do
	if c.phase != open && len(e.late) < maxLateShapes && !slices.Contains(e.late, s) {
		e.late = append(e.late, s)
	}
	if c.exempt(s) && s.streak.length >= 4 {
		s.exemptIn = 0
	}
}

// showsQueue judges a streak that a request has just made longer.
func (c *controller) showsQueue(run *streak, p *Permit, now time.Duration) bool {
	if c.used < minQueue {
		return false
	}
	if c.unwatched >= manyAbandoned && 2*c.unwatched > c.used && run.length >= 2 {
		return true
	}
	// A crowd of a new shape cannot be judged by its own times, so less is asked of the rest.
	chance := convincing
	if run == &c.oldStreak && now-c.newShapeAt < newFor && float64(p.flight.level) > 4*p.shape.level+minQueue {
		chance = suggestive
	}
	return run.last-run.first >= max(minSpan, p.shape.deadline(now)/4) && now-run.first >= minAge && run.chance() <= chance
}
