package spool

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/store"
)

func newBody(length int64, keep bool) (*Body, *Budget) {
	budget := &Budget{}
	budget.AtLeast(1 << 30)
	return New(Options{Budget: budget, Length: length, Keep: keep, Limit: 1 << 20}), budget
}

func TestLastDeclaredByteWaitsForTheVerdict(t *testing.T) {
	for verdict, want := range map[error]string{nil: "abc", io.ErrClosedPipe: "ab"} {
		synctest.Test(t, func(t *testing.T) {
			body, _ := newBody(3, true)
			var got bytes.Buffer
			var err error
			go func() { _, err = body.Open(context.Background()).WriteTo(&got) }()
			body.Write([]byte("abc"))
			synctest.Wait()
			assert.Equal(t, "ab", got.String())
			body.Close(verdict)
			synctest.Wait()
			assert.Equal(t, want, got.String())
			assert.Equal(t, verdict, err)
		})
	}
}

func TestBodyThatIsNotKeptFollowsItsReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, budget := newBody(-1, false)
		reader := body.Open(context.Background())
		var err error
		go func() { _, err = body.Write(make([]byte, 50<<20)) }()
		_, readErr := io.CopyN(io.Discard, struct{ io.Reader }{reader}, 20<<20)
		require.NoError(t, readErr)
		synctest.Wait()
		assert.LessOrEqual(t, body.Size(), int64(20<<20+window+maxChunk))
		assert.LessOrEqual(t, budget.Used(), int64(window+2*maxChunk))
		assert.Nil(t, body.Open(context.Background()), "the start has gone")

		reader.Close()
		synctest.Wait()
		require.ErrorIs(t, err, ErrDeserted)
		assert.Zero(t, budget.Used())
	})
}

func TestOneSiteLeavesRoomForAnother(t *testing.T) {
	const size = 4 << 20
	account := store.NewAccount(1<<30, func() {})
	budget := NewBudget(account)
	budget.SetLimit(3 * size)
	var bodies []*Body
	fill := func(site string) bool {
		body := New(Options{Budget: budget, Site: site, Length: size, Keep: true, Limit: size})
		require.True(t, body.Kept(), "a declared length takes nothing yet")
		bodies = append(bodies, body)
		return body.Reserve(size)
	}
	assert.Equal(t, []bool{true, true, false, true, false}, []bool{fill("a"), fill("a"), fill("a"), fill("b"), fill("c")})
	assert.EqualValues(t, 3*size, account.Outside())
	for _, body := range bodies {
		body.Close(io.ErrClosedPipe)
	}
	assert.Zero(t, account.Outside())
	assert.Empty(t, budget.sites)
}

func TestStoredBodyIsCountedOnce(t *testing.T) {
	const size = 1 << 20
	account := store.NewAccount(1<<30, func() {})
	budget := NewBudget(account)
	budget.SetLimit(1 << 30)
	body := New(Options{Budget: budget, Length: size, Keep: true, Limit: size})
	reader := body.Open(t.Context())
	body.Write(make([]byte, size))
	data, _ := body.Bytes()
	e := store.NewEntry(store.Meta{}, coding.Identity, data)
	body.StoredAs(e)
	account.Stored(e)
	body.Close(nil)
	assert.Equal(t, [2]int64{size, 0}, [2]int64{account.Held(), account.Outside()})
	reader.Close()
	assert.Zero(t, account.Held())

	late := body.Open(t.Context())
	assert.EqualValues(t, size, budget.Used())
	late.Close()
	assert.Zero(t, budget.Used())
}

func TestReusedChunksNeverReachAReaderTwice(t *testing.T) {
	want := make([]byte, 3<<20)
	rand.NewChaCha8([32]byte{}).Read(want)
	for _, limit := range []int64{0, 1 << 30} {
		body, budget := newBody(-1, false)
		budget.SetLimit(limit)
		var readers sync.WaitGroup
		for range 3 {
			reader := body.Open(t.Context())
			readers.Go(func() {
				var got bytes.Buffer
				_, err := reader.WriteTo(&got)
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(want, got.Bytes()))
			})
		}
		for piece := range slices.Chunk(want, 32<<10) {
			body.Write(piece)
		}
		body.Close(nil)
		readers.Wait()
	}
}

// relayInSteps passes size bytes through a body to a reader that always holds a chunk
// while the writer runs, as a slow client does. It returns the memory of all the chunks.
func relayInSteps(t *testing.T, body *Body, size int) (allocated int) {
	reader := body.Open(t.Context())
	defer reader.Close()
	go func() {
		for err := error(nil); err == nil; {
			_, err = body.Write(make([]byte, 32<<10))
		}
	}()
	seen := map[*byte]bool{}
	for size > 0 {
		synctest.Wait()
		data, err := reader.next(maxChunk)
		require.NoError(t, err)
		if !seen[&data[0]] {
			seen[&data[0]] = true
			allocated += cap(data)
		}
		size -= len(data)
	}
	return allocated
}

func TestSlowReaderMakesNoGarbage(t *testing.T) {
	for limit, want := range map[int64]int{-1: 2 * tightWindow, 1 << 30: window + maxChunk} {
		synctest.Test(t, func(t *testing.T) {
			budget := &Budget{}
			budget.SetLimit(limit)
			body := New(Options{Budget: budget, Length: -1})
			assert.LessOrEqual(t, relayInSteps(t, body, 4<<20), want)
			assert.Zero(t, budget.Used())
		})
	}
}

func TestWindowWidensOnlyLongAfterMemoryWasShort(t *testing.T) {
	const size = 5 << 20
	for name, start := range map[string]func(*Budget) *Body{
		"budget more than half used": func(budget *Budget) *Body {
			budget.move("other", 0, 3*size)
			return New(Options{Budget: budget, Length: -1})
		},
		"no room to arrive": func(budget *Budget) *Body {
			body := New(Options{Budget: budget, Length: -1, Keep: true, Limit: size})
			budget.move("other", 0, 4*size)
			body.Reserve(size)
			return body
		},
		"no room to be read": func(budget *Budget) *Body {
			budget.account.Borrow(size)
			return New(Options{Budget: budget, Length: 4 * size, Keep: true, Limit: 4 * size})
		},
	} {
		t.Run(name, func(t *testing.T) {
			for read, widens := range map[int]bool{size: false, tightSpan + size: true} {
				synctest.Test(t, func(t *testing.T) {
					budget := NewBudget(store.NewAccount(4*size, func() {}))
					budget.SetLimit(4 * size)
					body := start(budget)
					budget.SetLimit(1 << 30)
					assert.Equal(t, widens, relayInSteps(t, body, read) >= window)
				})
			}
		})
	}
}

func TestWrongLengthBreaksTheBody(t *testing.T) {
	for text, want := range map[string]error{"ab": io.ErrUnexpectedEOF, "abcd": ErrTooLong} {
		body, _ := newBody(3, true)
		body.Write([]byte(text))
		_, whole := body.Bytes()
		assert.False(t, whole)
		body.Close(nil)
		_, err := io.ReadAll(body.Open(t.Context()))
		assert.ErrorIs(t, err, want)
	}
}
