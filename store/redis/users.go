package redis

import (
	"context"
	"sync"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

const (
	// maxUsersPerRecord bounds the size of a record in the users' log.
	maxUsersPerRecord = 1000
	// userRetention is the longest that Redis keeps a user's entry.
	userRetention                 = allowanceSteps * allowanceStep
	allowanceSteps, allowanceStep = 10, time.Minute
	// keyOverhead is about what Redis needs for an entry besides its value.
	keyOverhead = 1 << 10
)

// publishUsers is publish for purges of users. Any visitor can cause them, so concurrent
// ones share a record, and all that Redis misses become one purge of every user.
func (s *Store) publishUsers(purges []wirePurge) error {
	if len(purges) == 0 {
		return nil
	}
	return s.userPurges.do(purges...)
}

func (s *Store) sendUsers(purges []wirePurge) error {
	records := []record{{Purges: purges}}
	err := s.call(0, func(ctx context.Context) error { return s.users.appendRecords(ctx, records, s.options.Timeout) })
	if err != nil {
		return s.postpone(records)
	}
	return nil
}

// dropUsers removes every user's entries from this node.
func (s *Store) dropUsers() {
	_ = s.node.Purge(store.PurgeOfUser("")) // it takes effect in any case
}

// allowance bounds the bytes of users' entries that this node has in Redis, which
// evicts without asking whose an entry is. It counts each until it expires.
type allowance struct {
	mu    sync.Mutex
	steps [allowanceSteps + 2]struct{ ends, bytes int64 }
}

// spend counts an entry that lasts for at most userRetention, if it fits in limit.
func (a *allowance) spend(bytes int64, retention time.Duration, limit int64) (fits bool) {
	now := time.Since(began)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, step := range a.steps {
		if step.ends > int64(now/allowanceStep) {
			limit -= step.bytes
		}
	}
	if bytes > limit {
		return false
	}
	ends := int64((now+retention)/allowanceStep) + 1
	step := &a.steps[ends%int64(len(a.steps))]
	if step.ends != ends {
		step.ends, step.bytes = ends, 0
	}
	step.bytes += bytes
	return true
}
