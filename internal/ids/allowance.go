package ids

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// burst is how many unknown ids may be tried at once, or miss in a row.
const burst = 50

// Errors of Borrow.
var (
	ErrSpent = errors.New("the probe allowance is spent")
	ErrKnown = errors.New("the id was learned meanwhile")
)

// Allowance rations requests for unknown ids. Each borrows a token, and only
// those that find nothing spend it.
type Allowance struct {
	tokens *rate.Limiter

	mu      sync.Mutex
	lent    int
	waiters []chan struct{}
}

// NewAllowance allows so many misses a second.
func NewAllowance(perSecond float64) *Allowance {
	return &Allowance{tokens: rate.NewLimiter(rate.Limit(perSecond), max(burst, int(perSecond)))}
}

// Borrow takes a token. While all are on loan it waits, for at most patience.
func (a *Allowance) Borrow(ctx context.Context, patience time.Duration, known func() bool) error {
	turn, err := a.tryBorrow()
	if turn == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for turn != nil {
		select {
		case <-turn:
		case <-ctx.Done():
			a.leave(turn)
			return ctx.Err()
		}
		if known() {
			a.leave(turn)
			return ErrKnown
		}
		turn, err = a.tryBorrow()
	}
	return err
}

func (a *Allowance) tryBorrow() (turn chan struct{}, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch tokens := int(a.tokens.Tokens()); {
	case tokens < 1:
		a.wakeOne()
		return nil, ErrSpent
	case tokens > a.lent:
		a.lent++
		return nil, nil
	}
	turn = make(chan struct{}, 1)
	a.waiters = append(a.waiters, turn)
	return turn, nil
}

// leave gives up a place in the queue, or passes on a turn that has come.
func (a *Allowance) leave(turn chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, waiter := range a.waiters {
		if waiter == turn {
			a.waiters = append(a.waiters[:i], a.waiters[i+1:]...)
			return
		}
	}
	a.wakeOne()
}

// Settle ends a loan.
func (a *Allowance) Settle(spent bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.lent--; spent {
		a.tokens.ReserveN(time.Now(), 1)
	}
	// A token may have come back, and one may have been added meanwhile.
	a.wakeOne()
	if int(a.tokens.Tokens()) > a.lent+1 {
		a.wakeOne()
	}
}

func (a *Allowance) wakeOne() {
	if len(a.waiters) > 0 {
		a.waiters[0] <- struct{}{}
		a.waiters = a.waiters[1:]
	}
}
