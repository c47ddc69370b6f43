package redis

import (
	"context"
	"errors"
	"time"
	"unsafe"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

// Get implements store.Tier. Whatever is corrupt or purged is a miss, and so is a
// body for which the node has no memory to spare.
func (s *Store) Get(_ context.Context, q store.Query) (*store.Entry, string, error) {
	r := reading{Query: q}
	if q.LeaseAge <= 0 || q.Vary != "" {
		err := s.read(&r, nil)
		return r.entry, r.Vary, err
	}
	l := s.newLease(store.Claim{Key: q.Key, Age: q.LeaseAge})
	l.onlyIfAbsent = true
	err := s.read(&r, l)
	if l.held {
		s.early.keep(l)
	}
	return r.entry, r.Vary, err
}

// noVariant is the argument for a response that does not vary.
var noVariant any = fieldOf(store.Variant{})

// reading is one look for an entry in Redis.
type reading struct {
	store.Query
	skip  uint64 // the ID of an entry that the node already has
	entry *store.Entry
}

// read fills in r. If lease is not nil, the same call to Redis tries to take it.
func (s *Store) read(r *reading, lease *lease) error {
	// The position comes first, so that it is before any purge that the read misses.
	meta := store.Meta{Key: *r.Key, Position: store.Position{Local: s.node.PurgeSeq()}}
	var keys []string
	if lease != nil {
		keys = lease.keys
	} else {
		keys = s.keysOf(r.Key)
	}
	guess := r.Vary
	if guess == "" {
		guess = *s.lastVary.Load()
	}
	// The second try is for a wrong guess of the Vary fields.
	for range 2 {
		args := append(make([]any, 0, 8), guess, fieldOf(r.Selector(guess)), noVariant, idText(r.skip), inlineLimit{})
		var reply []any
		var err error
		if lease != nil && !lease.held {
			reply, err = lease.try(args)
		} else {
			reply, err = list(s.run(readScript, 0, keys, args...))
		}
		if err != nil || len(reply) == 0 {
			return err
		}
		vary, _ := reply[0].(string)
		r.Vary = vary
		if vary == "" || vary == guess {
			e, err := s.entryOf(reply[1:], keys, meta)
			if e != nil && e.Variant == r.Selector(e.Vary) {
				r.entry = e
			}
			return err
		}
		guess = vary
		s.lastVary.Store(&vary)
	}
	return nil
}

func list(reply *goredis.Cmd, err error) ([]any, error) {
	if err != nil {
		return nil, err
	}
	return reply.Slice()
}

// entryOf makes an entry of what luaRead found, or returns nil if that is unusable.
func (s *Store) entryOf(found []any, keys []string, m store.Meta) (*store.Entry, error) {
	if len(found) != 5 {
		return nil, nil
	}
	now, account := time.Now(), s.node.Account()
	ago := func(micros any) time.Time {
		n, _ := micros.(int64)
		return now.Add(-time.Duration(max(n, 0)) * time.Microsecond)
	}
	m.Began, m.Received = ago(found[2]), ago(found[3])
	value, err := s.valueOf(found, keys)
	if err != nil || value == nil {
		return nil, err
	}
	account.Add(int64(len(value)))
	e, err := store.Decode(value, m, account)
	account.Add(-int64(len(value)))
	if err != nil {
		s.logger.Debug("ignoring a value", zap.String("key", keys[1]), zap.Error(err))
		return nil, nil
	}
	if e.Key.User != m.Key.User {
		return nil, nil
	}
	s.lately.note(e.Key.Host, e.Key.URI)
	purged := s.checkPurges(e)
	if purged {
		return nil, nil
	}
	return e, nil
}

// valueOf returns the value that luaRead sent, or fetches one that was too large
// to send. It returns nil if that has gone, or if there is no memory for it.
func (s *Store) valueOf(found []any, keys []string) (value []byte, err error) {
	size, large := found[4].(int64)
	if !large {
		text, _ := found[4].(string)
		return unsafe.Slice(unsafe.StringData(text), len(text)), nil // Decode only reads it
	}
	room := s.node.Account().Borrow(size)
	if !room {
		return nil, nil
	}
	defer s.node.Account().Return(size)
	index, _ := found[0].(int64)
	field, _ := found[1].(string)
	err = s.call(size, func(ctx context.Context) (err error) {
		value, err = s.client.HGet(ctx, keys[index-1], "v"+field).Bytes()
		if errors.Is(err, goredis.Nil) {
			return nil
		}
		return err
	})
	return value, err
}

// Put implements store.Tier.
func (s *Store) Put(ctx context.Context, e *store.Entry) error {
	_, err := s.write(ctx, e, nil)
	return err
}

// write sends an entry to Redis, and gives up its lease, if any, in the same call.
// It reports whether that call was made and succeeded.
func (s *Store) write(ctx context.Context, e *store.Entry, held *lease) (sent bool, err error) {
	retention := e.Retention(time.Now())
	if retention <= 0 || e.DiskOnly {
		return false, nil
	} else if !s.awaitAvailable() {
		return false, store.ErrUnavailable
	}
	value, err := store.Encode(ctx, e)
	if err != nil {
		return false, err
	}
	if e.Key.User != "" {
		retention = min(retention, userRetention)
		fits := s.userBytes.spend(int64(len(value))+keyOverhead, retention, s.node.MaxSize()/2)
		if !fits {
			return false, nil
		}
	}
	s.node.Account().Add(int64(len(value)))
	defer s.node.Account().Add(-int64(len(value)))
	now, keys := time.Now(), s.keysOf(&e.Key)
	args := []any{
		fieldOf(e.Variant), e.Vary, value, idText(e.ID),
		now.Sub(e.Began).Microseconds(), now.Sub(e.Received).Microseconds(),
		max(e.Remaining(now), 0).Microseconds(), max(retention, time.Millisecond).Microseconds(),
		store.MaxVariants, e.Kind == store.HitForMiss, ownerOf(e),
	}
	if held != nil {
		keys, args = append(keys, held.key), append(args, held.releaseArgs()...)
	}
	_, err = s.run(putScript, len(value), keys, args...)
	return err == nil, err
}

// Delete implements store.Tier.
func (s *Store) Delete(_ context.Context, e *store.Entry) error {
	_, err := s.run(deleteScript, 0, s.keysOf(&e.Key),
		fieldOf(e.Variant), idText(e.ID), time.Since(e.Began).Microseconds(), e.Kind == store.HitForMiss)
	return err
}
