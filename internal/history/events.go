package history

import (
	"slices"
	"strings"
	"time"
)

// Kind is what an event is.
type Kind string

// The first three kinds are moments, and the others last for a time.
const (
	Start      Kind = "start"
	Purge      Kind = "purge"
	Reload     Kind = "reload"
	Pause      Kind = "pause"
	Overload   Kind = "overload"
	OriginDown Kind = "origin_down"
	RedisDown  Kind = "redis_down"
	DiskDown   Kind = "disk_down"
)

const (
	maxEvents = 1000
	maxDetail = 200
	// mergeWithin is the seconds within which purges are one event.
	mergeWithin = 5
)

// Event is something that explains a change in the traffic.
type Event struct {
	ID      uint64 `json:"id"`
	Time    int64  `json:"time"`
	End     int64  `json:"end,omitempty"`
	Ongoing bool   `json:"ongoing,omitempty"`
	Kind    Kind   `json:"kind"`
	Subject string `json:"subject,omitempty"`
	Detail  string `json:"detail,omitempty"` // of the first, if Count is more than 1
	Count   int    `json:"count"`

	repeated int64 // when Count last grew
}

// Trouble is an outage or overload that is going on.
type Trouble struct {
	Kind            Kind
	Subject, Detail string
}

// Note records a moment.
func (h *History) Note(now time.Time, kind Kind, detail string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.events); kind == Purge && n > 0 {
		if last := &h.events[n-1]; last.Kind == Purge && now.Unix()-last.Time < mergeWithin {
			last.Count, last.repeated = last.Count+1, now.Unix()
			return
		}
	}
	h.add(Event{Time: now.Unix(), Kind: kind, Detail: detail})
}

func (h *History) add(e Event) {
	if len(e.Detail) > maxDetail {
		e.Detail = strings.ToValidUTF8(e.Detail[:maxDetail], "") + "…"
	}
	if len(h.events) == maxEvents {
		i := h.spareEvent()
		h.events = slices.Delete(h.events, i, i+1)
	}
	h.lastID++
	e.ID, e.Count = h.lastID, 1
	h.events = append(h.events, e)
}

// spareEvent picks the oldest event of the commonest kind, so that a stream of
// purges hides no outage.
func (h *History) spareEvent() int {
	counts, commonest := map[Kind]int{}, Kind("")
	for _, e := range h.events {
		counts[e.Kind]++
		if counts[e.Kind] > counts[commonest] {
			commonest = e.Kind
		}
	}
	return slices.IndexFunc(h.events, func(e Event) bool { return e.Kind == commonest })
}

// maxBegun bounds the work of one sample. Further troubles are noted by the next.
const maxBegun = 50

// follow begins an event for each new trouble, and ends those of the ones that have passed.
func (h *History) follow(from, to int64, troubles []Trouble) {
	ongoing, begun := map[Trouble]uint64{}, 0
	for _, t := range troubles {
		key := Trouble{Kind: t.Kind, Subject: t.Subject}
		if id, known := h.ongoing[key]; known {
			ongoing[key] = id
		} else if ongoing[key] == 0 && begun < maxBegun {
			h.add(Event{Time: from, Ongoing: true, Kind: t.Kind, Subject: t.Subject, Detail: t.Detail})
			ongoing[key], begun = h.lastID, begun+1
		}
	}
	if len(h.ongoing) > 0 {
		for i := range h.events {
			if e := &h.events[i]; e.Ongoing && ongoing[Trouble{Kind: e.Kind, Subject: e.Subject}] != e.ID {
				e.Ongoing, e.End = false, to
			}
		}
	}
	h.ongoing = ongoing
}
