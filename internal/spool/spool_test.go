package spool

import (
	"bytes"
	"context"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
