package tiered

import (
	"context"
	"hash/maphash"
	"sync"
)

const (
	// These are how many writes a tier gets at once. A write to the fleet mostly
	// waits, and with few of them the writes would fall behind many clients' misses.
	localWorkers, fleetWorkers = 8, 128
	// minQueueSize keeps a tiny cache from dropping writes in every burst.
	minQueueSize = 4 << 20
)

type jobKind uint8

const (
	putJob     jobKind = iota // refused when the queue is full
	deleteJob                 // refused only when deletes alone take minQueueSize
	releaseJob                // never refused, since each stands for a lease that the tier granted
	markJob                   // tells flush that the jobs before it are done
)

type job struct {
	kind  jobKind
	bytes int64
	id    uint64 // of the entry that a deleteJob removes
	run   func()
}

// queue runs writes on a fixed number of goroutines, and bounds the bytes that
// wait. The writes of one key run in order.
type queue struct {
	seed maphash.Seed

	mu           sync.Mutex
	lanes        []lane
	bytes, limit int64
	deleteBytes  int64          // the part of bytes in deletes
	deletes      map[uint64]int // counts the unfinished deletes by entry ID
	closed       bool
}

// lane is one worker's jobs.
type lane struct {
	jobs  []job
	ready sync.Cond
}

func newQueue(maxSize int64, workers int) *queue {
	q := &queue{seed: maphash.MakeSeed(), lanes: make([]lane, workers), deletes: map[uint64]int{}}
	q.resize(maxSize)
	for i := range q.lanes {
		q.lanes[i].ready.L = &q.mu
		go q.work(&q.lanes[i])
	}
	return q
}

// resize lets the queue take an eighth of a cache of this size.
func (q *queue) resize(maxSize int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limit = max(maxSize/8, minQueueSize)
}

// add queues a job for a key, and reports false if it refuses the job.
func (q *queue) add(key string, j job) bool {
	return q.addTo(&q.lanes[maphash.String(q.seed, key)%uint64(len(q.lanes))], j)
}

func (q *queue) addTo(l *lane, j job) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	// A put is judged without its own size, so that a large entry gets its turn.
	if q.closed || j.kind == putJob && q.bytes >= q.limit || j.kind == deleteJob && q.deleteBytes >= minQueueSize {
		return false
	}
	if j.kind == deleteJob {
		q.deletes[j.id]++
		q.deleteBytes += j.bytes
	}
	q.bytes += j.bytes
	l.jobs = append(l.jobs, j)
	l.ready.Signal()
	return true
}

// deleting reports whether an entry's delete has yet to reach the tier.
func (q *queue) deleting(id uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.deletes[id] > 0
}

func (q *queue) work(l *lane) {
	for {
		j, ok := q.next(l)
		if !ok {
			return
		}
		j.run()
		q.finish(j)
	}
}

// next waits for a job. It reports false once the queue is closed and the lane empty.
func (q *queue) next(l *lane) (job, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(l.jobs) == 0 {
		if q.closed {
			return job{}, false
		}
		l.ready.Wait()
	}
	j := l.jobs[0]
	l.jobs[0] = job{}
	l.jobs = l.jobs[1:]
	return j, true
}

func (q *queue) finish(j job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.bytes -= j.bytes
	if j.kind != deleteJob {
		return
	}
	q.deleteBytes -= j.bytes
	q.deletes[j.id]--
	if q.deletes[j.id] == 0 {
		delete(q.deletes, j.id)
	}
}

// flush waits for the jobs that are queued now, or until ctx ends.
func (q *queue) flush(ctx context.Context) {
	reached, marks := make(chan struct{}, len(q.lanes)), 0
	for i := range q.lanes {
		queued := q.addTo(&q.lanes[i], job{kind: markJob, run: func() { reached <- struct{}{} }})
		if queued {
			marks++
		}
	}
	for range marks {
		select {
		case <-reached:
		case <-ctx.Done():
			return
		}
	}
}

// close refuses further jobs. The workers end when they have run the rest.
func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	for i := range q.lanes {
		q.lanes[i].ready.Signal()
	}
}
