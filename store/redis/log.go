package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

const readBatch = 500

// errLogLost means that the log no longer has the mirror's last record.
var errLogLost = errors.New("the purge log was lost")

// stream is one of the fleet's two logs, and this node's place in it. Purges of users
// have their own, so that no number of them pushes another purge out.
type stream struct {
	*Store
	key, events string // the names of the log and of its channel

	// These connect it to the node; see store.Node.
	hear   func(purges []store.Purge, cursor string) error
	cursor func() string
	doubt  func(heard cursor)

	mirror atomic.Pointer[mirror]
	// inStep is the mirror, while the subscription is known to bring every record
	// that follows it. Only then does losing the log lose no purge.
	inStep      atomic.Pointer[mirror]
	caughtUp    atomic.Bool   // the node has reached the end of the log at least once
	syncing     chan struct{} // a lock on writing the mirror, which can be waited for with a deadline
	progress    broadcast     // of the mirror or inStep
	receipts    *receipts     // nil unless a record's sender waits for the other nodes
	saveHistory chan struct{} // nil if the log keeps no history
}

func (s *Store) newStream(key, events string) *stream {
	log := &stream{Store: s, key: key, events: events, syncing: make(chan struct{}, 1)}
	log.mirror.Store(newMirror(newHistory(logID{}), logID{}))
	return log
}

func (s *stream) isInStep() bool { return s.inStep.Load() == s.mirror.Load() }

// catchUp applies the records that this node has not seen. If the log has been lost,
// it lets the subscription lead on to the new one, which leaves no gap.
func (s *stream) catchUp(timeout time.Duration) error {
	epoch, _ := s.head()
	err := s.readLog(timeout, !s.isInStep())
	if !errors.Is(err, errLogLost) {
		return err
	}
	ctx, cancel := s.withTimeout(s.ctx, timeout)
	defer cancel()
	last, err := s.openLog(ctx)
	if err != nil {
		return err
	}
	if last.epoch != epoch {
		applied := s.awaitApplied(last.nonce, s.backgroundTimeout())
		if applied {
			return nil
		}
	}
	return s.readLog(timeout, true)
}

// awaitApplied waits for the subscription to bring a record, and reports whether it did.
func (s *stream) awaitApplied(nonce string, timeout time.Duration) bool {
	for deadline := time.After(timeout); ; {
		progress, m := s.progress.next(), s.mirror.Load()
		if applied := m.applied(nonce); applied || s.inStep.Load() != m {
			return applied
		}
		select {
		case <-progress:
		case <-deadline:
			return false
		}
	}
}

// exclusively runs f while nobody else changes the mirror.
func (s *stream) exclusively(timeout time.Duration, f func() error) error {
	select {
	case s.syncing <- struct{}{}:
		defer func() { <-s.syncing }()
		return f()
	case <-time.After(timeout):
		return context.DeadlineExceeded
	}
}

// readLog reads the log to its end. Each call to Redis, and the wait for another
// reader, gets the given time. If the log is lost, it may start over.
func (s *stream) readLog(timeout time.Duration, mayStartOver bool) error {
	return s.exclusively(timeout, func() (err error) {
		for done := false; !done && err == nil; {
			ctx, cancel := s.withTimeout(s.ctx, timeout)
			done, err = s.readOn(ctx)
			if errors.Is(err, errLogLost) && mayStartOver {
				err = s.startOver(ctx)
			}
			cancel()
		}
		if err == nil {
			s.caughtUp.Store(true)
		}
		return err
	})
}

// readOn reads on from the mirror's last record, which must still be there.
func (s *stream) readOn(ctx context.Context) (done bool, err error) {
	m := s.mirror.Load()
	head := *m.head.Load()
	batch, err := s.readRange(ctx, head.logID.String(), logID{head.epoch, 1 << 62}.String(), readBatch)
	if err != nil {
		return false, err
	} else if len(batch) == 0 || batch[0].cursor != head {
		return false, errLogLost
	}
	s.apply(m, batch[1:]...)
	return len(batch) < readBatch, nil
}

func (s *stream) readRange(ctx context.Context, first, last string, count int64) ([]logged, error) {
	messages, err := s.client.XRangeN(ctx, s.key, first, last, count).Result()
	if goredis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil, nil // openLog replaces it
	}
	return convert(messages, func(message goredis.XMessage) logged {
		text, _ := message.Values["record"].(string)
		return logged{parseCursor(fmt.Sprint(message.ID, " ", message.Values["nonce"])), s.decode(text)}
	}), err
}

// decode reads a record. Whatever the users' log has, it purges no shared entry.
func (s *stream) decode(text string) record {
	r := decodeRecord(text)
	for i := range r.Purges {
		if s == s.users && r.Purges[i].Plain.Match != store.MatchUser {
			r.Purges[i] = wirePurge{Plain: store.Purge{Match: store.MatchUser}}
		}
	}
	return r
}

// inLog reports whether the log has a record.
func (s *stream) inLog(ctx context.Context, c cursor) (bool, error) {
	if c.epoch == 0 {
		return false, nil
	}
	found, err := s.readRange(ctx, c.logID.String(), c.logID.String(), 1)
	return len(found) == 1 && found[0].cursor == c, err
}

// startOver makes a new mirror from the log's oldest record. Unless the log reaches
// back to the last record that the node heard, the node may have missed a purge.
func (s *stream) startOver(ctx context.Context) error {
	if _, err := s.openLog(ctx); err != nil {
		return err
	}
	old, heard := s.mirror.Load(), parseCursor(s.cursor())
	resumes, err := s.inLog(ctx, heard)
	if err != nil {
		return err
	}
	oldest, err := s.readRange(ctx, "-", "+", 1)
	if err != nil || len(oldest) == 0 {
		return err
	}
	first := oldest[0]
	wasAfterFirst := func(c cursor) bool { return c.epoch == first.epoch && c.seq >= first.seq }
	if wasAfterFirst(*old.head.Load()) || !resumes && wasAfterFirst(heard) || slices.Contains(old.earlier, first.epoch) {
		// A failover or an old snapshot has lost records, whose numbers will be
		// used again. Only a new epoch keeps what they purged from coming back.
		return discardScript.Run(ctx, s.client, []string{s.key}, first.epoch, s.events).Err()
	}
	before := logID{first.epoch, first.seq - 1}
	m := newMirror(s.loadHistory(before), before)
	m.earlier = old.leaving(first.epoch)
	if resumes && wasAfterFirst(heard) {
		m.heard = heard.logID
	} else {
		s.doubt(heard)
	}
	s.mirror.Store(m)
	s.apply(m, first)
	return nil
}

func (s *Store) doubtEverything(heard cursor) {
	select {
	case <-s.started:
	default:
		if s.node.PurgeSeq() == 0 {
			return // a new node, whose requests still wait for the first contact, holds nothing
		}
	}
	s.node.Doubt()
	if heard.epoch != 0 {
		s.logger.Warn("this node may have missed a purge, because Redis lost part of the purge log; it revalidates what it holds")
	}
}

// loadHistory returns the history that another node saved, if it reaches into the
// log, whose oldest record follows before. Otherwise it returns an empty one.
func (s *stream) loadHistory(before logID) *history {
	if before.seq == 0 || s.saveHistory == nil {
		return newHistory(before)
	}
	ctx, cancel := s.withTimeout(s.ctx, s.backgroundTimeout())
	defer cancel()
	text, _ := s.client.Get(ctx, s.historyKey()).Bytes() // doing without costs only misses
	h, err := decodeHistory(text)
	if err != nil {
		return newHistory(before)
	}
	last := parseCursor(h.Cursor)
	if joins, _ := s.inLog(ctx, last); !joins || last.epoch != before.epoch {
		return newHistory(before)
	}
	return h
}

// keepHistory saves the mirror's history whenever it is asked to, so that a node that
// starts later can use the entries that are older than the log.
func (s *stream) keepHistory() {
	for {
		select {
		case <-s.saveHistory:
		case <-s.ctx.Done():
			return
		}
		m := s.mirror.Load()
		m.mu.RLock()
		snapshot := m.history.snapshot()
		m.mu.RUnlock()
		text, _ := json.Marshal(snapshot) // only numbers, strings and booleans
		ctx, cancel := s.withTimeout(s.ctx, 5*s.backgroundTimeout())
		if err := s.client.Set(ctx, s.historyKey(), text, 0).Err(); err != nil {
			s.logger.Debug("the history of purges was not saved", zap.Error(err))
		}
		cancel()
	}
}
