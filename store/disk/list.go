package disk

import (
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// Walk reads the header of one response after another, slices apart, until visit
// returns false. It begins at a place that an earlier walk returned, or at 0. The
// entry is nil if its file has been purged or lost.
func (s *Store) Walk(from uint64, visit func(*store.Entry) bool) (next uint64, more bool, err error) {
	for now := seconds(time.Now()); ; from++ {
		var r row
		from, r = s.nextResponse(from, now)
		if r.file == 0 {
			return 0, false, nil
		} else if more {
			return from, true, nil
		}
		e, err := s.peek(r)
		if err != nil {
			return 0, false, err
		}
		more = !visit(e)
	}
}

// nextResponse returns the first row from a place on that is a response, or a free row.
func (s *Store) nextResponse(place uint64, now uint32) (uint64, row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for place = max(place, 1); place <= uint64(s.table.last); place++ {
		if r := s.table.at(slot(place)); r.file != 0 && r.drops >= now && !r.is(hitForMiss|slice) {
			return place, *r
		}
	}
	return 0, row{}
}

// Has reports, with no I/O, whether the tier has a copy of an entry.
func (s *Store) Has(e *store.Entry) bool {
	for _, r := range s.rowsOf(hashKey(&e.Key)) {
		if r.id == uint16(e.ID) && r.variant == hashVariant(e.Variant) {
			return true
		}
	}
	return false
}
