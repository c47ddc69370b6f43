package redis

import (
	"context"
	"slices"

	"github.com/breakwater-cache/breakwater/store"
)

// recordItems bounds the size of a record.
const recordItems = 100

// IDs are ids that exist, for the Bloom guards of a cache block.
type IDs struct {
	Name string   `json:"name,omitempty"` // empty for every block
	IDs  []string `json:"ids,omitempty"`
	URLs []string `json:"urls,omitempty"`
}

// Purge implements store.Fleet. It is tried even while the breaker is open: a
// Redis that is only full still carries purges.
func (s *Store) Purge(purges []store.Purge) error {
	var records []record
	for batch := range slices.Chunk(purges, recordItems) {
		records = append(records, record{Purges: batch})
	}
	err := s.publish(records)
	if err != nil {
		_ = s.node.Purge(purges)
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
	if len(records) == 0 {
		return nil
	}
	if err := s.appendRecords(records, s.options.Timeout); err == nil {
		return nil
	}
	s.postpone(records, nil)
	return store.ErrUnavailable
}

// Invalidate implements store.Fleet.
func (s *Store) Invalidate(host, uri string) {
	var known bool
	err := s.call(0, func(ctx context.Context) (err error) {
		known, err = s.forget(ctx, target{host, uri})
		return err
	})
	switch {
	case err != nil && s.node.Holds(host, uri):
		s.postpone([]record{{Purges: store.PurgeOfURL(host, uri)}}, nil)
		_ = s.node.Purge(store.PurgeOfURL(host, uri)) // it takes effect in any case
	case err != nil:
		s.postpone(nil, []target{{host, uri}})
	case known:
		_ = s.Purge(store.PurgeOfURL(host, uri)) // a failure is replayed
	}
}

// InvalidateLater implements store.Fleet.
func (s *Store) InvalidateLater(host, uri string) { s.postpone(nil, []target{{host, uri}}) }

// target is a URL to invalidate.
type target struct{ host, uri string }

// forget makes Redis's entries for a URL unusable, and reports whether Redis or
// this node knew the URL. Only then is it worth a record in the log.
func (s *Store) forget(ctx context.Context, t target) (bool, error) {
	held, hint := s.node.Holds(t.host, t.uri), ""
	if !held {
		hint = eventInvalidate + t.host + " " + t.uri
	}
	known, err := invalidateScript.Run(ctx, s.client, []string{s.urlKey(t.host, t.uri)}, s.channel(), hint).Bool()
	return known || held, err
}
