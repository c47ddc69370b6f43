package limit

import "time"

const (
	// minParkAge is the least time before a request is taken for a long poll.
	minParkAge = 500 * time.Millisecond
	// A shape that usually takes over slowestPage is more likely a long poll than a page.
	slowestPage = 5 * time.Second
	// After pollsSeen of a shape's requests in a row, the rest are not waited for.
	pollsSeen = 4
	// maxUnwatched is the longest that a request whose end cannot be seen has a place.
	maxUnwatched = 30 * time.Second
)

// flight is what the controller knows of a request at the origin.
type flight struct {
	position  int  // in flights.flying, from 1; 0 if it is not there
	level     int  // places in use when it was sent, with its own
	counted   bool // it uses a place
	late      bool
	scout     bool // it uses a place, and was sent during a survey
	pioneer   int  // which of its shape's first samples it is, from 1; 0 if none
	unwatched bool // it was abandoned or is an upload, so its time will not be known
}

// flights is the requests that the origin may be working on.
type flights struct {
	flying []*Permit
	used   int
	// scouting is how many of those places scouts have.
	scouting int
	// overtakenAt is when the latest request to be answered was sent. Those sent
	// before it have left any queue at the origin.
	overtakenAt time.Duration
	// passedAt is the same for requests that were on time.
	passedAt  time.Duration
	unwatched int
	stalled   bool // a request is late, and none has overtaken it
}

func (fs *flights) add(p *Permit, counted, inSurvey bool) {
	fs.flying = append(fs.flying, p)
	p.flight = flight{position: len(fs.flying), level: fs.used + 1, counted: counted, scout: counted && inSurvey, unwatched: p.Upload}
	if counted {
		fs.used++
	}
	if p.flight.scout {
		fs.scouting++
	}
}

// park frees a request's place, although it may go on.
func (fs *flights) park(p *Permit) {
	f := &p.flight
	if f.position == 0 {
		return
	}
	if f.counted {
		fs.used--
	}
	if f.scout {
		fs.scouting--
	}
	last := len(fs.flying) - 1
	moved := fs.flying[last]
	fs.flying[f.position-1], moved.flight.position = moved, f.position
	fs.flying[last], fs.flying = nil, fs.flying[:last]
	f.position, f.counted, f.scout = 0, false, false
}

// mostlyOf reports whether a shape has all but a quarter of the places in use.
func (fs *flights) mostlyOf(s *shape) bool {
	others := 0
	for _, p := range fs.flying {
		if p.flight.counted && p.shape != s {
			others++
		}
	}
	return others <= max(fs.used/4, 1)
}

// remove forgets a request whose time will not be learned from, or just has been.
func (fs *flights) remove(p *Permit) {
	fs.park(p)
	p.dropSample()
}

// dropSample lets another request be one of the shape's first samples.
func (p *Permit) dropSample() {
	if p.flight.pioneer > 0 {
		p.flight.pioneer = 0
		p.shape.pioneers--
	}
}

// scan finds the requests that have become late, and frees the places of those
// that cannot be in the origin's queue.
func (c *controller) scan(now time.Duration) {
	stalled, unwatched := false, 0
	for i := len(c.flying) - 1; i >= 0; i-- {
		p := c.flying[i]
		age := now - p.sentAt
		if p.flight.unwatched {
			unwatched++
			if c.presumedDone(p, age) {
				counted := p.flight.counted
				c.remove(p)
				if counted {
					c.finished(p, now)
				}
			}
			continue
		}
		if !p.flight.late && p.shape.known() && age > p.shape.deadline(now) {
			c.late(p, now)
		}
		switch {
		case c.isPoll(p, now):
			p.shape.overtaken++
			c.park(p)
		case c.phase != open && p.shape.overtaken >= pollsSeen && !c.stalled && age > c.typical.usual:
			c.park(p)
		case p.flight.late && p.sentAt > c.overtakenAt:
			stalled = true
		}
	}
	c.stalled, c.unwatched = stalled, unwatched
}

// isPoll reports whether later requests show that this one is in no queue. It is a long
// poll, or has hung by itself.
func (c *controller) isPoll(p *Permit, now time.Duration) bool {
	age := now - p.sentAt
	if p.flight.scout && c.survey.latestAt > p.sentAt && age > max(minParkAge, 8*c.survey.latest) {
		return true
	}
	return c.passedAt-p.sentAt > c.parkAge() && (c.phase != open || !p.shape.mayBePage(age, now))
}

// mayBePage reports whether a request of this age could still be a page that queues, even
// if quicker requests have passed it. Those may be files, which need no worker.
func (t *timing) mayBePage(age, now time.Duration) bool {
	if !t.known() {
		return age < slowestPage
	}
	return t.usual < slowestPage && age < 2*t.deadline(now)
}

func (c *controller) parkAge() time.Duration { return max(minParkAge, 8*c.typical.usual) }

// presumedDone reports whether the origin should have finished a request whose end
// cannot be seen.
func (c *controller) presumedDone(p *Permit, age time.Duration) bool {
	if p.flight.scout {
		return age > scoutPatience
	}
	usual := c.usualOf(p.shape)
	if p.sentAt < c.overtakenAt {
		return age >= min(usual, c.parkAge())
	}
	return age > maxUnwatched || !c.stalled && age > 2*lateAfter(usual)
}
