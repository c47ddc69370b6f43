package redis

import (
	"context"
	"errors"

	goredis "github.com/redis/go-redis/v9"
)

// MayExist asks a Bloom filter that the application keeps in Redis about an id.
// Without the key, the module or Redis, the answer is yes.
func (s *Store) MayExist(key, id string) bool {
	answer := true
	_ = s.call(0, func(ctx context.Context) error {
		pipe := s.client.Pipeline()
		exists, member := pipe.Exists(ctx, key), pipe.Do(ctx, "BF.EXISTS", key, id)
		_, _ = pipe.Exec(ctx) // each command has its own error
		if in, err := member.Bool(); err == nil && exists.Val() == 1 {
			answer = in
		}
		if _, refused := errors.AsType[goredis.Error](exists.Err()); refused {
			return nil
		}
		return exists.Err()
	})
	return answer
}
