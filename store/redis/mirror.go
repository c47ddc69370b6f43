package redis

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// maxNonces is how many of the latest records a mirror can recognise, at least.
const maxNonces = 4096

// mirror is this node's copy of the fleet's log, without a gap. Entries in Redis
// are compared with it. Only the holder of stream.syncing changes it.
type mirror struct {
	head    atomic.Pointer[cursor]
	earlier []uint64 // epochs that the node has left behind
	heard   logID    // the node's own log had the records up to this one when the mirror was made

	mu      sync.RWMutex
	recent  *purgelog.Log // exact, and numbered like the history
	history *history
	nonces  [2]map[string]bool // of the records that the node has applied: older, newer
}

// newMirror returns a mirror for the records after one that a history reaches.
func newMirror(h *history, after logID) *mirror {
	number, _ := h.number(after)
	m := &mirror{recent: purgelog.New(number), history: h, nonces: [2]map[string]bool{{}, {}}}
	m.head.Store(&cursor{logID: after})
	return m
}

// leaving returns the epochs that are behind a node that moves on to this one.
func (m *mirror) leaving(epoch uint64) []uint64 {
	if left := m.head.Load().epoch; left != epoch {
		return append(slices.Clone(m.earlier[max(0, len(m.earlier)-maxSpans):]), left)
	}
	return m.earlier
}

// add takes the record that follows the head, which may be the first of a new log.
func (m *mirror) add(r logged) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.epoch != m.head.Load().epoch {
		m.earlier = m.leaving(r.epoch)
		m.history.begin(r.epoch)
	}
	_ = m.recent.Append(convert(r.Purges, wirePurge.purge)) // it has no journal that could fail
	m.history.add(m.recent.Head(), r)
	m.head.Store(new(r.cursor))
}

func (m *mirror) noteApplied(records []logged) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range records {
		if len(m.nonces[1]) >= maxNonces {
			m.nonces = [2]map[string]bool{m.nonces[1], {}}
		}
		m.nonces[1][r.nonce] = true
	}
}

// applied reports whether a recent record has taken effect on this node.
func (m *mirror) applied(nonce string) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.nonces[0][nonce] || m.nonces[1][nonce]
}

// since is purgelog.Log.Since for an entry from Redis whose fetch began at a record.
// One from a part of the log that the mirror lacks counts as purged.
func (m *mirror) since(at logID, e *store.Entry) (purged bool, softAt time.Time) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	number, known := m.history.number(at)
	switch {
	case !known || at.epoch == 0: // a node that has never reached Redis has no epoch
		return true, time.Time{}
	case number < m.recent.Floor():
		return m.history.purgedSince(number, &e.Key, e.Tags), time.Time{}
	}
	return m.recent.Since(number, &e.Key, e.Tags)
}

// Head implements store.Fleet.
func (s *Store) Head() (p store.Position) {
	p.Epoch, p.Seq = s.purges.head()
	p.UsersEpoch, p.UsersSeq = s.users.head()
	return p
}

func (s *stream) head() (epoch, seq uint64) {
	head := s.mirror.Load().head.Load()
	return head.epoch, head.seq
}

// checkPurges reports whether an entry from Redis may have been purged, and expires
// it if a soft purge matches. All count as purged while this node has purges that
// Redis has yet to hear.
func (s *Store) checkPurges(e *store.Entry) (purged bool) {
	if e.Kind == store.HitForMiss {
		return false
	}
	at := &e.Position
	return s.backlog.size() > 0 || s.purges.purgedSince(logID{at.Epoch, at.Seq}, e) ||
		e.Key.User != "" && s.users.purgedSince(logID{at.UsersEpoch, at.UsersSeq}, e)
}

func (s *stream) purgedSince(at logID, e *store.Entry) bool {
	if epoch, seq := s.head(); at.epoch == epoch && at.seq > seq {
		_ = s.catchUp(s.options.Timeout) // if it fails, the entry stays ahead of the log
	}
	purged, softAt := s.mirror.Load().since(at, e)
	if !softAt.IsZero() {
		e.Expire(softAt)
	}
	return purged
}

// apply updates the mirror before the node's own log. A read takes its local
// position before it looks at the mirror, so it meets each purge in at least one.
func (s *stream) apply(m *mirror, records ...logged) {
	var purges []store.Purge
	for i, r := range records {
		m.add(r)
		if r.IDs != nil {
			s.onIDs(*r.IDs)
		}
		if r.epoch == m.heard.epoch && r.seq <= m.heard.seq {
			continue
		}
		for _, w := range r.Purges {
			if p := w.purge(); !r.Writes || s.mayHold(p) {
				purges = append(purges, p)
			}
		}
		// The node may have a journal to write, so it hears records in batches. It
		// hears of those without purges now and then, to keep its cursor in the log.
		due := len(purges) > 0 && i == len(records)-1
		if due || len(purges) >= 10*recordItems || r.seq%1024 == 1 {
			_ = s.hear(purges, r.String()) // they take effect in any case
			purges = nil
		}
	}
	m.noteApplied(records)
	s.progress.send()
}

// mayHold reports whether a write's purge could match anything on this node.
func (s *Store) mayHold(p store.Purge) bool {
	return p.Match != store.MatchURI || store.IsAlias(p.Value) || s.lately.has(p.Host, p.Value) || s.node.Holds(p.Host, p.Value)
}

// recentReads knows which URLs may be on their way from Redis to the node, which
// does not count them as held until they arrive. URLs share its slots.
type recentReads struct{ slots [4096]atomic.Int64 }

var (
	readSeed = maphash.MakeSeed()
	began    = time.Now()
)

func (r *recentReads) slot(host, uri string) *atomic.Int64 {
	return &r.slots[maphash.Comparable(readSeed, [2]string{host, uri})%uint64(len(r.slots))]
}

func (r *recentReads) note(host, uri string) {
	r.slot(host, uri).Store(int64(time.Since(began) + time.Minute))
}

func (r *recentReads) has(host, uri string) bool {
	return r.slot(host, uri).Load() > int64(time.Since(began))
}
