package cohort

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// server is a pacer with a number of requests that are ready to run.
type server struct {
	pacer
	waiting, yields, taken int
	interval               time.Duration // that a step's work takes
	hog                    time.Duration // that something else runs for during each yield
	nested                 bool
}

func newServer(cores int) *server {
	s := &server{}
	s.epoch, s.procs = time.Now(), func() int { return cores }
	s.yield = func() {
		s.yields++
		if !s.nested { // the others are ahead in the queue, and each takes one step
			s.nested = true
			time.Sleep(s.hog)
			for range s.waiting {
				s.work()
			}
			s.nested = false
		}
	}
	return s
}

func (s *server) work() {
	time.Sleep(s.interval)
	s.taken++
	s.step()
}

// yieldShare is the share of steps that yield, once the pacer has settled.
func (s *server) yieldShare(waiting int, interval time.Duration) float64 {
	s.waiting, s.interval = waiting, interval
	for range 2 {
		for s.yields, s.taken = 0, 0; s.taken < 5000; {
			s.work()
		}
	}
	return float64(s.yields) / float64(s.taken)
}

const short, long = 20 * time.Microsecond, time.Millisecond

func TestStepsYieldOnlyWhileOthersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(1)
		assert.Less(t, s.yieldShare(0, short), 0.02, "one client after another")
		assert.Greater(t, s.yieldShare(30, short), 0.5, "a crowd")
		assert.Less(t, s.yieldShare(2, short), 0.02, "the crowd has gone")
	})
}

func TestSlowStepsNeverYield(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(1)
		assert.Positive(t, s.yieldShare(30, short))
		assert.Zero(t, s.yieldShare(30, long))
	})
}

func TestStepsAllButStopYieldingBesideACompression(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(1)
		assert.Greater(t, s.yieldShare(50, short), 0.5)
		s.hog = 10 * time.Millisecond
		assert.Less(t, s.yieldShare(50, short), 0.002)
		s.hog = 0
		assert.Greater(t, s.yieldShare(50, short), 0.5, "it has ended")
	})
}

func TestLargeMachineNeverYields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(maxProcs + 1)
		assert.Zero(t, s.yieldShare(30, short))
		assert.LessOrEqual(t, s.steps.Load(), uint64(reviewEvery), "nor do its cores share a counter")
	})
}
