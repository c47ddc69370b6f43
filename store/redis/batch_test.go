package redis

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/internal/rig/servers"
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

func TestItemsThatComeDuringASendShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, failure := make(chan struct{}), errors.New("failure")
		var sizes []int
		q := newBatcher(3, 1, func(items []int) error {
			<-gate
			sizes = append(sizes, len(items))
			return failure
		})
		for i := range 6 {
			go func() { assert.Same(t, failure, q.do(i)) }()
			synctest.Wait()
		}
		close(gate)
		synctest.Wait()
		assert.Equal(t, []int{1, 3, 2}, sizes)
	})
}

func TestPipelinedReadsGetTheirOwnReplies(t *testing.T) {
	r, a, b := fleet(t)
	bodies := make([]string, 60)
	for i := range bodies {
		body := make([]byte, 1+i*i*30) // some are too large to come in a pipeline
		rand.NewChaCha8([32]byte{byte(i)}).Read(body)
		bodies[i] = string(body)
		put(t, a, fmt.Sprint("/", i), bodies[i])
	}
	r.Do("SCRIPT", "FLUSH")
	var readers sync.WaitGroup
	for i, body := range bodies {
		readers.Go(func() { assert.True(t, body == storetest.Read(t, b, fmt.Sprint("/", i), ""), i) })
	}
	readers.Wait()
	assert.Zero(t, b.Health().Errors)
}

func TestReadThatMissesTakesTheLeaseForItsFetch(t *testing.T) {
	r, a, b := fleet(t)
	key, wanted := storetest.Key("/"), claim(time.Hour, progressing)
	leaseKey := a.redis.newLease(store.Claim{Key: key}).key
	read := func(m *member) *store.Entry {
		e, _ := m.GetOrLease(t.Context(), key, wanted.Selector, wanted.Age)
		return e
	}

	require.Nil(t, read(a))
	servers.Until(t, "the lease that no fetch wanted is released", func() bool { return r.Says("0", "EXISTS", leaseKey) })

	var commit func(*store.Entry)
	servers.Until(t, "a fetch comes in time to make no call", func() bool {
		if commit != nil {
			commit(nil)
		}
		before := a.Health().Calls
		read(a)
		commit, _, _ = a.lock(t.Context(), wanted)
		return a.Health().Calls == before+1
	})
	require.Nil(t, read(b))
	woken := make(chan *store.Entry)
	go func() {
		_, found, _ := b.lock(t.Context(), wanted)
		woken <- found
	}()
	servers.Until(t, "the other node waits", func() bool { return r.Says("+", "GET", leaseKey) })
	commit(storetest.Page(a, "/", "page"))
	assert.NotNil(t, <-woken)

	require.NotNil(t, read(node(t, r.URL(), "t:")))
	assert.True(t, r.Says("0", "EXISTS", leaseKey), "a hit takes no lease")
}
