package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// BloomError says why Redis, although it answers, cannot be asked about a
// Bloom filter.
type BloomError struct{ Cause, Fix string }

func (e *BloomError) Error() string { return e.Cause }

// MayExist asks a Bloom filter that the application keeps in Redis about an id.
// With any error the answer is yes. Unless Redis is unavailable, the error is a
// *BloomError.
func (s *Store) MayExist(key, id string) (bool, error) {
	var kind *goredis.StatusCmd
	var member *goredis.Cmd
	err := s.call(0, func(ctx context.Context) error {
		// BF.EXISTS alone answers "no" for a missing key, which would refuse every id.
		pipe := s.client.Pipeline()
		kind, member = pipe.Type(ctx, key), pipe.Do(ctx, "BF.EXISTS", key, id)
		_, _ = pipe.Exec(ctx) // each command has its own error
		for _, err := range []error{kind.Err(), member.Err()} {
			if _, isReply := errors.AsType[goredis.Error](err); err != nil && !isReply {
				return err // only a failed connection counts towards the breaker
			}
		}
		return nil
	})
	if err != nil {
		return true, err
	}
	in, err := member.Bool()
	if problem := diagnoseBloom(key, kind.Val(), errors.Join(kind.Err(), err)); problem != nil {
		return true, problem
	}
	return in, nil
}

// diagnoseBloom explains the replies to TYPE and BF.EXISTS, or returns nil.
func diagnoseBloom(key, kind string, err error) *BloomError {
	reply := ""
	if err != nil {
		reply, _, _ = strings.Cut(err.Error(), "\n")
	}
	switch {
	case strings.Contains(reply, "NOPERM"):
		return &BloomError{
			fmt.Sprintf("the ACL user may not read the key %q", key),
			fmt.Sprintf("give the ACL user `~%s +type +bf.exists`", key),
		}
	case strings.Contains(strings.ToLower(reply), "unknown command"):
		return &BloomError{
			fmt.Sprintf("this Redis has no BF.EXISTS to ask the key %q with", key),
			"load the Bloom module, use Redis 8 or Kvrocks, or list the ids in another `source`",
		}
	case kind == "none":
		return &BloomError{
			fmt.Sprintf("the key %q does not exist", key),
			"fill it with BF.ADD, in the database of `store redis`; the store's `prefix` is not added to it",
		}
	case kind != "" && kind != "MBbloom--" && kind != "bloomfltr": // the latter is Valkey's name
		return &BloomError{
			fmt.Sprintf("the key %q holds a %s, not a Bloom filter", key, kind),
			"name a key that BF.ADD or BF.RESERVE made",
		}
	case err != nil:
		// The rest of a reply can quote the id, and would differ every time.
		code, _, _ := strings.Cut(reply, " ")
		return &BloomError{
			fmt.Sprintf("Redis answers %s when asked about the key %q", code, key),
			fmt.Sprintf("run `BF.EXISTS %s 1` as the store's user to see why", key),
		}
	}
	return nil
}
