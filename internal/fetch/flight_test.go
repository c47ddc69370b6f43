package fetch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClientsOfOneKeyShareOneFetch(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		waiter := w.join("a")
		assert.Nil(t, waiter.Own)
		assert.Nil(t, w.table.Reserve("a", w.intent(false)))
		assert.NotNil(t, w.join("b").Own)
		assert.EqualValues(t, 2, k.Waiters().Load())
		k.do(write(9), returns)
		assert.Same(t, k.Fetch, waiter.Winner())
		assert.False(t, w.table.Held("a"))
	})
}

func TestAFetchFromAloneTakesNoLock(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat := Alone(7)
		defer seat.Leave()
		k := w.start(seat.Own, setup{})
		k.do(write(9), returns)
		assert.False(t, k.HoldsLock())
		assert.EqualValues(t, 7, k.PurgeSeq())
		assert.Same(t, k.Fetch, seat.Winner())
	})
}

func TestOneWaiterTakesOverAfterLockAgeWithoutProgress(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.miss("a", setup{})
		first, second := w.join("a"), w.join("a")
		pass(time.Second)
		assert.Equal(t, lockAge-time.Second, first.TakeOver(w.intent(false)))
		pass(lockAge - time.Second)
		first.TakeOver(w.intent(false))
		assert.True(t, first.Own.IsTakeover())
		assert.Equal(t, lockAge, second.TakeOver(w.intent(false)))
		assert.Nil(t, second.Own)
	})
}

func TestAQueuedFetchHasNotStalled(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.miss("a", setup{needsPermit: true})
		pass(2 * lockAge)
		assert.Nil(t, w.join("a").Own)
	})
}

func TestBackgroundTakeoversAreBounded(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.config.Unawaited = NewSlots(10)
		for range maxBackgroundFetches {
			w.refresh("a", nil)
			pass(lockAge)
		}
		assert.Nil(t, w.table.Reserve("a", w.intent(false)))
		assert.NotNil(t, w.join("a").Own)
	})
}

func TestAFailureDoesNotAnswerWaitersWhileANewerFetchRuns(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		owner, _, first, second := w.stalledFlight()
		first.do(fails)
		assert.Nil(t, owner.Winner())
		second.do(fails)
		assert.Same(t, second.Fetch, owner.Winner())
	})
}

func TestARefusedTakeoverLeavesTheFlight(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, first := w.miss("a", setup{})
		pass(lockAge)
		taker, second := w.miss("a", setup{needsPermit: true})
		second.permit <- errFake
		second.do()
		assert.Nil(t, taker.Winner())
		first.do(write(9), returns)
		assert.Same(t, first.Fetch, taker.Winner())
	})
}

func TestAllWaitersOfAFailureShareOneRetry(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		early, late := w.join("a"), w.join("a")
		k.do(fails)
		early.Retry(w.intent(false))
		again := w.start(early.Own, setup{})
		again.do(fails)
		late.Retry(w.intent(false))
		assert.Nil(t, late.Own)
		assert.Same(t, again.Fetch, late.Winner())
	})
}

func TestAPurgedFlightIsNotJoined(t *testing.T) {
	for _, acts := range [][]act{nil, {write(1)}} {
		inWorld(t, func(t *testing.T, w *world) {
			_, old := w.miss("a", setup{})
			old.do(acts...)
			pass(time.Second)
			w.purges.Add(1)
			assert.NotNil(t, w.join("a").Own)
			old.do(returns)
			assert.True(t, w.table.Held("a"), "the old flight leaves the new one's lock alone")
		})
	}
}

func TestABodyIsJoinedUntilItStalls(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		k.do(write(1))
		pass(lockAge - 1)
		assert.Same(t, k.Fetch, w.join("a").Winner())
		pass(1)
		assert.NotNil(t, w.join("a").Own)
	})
}

func TestOnlyProbesWaitForAProbe(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		probe := w.seat("a", true)
		assert.Nil(t, w.seat("a", true).Own)
		_, k := w.miss("a", setup{})
		assert.False(t, k.IsTakeover())
		assert.False(t, probe.Own.EndProbe())
	})
}

func TestAllWaitForTheFetchAfterAProbe(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		probe := w.seat("a", true)
		probe.Own.Touch()
		pass(lockAge)
		assert.True(t, probe.Own.EndProbe())
		assert.Nil(t, w.join("a").Own)
	})
}

func TestAPanicBetweenReservingAndStartingFreezesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		var waiter *Seat
		require.Panics(t, func() {
			defer w.join("a").Own.Drop(lookAgain)
			waiter = w.join("a") // no mutex is held between the two
			panic("a route matcher panicked")
		})
		assert.Equal(t, LookAgain, waiter.Winner().Answer().Share)
		assert.NotNil(t, w.join("a").Own)
	})
}

func TestAPanicInThePurgeCheckFreezesNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		require.Panics(t, func() { w.table.Join("a", Intent{Purged: func(uint64, string) bool { panic("on purpose") }}) })
		w.join("a")
		assert.EqualValues(t, 2, k.Waiters().Load())
	})
}

func TestDropDoesNothingToAStartedFetch(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		k.Drop(lookAgain)
		assert.Equal(t, sent, k.phaseNow())
	})
}
