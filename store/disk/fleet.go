package disk

import (
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// Fleet is the log of purges that a node shares with others. With one, the tier
// keeps no journal of its own, and asks the fleet about each entry that an earlier
// process stored.
type Fleet interface {
	// CheckPurges reports whether a purge since an entry's fetch began may have
	// removed it. It fails with store.ErrUnavailable if it cannot tell for now.
	CheckPurges(e *store.Entry) (purged bool, err error)
	// HasBacklog reports whether this node has purges that the fleet has not heard.
	HasBacklog() bool
}

// Follow changes the fleet, which may be nil. Joining or leaving one empties the tier.
func (s *Store) Follow(fleet Fleet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := *s.fleet.Swap(&fleet); (old == nil) != (fleet == nil) {
		s.table.clear(s.log.Head())
		s.table.fleetChanged = true
		signal(s.commitSoon)
	}
}

func (s *Store) currentFleet() Fleet { return *s.fleet.Load() }

// askFleet reports whether an entry from an earlier process has been purged.
//
// If it has not, a write through another node may still have outdated it: that leaves
// no record unless Redis or a running node has the URL. So the entry is made stale,
// and is of use only if Redis has no fresh one and the origin confirms it. A slice
// needs no such care, since it is reached only through its head.
func (s *Store) askFleet(e *store.Entry) (purged bool, err error) {
	fleet := s.currentFleet()
	if fleet == nil {
		return true, nil
	}
	if !e.Slice {
		e.Expire(time.Now())
	}
	return fleet.CheckPurges(e)
}
