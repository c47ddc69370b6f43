package fetch

import "time"

// Seat is one client's place in a flight. The zero Seat is in none, and is
// never answered.
type Seat struct {
	// Own is the fetch that sends this client's request, if there is one.
	Own *Fetch

	flight       *Flight
	opened, left bool
}

func (fl *Flight) seat() Seat {
	fl.present.Add(1)
	fl.pending.Add(1)
	return Seat{flight: fl}
}

// Answered is closed once the flight has a winner.
func (s *Seat) Answered() <-chan struct{} {
	if s.flight == nil {
		return nil
	}
	return s.flight.answered
}

// Winner is the first of the flight's fetches to answer, or nil.
func (s *Seat) Winner() *Fetch { return s.flight.winner.Load() }

// TakeOver reserves a fetch in Own if the flight has stalled. If not, it says
// when to try again.
func (s *Seat) TakeOver(intent Intent) (wait time.Duration) {
	s.Own, wait = s.flight.reserve(intent, false)
	return wait
}

// Opened says that the client has opened the body or does not want it, so that
// its first bytes need not be kept.
func (s *Seat) Opened() {
	if s.flight == nil || s.opened {
		return
	}
	s.opened = true
	if s.Own != nil {
		s.Own.setOwner(ownerReading)
	}
	if s.flight.pending.Add(-1) == 0 {
		s.flight.reviewAll()
	}
}

// Leave says that the client has finished or gone. It may be called more than once.
func (s *Seat) Leave() {
	if s.flight == nil || s.left {
		return
	}
	s.Opened()
	s.left = true
	last := s.flight.present.Add(-1) == 0
	if s.Own != nil {
		s.Own.setOwner(noOwner)
	}
	if last {
		s.flight.reviewAll()
	}
}

// owner is the state of the client whose request a fetch sends.
type owner uint8

const (
	noOwner owner = iota
	ownerWaiting
	ownerReading
)

func (f *Fetch) setOwner(state owner) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.owner != noOwner {
		f.owner = state
		f.review()
	}
}
