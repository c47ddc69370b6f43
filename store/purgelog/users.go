package purgelog

import (
	"hash/maphash"
	"slices"
	"sync"

	"github.com/breakwater-cache/breakwater/store"
)

// MaxSkipped is the most records in a row that a journal is not given.
const MaxSkipped = 1 << 24

// userMarks has the latest purge of each user. Anybody can invent users, so these
// are kept apart from other purges: forgetting them costs no shared entry.
type userMarks struct {
	mu          sync.RWMutex
	everyone    uint64
	generations [2]userGeneration // older, newer
}

type userGeneration struct {
	after uint64 // it holds the purges numbered after this
	marks map[uint64]uint64
}

var userSeed = maphash.MakeSeed()

// mark notes a purge of one user, or of all if user is empty.
func (u *userMarks) mark(user string, number uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if user == "" {
		u.everyone = number
		return
	}
	newer := &u.generations[1]
	if len(newer.marks) >= generationSize {
		// The half that is full may have a part of this very record.
		u.generations = [2]userGeneration{*newer, {after: number}}
	}
	if newer.marks == nil {
		newer.marks = map[uint64]uint64{}
	}
	newer.marks[maphash.String(userSeed, user)] = number
}

func (u *userMarks) purgedSince(number uint64, user string) bool {
	hash := maphash.String(userSeed, user)
	u.mu.RLock()
	defer u.mu.RUnlock()
	older, newer := &u.generations[0], &u.generations[1]
	return number < max(u.everyone, older.after) || newer.marks[hash] > number || number < newer.after && older.marks[hash] > number
}

// NextUsersFloor is NextFloor for users' entries and an Append of n purges.
func (l *Log) NextUsersFloor(n int) uint64 {
	l.users.mu.RLock()
	defer l.users.mu.RUnlock()
	if newer := &l.users.generations[1]; len(newer.marks)+n > generationSize {
		return newer.after
	}
	return 0
}

// OnlyOfUsers reports whether there are purges, and none can concern a shared entry.
func OnlyOfUsers(purges []store.Purge) bool {
	return len(purges) > 0 && !slices.ContainsFunc(purges, func(p store.Purge) bool {
		return p.Match != store.MatchUser && p.Realm != noteUsersCursor
	})
}

// applyToUsers is apply for a record that is only of users.
func (l *Log) applyToUsers(record Record) {
	notes := *l.notes.Load()
	for _, p := range notes.Take(record) {
		l.users.mark(p.Value, record.Seq)
	}
	l.Recall(notes)
	l.head.Store(record.Seq)
}
