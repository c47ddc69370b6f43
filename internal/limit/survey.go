package limit

import (
	"math"
	"time"
)

const (
	// A usual time under minDoubted cannot hide a queue that visitors would notice.
	minDoubted = 250 * time.Millisecond
	// scouts is how many requests a survey has at the origin at once.
	scouts = 3
	// scoutPatience is how long a scout whose client has left keeps its place.
	scoutPatience = 2 * time.Second
	// manyUnanswered is how many requests in a row must be given up, with the ceiling
	// reached, before an origin that is not known yet counts as overloaded.
	manyUnanswered = minCeiling / 4
)

// survey finds the usual time of an origin that has never been seen calm, as when the
// cache starts during a flood. What was learned so far may be mostly queue. So only a few
// scouts are sent, wave after wave, until their latency has stopped falling.
type survey struct {
	active bool
	// waveAt is when the latest wave began. What was learned before it is in doubt.
	waveAt time.Duration

	wave     mean    // of the logarithms of the scouts' latencies
	lastWave float64 // 0 before the first

	latestAt, latest time.Duration // when the last scout to be answered was sent, and its latency

	// The requests from before the survey keep the origin busy, and show its throughput.
	drained   int
	drainedAt time.Duration
}

// abandoned notes a request that was given up. If all are, no shape can be seen to be late.
func (c *controller) abandoned(p *Permit, now time.Duration) {
	p.flight.unwatched = true
	p.dropSample()
	if f := &p.flight; f.position > 0 { // a copy keeps the place, so that the permit's owner can be collected
		c.flying[f.position-1] = new(*p)
		*f = flight{}
	}
	c.unanswered++
	if c.phase == open && c.unanswered >= manyUnanswered && c.used >= c.ceiling && !p.shape.confirmed {
		c.begin(nil, now, now)
		c.survey.active = true
	}
}

// surveyed takes in a response, and sets the first limit once there are enough.
func (c *controller) surveyed(p *Permit, f flight, log float64, now time.Duration) {
	v := &c.survey
	if !f.scout {
		v.drained, v.drainedAt = v.drained+1, now
		return
	}
	v.latestAt, v.latest = p.sentAt, now-p.sentAt
	if p.sentAt < v.waveAt {
		return
	}
	if f.pioneer > 0 {
		p.shape.learnFirst(log, f, now)
	}
	v.wave.add(log)
	size := firstSamples
	if v.lastWave == 0 { // the first wave only waits out the origin's queue
		size = scouts
	}
	if v.wave.count < size {
		return
	}
	log, last := v.wave.value, v.lastWave
	v.wave, v.lastWave = mean{}, log
	if last == 0 || log < last-longQueue {
		v.waveAt = now
		return
	}
	v.active, c.episode.surveyedAt = false, now
	c.typical.shift(log - c.typical.log)
	for len(c.flying) > 0 { // what is left would be taken for a queue under the new limit
		c.remove(c.flying[0])
	}
	workers := float64(v.drained) * float64(c.typical.usual) / float64(max(v.drainedAt-c.episode.began, minSpan))
	c.setLimit(max(math.Ceil(headroom*workers), scouts), now)
}

// forgetIfDoubted has a shape learned afresh if a survey has put its usual time in doubt.
func (c *controller) forgetIfDoubted(s *shape) {
	if s.samples > 0 && !s.confirmed && s.firstAt <= c.survey.waveAt {
		s.timing = timing{pioneers: s.pioneers, exemptIn: s.exemptIn}
	}
}
