package coding

import "runtime"

// LargeBody is the decoded size above which no client should wait for a whole
// body to be compressed.
const LargeBody = 1 << 20

// smallBody is the decoded size up to which a conversion takes a few milliseconds.
const smallBody = 128 << 10

// lanes bound the work on whole bodies that runs at once, since more would add
// memory but no speed. Small, medium and large bodies each have their own lane,
// so that small work never queues behind large.
type lanes [3]chan struct{}

var converting, measuring = newLanes(), newLanes()

func newLanes() lanes {
	cores := runtime.GOMAXPROCS(0)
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
