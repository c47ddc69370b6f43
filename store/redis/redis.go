// Package redis is the memory store with Redis behind it. Redis adds sharing
// between nodes, survival across restarts, and the fleet's lock and purge log.
package redis

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/memory"
)

const (
	// inlineSize is the largest value sent within the plain timeout. A larger
	// one gets a call of its own, with time to travel at slowestTransfer.
	inlineSize      = 512 << 10
	slowestTransfer = 10 << 20 // bytes a second
	// startupWait is how long after Open requests wait for the first contact.
	startupWait = 500 * time.Millisecond
)

// Store is a memory store backed by Redis.
type Store struct {
	options Options
	memory  *memory.Store
	client  goredis.UniversalClient
	logger  *zap.Logger
	onIDs   func(IDs)

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	started chan struct{} // closed after the first contact, or startupWait

	breaker breaker
	mirror  atomic.Pointer[mirror]
	syncing chan struct{} // a lock that can be waited for with a deadline
	backlog backlog
	wakeups wakeups

	loads    singleflight.Group
	lastVary atomic.Pointer[string] // sites tend to vary all pages alike
}

// Open returns at once and connects in the background. It fails only for a bad
// URL. The store calls onIDs with what any node passes to Announce.
func Open(options Options, tier *memory.Store, logger *zap.Logger, onIDs func(IDs)) (*Store, error) {
	newClient, err := parseURL(options)
	if err != nil {
		return nil, err
	}
	s := &Store{
		options: options,
		memory:  tier,
		client:  newClient(),
		logger:  logger.With(zap.String("address", options.Address())),
		onIDs:   onIDs,
		started: make(chan struct{}),
		syncing: make(chan struct{}, 1),
		breaker: breaker{recheck: make(chan struct{}, 1)},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.mirror.Store(newMirror(logID{}))
	s.lastVary.Store(new(string))
	open.Store(s, nil)
	s.running.Go(s.watch)
	s.running.Go(s.listen)
	return s, nil
}

// Close implements store.Store.
func (s *Store) Close() {
	s.breaker.closed.Store(false)
	s.stop()
	_ = s.client.Close() // it only fails if already closed
	s.running.Wait()
	open.Delete(s)
	s.bequeath()
	s.memory.Close()
}

// Get implements store.Store. It asks Redis only for what memory lacks.
func (s *Store) Get(ctx context.Context, key *store.Key, selector store.Selector) (*store.Entry, string) {
	e, vary := s.memory.Get(ctx, key, selector)
	if e != nil || !s.Available() {
		return e, vary
	}
	// A second try is for a request that joined the load of another variant.
	for range 2 {
		variant := selector(vary)
		loaded, _, _ := s.loads.Do(key.ID+string(variant[:]), func() (any, error) {
			r := reading{key: key, selector: selector, vary: vary}
			err := s.read(&r, nil)
			return &r, err
		})
		r := loaded.(*reading)
		if vary = r.vary; r.entry != nil && r.entry.Variant == selector(r.entry.Vary) && s.memory.Admits(r.entry) {
			return r.entry, vary
		}
		if vary == "" || selector(vary) == r.variant {
			break
		}
	}
	return nil, vary
}

// reading is one look for an entry in Redis.
type reading struct {
	key      *store.Key
	selector store.Selector
	vary     string
	variant  store.Variant
	skip     uint64 // an id that need not be sent
	entry    *store.Entry
}

// read fills in r and keeps what it finds in memory. If lease is not nil, it
// also tries for that.
func (s *Store) read(r *reading, lease *lease) error {
	local, keys := s.memory.Position(), s.keysOf(r.key)
	guess := r.vary
	if guess == "" {
		guess = *s.lastVary.Load()
	}
	for range 2 {
		r.variant = r.selector(guess)
		args := []any{guess, fieldOf(r.variant), fieldOf(store.Variant{}), idText(r.skip), inlineSize}
		var reply []any
		err := s.call(0, func(ctx context.Context) (err error) {
			if lease != nil && !lease.held {
				reply, err = lease.try(ctx, keys, args)
			} else {
				reply, err = readScript.Run(ctx, s.client, keys, args...).Slice()
			}
			return err
		})
		if err != nil || len(reply) == 0 {
			return err
		}
		vary, _ := reply[0].(string)
		if r.vary = vary; vary == "" || vary == guess {
			return s.take(r, reply[1:], keys, local)
		}
		guess = vary
		s.lastVary.Store(&vary)
	}
	return nil
}

// take keeps what a read found. Whatever is corrupt or purged is a miss.
func (s *Store) take(r *reading, found []any, keys []string, local store.Position) error {
	e, err := s.entryOf(found, keys, store.Meta{Key: *r.key, Position: local})
	if e == nil || e.Variant != r.selector(e.Vary) {
		return err
	}
	switch err := s.memory.Put(e); {
	case errors.Is(err, store.ErrSuperseded):
		r.entry, _ = s.memory.Get(s.ctx, r.key, r.selector)
	case !errors.Is(err, store.ErrPurged):
		r.entry = e
	}
	return nil
}

func (s *Store) entryOf(found []any, keys []string, m store.Meta) (*store.Entry, error) {
	if len(found) != 5 {
		return nil, nil
	}
	now := time.Now()
	ago := func(micros any) time.Time {
		n, _ := micros.(int64)
		return now.Add(-time.Duration(max(n, 0)) * time.Microsecond)
	}
	m.Began, m.Received = ago(found[2]), ago(found[3])
	value, err := s.valueOf(found, keys)
	if err != nil {
		return nil, err
	}
	e, err := decode(value, m)
	if err != nil {
		s.logger.Debug("ignoring a value that does not decode", zap.String("key", keys[1]))
	}
	if e == nil || !s.escapedPurges(e) {
		return nil, nil
	}
	return e, nil
}

func (s *Store) valueOf(found []any, keys []string) (value []byte, err error) {
	size, large := found[4].(int64)
	if !large {
		text, _ := found[4].(string)
		return []byte(text), nil
	}
	index, _ := found[0].(int64)
	field, _ := found[1].(string)
	err = s.call(size, func(ctx context.Context) (err error) {
		if value, err = s.client.HGet(ctx, keys[index-1], "v"+field).Bytes(); errors.Is(err, goredis.Nil) {
			return nil
		}
		return err
	})
	return value, err
}

// Put implements store.Store. A failure of Redis is not an error: the entry is
// in memory, and the breaker has been told.
func (s *Store) Put(e *store.Entry) error {
	err := s.memory.Put(e)
	if err == nil {
		s.write(e, nil)
	}
	return err
}

// write sends an entry to Redis, and gives up its lease, if any, in the same
// call. It reports whether it did.
func (s *Store) write(e *store.Entry, held *lease) bool {
	retention := e.Retention(time.Now())
	if retention <= 0 || !s.Available() {
		return false
	}
	value := encode(e)
	err := s.call(int64(len(value)), func(ctx context.Context) error {
		now, keys := time.Now(), s.keysOf(&e.Key)
		args := []any{
			fieldOf(e.Variant), e.Vary, value, idText(e.ID),
			now.Sub(e.Began).Microseconds(), now.Sub(e.Received).Microseconds(),
			max(e.Remaining(now), 0).Microseconds(), max(retention, time.Millisecond).Microseconds(),
			store.MaxVariants, e.Kind == store.Marker, ownerOf(&e.Key),
		}
		if held != nil {
			keys, args = append(keys, held.key), append(args, held.releaseArgs()...)
		}
		return putScript.Run(ctx, s.client, keys, args...).Err()
	})
	return err == nil
}

// Delete implements store.Store.
func (s *Store) Delete(e *store.Entry) {
	s.memory.Delete(e)
	err := s.call(0, func(ctx context.Context) error {
		return deleteScript.Run(ctx, s.client, s.keysOf(&e.Key),
			fieldOf(e.Variant), idText(e.ID), time.Since(e.Began).Microseconds(), e.Kind == store.Marker).Err()
	})
	if err != nil && e.Kind == store.Page { // an unpublished page must not come back with Redis
		s.postpone(nil, []target{{e.Key.Host, e.Key.URI}})
	}
}

func idText(id uint64) string { return strconv.FormatUint(id, 36) }

var _ store.Store = (*Store)(nil)
