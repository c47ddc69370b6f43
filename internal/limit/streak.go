package limit

import (
	"math"
	"time"
)

const (
	// A streak shows a queue once its chance by luck is below e to this power.
	convincing, suggestive = -14.0, -5.0
	// leastLateShare is the share of late responses that any shape is allowed.
	leastLateShare = 0.17
	// Its requests must also have been sent over minSpan, and the first minAge ago.
	minSpan, minAge = 100 * time.Millisecond, 350 * time.Millisecond
)

// streak is a run of requests, in the order of sending, that are all late. Slow
// requests among quick ones make no streak, whereas a queue delays every one.
type streak struct {
	length      int
	first, last time.Duration // when they were sent
	promptAt    time.Duration // when the latest request to be on time was sent
	lateShare   float64       // in streaks that ended by themselves
}

func (s *streak) late(sentAt time.Duration) {
	if sentAt < s.promptAt {
		s.lateShare += (1 - s.lateShare) / 64
		return
	}
	if s.length == 0 {
		s.first, s.last = sentAt, sentAt
	}
	s.length++
	s.first, s.last = min(s.first, sentAt), max(s.last, sentAt)
}

func (s *streak) prompt(sentAt time.Duration) {
	s.promptAt = max(s.promptAt, sentAt)
	for range min(s.length, 8) {
		s.lateShare += (1 - s.lateShare) / 64
	}
	s.lateShare -= s.lateShare / 64
	s.length = 0
}

// chance is the logarithm of the chance of so long a streak with no queue.
func (s *streak) chance() float64 {
	return float64(s.length) * math.Log(min(max(s.lateShare, leastLateShare), 0.8))
}
