package redis

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSilentNodeIsWaitedForOnceUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReceipts()
		var nonce string
		waited := func(listeners, answers int) time.Duration {
			began := time.Now()
			nonce = r.expect()
			for range answers {
				r.count(nonce)
			}
			r.count("another node's")
			r.await(nonce, listeners, time.Second)
			return time.Since(began)
		}
		assert.Zero(t, waited(3, 3))
		assert.Equal(t, time.Second, waited(3, 2))
		assert.Zero(t, waited(3, 2))
		r.count(nonce)
		assert.Equal(t, time.Second, waited(3, 2), "the late receipt showed that it is back")
		assert.Equal(t, time.Second, waited(2, 1), "it may be the one that has left")
		assert.Empty(t, r.awaited)
	})
}
