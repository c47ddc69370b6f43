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
