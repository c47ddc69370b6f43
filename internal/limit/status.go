package limit

import (
	"cmp"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// Status is the state of an origin.
type Status struct {
	Name     string `json:"name"`
	Adaptive bool   `json:"adaptive"`
	// Limit is how many requests may be in flight, or 0 while there is no limit.
	Limit      int  `json:"limit"`
	InFlight   int  `json:"in_flight"`
	Queued     int  `json:"queued"`
	Overloaded bool `json:"overloaded"`
	// Overloads and Shed count from when the origin was made.
	Overloads uint64 `json:"overloads"`
	Shed      uint64 `json:"shed"`
	// These were shed most in the latest overload. Visitors choose the names of
	// shapes and sites.
	Clients []Group `json:"shed_clients,omitempty"`
	Shapes  []Group `json:"shed_shapes,omitempty"`
	Sites   []Group `json:"shed_sites,omitempty"`
}

// Group is a client, shape or site, and at least how many of its requests were shed.
type Group struct {
	Name string `json:"name"`
	Shed uint64 `json:"shed"`
}

// Status returns the origin's state.
func (o *Origin) Status() Status {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.control != nil {
		o.control.review(o.clock.now(), o.overload.lastHeld)
	}
	return o.status()
}

// Name is the upstream's address or, for a fixed limit, the cache block's name.
func (o *Origin) Name() string { return o.name }

// Pressure is the part of Status that is cheap enough to ask of every origin each second.
func (o *Origin) Pressure() (overloaded bool, queued int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.overload.active, o.queue.length
}

func (o *Origin) status() Status {
	s := Status{
		Name: o.name, Adaptive: o.adaptive, Limit: o.fixed, InFlight: o.inFlight, Queued: o.queue.length,
		Overloaded: o.overload.active, Overloads: o.overload.count, Shed: o.shed.total,
		Clients: o.shed.clients.top(clientName),
		Shapes:  o.shed.shapes.top(func(s traffic.Shape) string { return string(s) }),
		Sites:   o.shed.sites.top(func(s string) string { return s }),
	}
	if c := o.control; c != nil && (c.phase != open || c.used >= c.ceiling) {
		s.Limit = c.places()
	}
	return s
}

func clientName(c traffic.Client) string {
	switch {
	case !c.IsValid():
		return "unknown"
	case c.IsSingleIP():
		return c.Addr().String()
	}
	return c.String()
}

const (
	// An overload begins when requests have been held back for overloadAfter, with no
	// pause as long as pressureGap. It ends when none has been for calmAfter.
	overloadAfter = time.Second
	pressureGap   = time.Second
	calmAfter     = 10 * time.Second
)

// overload tells a lasting shortage of places from a brief one.
type overload struct {
	active              bool
	count               uint64
	pressed             bool
	heldSince, lastHeld time.Duration
}

// hold notes that a request found no place at the origin.
func (v *overload) hold(now time.Duration) {
	if !v.pressed || now-v.lastHeld >= pressureGap {
		v.pressed, v.heldSince = true, now
	}
	v.lastHeld = now
}

// update reports whether an overload has just begun or ended.
func (v *overload) update(now time.Duration) bool {
	switch {
	case v.active && now-v.lastHeld >= calmAfter:
		v.active, v.heldSince = false, v.lastHeld
	case !v.active && v.lastHeld-v.heldSince >= overloadAfter:
		v.active = true
		v.count++
	default:
		return false
	}
	return true
}

// shedding counts the requests that were shed.
type shedding struct {
	total   uint64
	past    bool // the groups are those of an overload that has ended
	clients heaviest[traffic.Client]
	shapes  heaviest[traffic.Shape]
	sites   heaviest[string]
}

func (s *shedding) add(r *Request) {
	if s.past {
		*s = shedding{total: s.total}
	}
	s.total++
	s.clients.add(r.From.Client())
	s.shapes.add(r.Shape)
	s.sites.add(r.Site)
}

const trackedGroups, shownGroups = 32, 5

// heaviest finds the commonest keys in fixed memory, by the Space-Saving algorithm.
type heaviest[K comparable] []contender[K]

type contender[K comparable] struct {
	key              K
	count, inherited uint64
}

func (h *heaviest[K]) add(key K) {
	least := 0
	for i := range *h {
		c := &(*h)[i]
		if c.key == key {
			c.count++
			return
		}
		if c.count < (*h)[least].count {
			least = i
		}
	}
	if len(*h) < trackedGroups {
		*h = append(*h, contender[K]{key: key, count: 1})
		return
	}
	count := (*h)[least].count
	(*h)[least] = contender[K]{key: key, count: count + 1, inherited: count}
}

// top leaves out keys that were only the latest of very many.
func (h *heaviest[K]) top(name func(K) string) (groups []Group) {
	for _, c := range *h {
		if own := c.count - c.inherited; own > c.inherited/4 {
			groups = append(groups, Group{name(c.key), own})
		}
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Shed, a.Shed) })
	return groups[:min(len(groups), shownGroups)]
}
