package redis

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// recordItems bounds the size of a record.
	recordItems = 100
	// maxBacklog bounds the records, and the URLs, kept for when Redis returns.
	maxBacklog = 10_000
)

// IDs are ids that exist, for the Bloom guards of a cache block.
type IDs struct {
	Name string   `json:"name,omitempty"` // empty for every block
	IDs  []string `json:"ids,omitempty"`
	URLs []string `json:"urls,omitempty"`
}

// Purge implements store.Store. It is tried even while the breaker is open: a
// Redis that is only full still carries purges.
func (s *Store) Purge(purges []store.Purge) error {
	var records []record
	for batch := range slices.Chunk(purges, recordItems) {
		records = append(records, record{Purges: batch})
	}
	err := s.publish(records)
	if err != nil {
		_ = s.memory.Purge(purges)
	}
	return err
}

// Announce passes ids to every node's onIDs, this one's included.
func (s *Store) Announce(ids IDs) error {
	var records []record
	for batch := range slices.Chunk(ids.IDs, recordItems) {
		records = append(records, record{IDs: &IDs{Name: ids.Name, IDs: batch}})
	}
	for batch := range slices.Chunk(ids.URLs, recordItems) {
		records = append(records, record{IDs: &IDs{Name: ids.Name, URLs: batch}})
	}
	return s.publish(records)
}

// publish sends records to the fleet now or, failing that, when Redis returns.
func (s *Store) publish(records []record) error {
	if len(records) == 0 || s.appendRecords(records, s.options.Timeout) == nil {
		return nil
	}
	s.backlog.add(records, nil)
	s.openBreaker()
	return store.ErrUnavailable
}

func purgeOfURL(host, uri string) []store.Purge {
	return []store.Purge{{Match: store.MatchURI, Host: host, Value: uri}}
}

// Invalidate implements store.Store.
func (s *Store) Invalidate(host, uri string) {
	var known bool
	err := s.call(0, func(ctx context.Context) (err error) {
		known, err = s.forget(ctx, target{host, uri})
		return err
	})
	if err != nil {
		s.backlog.add(nil, []target{{host, uri}})
		s.openBreaker()
		s.memory.Invalidate(host, uri)
	} else if known {
		_ = s.Purge(purgeOfURL(host, uri)) // a failure is replayed
	}
}

type target struct{ host, uri string }

// forget makes Redis's entries for a URL unusable, and reports whether Redis or
// this node knew the URL, so that it is worth a record.
func (s *Store) forget(ctx context.Context, t target) (bool, error) {
	held, hint := s.memory.Holds(t.host, t.uri), ""
	if !held {
		hint = eventInvalidate + t.host + " " + t.uri
	}
	known, err := invalidateScript.Run(ctx, s.client, []string{s.urlKey(t.host, t.uri)}, s.channel(), hint).Bool()
	return known || held, err
}

// replay sends the backlog. Until it is empty, nothing from Redis is used.
func (s *Store) replay() error {
	records, targets := s.backlog.take()
	if len(records)+len(targets) == 0 {
		return nil
	}
	defer func() { s.backlog.putBack(records, targets) }()
	for ; len(targets) > 0; targets = targets[1:] {
		ctx, cancel := context.WithTimeout(s.ctx, s.patience())
		known, err := s.forget(ctx, targets[0])
		if cancel(); err != nil {
			return err
		} else if known {
			records = append(records, record{Purges: purgeOfURL(targets[0].host, targets[0].uri)})
		}
	}
	if err := s.appendRecords(records, s.patience()); err != nil {
		return err
	}
	records = nil
	return nil
}

// backlog is what this node could not tell the fleet.
type backlog struct {
	count atomic.Int64 // with those being replayed

	mu      sync.Mutex
	records []record
	targets map[target]struct{}
	taken   int
}

func (b *backlog) size() int { return int(b.count.Load()) }

// add replaces a backlog that has grown too long with a purge of everything.
// Any visitor can cause invalidations, so for those it is a soft one.
func (b *backlog) add(records []record, targets []target) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.records = append(b.records, records...)
	if b.targets == nil {
		b.targets = map[target]struct{}{}
	}
	for _, t := range targets {
		b.targets[t] = struct{}{}
	}
	if len(b.targets) > maxBacklog {
		b.records, b.targets = append(b.records, record{Purges: []store.Purge{{Match: store.MatchAll, Soft: true}}}), nil
	}
	if len(b.records) > maxBacklog {
		b.records, b.targets = []record{{Purges: []store.Purge{{Match: store.MatchAll}}}}, nil
	}
	b.count.Store(int64(len(b.records) + len(b.targets) + b.taken))
}

func (b *backlog) take() (records []record, targets []target) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for t := range b.targets {
		targets = append(targets, t)
	}
	records, b.records, b.targets = b.records, nil, nil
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
