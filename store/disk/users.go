package disk

import (
	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

// maxUnsweptUsers bounds the users that wait for a sweep. Past it, all count as named.
const maxUnsweptUsers = 1 << 16

// userPurges is the journal's side of the purges of users, which are too many to
// write down. The index says only whether any has come since the last sweep, and a
// process that finds that so drops every user's entries.
type userPurges struct {
	last     uint64 // the number of the latest
	prepared bool   // the index says that some are unswept, or is about to
	named    map[uint32]struct{}
	everyone bool
}

func (u *userPurges) add(number uint64, purges []store.Purge) {
	for _, p := range purges {
		if p.Match != store.MatchUser {
			continue
		}
		u.last, u.prepared = number, true
		switch {
		case u.everyone || p.Value == "" || len(u.named) >= maxUnsweptUsers:
			u.everyone, u.named = true, nil
		case u.named == nil:
			u.named = map[uint32]struct{}{hashUser(p.Value): {}}
		default:
			u.named[hashUser(p.Value)] = struct{}{}
		}
	}
}

func (j *journal) Skip(record purgelog.Record) (mustAppend bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	wasPrepared := j.users.prepared
	j.users.add(record.Seq, j.notes.Take(record))
	return j.users.prepared && !wasPrepared
}

func (j *journal) takeUsers() userPurges {
	j.mu.Lock()
	defer j.mu.Unlock()
	taken := j.users
	j.users.named, j.users.everyone = nil, false
	return taken
}

// sweepUsers deletes the entries that purges of users have removed, and any that
// it cannot compare with them. It also works while the tier is closing.
func (s *Store) sweepUsers() {
	purges := s.journal.takeUsers()
	if !purges.everyone && purges.named == nil {
		return
	}
	for r := range s.rows(func(r *row) bool {
		if !r.is(ofUser) {
			return false
		}
		_, named := purges.named[r.user()]
		return named || purges.everyone
	}) {
		if _, err := s.peek(r); err != nil {
			s.drop(&r)
		}
		s.shrinkIfAsked()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.table.usersChecked = max(s.table.usersChecked, purges.last)
}

// dropUsers forgets every user's rows, and leaves their files for removeOrphans.
func (t *table) dropUsers() {
	for i := slot(1); i <= t.last; i++ {
		if t.at(i).is(ofUser) {
			r := t.remove(i)
			t.bytes -= r.size()
		}
	}
}
