package history

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const began = 1_800_000_000 // a whole minute

func at(second int) time.Time { return time.Unix(began+int64(second), 0) }

func started() *History {
	h := new(History)
	h.Start(at(0))
	return h
}

func TestHistoryIsAnHourAndADay(t *testing.T) {
	h := started()
	const end = day + 2*hour
	for n := uint64(1); n <= end; n++ {
		h.Sample(at(int(n)), Counts{Requests: 5 * n, Answers: 2 * n, AnswerMicros: 80_000 * n}, int(n%60), nil)
	}
	v := h.View(at(end), 0)
	require.Len(t, v.Seconds, hour)
	require.Len(t, v.Minutes, day/minute)
	assert.Equal(t, Point{Time: began + end - 1, Seconds: 1, Counts: Counts{Requests: 5, Answers: 2, AnswerMicros: 80_000}, Latency: .04}, v.Seconds[hour-1])
	last := v.Minutes[len(v.Minutes)-1]
	assert.Equal(t, []any{int64(began + end - minute), int64(60), uint64(300), .04, 59}, []any{last.Time, last.Seconds, last.Requests, last.Latency, last.Queued})
	assert.Empty(t, v.Events, "the start was over a day ago")
	assert.Len(t, h.View(at(end), began+end-10).Seconds, 10)
}

func TestPauseLeavesAGap(t *testing.T) {
	h := started()
	h.Sample(at(1), Counts{Requests: 1}, 0, nil)
	h.Sample(at(31), Counts{Requests: 3}, 0, nil)
	v := h.View(at(31), 0)
	assert.Equal(t, []Point{{Time: began, Seconds: 1, Counts: Counts{Requests: 1}}, {Time: began + 30, Seconds: 1, Counts: Counts{Requests: 2}}}, v.Seconds)
	assert.Equal(t, Event{ID: 2, Time: began + 1, End: began + 30, Kind: Pause, Count: 1}, v.Events[1])
}

func TestPointsStayInOrderWhenTheClockIsSetBack(t *testing.T) {
	h := started()
	for _, second := range []int{1, 2, 130, 131, 2, 3} {
		h.Sample(at(second), Counts{}, 0, nil)
	}
	v := h.View(at(3), 0)
	assert.Equal(t, []Point{{Time: began, Seconds: 1}, {Time: began + 1, Seconds: 1}, {Time: began + 2, Seconds: 1}}, v.Seconds)
	assert.Len(t, v.Minutes, 1)
}

func TestPurgesHideNoOutage(t *testing.T) {
	h := started()
	down := []Trouble{{DiskDown, "/cache", "no space"}}
	h.Sample(at(1), Counts{}, 0, down)
	h.Sample(at(2), Counts{}, 0, down)
	assert.True(t, h.View(at(2), began+100).Events[0].Ongoing)
	h.Sample(at(3), Counts{}, 0, nil)
	for second := range 2 * mergeWithin * maxEvents {
		h.Note(at(10+second), Purge, fmt.Sprint("tag ", second))
	}
	events := h.View(at(hour), 0).Events
	require.Len(t, events, maxEvents)
	assert.Equal(t, Event{ID: 2, Time: began, End: began + 3, Kind: DiskDown, Subject: "/cache", Detail: "no space", Count: 1}, events[1])
	assert.Equal(t, mergeWithin, events[2].Count)
}
