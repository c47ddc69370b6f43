package limit

import (
	"math"
	"time"
)

const (
	minLimit = 2
	// minCeiling is how many unanswered requests an origin that has shown no queue
	// may have. It bounds one that hangs before its usual times are known.
	minCeiling = 2048
	// headroom is the limit as a multiple of what the origin can work on at once.
	// The excess keeps it busy.
	headroom = 1.4
	// maxTrials is how many of a shape's requests may show that it does not queue.
	maxTrials = 3
	// A limit that nobody waits for is kept for as long as it was needed, within these.
	minMemory, maxMemory = 2 * time.Second, 5 * time.Minute
	// A calm origin that answers more often than learnEvery is learned from only that often.
	learnEvery = time.Millisecond
	// While nothing is answered, a request goes past the limit at doubling intervals.
	minProbeGap, maxProbeGap = 250 * time.Millisecond, 10 * time.Second
)

// phase is what the controller is doing.
type phase uint8

const (
	open      phase = iota // the origin has shown no queue, and only the ceiling applies
	draining               // it has, and is working that off
	settling               // the limit has changed, and latency has yet to follow
	measuring              // latency is being measured, for the next change
)

// controller finds an origin's limit. It holds nothing back until the origin shows
// a queue, and then keeps latency a little above what is usual.
type controller struct {
	phase   phase
	limit   float64
	ceiling int
	flights

	typical    timing // of all shapes together
	streak     streak // likewise
	oldStreak  streak // of the shapes that are not new
	newShapeAt time.Duration
	reviewedAt time.Duration
	openedAt   time.Duration
	unanswered int // requests given up since the last answer

	newlyExempt bool // the queue may hold requests that need not wait
	episode     episode
	survey      survey // while it is active, the phase is draining
	round       round
	refusals    refusals

	probeAt, probeGap time.Duration
}

// episode is a time during which there is a limit.
type episode struct {
	number  int
	began   time.Duration
	level   int           // requests in flight then
	culprit *shape        // whose lateness began it; nil if refusals did
	late    []*shape      // those that have been late since
	since   time.Duration // when the queue formed
	typical time.Duration // the usual time of all shapes when it began
	work    time.Duration // the usual times of the requests finished since then

	surveyedAt time.Duration // when its survey ended; 0 if it has had none

	unqueued mean // of the logarithms of the culprit's slow responses that met no crowd
}

// brought reports whether a shape came with the overload, so that its usual time
// may have a queue in it.
func (e *episode) brought(s *shape) bool {
	if e.surveyedAt > 0 {
		return s.firstAt > e.surveyedAt
	}
	return s.firstAt > e.since-2*s.usual-minAge
}

func newController() *controller {
	c := &controller{ceiling: minCeiling}
	c.typical.shift(logOf(time.Second))
	return c
}

func (c *controller) places() int {
	if c.phase == open {
		return c.ceiling
	} else if c.survey.active {
		return scouts
	}
	return int(c.limit)
}

func (c *controller) hasRoom(now time.Duration) bool {
	used := c.used
	if c.survey.active {
		used = c.scouting
	}
	return used < c.places() || c.phase != open && now >= c.probeAt && c.used < c.ceiling
}

func (c *controller) exempt(s *shape) bool {
	return c.phase != open && s.exemptIn == c.episode.number
}

// letsPast reports whether a request may go although the limit is reached: its
// shape does not share the origin's queue, or has a chance to show that.
func (c *controller) letsPast(p *Permit) bool {
	s := p.shape
	if c.exempt(s) {
		return len(c.flying) < 2*c.ceiling
	}
	if s.trialsIn != c.episode.number {
		s.trialsIn, s.trials = c.episode.number, 0
	}
	if c.phase != draining || s.streak.length > 1 || s.trials >= maxTrials || c.used >= c.episode.level+minQueue {
		return false
	}
	s.trials++
	return true
}

func (c *controller) sent(p *Permit, now time.Duration) {
	if c.used >= c.places() && now >= c.probeAt {
		c.probeGap = min(2*c.probeGap, maxProbeGap)
	}
	c.forgetIfDoubted(p.shape)
	c.add(p, !c.exempt(p.shape), c.survey.active)
	if p.flight.counted {
		c.probeAt = now + max(c.probeGap, lateAfter(c.typical.usual))
	}
	s := p.shape
	if s.samples+s.pioneers < firstSamples && (c.phase != draining || c.exempt(s) || p.flight.scout) && !p.Upload {
		s.pioneers++
		c.newShapeAt = now
		p.flight.pioneer = s.samples + s.pioneers
	}
}

func (c *controller) answered(p *Permit, status int, now time.Duration) {
	f, s, latency := p.flight, p.shape, now-p.sentAt
	c.remove(p)
	if isRefusal(status) {
		c.refused(p, now)
		return
	}
	if f.unwatched {
		return
	}
	c.probeGap, c.unanswered = minProbeGap, 0
	c.refusals.accept(f.level, now)
	if !c.exempt(s) {
		c.overtakenAt = max(c.overtakenAt, p.sentAt)
	}
	known := s.known()
	if known && latency <= s.deadline(now) {
		c.prompt(p, latency, now)
		if c.phase == open && f.pioneer == 0 && now-s.learnedAt < learnEvery {
			return
		}
	} else if known && !f.late {
		c.late(p, now)
	} else if !known && c.phase == draining {
		c.passedQueue(p, latency, now)
	}
	if known && c.phase != open && c.becameSlower(p, latency, now) {
		c.reopen(now)
		return
	}
	log := logOf(latency)
	if f.counted && c.survey.active {
		c.surveyed(p, f, log, now)
		return
	}
	if f.counted && c.phase != open {
		c.finished(p, now)
		if known {
			c.measure(p, log-s.log, now)
		}
	}
	if latency < c.parkAge() {
		s.overtaken = 0
	}
	c.learn(p, f, log, now)
}

// learn brings the usual times up to date with a response.
func (c *controller) learn(p *Permit, f flight, log float64, now time.Duration) {
	s := p.shape
	switch {
	case f.pioneer > 0 && c.phase == open:
		s.learnFirst(log, f, now)
	case f.pioneer > 0 && p.sentAt < c.episode.began && (p.sentAt > c.episode.since+minSpan || c.oldStreak.length > 0):
		// It was in the queue that began the episode.
	case f.pioneer > 0:
		s.learnFirst(log-c.round.slowdown, f, now)
	case c.phase == open && s.known() && p.sentAt >= c.openedAt:
		s.learn(log, f.level, now)
	}
	if s.samples > 0 && f.counted {
		c.typical.samples = min(c.typical.samples+1, 32)
		c.typical.shift((s.log - c.typical.log) / float64(c.typical.samples))
	}
}

// begin puts a limit in force.
func (c *controller) begin(culprit *shape, since, now time.Duration) {
	c.episode = episode{number: c.episode.number + 1, began: now, level: c.used, culprit: culprit, since: since, typical: c.typical.usual}
	c.passedAt = min(c.passedAt, since) // whatever has passed the queue does not share it
	c.round.clear()
	c.round = round{}
	c.survey = survey{active: culprit != nil && !culprit.confirmed && culprit.usual >= minDoubted, waveAt: c.survey.waveAt}
	c.phase, c.limit = draining, minLimit
	c.probeGap, c.probeAt = minProbeGap, now+minProbeGap
}

func (c *controller) reopen(now time.Duration) {
	c.phase, c.openedAt, c.survey.active = open, now, false
	c.refusals.wall = 0
}

// finished notes that the origin is done with a request. While it drains its queue
// it works flat out, so by Little's law its throughput gives the first limit.
func (c *controller) finished(p *Permit, now time.Duration) {
	if c.phase != draining || c.survey.active {
		return
	}
	e := &c.episode
	usual := c.usualOf(p.shape)
	if e.brought(p.shape) {
		usual = min(usual, e.typical)
	}
	e.work += usual + jitter/2
	// A request that is answered now was begun its usual time ago.
	c.limit = max(minLimit, math.Ceil(headroom*float64(e.work)/float64(max(now-e.began, usual, minSpan))))
	c.limit = min(c.limit, float64(e.level))
	if c.used < c.places() {
		c.setLimit(c.limit, now)
	}
}

func (c *controller) usualOf(s *shape) time.Duration {
	if s.samples == 0 {
		return c.typical.usual
	}
	return s.usual
}

// review looks over the requests in flight, and lifts a limit that is no longer
// needed. lastHeld is when a request last had to wait for it.
func (c *controller) review(now, lastHeld time.Duration) {
	c.round.lastHeld = lastHeld
	if now-c.reviewedAt < tickEvery {
		return
	}
	if c.phase != open {
		c.dipIfDue(c.reviewedAt, now)
	}
	c.reviewedAt = now
	c.scan(now)
	if c.phase == open || c.used >= c.places() {
		return
	}
	if c.phase == draining && !c.survey.active {
		c.setLimit(c.limit, now)
	}
	needed := max(lastHeld-c.episode.began, 0)
	if now-c.episode.began-needed > min(max(needed, minMemory), maxMemory) {
		c.reopen(now)
	}
}
