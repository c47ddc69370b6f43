package fetch

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/rules"
	"github.com/breakwater-cache/breakwater/store"
)

// endsAfter asserts that a fetch ends after exactly d on the fake clock.
func endsAfter(t *testing.T, k *fake, d time.Duration) {
	t.Helper()
	pass(d - 1)
	assert.NotEqual(t, done, k.phaseNow())
	pass(1)
	assert.Equal(t, done, k.phaseNow())
}

// fillSlots has refreshes hang until they hold every slot.
func (w *world) fillSlots() {
	for i := range slotCount {
		w.refresh(fmt.Sprint("hung", i), page())
	}
	pass(lockAge)
	require.Equal(w.t, slotCount, w.slotsUsed())
}

func timedOutPage() *store.Entry {
	e := page()
	e.NoteFailure(rules.Timeout)
	return e
}

func TestAMissWithoutAHeadEndsWithItsLastClient(t *testing.T) {
	for at, s := range map[phase]setup{leasing: {needsLease: true}, queued: {needsPermit: true}, sent: {deaf: true}} {
		inWorld(t, func(t *testing.T, w *world) {
			owner, k := w.miss("a", s)
			waiter := w.join("a")
			owner.Leave()
			assert.Equal(t, at, k.phaseNow())
			waiter.Leave()
			assert.Equal(t, outcome.ClientGone, k.Answer().Reason)
			assert.Equal(t, at == sent, k.count("Abandon") == 1)
			w.assertAllGivenBack()
		})
	}
}

func TestAStorableBodyOutlivesItsClientsInASlot(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{})
		k.do(head(storable, 9))
		seat.Leave()
		assert.Equal(t, 1, w.slotsUsed())
		k.do(writeRest, returns)
		assert.NotNil(t, k.put)
	})
}

func TestAnExpiredPagesFetchOutlivesItsClientsInASlot(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{stale: page()})
		seat.Leave()
		assert.Equal(t, 1, w.slotsUsed())
		endsAfter(t, k, timeout)
	})
}

func TestWithoutASlotAFetchEndsWithItsLastClient(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fillSlots()
		seat, k := w.miss("a", setup{})
		k.do(head(storable, 9))
		pass(time.Second)
		seat.Leave()
		assert.Equal(t, done, k.phaseNow())
		assert.Nil(t, k.Answer().Body.Open(context.Background()), "a client that has just joined starts over")
	})
}

func TestASlotIsHeldForFetchTimeoutDespiteProgress(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{})
		k.do(head(storable, 9))
		seat.Leave()
		pass(timeout / 2)
		k.do(write(1))
		endsAfter(t, k, timeout/2)
	})
}

func TestOnlyAFetchWithoutItsOwnerTimesOut(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		owner, k := w.miss("a", setup{deaf: true})
		pass(2 * timeout)
		assert.Equal(t, sent, k.phaseNow())
		k.do(earlyHints)
		w.join("a")
		owner.Leave()
		endsAfter(t, k, timeout)
		assert.ErrorIs(t, k.Answer().Err, ErrStalled)
	})
}

func TestARefreshNeedsNoSlotWhileItMakesProgress(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fillSlots()
		stale := page()
		k := w.refresh("a", stale)
		for range 3 {
			pass(lockAge - 1)
			k.do(write(1))
		}
		endsAfter(t, k, lockAge)
		assert.Equal(t, rules.Timeout, stale.Failure().Condition)
	})
}

func TestOnlySoManyRefreshesMayPauseInTheirBodies(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i := range slotCount * pausesPerSlot {
			w.refresh(fmt.Sprint(i), page()).do(write(1))
		}
		pass(briefPause)
		stale := page()
		k := w.refresh("a", stale)
		for range 3 {
			pass(briefPause - 1)
			k.do(write(1))
		}
		endsAfter(t, k, briefPause)
		assert.Equal(t, rules.Error, stale.Failure().Condition)
		assert.Equal(t, buffering, w.started()[0].phaseNow())
	})
}

func TestAPageThatIsAlwaysSlowGetsTwiceItsTime(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fillSlots()
		stale := page()
		stale.Received = stale.Began.Add(2 * lockAge)
		endsAfter(t, w.refresh("a", stale), 4*lockAge)
	})
}

func TestARefreshThatTimedOutBeforeNeedsASlotToStart(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i := range slotCount {
			assert.Equal(t, sent, w.refresh(fmt.Sprint(i), timedOutPage()).phaseNow())
		}
		k := w.refresh("a", timedOutPage())
		assert.Equal(t, done, k.phaseNow())
		assert.Zero(t, k.count("Admit"))
	})
}

func TestARefreshThatAClientAwaitsNeedsNoSlot(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.fillSlots()
		f := w.table.Reserve("a", w.intent(false))
		w.join("a")
		k := w.start(f, setup{background: true, stale: timedOutPage()})
		pass(2 * lockAge)
		assert.Equal(t, sent, k.phaseNow())
	})
}

func TestClientsGetTheStartOfABodyAfterAGrace(t *testing.T) {
	for _, length := range []int64{-1, 9} {
		inWorld(t, func(t *testing.T, w *world) {
			seat, k := w.miss("a", setup{})
			k.do(head(storable, length))
			pass(grace(length) - 1)
			assert.Nil(t, seat.Winner())
			pass(1)
			assert.NotNil(t, seat.Winner().Answer().Body)
			assert.False(t, k.Answer().Stored())
		})
	}
}

func TestAnEndlessBodyIsAStreamUnlessItHasStalled(t *testing.T) {
	for lastWrite, isStream := range map[time.Duration]bool{time.Second: false, timeout - time.Second: true} {
		inWorld(t, func(t *testing.T, w *world) {
			_, k := w.miss("a", setup{})
			k.do(write(1))
			pass(lastWrite)
			k.do(write(1))
			pass(timeout - lastWrite)
			assert.Equal(t, streaming, k.phaseNow())
			assert.Equal(t, isStream, k.put != nil && k.put.Reason == outcome.Stream)
		})
	}
}

func TestAFetchThatLostEndsOnceItsOwnerHasLeft(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		owner, _, first, second := w.stalledFlight()
		second.do(write(9), returns)
		assert.Equal(t, sent, first.phaseNow())
		owner.Leave()
		assert.Equal(t, outcome.Superseded, first.Answer().Reason)
	})
}

func TestWaitersDoNotKeepAliveAFetchThatLostToAFailure(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		owner, _, first, second := w.stalledFlight()
		owner.Leave()
		second.do(head(serverError, -1))
		assert.Equal(t, done, first.phaseNow())
	})
}

func TestAFetchThatLostWhileReservedNeverQueues(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first := w.refresh("a", nil)
		pass(lockAge)
		f := w.table.Reserve("a", w.intent(false))
		first.do(write(9), returns)
		synctest.Wait()
		assert.Zero(t, w.start(f, setup{background: true}).count("Admit"))
	})
}
