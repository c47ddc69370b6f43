package limit

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// bubble runs a test on a fake clock, and then lets the origins' timers run out.
func bubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		test(t)
		time.Sleep(2 * time.Minute)
	})
}

// acquire returns nil with an error.
func acquire(ctx context.Context, o *Origin, r Request) (*Permit, error) {
	p := &Permit{Request: r}
	if err := o.Acquire(ctx, p); err != nil {
		return nil, err
	}
	return p, nil
}

func mustAcquire(t *testing.T, o *Origin, r Request) *Permit {
	t.Helper()
	p, err := acquire(t.Context(), o, r)
	require.NoError(t, err)
	return p
}

// enqueue starts a request that may wait for a minute. Its permit comes on the channel.
func enqueue(o *Origin, r Request) chan *Permit {
	r.Patience = time.Minute
	got := make(chan *Permit, 1)
	go func() {
		p, _ := acquire(context.Background(), o, r)
		got <- p
	}()
	synctest.Wait()
	return got
}

func TestFixedPlaceLastsUntilRelease(t *testing.T) {
	bubble(t, func(t *testing.T) {
		o := NewFixed("o", 1, nil)
		first := mustAcquire(t, o, Request{})
		next := enqueue(o, Request{})
		first.Answered(200)
		synctest.Wait()
		assert.Empty(t, next)
		first.Release()
		first.Release()
		first.Abandon()
		second := <-next
		assert.Equal(t, 1, o.Status().InFlight)
		second.Release()
		assert.Zero(t, o.Status().InFlight)
		var none Permit
		none.Answered(200)
		none.Abandon()
		none.Release()
	})
}

func TestWaitingEnds(t *testing.T) {
	bubble(t, func(t *testing.T) {
		o := NewFixed("o", 1, nil)
		defer mustAcquire(t, o, Request{}).Release()
		_, err := acquire(t.Context(), o, Request{})
		assert.ErrorIs(t, err, ErrShed)
		_, err = acquire(t.Context(), o, Request{Patience: second, Shape: "GET / ?s", Site: "a", From: address(10, 1)})
		assert.ErrorIs(t, err, ErrShed)
		ctx, cancel := context.WithTimeout(t.Context(), ms)
		defer cancel()
		_, err = acquire(ctx, o, Request{Patience: second})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		status := o.Status()
		assert.Zero(t, status.Queued)
		assert.EqualValues(t, 2, status.Shed)
		assert.Contains(t, status.Clients, Group{"10.0.0.1", 1})
		assert.Contains(t, status.Shapes, Group{"GET / ?s", 1})
		assert.Contains(t, status.Sites, Group{"a", 1})
	})
}

func TestWhoGoesFirst(t *testing.T) {
	var many atomic.Int32
	for name, c := range map[string]struct{ crowd, favoured Request }{
		"a modest client": {Request{From: address(10, 1)}, Request{From: address(10, 2)}},
		"a modest shape":  {Request{Shape: "a"}, Request{Shape: "b"}},
		"a modest site":   {Request{Site: "a"}, Request{Site: "b"}},
		"a client's own":  {Request{Background: true}, Request{}},
		"many waiters":    {Request{}, Request{Waiters: &many}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				o := NewFixed("o", 1, nil)
				for range familiar {
					mustAcquire(t, o, c.crowd).Release()
				}
				first := mustAcquire(t, o, c.crowd)
				many.Store(1)
				var favoured chan *Permit
				for i := range 40 {
					enqueue(o, c.crowd)
					if i == 20 {
						favoured = enqueue(o, c.favoured)
					}
				}
				many.Store(5)
				time.Sleep(2 * reorderEvery)
				first.Release()
				synctest.Wait()
				assert.Len(t, favoured, 1)
			})
		})
	}
}

func TestCapHoldsUpOnlyItsOwn(t *testing.T) {
	bubble(t, func(t *testing.T) {
		var changes atomic.Int32
		changed := func(Status) { changes.Add(1) }
		a, b, shared := NewAdaptive("a", changed), NewFixed("b", 1, changed), NewCap(1)
		first := mustAcquire(t, a, Request{Cap: shared})
		next := enqueue(b, Request{Cap: shared})
		assert.Equal(t, 1, shared.Queued())
		mustAcquire(t, b, Request{}).Release()
		time.Sleep(20 * second)
		assert.Empty(t, next)
		first.Answered(200)
		p := <-next
		require.NotNil(t, p)
		p.Release()
		assert.Zero(t, shared.Queued())
		assert.Zero(t, changes.Load())
	})
}

func TestSpareRequests(t *testing.T) {
	bubble(t, func(t *testing.T) {
		o := NewAdaptive("o", nil)
		for range 10 {
			p := mustAcquire(t, o, Request{})
			time.Sleep(100 * ms)
			p.Answered(200)
		}
		mustAcquire(t, o, Request{}) // it hangs
		time.Sleep(5 * second)
		mustAcquire(t, o, Request{Spare: true}).Release()

		for range 300 { // so do these
			enqueue(o, Request{})
			time.Sleep(10 * ms)
		}
		require.True(t, o.Status().Overloaded)
		began := time.Now()
		_, err := acquire(t.Context(), o, Request{Spare: true, Patience: time.Minute})
		assert.ErrorIs(t, err, ErrShed)
		assert.Zero(t, time.Since(began))
	})
}

func TestSlowUploadsMakeNoLimit(t *testing.T) {
	bubble(t, func(t *testing.T) {
		o := NewAdaptive("o", nil)
		for range 10 {
			mustAcquire(t, o, Request{}).Answered(200)
		}
		for range 500 {
			time.AfterFunc(20*second, mustAcquire(t, o, Request{Upload: true}).Release)
			time.Sleep(10 * ms)
		}
		assert.Zero(t, o.Status().Limit)
	})
}

func TestLimitsHoldUnderContention(t *testing.T) {
	origins, shared := []*Origin{NewFixed("a", 3, nil), NewFixed("b", 3, nil), NewAdaptive("c", nil)}, NewCap(2)
	var at [3]atomic.Int32
	var capped atomic.Int32
	var clients sync.WaitGroup
	for range 32 {
		clients.Go(func() {
			for range 200 {
				i, r := rand.IntN(3), Request{Patience: time.Minute}
				if rand.IntN(2) == 0 {
					r.Cap = shared
				}
				ctx, cancel := context.WithCancel(t.Context())
				if rand.IntN(4) == 0 {
					go cancel()
				}
				p, err := acquire(ctx, origins[i], r)
				cancel()
				if err != nil {
					assert.ErrorIs(t, err, context.Canceled)
					continue
				}
				assert.True(t, at[i].Add(1) <= 3 || origins[i].adaptive)
				if r.Cap != nil {
					assert.LessOrEqual(t, capped.Add(1), int32(2))
					runtime.Gosched()
					capped.Add(-1)
				}
				at[i].Add(-1)
				go p.Answered(200)
				p.Release()
			}
		})
	}
	clients.Wait()
	for _, o := range origins {
		assert.Zero(t, o.Status().InFlight+o.Status().Queued)
	}
	assert.Zero(t, shared.used.Load())
}

func liveBytes() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestIdleOriginsAreSmall(t *testing.T) {
	before, origins := liveBytes(), make([]*Origin, 5000)
	for i := range origins {
		origins[i] = NewAdaptive("o", nil)
		for range 3 {
			mustAcquire(t, origins[i], Request{Shape: "GET /", URL: 1}).Answered(200)
		}
		require.False(t, origins[i].ticking)
	}
	each := (liveBytes() - before) / len(origins)
	t.Logf("%d bytes each", each)
	assert.Less(t, each, 4000)
	runtime.KeepAlive(origins)
}

func TestMemoryIsBounded(t *testing.T) {
	s := newSim(1, 1) // its clock stands still
	before, o := liveBytes(), s.nodes[0]
	full := NewCap(0)
	for i := range 1_000_000 {
		p := &Permit{origin: o, Request: Request{From: address(10, i), Shape: traffic.Shape(fmt.Sprint(i / 2)), URL: uint64(i)}}
		if i%100 == 0 {
			p.Cap, p.Patience, p.Site = full, time.Hour, fmt.Sprint(i)
		}
		o.arrive(p)
		if p.state == sent {
			p.Answered(200)
		}
	}
	grown := liveBytes() - before
	t.Logf("%d KB", grown/1000)
	assert.Equal(t, maxLane, o.Status().Queued)
	assert.Less(t, grown, 8<<20)
}

func BenchmarkUnloaded(b *testing.B) {
	o := NewAdaptive("o", nil)
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		p, _ := acquire(context.Background(), o, Request{From: address(10, i%100), Shape: "GET /posts/*", Site: "a", URL: uint64(i), Patience: second})
		p.Answered(200)
		p.Release()
	}
}
