package redis

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	heartbeat = time.Second
	// failuresToOpen is how many calls in a row must fail to open the breaker.
	failuresToOpen = 3
)

// The messages on the channel, by their first letter.
const (
	eventLog        = "L" // the log has grown
	eventWake       = "W" // then a lease's key
	eventInvalidate = "I" // then a host, a space and a URI
)

// breaker keeps requests away from a failing Redis. Only the heartbeat closes
// it again, so no visitor pays for a probe, and none reads Redis before the
// node has caught up on purges.
type breaker struct {
	closed   atomic.Bool
	failures atomic.Int32
	recheck  chan struct{}
	cause    atomic.Pointer[string] // nil while the heartbeat succeeds
	calls    atomic.Uint64
	errors   atomic.Uint64
}

// Health is the state of the link to Redis.
type Health struct {
	Address       string `json:"address"`
	Up            bool   `json:"up"`
	Cause         string `json:"cause,omitempty"`
	Calls         uint64 `json:"calls"`
	Errors        uint64 `json:"errors"`
	PendingPurges int    `json:"pending_purges"`
}

// Health describes the link to Redis. Calls are those made for requests.
func (s *Store) Health() Health {
	h := Health{
		Address: s.options.Address(), Up: s.breaker.closed.Load(), PendingPurges: s.backlog.size(),
		Calls: s.breaker.calls.Load(), Errors: s.breaker.errors.Load(),
	}
	if cause := s.breaker.cause.Load(); cause != nil {
		h.Cause = *cause
	}
	return h
}

// Available implements store.Fleet.
func (s *Store) Available() bool { return s.breaker.closed.Load() }

// awaitAvailable is Available, but waits up to startupWait for the first contact.
func (s *Store) awaitAvailable() bool {
	if !s.breaker.closed.Load() {
		<-s.started
	}
	return s.breaker.closed.Load()
}

// call runs one command for a request, unless the breaker is open. The deadline
// is not the request's: a client that leaves says nothing about Redis.
func (s *Store) call(bytes int64, command func(context.Context) error) error {
	if !s.awaitAvailable() {
		return store.ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.options.Timeout+time.Duration(bytes*int64(time.Second)/slowestTransfer))
	defer cancel()
	s.breaker.calls.Add(1)
	err := command(ctx)
	if err == nil {
		s.breaker.failures.Store(0)
		return nil
	}
	s.breaker.errors.Add(1)
	if failures := s.breaker.failures.Add(1); failures >= failuresToOpen {
		s.openBreaker()
	}
	return err
}

func (s *Store) openBreaker() {
	if wasClosed := s.breaker.closed.Swap(false); wasClosed {
		s.wakeups.wakeAll()
		signal(s.breaker.recheck)
	}
}

// backgroundTimeout is the deadline for work that no request waits for.
func (s *Store) backgroundTimeout() time.Duration { return max(time.Second, 2*s.options.Timeout) }

// watch checks Redis once a heartbeat, and logs when it goes and returns.
func (s *Store) watch() {
	start := sync.OnceFunc(func() { close(s.started) })
	defer time.AfterFunc(max(startupWait, s.options.Timeout), start).Stop()
	for {
		err := s.check()
		if err != nil {
			s.openBreaker()
			err = s.check() // one slow answer is not an outage
		}
		if s.ctx.Err() == nil {
			s.report(err)
		}
		start()
		select {
		case <-time.After(heartbeat):
		case <-s.breaker.recheck:
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *Store) report(err error) {
	if err == nil {
		if old := s.breaker.cause.Swap(nil); old != nil {
			s.logger.Info("Redis is back")
		}
		return
	}
	cause := explain(err)
	if old := s.breaker.cause.Swap(&cause); old == nil {
		s.logger.Error("Redis is unavailable; serving from memory under degraded_concurrency", zap.String("cause", cause), zap.Error(err))
	}
}

// check catches up with the log, replays this node's purges, and closes the
// breaker if Redis then takes a write in time.
func (s *Store) check() error {
	ctx, cancel := context.WithTimeout(s.ctx, s.backgroundTimeout())
	defer cancel()
	wasOpen := !s.breaker.closed.Load()
	if cluster, ok := s.client.(*goredis.ClusterClient); ok && wasOpen {
		if err := s.checkMasters(ctx, cluster); err != nil {
			return err
		}
	}
	if err := headScript.Run(ctx, s.client, s.logKeys()[:1], newEpoch(), newNonce()).Err(); err != nil {
		return err
	}
	if err := s.replay(); err != nil {
		return err
	}
	if err := s.catchUp(); err != nil {
		return err
	}
	deadline := s.backgroundTimeout()
	if wasOpen {
		deadline = s.options.Timeout
	}
	ctx, cancel = context.WithTimeout(s.ctx, deadline)
	defer cancel()
	if err := s.client.Set(ctx, s.logKeys()[1], 1, time.Minute).Err(); err != nil {
		return err
	}
	s.breaker.failures.Store(0)
	s.breaker.closed.Store(s.ctx.Err() == nil)
	return s.replay() // purges may have been postponed while the breaker was still open
}

// checkMasters fails while a master does not answer but the cluster still counts it
// as online. The heartbeat alone would miss that, as it only reaches the log's master.
func (s *Store) checkMasters(ctx context.Context, cluster *goredis.ClusterClient) error {
	var silent atomic.Int32
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, master *goredis.Client) error {
		ctx, cancel := context.WithTimeout(ctx, s.backgroundTimeout()/2)
		defer cancel()
		err := master.Ping(ctx).Err()
		if err != nil {
			silent.Add(1)
		}
		return err
	})
	if silent.Load() == 0 {
		return err
	}
	for _, shard := range cluster.ClusterShards(ctx).Val() {
		for _, node := range shard.Nodes {
			if node.Role == "master" && node.Health != "online" {
				silent.Add(-1)
			}
		}
	}
	if silent.Load() <= 0 {
		return nil
	}
	return err
}

// listen keeps a subscription to the fleet's events.
func (s *Store) listen() {
	for s.ctx.Err() == nil {
		began := time.Now()
		if err := s.subscribe(); err != nil && time.Since(began) < heartbeat {
			select {
			case <-time.After(heartbeat / 10):
			case <-s.ctx.Done():
			}
		}
	}
}

// subscribe handles events until the subscription breaks or falls silent.
func (s *Store) subscribe() error {
	ctx, cancel := context.WithTimeout(s.ctx, s.backgroundTimeout())
	subscription := s.client.Subscribe(ctx, s.channel())
	cancel()
	defer subscription.Close()
	defer context.AfterFunc(s.ctx, func() { _ = subscription.Close() })()
	for pinged := false; ; {
		ctx, cancel := context.WithTimeout(s.ctx, 2*s.backgroundTimeout())
		received, err := subscription.ReceiveTimeout(ctx, s.backgroundTimeout())
		timeout, _ := errors.AsType[net.Error](err)
		if silent := timeout != nil && timeout.Timeout(); silent && !pinged {
			pinged, err = true, subscription.Ping(ctx)
		} else {
			pinged = false
		}
		cancel()
		if err != nil {
			return err
		}
		switch event := received.(type) {
		case *goredis.Subscription: // whatever was published before it is lost
			s.wakeups.wakeAll()
			s.handle(eventLog)
		case *goredis.Message:
			s.handle(event.Payload)
		}
	}
}

func (s *Store) handle(event string) {
	if key, ok := strings.CutPrefix(event, eventWake); ok {
		s.wakeups.wake(key)
	} else if url, ok := strings.CutPrefix(event, eventInvalidate); ok {
		if host, uri, _ := strings.Cut(url, " "); s.node.Holds(host, uri) {
			_ = s.Purge(store.PurgeOfURL(host, uri)) // a failure is replayed
		}
	} else if event == eventLog {
		if err := s.catchUp(); err != nil {
			s.openBreaker()
		}
	}
}
