package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

const (
	maxRecords = 50_000
	maxEpochs  = 1000
	readBatch  = 500
)

// record is one entry of the fleet's log.
type record struct {
	Purges []store.Purge `json:"purges,omitempty"`
	IDs    *IDs          `json:"ids,omitempty"`
}

// logID is a record's number within the random epoch of one log.
type logID struct{ epoch, seq uint64 }

func (id logID) String() string { return fmt.Sprintf("%d-%d", id.epoch, id.seq) }

func parseLogID(text string) (id logID, err error) {
	_, err = fmt.Sscanf(text, "%d-%d", &id.epoch, &id.seq)
	return id, err
}

func newEpoch() uint64 { return 1 + rand.Uint64N(1<<52) }
func newNonce() string { return idText(rand.Uint64()) }

// mirror is this node's copy of the fleet's log. Entries in Redis are compared
// with it. Each record also goes to the node's own log.
type mirror struct {
	epoch   uint64
	earlier []uint64 // epochs that the node has left behind
	log     *purgelog.Log
	nonce   any // of the last record; only catchUp touches it
}

func newMirror(head logID) *mirror { return &mirror{epoch: head.epoch, log: purgelog.New(head.seq)} }

func (m *mirror) head() logID { return logID{m.epoch, m.log.Head()} }

// Head implements store.Fleet.
func (s *Store) Head() (epoch, seq uint64) {
	head := s.mirror.Load().head()
	return head.epoch, head.seq
}

// checkPurges reports whether an entry from Redis may have been purged, and expires
// it if a soft purge matches. An entry counts as purged if it comes from another
// epoch of the log, or while this node has purges that Redis has yet to hear.
func (s *Store) checkPurges(e *store.Entry) (purged bool) {
	if e.Kind == store.HitForMiss {
		return false
	}
	m := s.mirror.Load()
	if e.Position.Epoch == m.epoch && e.Position.Seq > m.log.Head() {
		_ = s.catchUpWithin(s.options.Timeout) // if it fails, the entry stays ahead of the log
		m = s.mirror.Load()
	}
	if s.backlog.size() > 0 || e.Position.Epoch != m.epoch || e.Position.Seq > m.log.Head() {
		return true
	}
	purged, softAt := m.log.Since(e.Position.Seq, &e.Key, e.Tags)
	if !softAt.IsZero() {
		e.Expire(softAt)
	}
	return purged
}

func (s *Store) catchUp() error { return s.catchUpWithin(s.backgroundTimeout()) }

// catchUpWithin applies the records that this node has not seen. Each call to
// Redis, and the wait for another catch-up, gets the given time.
func (s *Store) catchUpWithin(timeout time.Duration) error {
	select {
	case s.syncing <- struct{}{}:
		defer func() { <-s.syncing }()
	case <-time.After(timeout):
		return context.DeadlineExceeded
	}
	for {
		ctx, cancel := context.WithTimeout(s.ctx, timeout)
		done, err := s.readLog(ctx)
		cancel()
		if done || err != nil {
			return err
		}
	}
}

// readLog reads on from the mirror's last record, which must still be there.
func (s *Store) readLog(ctx context.Context) (done bool, err error) {
	m, key := s.mirror.Load(), s.logKeys()[0]
	head := m.head()
	batch, err := s.client.XRangeN(ctx, key, head.String(), fmt.Sprintf("%d-%d", head.epoch, uint64(1<<62)), readBatch).Result()
	if err != nil {
		return false, err
	}
	if len(batch) == 0 || batch[0].ID != head.String() || batch[0].Values["nonce"] != m.nonce {
		return false, s.startOver(ctx, m)
	}
	for _, message := range batch[1:] {
		s.apply(m, message)
	}
	return len(batch) < readBatch, nil
}

// startOver makes a new mirror, because the log no longer has the old one's last record.
func (s *Store) startOver(ctx context.Context, old *mirror) error {
	keys := s.logKeys()[:1]
	if err := headScript.Run(ctx, s.client, keys, newEpoch(), newNonce()).Err(); err != nil {
		return err
	}
	oldest, err := s.client.XRangeN(ctx, keys[0], "-", "+", 1).Result()
	if err != nil || len(oldest) == 0 {
		return err
	}
	first, err := parseLogID(oldest[0].ID)
	if err != nil {
		return err
	}
	if first.epoch == old.epoch && first.seq <= old.log.Head() || slices.Contains(old.earlier, first.epoch) {
		// A failover or an old snapshot has lost records, whose numbers will be
		// used again. Only a new epoch keeps what they purged from coming back.
		return discardScript.Run(ctx, s.client, keys, first.epoch).Err()
	}
	m := newMirror(logID{first.epoch, first.seq - 1})
	m.earlier = old.earlier
	if first.epoch != old.epoch {
		m.earlier = append(slices.Clone(old.earlier[max(0, len(old.earlier)-maxEpochs):]), old.epoch)
	}
	s.mirror.Store(m)
	if first.seq > 1 {
		// Records were trimmed unseen, and could have purged anything.
		_ = s.node.Purge([]store.Purge{{Match: store.MatchAll}})
	}
	s.apply(m, oldest[0])
	return nil
}

// apply updates the mirror before the node's own log. A read takes its local
// position before it looks at the mirror, so it meets each purge in at least one.
func (s *Store) apply(m *mirror, message goredis.XMessage) {
	var r record
	if text, has := message.Values["record"].(string); has {
		if err := json.Unmarshal([]byte(text), &r); err != nil {
			r = record{Purges: []store.Purge{{Match: store.MatchAll}}} // it could have purged anything
		}
	}
	_ = m.log.Append(r.Purges) // a mirror has no journal that could fail
	m.nonce = message.Values["nonce"]
	if len(r.Purges) > 0 {
		_ = s.node.Purge(r.Purges)
	}
	if r.IDs != nil {
		s.onIDs(*r.IDs)
	}
}

// appendRecords adds records to the log and applies them here by reading them
// back, so that they count once. It fails unless it has seen them all.
func (s *Store) appendRecords(records []record, timeout time.Duration) error {
	var ids []logID
	for _, r := range records {
		text, _ := json.Marshal(r) // only strings and booleans
		ctx, cancel := context.WithTimeout(s.ctx, timeout)
		reply, err := appendScript.Run(ctx, s.client, s.logKeys()[:1], newEpoch(), newNonce(), text, maxRecords, s.channel(), eventLog).Text()
		cancel()
		if err != nil {
			return err
		}
		id, err := parseLogID(reply)
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	if err := s.catchUpWithin(timeout); err != nil {
		return err
	}
	head := s.mirror.Load().head()
	if slices.ContainsFunc(ids, func(id logID) bool { return id.epoch != head.epoch || id.seq > head.seq }) {
		return errors.New("the purge log was lost")
	}
	return nil
}
