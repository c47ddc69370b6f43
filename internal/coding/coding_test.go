package coding

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRoundTripWithinALimit(t *testing.T) {
	plain := bytes.Repeat([]byte("text "), 10_000)
	for c := Gzip; c < Count; c++ {
		coded := Encode(c, plain)
		assert.Less(t, len(coded), 1000, c)
		decoded, err := Decode(c, coded, int64(len(plain)))
		require.NoError(t, err)
		assert.Equal(t, plain, decoded)
		_, err = Decode(c, coded, int64(len(plain))-1)
		require.ErrorIs(t, err, ErrTooLarge)
		_, err = Decode(c, coded[:len(coded)-1], 1<<20)
		assert.Error(t, err, "%v cut short", c)
	}
}

func TestBusyOnlyWhileConversionsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func(usual lanes) { converting = usual }(converting)
		converting = newLanes() // the bubble can wait only on its own channels
		for range cores {
			converting.enter(minYield)
		}
		for range busyBacklog * cores {
			assert.False(t, Busy())
			go Encode(Gzip, make([]byte, minYield))
			synctest.Wait()
		}
		assert.True(t, Busy())
		for range cores {
			<-converting[0]
		}
		synctest.Wait()
		assert.Zero(t, Backlog.Load())
	})
}

func TestMeasureStreamsThePlainBytes(t *testing.T) {
	plain := bytes.Repeat([]byte("text "), 10_000)
	for c := range Count {
		var seen bytes.Buffer
		length, err := Measure(c, Encode(c, plain), 1<<20, &seen)
		require.NoError(t, err)
		assert.EqualValues(t, len(plain), length)
		assert.True(t, bytes.Equal(plain, seen.Bytes()), c)
		_, err = Measure(c, Encode(c, plain), length-1, nil)
		require.ErrorIs(t, err, ErrTooLarge)
		length, err = Measure(c, nil, 1<<20, nil)
		require.NoError(t, err, "an empty body labelled %v", c)
		assert.Zero(t, length)
	}
	_, err := Measure(Gzip, Encode(Gzip, plain)[:4], 1<<20, nil)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestSmallWorkDoesNotQueueBehindLarge(t *testing.T) {
	for _, size := range []int64{LargeBody, LargeBody + 1} {
		lane := converting.enter(size)
		for len(lane) < cap(lane) {
			converting.enter(size)
		}
		defer func() {
			for len(lane) > 0 {
				<-lane
			}
		}()
	}
	assert.NotEmpty(t, Encode(Brotli, make([]byte, smallBody)))
}

func FuzzAccept(f *testing.F) {
	f.Add("gzip;q=0.5, br ; q=0, *;q=NaN, IDENTITY;q=1e9")
	f.Fuzz(func(t *testing.T, field string) {
		accept := ParseAccept([]string{field, "br;q=0"})
		chosen := accept.Choose([]Coding{Brotli, Gzip}, Identity)
		assert.True(t, chosen == Identity || chosen == Gzip && accept[Gzip] > 0, chosen)
	})
}
