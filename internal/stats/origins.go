package stats

import (
	"cmp"
	"iter"
	"maps"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/internal/limit"
)

// Origins has a tally for each origin of the running config.
type Origins struct {
	tallies atomic.Pointer[map[*limit.Origin]*Tally] // the map never changes
	unknown Tally
}

func (o *Origins) current() map[*limit.Origin]*Tally {
	if tallies := o.tallies.Load(); tallies != nil {
		return *tallies
	}
	return nil
}

// Keep makes these the origins. Those that were known keep their counts.
func (o *Origins) Keep(origins []*limit.Origin) {
	old, tallies := o.current(), map[*limit.Origin]*Tally{}
	for _, origin := range origins {
		tallies[origin] = cmp.Or(tallies[origin], old[origin])
		if tallies[origin] == nil {
			tallies[origin] = new(Tally)
		}
	}
	o.tallies.Store(&tallies)
}

// Of returns an origin's tally. For an unknown origin, it is one that nobody reads.
func (o *Origins) Of(origin *limit.Origin) *Tally { return cmp.Or(o.current()[origin], &o.unknown) }

// All visits every origin.
func (o *Origins) All() iter.Seq2[*limit.Origin, *Tally] { return maps.All(o.current()) }
