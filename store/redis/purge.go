package redis

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

// Purge implements store.Fleet. It is tried even while the breaker is open: a
// Redis that is only full still carries purges.
func (s *Store) Purge(purges []store.Purge) error {
	var ofUsers, others []wirePurge
	for _, p := range purges {
		if p.Match == store.MatchUser {
			ofUsers = append(ofUsers, toWire(p))
		} else {
			others = append(others, toWire(p))
		}
	}
	err := cmp.Or(s.publish(recordsOf(others, false)), s.publishUsers(ofUsers))
	if err != nil {
		_ = s.node.Purge(purges) // it takes effect in any case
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
	if err := s.purges.appendRecords(s.ctx, records, s.options.Timeout); err == nil {
		return nil
	}
	return s.postpone(records)
}

// Invalidate implements store.Fleet. Every write takes a record, since a node that
// is cut off may hold a URL that Redis does not.
func (s *Store) Invalidate(host, uri string, soft bool) {
	p := store.Purge{Match: store.MatchURI, Host: host, Value: uri, Soft: soft}
	records := recordsOf([]wirePurge{toWire(p)}, true)
	err := s.call(0, func(ctx context.Context) error { return s.purges.appendRecords(ctx, records, s.options.Timeout) })
	if err == nil {
		return
	}
	_ = s.postpone(records) // a failure is logged
	if s.mayHold(p) {
		_ = s.node.Purge([]store.Purge{p}) // it takes effect in any case
	}
}

// InvalidateLater implements store.Fleet.
func (s *Store) InvalidateLater(host, uri string) {
	s.hold(recordsOf(convert(store.PurgeOfURL(host, uri), toWire), true))
	if s.Available() {
		signal(s.breaker.recheck)
	}
}

// postpone leaves records for the heartbeat, and returns once they would survive a
// crash. Until they are sent, nothing from Redis is used.
func (s *Store) postpone(records []record) error {
	s.hold(records)
	s.openBreaker()
	err := s.backlog.save()
	if s.ctx.Err() != nil {
		s.transferBacklog()
	}
	if err == nil {
		return store.ErrUnavailable
	}
	s.backlog.unsavedWarning.do(func() {
		s.logger.Error("purges that wait for Redis cannot be saved, so a restart would lose them", zap.Error(err))
	})
	return errors.Join(store.ErrUnavailable, store.ErrNotSaved)
}

func (s *Store) hold(records []record) {
	dropped := s.backlog.add(records)
	if dropped {
		s.backlog.fullWarning.do(func() {
			s.logger.Error("too many writes or new ids wait for Redis; the other nodes will not hear of further ones, so purge what has changed when it is back")
		})
	}
}

// replay sends the backlog.
func (s *Store) replay() error {
	records, files := s.backlog.take()
	if len(records)+len(files) == 0 {
		return nil
	}
	for len(records) > 0 {
		log, batch := s.purges, records[:min(len(records), appendBatch)]
		if records[0].isOfUsers() {
			log, batch = s.users, records[:1]
		}
		if err := log.appendRecords(s.ctx, batch, s.backgroundTimeout()); err != nil {
			s.backlog.putBack(records, files)
			return err
		}
		records = records[len(batch):]
	}
	removeFiles(files)
	s.backlog.putBack(nil, nil)
	return nil
}
