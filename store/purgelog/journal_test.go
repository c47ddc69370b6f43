package purgelog

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/breakwater-cache/breakwater/store"
)

// jsonJournal keeps only text, as a file would.
type jsonJournal struct {
	lines [][]byte
	err   error
}

func parse(line []byte) (record Record) {
	json.Unmarshal(line, &record)
	return record
}

func (j *jsonJournal) Append(record Record) error {
	if j.err != nil {
		return j.err
	}
	line, err := json.Marshal(record)
	j.lines = append(j.lines, line)
	return err
}

func (j *jsonJournal) Skip(Record) bool { return false }

func (j *jsonJournal) Replay(visit func(Record)) error {
	for _, line := range j.lines {
		visit(parse(line))
	}
	return nil
}

func (j *jsonJournal) Trim(seq uint64) error {
	j.lines = slices.DeleteFunc(j.lines, func(line []byte) bool { return parse(line).Seq <= seq })
	return nil
}

func restore(t *testing.T, j *jsonJournal) *Log {
	l, err := Restore(j)
	require.NoError(t, err)
	return l
}

func since(l *Log, seq uint64, uri string) (bool, time.Time) {
	return l.Since(seq, &store.Key{Host: "h", URI: uri, Site: &store.Site{}}, "")
}

func purged(l *Log, seq uint64, uri string) bool {
	gone, _ := since(l, seq, uri)
	return gone
}

func TestRestoredLogAnswersAsTheOriginal(t *testing.T) {
	journal := &jsonJournal{}
	original := restore(t, journal)
	start := original.Head()
	require.NoError(t, original.Append(store.PurgeOfURL("h", "/hard")))
	require.NoError(t, original.Append([]store.Purge{{Match: store.MatchPrefix, Value: "/soft", Soft: true}}))

	restored := restore(t, journal)
	assert.Equal(t, original.Head(), restored.Head())
	assert.True(t, purged(restored, start, "/hard"))
	assert.False(t, purged(restored, start+1, "/hard"))
	assert.False(t, purged(restored, start, "/other"))
	_, want := since(original, start, "/soft/1")
	_, got := since(restored, start, "/soft/1")
	require.NotZero(t, got)
	assert.WithinDuration(t, want.Round(0), got.Round(0), time.Second)
}

func TestMissingRecordsPurgeAllOlderEntries(t *testing.T) {
	journal := &jsonJournal{}
	l := restore(t, journal)
	start := l.Head()
	journal.err = errors.New("disk full")
	require.ErrorIs(t, l.Append(store.PurgeOfURL("h", "/a")), journal.err)
	assert.True(t, purged(l, start, "/a"), "the purge holds until a restart")
	journal.err = nil
	require.NoError(t, l.Append(store.PurgeOfURL("h", "/b")))

	assert.True(t, purged(restore(t, journal), start, "/a"), "after a gap")
	assert.True(t, purged(restore(t, &jsonJournal{lines: journal.lines[:1]}), l.Head(), "/c"), "after a lost tail")
	assert.True(t, purged(restore(t, &jsonJournal{}), l.Head(), "/c"), "after a lost journal")
}

func TestJournalIsTrimmedWithTheLog(t *testing.T) {
	journal := &jsonJournal{}
	l := restore(t, journal)
	for round := range 4 {
		var purges []store.Purge
		for i := range generationSize / 2 {
			purges = append(purges, store.Purge{Match: store.MatchTag, Value: fmt.Sprint(round, "-", i)})
		}
		require.NoError(t, l.Append(purges))
	}
	assert.Len(t, journal.lines, 2)
}

func TestPurgesOfUsersLeaveNoGapInTheJournal(t *testing.T) {
	j := &jsonJournal{}
	l := restore(t, j)
	start := l.Head()
	for _, purges := range [][]store.Purge{store.PurgeOfUser("a"), store.PurgeOfUser("b"), store.PurgeOfURL("h", "/purged")} {
		require.NoError(t, l.Append(purges))
	}
	assert.Len(t, j.lines, 2)
	l = restore(t, j)
	assert.True(t, purged(l, start, "/purged"))
	assert.False(t, purged(l, start, "/kept"))
}
