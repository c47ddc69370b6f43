package ids

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/breakwater-cache/breakwater/internal/traffic"
)

// burst is how many unknown ids one client may try at once in one shape, or
// miss in a row.
const burst = 50

// Errors of Borrow.
var (
	ErrSpent = errors.New("the probe allowance is spent")
	ErrKnown = errors.New("the id was learned meanwhile")

	errOnLoan = errors.New("the tokens are on loan")
)

// Result is what became of a request that borrowed a token.
type Result int

// Only Missed spends the token.
const (
	Undecided Result = iota // the origin was not asked, or its answer proves nothing
	Found
	Missed
)

// Allowance rations requests for unknown ids. Each borrows a token, and only
// those that find nothing spend it.
//
// All requests draw on one bucket, so no mix of them misses faster than it
// refills. Each rank must leave some tokens for the ranks above it, so a flood
// cannot spend those of requests that outrank it.
type Allowance struct {
	tokens  *rate.Limiter
	perRank int // the tokens that each rank has beyond those of the rank below

	mu           sync.Mutex
	history      history
	lent         int
	lentToClient map[traffic.Client]int
	lentToShape  map[traffic.Shape]int
	waiters      [topRank + 1]list.List // of *waiter, by rank on arrival
}

// waiter is a request that waits for loans to end.
type waiter struct {
	Requester
	known  func() bool
	answer chan error
	leave  func() // takes it out of its queue, if it is still there
}

// NewAllowance allows so many misses a second.
func NewAllowance(perSecond float64) *Allowance {
	lowest := max(burst, int(perSecond))
	a := &Allowance{
		perRank: lowest / 5, history: newHistory(),
		lentToClient: map[traffic.Client]int{}, lentToShape: map[traffic.Shape]int{},
	}
	a.tokens = rate.NewLimiter(rate.Limit(perSecond), lowest+a.reservedAbove(0))
	return a
}

func (a *Allowance) reservedAbove(rank int) int { return (topRank - rank) * a.perRank }

// Borrow takes a token, which the caller must Settle. While the tokens within
// its reach are on loan it waits, for at most patience, or until known reports
// that the id has been learned. Other goroutines call known, so it must not block.
func (a *Allowance) Borrow(ctx context.Context, who Requester, patience time.Duration, known func() bool) error {
	w, err := a.lendOrQueue(who, known)
	if w == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case err := <-w.answer:
		return err
	case <-ctx.Done():
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(w.answer) > 0 {
		return <-w.answer
	}
	w.leave()
	return ctx.Err()
}

func (a *Allowance) lendOrQueue(who Requester, known func() bool) (*waiter, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	rank, err := a.lend(who, time.Now())
	if !errors.Is(err, errOnLoan) {
		return nil, err
	}
	w := &waiter{Requester: who, known: known, answer: make(chan error, 1)}
	place := a.waiters[rank].PushBack(w)
	w.leave = func() { a.waiters[rank].Remove(place) }
	return w, nil
}

// lend grants a token only if it could do so even when every open loan misses,
// and refuses only if it would have to even when none does.
func (a *Allowance) lend(who Requester, now time.Time) (rank int, err error) {
	tokens := int(a.tokens.TokensAt(now))
	rank = a.history.clientPoints(who.Client, 0, now) + a.history.shapePoints(who.Shape, 0, now)
	if tokens <= a.reservedAbove(rank) {
		a.history.clientRefusals.Add(who.Client, 1, now)
		return rank, ErrSpent
	}
	worstRank := a.history.clientPoints(who.Client, a.lentToClient[who.Client], now) +
		a.history.shapePoints(who.Shape, a.lentToShape[who.Shape], now)
	if tokens-a.lent <= a.reservedAbove(worstRank) {
		return rank, errOnLoan
	}
	a.lent++
	a.lentToClient[who.Client]++
	a.lentToShape[who.Shape]++
	return rank, nil
}

// Settle ends a loan, and credits or charges the client and the shape.
func (a *Allowance) Settle(who Requester, result Result) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.lent--
	decrement(a.lentToClient, who.Client)
	decrement(a.lentToShape, who.Shape)
	switch result {
	case Found:
		a.history.clientPages.Add(who.Client, 1, now)
		a.history.shapePages.Add(who.Shape, 1, now)
	case Missed:
		a.tokens.ReserveN(now, 1)
		a.history.clientMisses.Add(who.Client, 1, now)
		a.history.shapeMisses.Add(who.Shape, 1, now)
	}
	for rank := topRank; rank >= 0; rank-- {
		a.answerWaiters(&a.waiters[rank], now)
	}
}

// Credit records that a client was served a real page without a loan.
func (a *Allowance) Credit(client traffic.Client) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.history.clientPages.Add(client, 1, time.Now())
}

// answerWaiters stops at the first waiter that must go on waiting. A loan is
// then open, whose end brings the next call.
func (a *Allowance) answerWaiters(queue *list.List, now time.Time) {
	for queue.Len() > 0 {
		w, err := queue.Front().Value.(*waiter), ErrKnown
		if !w.known() {
			_, err = a.lend(w.Requester, now)
		}
		if errors.Is(err, errOnLoan) {
			return
		}
		w.leave()
		w.answer <- err
	}
}

func decrement[K comparable](counts map[K]int, key K) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}
