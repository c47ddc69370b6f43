package fetch

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

func TestRandomEventsLeakNothing(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(_ *testing.T, w *world) {
				g := &game{world: w, random: rand.New(rand.NewPCG(seed, 0))}
				for range 80 {
					g.event()
					if g.oneIn(2) { // otherwise the next event races with this one
						synctest.Wait()
					}
				}
				g.windDown()
			})
		})
	}
}

// game makes random events happen in a world.
type game struct {
	*world
	random  *rand.Rand
	clients []*client
}

func pick[T any](g *game, choices ...T) T { return choices[g.random.IntN(len(choices))] }

func (g *game) oneIn(n int) bool { return g.random.IntN(n) == 0 }

func (g *game) event() {
	pick(g, g.join, g.join, g.join, g.refresh, g.leave, g.resume, g.resume, g.grant, g.grant,
		g.serve, g.serve, g.serve, g.serve, g.serve, g.serve, g.wait, g.wait, g.purge)()
}

func (g *game) setup() setup {
	s := setup{needsLease: g.oneIn(4), needsPermit: g.oneIn(4), deaf: g.oneIn(3)}
	s.stale, s.commitErr = pick(g, nil, page()), pick(g, nil, nil, nil, store.ErrPurged, store.ErrSuperseded)
	if g.oneIn(6) {
		s.panicIn = pick(g, callsThatMayPanic...)
	}
	return s
}

func (g *game) join() {
	ctx, cancel := context.WithCancel(context.Background())
	c := &client{
		world: g.world, ctx: ctx, leave: cancel, resume: make(chan struct{}, 1), id: pick(g, "a", "a", "b", "c"), setup: g.setup(),
		probes: g.oneIn(5), alone: g.oneIn(10), slow: g.oneIn(3), afterProbe: pick(g, Everyone, Everyone, HitForMiss, RetryOnce, Refused),
	}
	g.clients = append(g.clients, c)
	go c.run()
}

func (g *game) refresh() {
	s := g.setup()
	s.background = true
	if f := g.table.Reserve(pick(g, "a", "b", "c"), g.intent(false)); f != nil {
		g.launch(f, s)
	}
}

func (g *game) leave() {
	if len(g.clients) > 0 {
		pick(g, g.clients...).leave()
	}
}

func (g *game) resume() {
	if len(g.clients) > 0 {
		offer(pick(g, g.clients...).resume, struct{}{})
	}
}

// running returns a fetch that has not ended, or now and then one that has.
func (g *game) running() *fake {
	all := g.started()
	if !g.oneIn(8) {
		all = slices.DeleteFunc(all, func(k *fake) bool { return k.phaseNow() == done })
	}
	if len(all) == 0 {
		return nil
	}
	return pick(g, all...)
}

func (g *game) grant() {
	if k := g.running(); k != nil {
		marker := store.NewEntry(store.Meta{Kind: store.HitForMiss}, coding.Identity, nil)
		offer(k.lease, pick(g, lease{}, lease{}, lease{err: errFake}, lease{found: page()}, lease{found: marker}))
		offer(k.permit, pick(g, nil, nil, errFake))
	}
}

func (g *game) serve() {
	k := g.running()
	if k == nil {
		return
	}
	acts := pick(g, []act{write(1)}, []act{write(100)}, []act{write(200 << 10)}, []act{writeRest}, []act{writeRest, returns},
		[]act{writeRest, returns}, []act{returns}, []act{trailer}, []act{earlyHints}, []act{fails}, []act{panics})
	if k.count("Head") == 0 && !g.oneIn(4) {
		acts = []act{judged(g.response())}
	}
	for _, a := range acts {
		offer(k.acts, a)
	}
}

func (g *game) response() Response {
	r := Response{Decision: storable, Length: pick[int64](g, -1, -1, 0, 100, 100, 200<<10, maxObject+1)}
	if g.oneIn(2) {
		r.Store, r.Failure = pick(g, KeepOld, Put, Mark, DropOld), pick(g, 0, 0, rules.Error)
		r.Share = pick(g, OwnerOnly, Everyone, RetryOnce, StatusOnly, HitForMiss)
	}
	if r.Share == HitForMiss || g.oneIn(10) {
		r.Revalidated, r.Entry = true, renewed
	}
	return r
}

func (g *game) wait() {
	time.Sleep(pick(g, time.Millisecond, 100*time.Millisecond, 100*time.Millisecond, lockAge, lockAge, timeout))
}

func (g *game) purge() {
	if g.oneIn(2) {
		g.purges.Add(1)
	}
}

// windDown ends a game in one of two ways. Either the clients leave, and the
// fetches must end although the origin hangs. Or the origin fails, and the clients
// must be answered although no time passes.
func (g *game) windDown() {
	close(g.unqueued)
	if g.oneIn(2) {
		for _, c := range g.clients {
			c.leave()
		}
		pass(2 * timeout)
		g.assertAllGivenBack()
	}
	close(g.over)
	for _, c := range g.clients {
		close(c.resume)
	}
	synctest.Wait()
	for _, c := range g.clients {
		assert.True(g.t, c.finished.Load(), "every waiter gets an answer")
		c.leave()
	}
	synctest.Wait()
}

func offer[T any](c chan T, v T) {
	select {
	case c <- v:
	default:
	}
}

// client uses a seat as the cache's handler does.
type client struct {
	world               *world
	ctx                 context.Context
	leave               func()
	resume              chan struct{}
	id                  string
	setup               setup
	probes, alone, slow bool
	afterProbe          Scope // what its probe finds; Everyone leads to a fetch
	seat                Seat
	finished            atomic.Bool
}

func (c *client) run() {
	defer c.finished.Store(true)
	defer c.seat.Leave()
	if c.alone {
		c.seat = Alone(0)
	} else {
		c.seat = c.world.table.Join(c.id, c.world.intent(c.probes))
	}
	f := c.await()
	if f != nil && f != c.seat.Own && f.Answer().Share == RetryOnce {
		c.seat.Retry(c.world.intent(c.probes))
		f = c.await()
	}
	if f != nil && f.Answer().Body != nil && (f == c.seat.Own || f.Answer().Share == Everyone) {
		c.read(f)
	}
}

// await returns the fetch that answers the client, or nil if it has left or probed.
func (c *client) await() *Fetch {
	for c.seat.Own == nil {
		wait := c.seat.TakeOver(c.world.intent(c.probes))
		if c.seat.Own != nil {
			break
		}
		select {
		case <-c.seat.Answered():
			return c.seat.Winner()
		case <-time.After(wait):
		case <-c.ctx.Done():
			return nil
		}
	}
	own, flightAnswered := c.seat.Own, c.seat.Answered()
	if c.probes && !c.alone {
		c.probe(own)
		return nil
	}
	c.world.launch(own, c.setup)
	for {
		select {
		case <-own.Interim():
		case <-own.Answered():
			return own
		case <-flightAnswered:
			flightAnswered = nil
			if a := c.seat.Winner().Answer(); a.Share == Everyone && a.Failure == 0 {
				return c.seat.Winner()
			}
		case <-c.ctx.Done():
			return nil
		}
	}
}

func (c *client) probe(reserved *Fetch) {
	defer reserved.Drop(lookAgain)
	c.seat.Leave()
	reserved.Touch()
	c.stall()
	switch {
	case c.ctx.Err() != nil:
	case c.afterProbe != Everyone:
		reserved.Drop(Response{Decision: Decision{Share: c.afterProbe}})
	default:
		if needed := reserved.EndProbe(); needed {
			c.setup.background = true
			c.world.launch(reserved, c.setup)
		}
	}
}

func (c *client) stall() {
	select {
	case <-c.resume:
	case <-c.ctx.Done():
	}
}

func (c *client) read(f *Fetch) {
	if c.slow {
		c.stall()
	}
	r := f.Answer().Body.Open(c.ctx)
	c.seat.Opened()
	if r == nil {
		return
	}
	if c.slow {
		c.stall()
	}
	n, err := readAll(c.world.t, r)
	for _, k := range c.world.started() {
		if k.Fetch == f && err == nil && f.Answer().Err == nil {
			assert.True(c.world.t, k.endedWell.Load(), "a broken body reads as whole")
			assert.EqualValues(c.world.t, k.written.Load(), n)
		}
	}
}
