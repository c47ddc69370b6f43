package coding

import (
	"runtime"
	"sync/atomic"
)

// LargeBody is the decoded size above which no client should wait for a whole
// body to be compressed.
const LargeBody = 1 << 20

// smallBody is the decoded size up to which a conversion takes a few milliseconds.
const smallBody = 128 << 10

// Backlog counts the conversions that have the processor or wait for it.
var Backlog atomic.Int64

// busyBacklog is the backlog for each core that a few requests at once do not reach.
const busyBacklog = 8

var cores = runtime.GOMAXPROCS(0)

// Busy reports whether conversions are queueing for the processor.
func Busy() bool { return Backlog.Load() >= busyBacklog*int64(cores) }

// WaitTurn lets other requests run before a stream is compressed. A stream counts in
// the backlog only meanwhile, since it may later wait long for its origin or its readers.
func WaitTurn() {
	Backlog.Add(1)
	runtime.Gosched()
	Backlog.Add(-1)
}

// lanes bound the work on whole bodies that runs at once, since more would add
// memory but no speed. Small, medium and large bodies each have their own lane,
// so that small work never queues behind large.
type lanes [3]chan struct{}

var converting, measuring = newLanes(), newLanes()

func newLanes() lanes {
	return lanes{make(chan struct{}, cores), make(chan struct{}, cores), make(chan struct{}, max(1, cores/2))}
}

// enter waits for a place in the lane for a body of this size. The caller leaves
// by receiving from the lane.
func (l *lanes) enter(size int64) <-chan struct{} {
	lane := l[0]
	if size > LargeBody {
		lane = l[2]
	} else if size > smallBody {
		lane = l[1]
	}
	lane <- struct{}{}
	return lane
}
