package ids

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/breakwater-cache/breakwater/store/redis"
)

// RedisFilter is a Bloom filter that the application keeps in Redis. While it
// cannot be asked, every id passes.
type RedisFilter struct {
	Key    string
	Store  func() *redis.Store // it may block until the store is open
	Logger *zap.Logger

	problem atomic.Pointer[redis.BloomError]
}

// Has reports whether an id may be in the filter.
func (f *RedisFilter) Has(id string) bool {
	has, _ := f.ask(id) // ask has logged the error
	return has
}

// Check finds out whether the filter can be asked now.
func (f *RedisFilter) Check() error {
	_, err := f.ask("0")
	return err
}

// ask logs a problem when it begins and when it ends. The store itself logs
// that Redis is unavailable.
func (f *RedisFilter) ask(id string) (bool, error) {
	has, err := f.Store().MayExist(f.Key, id)
	problem, _ := errors.AsType[*redis.BloomError](err)
	if err != nil && problem == nil {
		return has, err
	}
	switch before := f.problem.Swap(problem); {
	case problem != nil && (before == nil || *before != *problem):
		f.Logger.Error("cannot ask the Bloom guard's redisbloom key, so every id passes",
			zap.String("cause", problem.Cause), zap.String("fix", problem.Fix))
	case problem == nil && before != nil:
		f.Logger.Info("the Bloom guard's redisbloom key works again", zap.String("key", f.Key))
	}
	return has, err
}

// keepChecking finds problems that no request has run into yet.
func (f *RedisFilter) keepChecking(ctx context.Context, interval time.Duration) {
	for ctx.Err() == nil {
		wait := interval
		if err := f.Check(); err != nil {
			wait = min(interval, 5*time.Second) // so that a repair soon shows
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}
