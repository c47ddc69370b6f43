package stats

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
)

// Adder is a counter that many cores can add to without sharing a cache line. It is
// a single word until two of them collide, so quiet sites pay no memory for that.
type Adder struct {
	base    atomic.Uint64
	stripes atomic.Pointer[[stripeCount]stripe]
}

const stripeCount = 32

type stripe struct {
	n atomic.Uint64
	_ [56]byte
}

// lanes gives each core its own number, since a pool keeps an item where it was put.
var lanes = sync.Pool{New: func() any { return new(rand.Uint32()) }}

// Add adds n.
func (a *Adder) Add(n uint64) {
	stripes := a.stripes.Load()
	if stripes == nil {
		if old := a.base.Load(); !a.base.CompareAndSwap(old, old+n) {
			a.stripes.CompareAndSwap(nil, new([stripeCount]stripe))
			a.base.Add(n)
		}
		return
	}
	lane := lanes.Get().(*uint32)
	counter := &stripes[*lane%stripeCount].n
	if old := counter.Load(); !counter.CompareAndSwap(old, old+n) {
		counter.Add(n)
		*lane = rand.Uint32() // another core has this one
	}
	lanes.Put(lane)
}

// Load returns the sum.
func (a *Adder) Load() uint64 {
	sum := a.base.Load()
	if stripes := a.stripes.Load(); stripes != nil {
		for i := range stripes {
			sum += stripes[i].n.Load()
		}
	}
	return sum
}
