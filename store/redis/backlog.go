package redis

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// maxBacklog bounds the bytes of records, and of URLs, kept for when Redis returns.
	maxBacklog   = 2 << 20
	itemOverhead = 128
)

// backlog is what this node could not tell the fleet.
type backlog struct {
	count atomic.Int64 // with those being replayed

	mu                       sync.Mutex
	records                  []record
	targets                  map[target]struct{} // to invalidate, if anybody has them
	recordBytes, targetBytes int
	taken                    int
}

func (b *backlog) size() int { return int(b.count.Load()) }

// add appends to the backlog, and replaces one that has grown too long with a purge
// of everything. Any visitor can add targets, so too many of those cause only a soft purge.
func (b *backlog) add(records []record, targets []target) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range records {
		b.records, b.recordBytes = append(b.records, r), b.recordBytes+r.size()
	}
	if b.targets == nil {
		b.targets = map[target]struct{}{}
	}
	for _, t := range targets {
		if _, repeated := b.targets[t]; !repeated {
			b.targets[t], b.targetBytes = struct{}{}, b.targetBytes+itemOverhead+len(t.host)+len(t.uri)
		}
	}
	if b.targetBytes > maxBacklog {
		expire := record{Purges: []store.Purge{{Match: store.MatchAll, Soft: true}}}
		b.records, b.recordBytes = append(b.records, expire), b.recordBytes+expire.size()
		b.targets, b.targetBytes = nil, 0
	}
	if b.recordBytes > maxBacklog {
		b.records, b.recordBytes = []record{{Purges: []store.Purge{{Match: store.MatchAll}}}}, 0
	}
	b.count.Store(int64(len(b.records) + len(b.targets) + b.taken))
}

func (r record) size() (bytes int) {
	for _, p := range r.Purges {
		bytes += itemOverhead + len(p.Host) + len(p.Value)
	}
	if r.IDs != nil {
		for _, id := range slices.Concat(r.IDs.IDs, r.IDs.URLs) {
			bytes += 16 + len(id)
		}
	}
	return bytes
}

// take empties the backlog. The caller must then give putBack what it could not send.
func (b *backlog) take() (records []record, targets []target) {
	b.mu.Lock()
	defer b.mu.Unlock()
	records, targets = b.records, slices.Collect(maps.Keys(b.targets))
	b.records, b.targets, b.recordBytes, b.targetBytes = nil, nil, 0, 0
	b.taken = len(records) + len(targets)
	return records, targets
}

func (b *backlog) putBack(records []record, targets []target) {
	b.add(records, targets)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.count.Add(int64(-b.taken))
	b.taken = 0
}

// postpone leaves work for the heartbeat. Until it is done, nothing from Redis is used.
func (s *Store) postpone(records []record, targets []target) {
	s.backlog.add(records, targets)
	s.openBreaker()
}

// replay sends the backlog.
func (s *Store) replay() error {
	records, targets := s.backlog.take()
	if len(records)+len(targets) == 0 {
		return nil
	}
	defer func() { s.backlog.putBack(records, targets) }()
	for ; len(targets) > 0; targets = targets[1:] {
		ctx, cancel := context.WithTimeout(s.ctx, s.backgroundTimeout())
		known, err := s.forget(ctx, targets[0])
		cancel()
		if err != nil {
			return err
		} else if known {
			records = append(records, record{Purges: store.PurgeOfURL(targets[0].host, targets[0].uri)})
		}
	}
	if err := s.appendRecords(records, s.backgroundTimeout()); err != nil {
		return err
	}
	records = nil
	return nil
}

// open lists the stores that have not been closed.
var open sync.Map

// transferBacklog hands the backlog of a closed store to those that use the same keys:
// a reload that changes a store's settings makes a new one.
func (s *Store) transferBacklog() {
	records, targets := s.backlog.take()
	lost := len(records) + len(targets)
	if lost == 0 {
		return
	}
	open.Range(func(key, _ any) bool {
		if successor := key.(*Store); successor.options.Address() == s.options.Address() && successor.options.Prefix == s.options.Prefix {
			successor.postpone(records, targets)
			lost = 0
		}
		return true
	})
	if lost > 0 {
		s.logger.Error("some purges never reached Redis; purge again when it is back", zap.Int("purges", lost))
	}
}
