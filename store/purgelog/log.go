// Package purgelog keeps the numbered history of purges that entries are
// compared with when they are read.
package purgelog

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

// generationSize is the number of marks in each half of a Log. A half takes about 4 MB.
const generationSize = 1 << 16

// Log is a bounded, numbered history of purges. It does not touch entries:
// each is compared with the purges since its fetch began, in time that depends
// on neither the number of purges nor the number of entries. Regular expressions
// are the exception: each newer one has to be tried.
//
// Of other purges it keeps only hashes, so a collision purges too much and never
// too little. Purges of users share the numbers but nothing else; see users.go.
type Log struct {
	head      atomic.Uint64
	wholeHead atomic.Uint64 // the number of the latest record that was not only of users
	notes     atomic.Pointer[Notes]
	users     userMarks

	appending sync.Mutex // keeps records in order without making readers wait for the journal
	journal   Journal    // nil if the log is not persisted

	mu          sync.RWMutex
	seed        maphash.Seed
	generations [2]generation // older, newer
	patterns    []*pattern    // oldest first; readers keep the slice, so its elements are never overwritten
}

type generation struct {
	after         uint64 // it holds the purges numbered after this
	marks         map[uint64]mark
	prefixLengths []int // sorted
}

// mark is the latest purges of one subject.
type mark struct {
	hard, soft uint64
	softAt     time.Duration // since logStart
}

var logStart = time.Now()

// New returns a log that knows nothing up to and including number head.
func New(head uint64) *Log {
	l := &Log{seed: maphash.MakeSeed()}
	l.head.Store(head)
	l.wholeHead.Store(head)
	l.users.generations = [2]userGeneration{{after: head}, {after: head}}
	l.Recall(Notes{})
	l.generations = [2]generation{{after: head}, {after: head, marks: map[uint64]mark{}}}
	return l
}

// Head is the number of the latest purge.
func (l *Log) Head() uint64 { return l.head.Load() }

// NextFloor is the number up to which the next Append forgets, or 0 if it
// forgets nothing. Entries last compared before that become misses.
func (l *Log) NextFloor() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if newer := &l.generations[1]; len(newer.marks) >= generationSize {
		return newer.after
	}
	return 0
}

// Append records purges under the next number. They take effect even if the
// journal fails, but may then be forgotten at a restart.
func (l *Log) Append(purges []store.Purge) error {
	l.appending.Lock()
	defer l.appending.Unlock()
	head := l.Head()
	record := Record{Seq: head + 1, Skipped: head - l.wholeHead.Load(), Time: time.Now(), Purges: purges}
	floor := l.NextFloor()
	if OnlyOfUsers(purges) && record.Skipped < MaxSkipped {
		l.applyToUsers(record)
		if l.journal == nil || !l.journal.Skip(record) {
			return nil
		}
		record.Purges = nil
	}
	l.apply(record)
	if l.journal == nil {
		return nil
	}
	if err := l.journal.Append(record); err != nil || floor == 0 {
		return err
	}
	return l.journal.Trim(floor)
}

// apply marks the subjects of the record that follows the log's head.
func (l *Log) apply(record Record) {
	notes := *l.notes.Load()
	record.Purges = notes.Take(record)
	l.Recall(notes)
	l.mu.Lock()
	defer l.mu.Unlock()
	newer := &l.generations[1]
	if len(newer.marks) >= generationSize {
		l.generations = [2]generation{*newer, {after: l.wholeHead.Load(), marks: map[uint64]mark{}}}
	}
	for _, p := range record.Purges {
		switch p.Match {
		case store.MatchUser:
			l.users.mark(p.Value, record.Seq)
		case store.MatchRegexp:
			l.addPattern(p, record)
		default:
			l.mark(p, record.Seq, record.Time)
		}
	}
	l.wholeHead.Store(record.Seq)
	l.head.Store(record.Seq)
}

// mark notes a purge in the newer generation. Its number need not be the latest.
func (l *Log) mark(p store.Purge, number uint64, at time.Time) {
	newer := &l.generations[1]
	if p.Match == store.MatchGroup {
		p.Match = store.MatchTag
	}
	subject := subjectOf(p.Match, maphash.String(l.seed, p.Value))
	// The bare subject is marked too, so that a comparison tries hosts
	// and realms only for subjects that somebody purged.
	newer.marks[subject] = mark{hard: max(number, newer.marks[subject].hard)}
	confined := l.confine(subject, p.Host, p.Realm)
	m := newer.marks[confined]
	if !p.Soft {
		m.hard = max(m.hard, number)
	} else if number > m.soft {
		m.soft, m.softAt = number, at.Sub(logStart)
	}
	newer.marks[confined] = m
	if i, found := slices.BinarySearch(newer.prefixLengths, len(p.Value)); p.Match == store.MatchPrefix && !found {
		newer.prefixLengths = slices.Insert(newer.prefixLengths, i, len(p.Value))
	}
}

func subjectOf(match store.Match, valueHash uint64) uint64 { return valueHash + uint64(match[0]) }

func (l *Log) confine(subject uint64, host string, realm store.Realm) uint64 {
	type confined struct {
		subject uint64
		host    string
		realm   store.Realm
	}
	return maphash.Comparable(l.seed, confined{subject, host, realm})
}

// CheckPurges reports whether a hard purge has removed an entry, and expires the
// entry if a soft one matches. It notes on the entry how far it has looked, so
// only one log may be asked about an entry.
func (l *Log) CheckPurges(e *store.Entry) (purged bool) { return l.CheckPurgesAfter(e, 0) }

// CheckPurgesAfter is CheckPurges for an entry that is known to have escaped the
// purges of users up to a number.
func (l *Log) CheckPurgesAfter(e *store.Entry, usersChecked uint64) (purged bool) {
	head, checked := l.Head(), e.PurgeChecked()
	if head == checked || e.Kind == store.HitForMiss {
		return false
	}
	if e.Key.User == "" && checked < head && checked >= l.wholeHead.Load() {
		return false // and writes nothing, so that users' purges do not slow a shared hit
	}
	purged, softAt := l.since(checked, max(checked, usersChecked), &e.Key, e.Tags)
	if purged {
		return true
	}
	if !softAt.IsZero() {
		e.Expire(softAt)
	}
	e.SetPurgeChecked(head)
	return false
}

// Since reports whether a hard purge numbered after number matches, which it
// must assume if it has forgotten any. Otherwise it returns the time of a soft
// purge that matches, if there is one.
func (l *Log) Since(number uint64, key *store.Key, tags string) (purged bool, softAt time.Time) {
	return l.since(number, number, key, tags)
}

func (l *Log) since(number, usersNumber uint64, key *store.Key, tags string) (purged bool, softAt time.Time) {
	if head := l.Head(); number >= head {
		// A number beyond the head comes from a history that this log has lost.
		return number > head, time.Time{}
	}
	if key.User != "" && l.users.purgedSince(usersNumber, key.User) {
		return true, time.Time{}
	}
	if number >= l.wholeHead.Load() {
		return false, time.Time{}
	}
	l.mu.RLock()
	purged, softAt = l.marksSince(number, key, tags)
	patterns := l.patterns
	l.mu.RUnlock()
	// Patterns can be slow, so they run without the lock.
	for _, p := range slices.Backward(patterns) {
		if purged || p.number <= number {
			break
		}
		if !p.matches(key) {
			continue
		}
		purged = !p.Soft
		if p.Soft && softAt.IsZero() {
			softAt = p.at
		}
	}
	return purged, softAt
}

func (l *Log) marksSince(number uint64, key *store.Key, tags string) (purged bool, softAt time.Time) {
	if number < l.generations[0].after {
		return true, time.Time{}
	}
	for i := range l.generations {
		g := &l.generations[i]
		if i == 0 && number >= l.generations[1].after {
			continue
		}
		l.eachSubject(g, key, tags, func(subject uint64) {
			if g.marks[subject].hard <= number {
				return
			}
			for _, realm := range key.Site.Realms() {
				for _, host := range [...]string{"", key.Host} {
					m := g.marks[l.confine(subject, host, realm)]
					purged = purged || m.hard > number
					if m.soft > number {
						softAt = logStart.Add(m.softAt)
					}
				}
			}
		})
	}
	return purged, softAt
}

// eachSubject visits every subject under which a key could have been purged.
func (l *Log) eachSubject(g *generation, key *store.Key, tags string, visit func(uint64)) {
	var hash maphash.Hash
	hash.SetSeed(l.seed)
	visit(subjectOf(store.MatchAll, hash.Sum64()))
	visit(subjectOf(store.MatchURI, maphash.String(l.seed, key.URI)))
	if alias := store.URIAlias(key.URI); alias != key.URI {
		visit(subjectOf(store.MatchURI, maphash.String(l.seed, alias)))
	}
	hashed := 0
	for _, length := range g.prefixLengths {
		if length > len(key.URI) {
			break
		}
		hash.WriteString(key.URI[hashed:length])
		hashed = length
		visit(subjectOf(store.MatchPrefix, hash.Sum64()))
	}
	for tags != "" {
		var tag string
		tag, tags, _ = strings.Cut(tags, " ")
		visit(subjectOf(store.MatchTag, maphash.String(l.seed, tag)))
	}
}
