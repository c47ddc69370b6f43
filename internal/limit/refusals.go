package limit

import (
	"net/http"
	"time"
)

const (
	// A limit begins when a quarter of at least minAnswers in a window are refusals.
	minAnswers, refusalWindow = 20, time.Second
	// wallRest is how long the limit stays below a level that was refused.
	wallRest = 2 * time.Second
	// distrustFor is how long refusals are ignored after a lower limit did not end them.
	distrustFor = 5 * time.Minute
)

// isRefusal reports whether a status may come from an origin that is full. Such a
// response says nothing about how long the work takes.
func isRefusal(status int) bool {
	return status == 0 || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

// refusals watches for an origin that turns requests away instead of queueing them.
type refusals struct {
	windowAt          time.Duration
	accepted, refused int
	peak, earlierPeak int // the highest levels that were accepted, in this window and the last

	wall         int // the level of the episode's first refusal, or 0
	wallPeak     int // the highest level that had been accepted by then
	refusedAt    time.Duration
	ignoredUntil time.Duration
}

func (r *refusals) roll(now time.Duration) {
	if now-r.windowAt >= refusalWindow && r.accepted > 0 && r.accepted+r.refused >= minAnswers {
		r.windowAt, r.accepted, r.refused, r.peak, r.earlierPeak = now, 0, 0, 0, r.peak
	}
}

func (r *refusals) accept(level int, now time.Duration) {
	r.roll(now)
	r.accepted++
	r.peak = max(r.peak, level)
}

// raise returns the next limit for an origin that has refused requests: higher, the
// longer it has not.
func (r *refusals) raise(limit float64, now time.Duration) float64 {
	switch rest := now - r.refusedAt; {
	case rest < wallRest:
		return limit
	case rest < 2*wallRest:
		return 1.05*limit + 1
	}
	return 1.5 * limit
}

// refused notes a refusal. Only a quick one at about the highest level that the origin has
// accepted shows that it is full; others are plain errors.
func (c *controller) refused(p *Permit, now time.Duration) {
	r, level := &c.refusals, p.flight.level
	r.roll(now)
	worked := now-p.sentAt > p.shape.usual/2+jitter
	if worked || p.flight.unwatched || !p.shape.known() || now < r.ignoredUntil || level <= minLimit {
		return
	}
	if r.wall == 0 {
		if float64(level) < 0.95*float64(max(r.peak, r.earlierPeak)) {
			return
		}
		r.refused++
		if r.accepted == 0 || r.accepted+r.refused < minAnswers || 3*r.refused < r.accepted {
			return
		}
		if c.phase == open {
			c.begin(nil, now, now)
			c.limit = float64(level)
		}
		r.wall, r.wallPeak = level, max(r.peak, r.earlierPeak)
	}
	limit := min(c.limit, float64(level-1))
	if p.sentAt >= r.refusedAt {
		limit = min(limit, 0.98*c.limit)
	}
	r.refusedAt = now
	c.setLimit(limit, now)
	if 2*c.places() < min(r.wall, r.wallPeak) {
		r.ignoredUntil = now + distrustFor
		c.reopen(now)
	}
}
