package redis

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	heartbeat = time.Second
	// idleCheck replaces the heartbeat while no request calls Redis, since managed
	// services charge by the command.
	idleCheck = 6 * time.Second
	// warnEvery is the least time between two warnings of one kind.
	warnEvery = time.Minute
	// failuresToOpen is how many calls in a row must fail to open the breaker.
	failuresToOpen = 3
)

// breaker keeps requests away from a failing Redis. Only the heartbeat closes
// it again, so no visitor pays for a probe, and none reads Redis before the
// node has caught up on purges.
type breaker struct {
	closed   atomic.Pointer[spell] // nil while it is open
	failures atomic.Int32
	recheck  chan struct{}
	cause    atomic.Pointer[string] // nil while the heartbeat succeeds
	calls    atomic.Uint64
	errors   atomic.Uint64
	warning  throttle
}

// spell is one period in which the breaker is closed. Calls that still wait for a
// connection when it ends give up.
type spell struct {
	ctx context.Context
	end context.CancelFunc
}

// throttle lets a warning through once in warnEvery.
type throttle struct{ last atomic.Pointer[time.Time] }

func (t *throttle) do(warn func()) {
	last := t.last.Load()
	if last != nil && time.Since(*last) < warnEvery {
		return
	}
	first := t.last.CompareAndSwap(last, new(time.Now()))
	if first {
		warn()
	}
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
		Address: s.options.Address(), Up: s.Available(), PendingPurges: s.backlog.size(),
		Calls: s.breaker.calls.Load(), Errors: s.breaker.errors.Load(),
	}
	if cause := s.breaker.cause.Load(); cause != nil {
		h.Cause = *cause
	}
	return h
}

// Available implements store.Fleet.
func (s *Store) Available() bool { return s.breaker.closed.Load() != nil }

// awaitAvailable is Available, but waits up to startupWait for the first contact.
func (s *Store) awaitAvailable() bool {
	if !s.Available() {
		<-s.started
	}
	return s.Available()
}

// call runs one command for a request, unless the breaker is open. The deadline
// is not the request's: a client that leaves says nothing about Redis.
func (s *Store) call(bytes int64, command func(context.Context) error) error {
	return s.callMany(1, bytes, func(ctx context.Context) (int, error) { return 1, command(ctx) })
}

// callMany is call for n commands. With an error, they report how many have failed.
func (s *Store) callMany(n int, bytes int64, commands func(context.Context) (failed int, err error)) error {
	s.awaitAvailable()
	closed := s.breaker.closed.Load()
	if closed == nil {
		return store.ErrUnavailable
	}
	ctx, cancel := s.withTimeout(closed.ctx, s.options.Timeout+transferTime(bytes))
	defer cancel()
	s.breaker.calls.Add(uint64(n))
	failed, err := commands(ctx)
	if err == nil {
		s.breaker.failures.Store(0)
		return nil
	}
	total := s.breaker.errors.Add(uint64(failed))
	s.breaker.warning.do(func() {
		s.logger.Warn("a call to Redis failed; further failures are logged once a minute",
			zap.String("cause", explain(err)), zap.Uint64("errors", total), zap.Duration("timeout", s.options.Timeout), zap.Error(err))
	})
	failures := s.breaker.failures.Add(int32(failed))
	if failures >= failuresToOpen {
		s.openBreaker()
	}
	return err
}

func (s *Store) openBreaker() {
	closed := s.breaker.closed.Swap(nil)
	if closed != nil {
		closed.end()
		s.wakeups.wakeAll()
		signal(s.breaker.recheck)
	}
}

func (s *Store) closeBreaker() {
	s.breaker.failures.Store(0)
	if s.Available() || s.ctx.Err() != nil {
		return
	}
	ctx, end := context.WithCancel(s.ctx)
	s.breaker.closed.Store(&spell{ctx, end})
}

// backgroundTimeout is the deadline for work that no request waits for.
func (s *Store) backgroundTimeout() time.Duration { return max(time.Second, 2*s.options.Timeout) }

// watch checks Redis once a heartbeat, and logs when it goes and returns.
func (s *Store) watch() {
	start := sync.OnceFunc(func() { close(s.started) })
	defer time.AfterFunc(max(startupWait, s.options.Timeout), start).Stop()
	var calls uint64
	for s.ctx.Err() == nil {
		before := calls
		calls = s.breaker.calls.Load()
		err := s.check(calls != before)
		if err != nil {
			s.openBreaker()
			err = s.check(true) // one slow answer is not an outage
		}
		if s.ctx.Err() == nil {
			s.report(err)
		}
		start()
		_ = s.backlog.save() // for InvalidateLater, which does not wait; it is tried again
		s.rest(calls)
	}
}

// rest waits until the next check is due. A busy node checks often, which also
// keeps the log among the keys that Redis has used most recently.
func (s *Store) rest(calls uint64) {
	for rested := time.Duration(0); rested < s.idleCheck; rested += heartbeat {
		select {
		case <-time.After(min(heartbeat, s.idleCheck)):
		case <-s.breaker.recheck:
			return
		case <-s.ctx.Done():
			return
		}
		if !s.Available() || s.breaker.calls.Load() != calls || s.backlog.size() > 0 || s.purges.inStep.Load() == nil {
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
	s.breaker.calls.Add(1)
	s.breaker.errors.Add(1)
	cause := explain(err)
	if old := s.breaker.cause.Swap(&cause); old == nil {
		s.logger.Error("Redis is unavailable; serving from memory under degraded_concurrency", zap.String("cause", cause), zap.Error(err))
	}
}

// check catches up with the logs, replays this node's purges, and closes the
// breaker if Redis then takes a write in time.
func (s *Store) check(busy bool) error {
	ctx, cancel := s.withTimeout(s.ctx, s.backgroundTimeout())
	defer cancel()
	wasOpen := !s.Available()
	if cluster, ok := s.client.(*goredis.ClusterClient); ok && wasOpen {
		if err := s.checkMasters(ctx, cluster); err != nil {
			return err
		}
	}
	if err := s.purges.catchUp(s.backgroundTimeout()); err != nil {
		return err
	}
	if err := s.checkUsers(busy, wasOpen); err != nil {
		return err
	}
	if err := s.replay(); err != nil {
		return err
	}
	timeout := s.backgroundTimeout()
	if wasOpen {
		timeout = s.options.Timeout
	}
	ctx, cancel = s.withTimeout(s.ctx, timeout)
	defer cancel()
	if err := s.client.Set(ctx, s.probeKey(), 1, time.Minute).Err(); err != nil {
		return err
	}
	s.closeBreaker()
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
