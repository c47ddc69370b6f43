package fetch

import (
	"net/http"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/store"
)

func TestAStoredResponseGoesThroughEveryPhase(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, compressed := w.join("a"), make(chan struct{})
		assert.Equal(t, reserved, seat.Own.phaseNow())
		k := w.start(seat.Own, setup{needsLease: true, needsPermit: true, beforeEntry: func() { <-compressed }})
		assert.Equal(t, leasing, k.phaseNow())
		k.lease <- lease{}
		synctest.Wait()
		assert.Equal(t, queued, k.phaseNow())
		k.permit <- nil
		synctest.Wait()
		assert.Equal(t, sent, k.phaseNow())
		k.do(head(storable, 10), write(10))
		assert.Equal(t, buffering, k.phaseNow())
		k.do(returns)
		pass(lockAge)
		assert.Equal(t, storing, k.phaseNow())
		assert.Zero(t, k.Idle(), "making the entry is no stall at the origin")
		close(compressed)
		synctest.Wait()
		assert.True(t, k.Answer().Stored())
		assert.Same(t, k.put, k.Whole())
		w.assertAllGivenBack()
	})
}

func TestALeaseThatFindsAnEntryEndsTheFetch(t *testing.T) {
	marker := store.NewEntry(store.Meta{Kind: store.HitForMiss}, coding.Identity, nil)
	for found, share := range map[*store.Entry]Scope{page(): Everyone, marker: HitForMiss} {
		inWorld(t, func(t *testing.T, w *world) {
			_, k := w.miss("a", setup{needsLease: true})
			k.lease <- lease{found: found}
			<-k.Answered()
			assert.Equal(t, share, k.Answer().Share)
			assert.False(t, k.Answer().Stored())
			assert.Zero(t, k.count("Admit"))
		})
	}
}

func TestWithoutALeaseTheFetchGoesAlone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{needsLease: true})
		k.lease <- lease{err: errFake}
		synctest.Wait()
		assert.Equal(t, sent, k.phaseNow())
		assert.True(t, k.alone)
	})
}

func TestARefusedPermitEndsTheFetch(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{needsPermit: true})
		k.permit <- errFake
		<-seat.Answered()
		assert.Equal(t, Refused, k.Answer().Share)
		assert.Zero(t, k.count("Serve"))
	})
}

func TestAPermitThatComesTooLateIsReleased(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{needsPermit: true, deaf: true})
		seat.Leave()
		k.do()
		k.permit <- nil
		synctest.Wait()
		assert.Equal(t, 1, k.count("Release"))
		assert.Zero(t, k.count("Serve")+k.count("Abandon"))
	})
}

func TestARevalidationEndsAtItsHead(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		k := w.refresh("a", page())
		k.do(judged(Response{Decision: storable, Entry: renewed, Revalidated: true}))
		assert.Same(t, renewed, k.put)
		w.assertAllGivenBack()
	})
}

func TestABodyThatIsNotKeptStreamsWithoutLockOrPermit(t *testing.T) {
	for name, c := range map[string]struct {
		acts   []act
		budget int64
		size   int
		reason outcome.Reason
	}{
		"personal":           {[]act{head(personal, -1), write(9)}, maxObject, 9, personal.Reason},
		"declared too large": {[]act{head(storable, maxObject+1), writeRest}, maxObject, maxObject + 1, outcome.TooLarge},
		"grows too large":    {[]act{write(9), write(maxObject)}, maxObject, maxObject + 9, outcome.TooLarge},
		"over the budget":    {[]act{write(9)}, 0, 9, outcome.Memory},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				w.config.Budget.SetLimit(c.budget)
				seat, k := w.miss("a", setup{})
				k.do(c.acts...)
				assert.Equal(t, streaming, k.phaseNow())
				assert.Equal(t, c.reason, k.Answer().Reason)
				assert.Equal(t, c.reason != outcome.Memory, k.put != nil, "a hit-for-miss entry is stored")
				assert.Equal(t, 1, k.count("Release"))
				assert.False(t, w.table.Held("a"))
				k.do(returns)
				n, err := readAll(t, open(t, seat))
				require.NoError(t, err)
				assert.Equal(t, c.size, n)
			})
		})
	}
}

func TestAStreamIsCancelledWhenItsLastReaderLeaves(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{})
		k.do(head(personal, -1), write(9))
		r := open(t, seat)
		require.NoError(t, k.ctx.Err())
		r.Close()
		assert.Error(t, k.ctx.Err())
	})
}

func TestTrailersAreRelayedAndNotStored(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		k.do(write(9), trailer, returns)
		assert.Equal(t, outcome.Trailers, k.put.Reason)
		assert.Equal(t, http.Header{http.TrailerPrefix + "Sum": {"1"}}, k.Trailers())
	})
}

func TestInterimResponsesAreBoundedAndComeBeforeTheHead(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		_, k := w.miss("a", setup{})
		for range maxInterim + 1 {
			k.do(earlyHints)
		}
		assert.Len(t, k.interim, maxInterim)
		assert.Equal(t, http.StatusEarlyHints, (<-k.interim).Status)
		k.do(head(storable, 9), earlyHints)
		assert.Len(t, k.interim, maxInterim-1)
	})
}

func TestABrokenBodyIsNeitherStoredNorReadAsWhole(t *testing.T) {
	exits := func(*fake) (bool, error) {
		runtime.Goexit()
		return true, nil
	}
	for name, acts := range map[string][]act{
		"short":                           {returns},
		"error":                           {writeRest, fails},
		"panic":                           {writeRest, panics},
		"exit":                            {writeRest, exits},
		"the declared length, then more":  {writeRest, write(1), returns},
		"too long, with trailers":         {writeRest, write(1), trailer, returns},
		"too long, and the handler hangs": {writeRest, write(1)},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				stale := page()
				seat, k := w.miss("a", setup{stale: stale})
				k.do(head(storable, 10), write(5))
				pass(time.Second)
				r := open(t, seat)
				k.do(acts...)
				n, err := readAll(t, r)
				require.Error(t, err)
				assert.Less(t, n, 10)
				assert.Nil(t, k.put)
				assert.Nil(t, k.outdated)
				assert.NotNil(t, stale.Failure())
				w.assertAllGivenBack()
			})
		})
	}
}

func TestAnEntryThatTheStoreRejectsIsNotCalledStored(t *testing.T) {
	for err, reason := range map[error]outcome.Reason{store.ErrPurged: outcome.Purged, store.ErrSuperseded: outcome.Superseded, errFake: outcome.Memory} {
		inWorld(t, func(t *testing.T, w *world) {
			_, k := w.miss("a", setup{commitErr: err})
			k.do(write(9), returns)
			assert.False(t, k.Answer().Stored())
			assert.Equal(t, reason, k.Answer().Reason)
			assert.NotNil(t, k.Answer().Entry)
		})
	}
}

func TestAStoredBodyIsNotCountedAgainForItsReaders(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		seat, k := w.miss("a", setup{})
		k.do(head(storable, 100<<10), write(5))
		pass(time.Second)
		defer open(t, seat).Close()
		k.do(writeRest, returns)
		assert.NotNil(t, k.put)
		assert.Zero(t, w.config.Budget.Used())
	})
}

func TestTheStartOfAStreamIsKeptUntilEveryWaiterHasOpenedIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		owner, k := w.miss("a", setup{})
		waiter := w.join("a")
		k.do(head(storable, maxObject+1), write(9))
		owner.Leave()
		r := open(t, waiter)
		k.do(writeRest, returns)
		n, err := readAll(t, r)
		require.NoError(t, err)
		assert.Equal(t, maxObject+1, n)
	})
}

var callsThatMayPanic = []string{"Lock", "Admit", "Serve", "Interim", "Head", "Streamed", "Body", "HitForMiss", "Commit", "Settled", "Release", "Abandon"}

func TestAPanicAnywhereLeaksNothing(t *testing.T) {
	for _, call := range callsThatMayPanic {
		t.Run(call, func(t *testing.T) {
			inWorld(t, func(t *testing.T, w *world) {
				close(w.unqueued)
				s := setup{needsLease: true, panicIn: call}
				_, stored := w.miss("stored", s)
				stored.do(earlyHints, write(9), returns)
				// A timer's goroutine publishes this one, and later gives up on it.
				_, endless := w.miss("endless", s)
				for range 3 {
					endless.do(write(1))
					pass(timeout / 3)
				}
				seat, left := w.miss("left", s)
				seat.Leave()
				assert.NotZero(t, stored.count(call)+endless.count(call)+left.count(call), "the panic happened")
			})
		})
	}
}

func TestStartingADroppedFetchEndsItsTicket(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		f := w.join("a").Own
		f.Drop(lookAgain)
		assert.Zero(t, w.start(f, setup{}).count("Admit"))
		w.assertAllGivenBack()
	})
}
