package tiered

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/storetest"
)

// mapTier keeps encoded entries beside their keys and times, as a disk would.
type mapTier struct {
	gate      chan struct{} // writes wait until it is closed, if it is not nil
	deleteErr error
	gets      atomic.Int32

	mu     sync.Mutex
	values map[string][]byte
	metas  map[string]store.Meta
}

func newMapTier() *mapTier {
	return &mapTier{values: map[string][]byte{}, metas: map[string]store.Meta{}}
}

func (m *mapTier) wait() {
	if m.gate != nil {
		<-m.gate
	}
}

func (m *mapTier) Get(_ context.Context, q store.Query) (*store.Entry, string, error) {
	m.gets.Add(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	meta, ok := m.metas[q.Key.ID]
	if !ok {
		return nil, "", nil
	}
	e, err := store.Decode(m.values[q.Key.ID], store.Meta{Key: *q.Key, Began: meta.Began, Received: meta.Received, Position: meta.Position}, nil)
	return e, "", err
}

func (m *mapTier) Put(ctx context.Context, e *store.Entry) (err error) {
	m.wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.metas[e.Key.ID] = e.Meta
	m.values[e.Key.ID], err = store.Encode(ctx, e)
	return err
}

func (m *mapTier) Delete(_ context.Context, e *store.Entry) error {
	m.wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.metas[e.Key.ID].ID == e.ID && m.deleteErr == nil {
		delete(m.metas, e.Key.ID)
	}
	return m.deleteErr
}

func open(t *testing.T, tiers ...store.Tier) *Cache {
	c := New(Options{MaxSize: 32 << 20, Tiers: tiers})
	t.Cleanup(c.Close)
	return c
}

// putBelow stores a page, and then evicts it from memory.
func putBelow(t *testing.T, c *Cache, uri string) *store.Entry {
	e := storetest.Page(c, uri, "page")
	require.NoError(t, c.Put(e))
	c.Flush(t.Context())
	c.memory.Delete(t.Context(), e)
	return e
}

func TestContractOfMemoryAlone(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (storetest.Cache, func() storetest.Cache) {
		c := open(t)
		return c, func() storetest.Cache { return c }
	})
}

func TestAddedTiersGetReadsWritesAndDeletes(t *testing.T) {
	second, third := newMapTier(), newMapTier()
	c := open(t, second, third)
	e := putBelow(t, c, "/")
	assert.Equal(t, [2]int{1, 1}, [2]int{len(second.metas), len(third.metas)})

	clear(second.metas)
	for range 2 {
		assert.Equal(t, "page", storetest.Read(t, c, "/", ""))
	}
	c.Flush(t.Context())
	assert.Len(t, second.metas, 1, "it was promoted to the tier before")
	assert.EqualValues(t, 1, third.gets.Load(), "and to memory")

	c.Delete(e)
	c.Flush(t.Context())
	assert.Zero(t, len(second.metas)+len(third.metas))
}

func TestPurgesReachWhatOnlyALowerTierHolds(t *testing.T) {
	c := open(t, newMapTier())
	for _, uri := range []string{"/purged", "/invalidated", "/kept"} {
		putBelow(t, c, uri)
	}
	require.NoError(t, c.Purge([]store.Purge{{Match: store.MatchPrefix, Value: "/p"}}))
	c.Invalidate("example.com", "/invalidated")
	assert.Empty(t, storetest.Read(t, c, "/purged", "")+storetest.Read(t, c, "/invalidated", ""))
	assert.Equal(t, "page", storetest.Read(t, c, "/kept", ""))
}

func TestDeletedEntryDoesNotComeBack(t *testing.T) {
	tier := newMapTier()
	c := open(t, tier)
	e := putBelow(t, c, "/")
	tier.gate, tier.deleteErr = make(chan struct{}), errors.New("broken")
	c.Delete(e)
	assert.Empty(t, storetest.Read(t, c, "/", ""), "while the delete is queued")
	close(tier.gate)
	c.Flush(t.Context())
	assert.Empty(t, storetest.Read(t, c, "/", ""), "after it has failed")
}

func TestStalledTierCostsBoundedBytesAndNoGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled, healthy := newMapTier(), newMapTier()
		stalled.gate = make(chan struct{})
		c, body := open(t, stalled, healthy), strings.Repeat("x", 100<<10)
		before := runtime.NumGoroutine()
		for i := range 200 {
			require.NoError(t, c.Put(storetest.Page(c, fmt.Sprint("/", i), body)))
			synctest.Wait()
		}
		assert.LessOrEqual(t, runtime.NumGoroutine(), before+2)
		assert.Len(t, healthy.metas, 200)
		close(stalled.gate)
		c.Flush(t.Context())
		assert.InDelta(t, minQueueSize/len(body), len(stalled.metas), 3)
		assert.Zero(t, c.Account().Held())
	})
}

func TestMemoryOnlyCommitSkipsLowerTiers(t *testing.T) {
	tier := newMapTier()
	c := open(t, tier)
	ticket := c.Begin(storetest.Key("/"))
	ticket.MemoryOnly()
	require.NoError(t, ticket.Commit(storetest.PageAt(ticket.Position(), "/", "page"), nil))
	c.Flush(t.Context())
	assert.Empty(t, tier.metas)
	assert.Equal(t, "page", storetest.Read(t, c, "/", ""))
}

func TestInvalidationCoversOnlyWhatIsHeldOrFetched(t *testing.T) {
	c := open(t)
	require.NoError(t, c.Put(storetest.Page(c, "/cart", "", storetest.HitForMiss)))
	ended := c.Begin(storetest.Key("/other"))
	ended.Abort()
	ended.Abort()
	c.Invalidate("example.com", "/cart")
	c.Invalidate("example.com", "/other")
	assert.Zero(t, c.PurgeSeq())

	ticket := c.Begin(storetest.Key("/"))
	c.Invalidate("example.com", "/")
	assert.True(t, c.PurgedSince(ticket.Position().Local, storetest.Key("/"), ""))
	assert.ErrorIs(t, ticket.Commit(storetest.PageAt(ticket.Position(), "/", "old"), nil), store.ErrPurged)
}

// slowFleet grants a lease whenever it is told to, even to a caller that has given up.
type slowFleet struct {
	store.Fleet
	grant    chan struct{}
	released atomic.Int32
}

func (*slowFleet) Join(store.Node)        {}
func (*slowFleet) Close()                 {}
func (*slowFleet) Head() store.Position   { return store.Position{} }
func (f *slowFleet) Release(*store.Entry) { f.released.Add(1) }

func (f *slowFleet) Lock(context.Context, store.Claim) (store.Lease, *store.Entry, error) {
	<-f.grant
	return f, nil, nil
}

func TestLeaseGrantedAfterAbortIsReleasedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := &slowFleet{grant: make(chan struct{})}
		c := New(Options{MaxSize: 1e6, Fleet: fleet})
		defer c.Close()
		ticket := c.Begin(storetest.Key("/"))
		go ticket.Lock(t.Context(), store.Claim{Selector: storetest.Selecting(""), Timeout: time.Hour})
		synctest.Wait()
		ticket.Abort()
		close(fleet.grant)
		synctest.Wait()
		ticket.Abort()
		synctest.Wait()
		assert.EqualValues(t, 1, fleet.released.Load())
	})
}
