package main

import (
	"math"
	"net/http"
	"sync/atomic"
	"time"
)

// pool is an origin's workers. Like PHP's, they serve in order of arrival, and
// finish requests whose clients have left.
type pool struct {
	working chan struct{}
	closed  chan struct{}
}

func newPool(workers int) *pool {
	p := &pool{working: make(chan struct{}, workers), closed: make(chan struct{})}
	running.Cleanup(func() { close(p.closed) })
	return p
}

func (p *pool) serving(answer reply) reply {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case p.working <- struct{}{}:
			time.Sleep(pageTime())
			<-p.working
			answer(w, r, n)
		case <-p.closed:
		}
	}
}

// busyDuring watches the workers, and returns the share of the time that they worked.
func (p *pool) busyDuring(d time.Duration) float64 {
	var busy, all int
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		busy, all = busy+len(p.working), all+cap(p.working)
	}
	return float64(busy) / float64(all)
}

// thrashing takes every request, and slows down faster than their number grows once
// it has more than so many at once.
func thrashing(comfortable int, usual time.Duration, answer reply) reply {
	var present atomic.Int64
	closed := make(chan struct{})
	running.Cleanup(func() { close(closed) })
	return func(w http.ResponseWriter, r *http.Request, n int) {
		crowding := max(float64(present.Add(1))/float64(comfortable), 1)
		select {
		case <-time.After(time.Duration(float64(usual) * math.Pow(crowding, 1.5))):
			present.Add(-1)
			answer(w, r, n)
		case <-closed:
		}
	}
}
