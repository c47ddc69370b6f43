package redis

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"
	"sort"
	"strings"

	"github.com/breakwater-cache/breakwater/store"
	"github.com/breakwater-cache/breakwater/store/purgelog"
)

const (
	segmentSize = 1 << 13
	maxSegments = 64 // of 64 KiB each
	offsetBits  = 24
	offsetMask  = 1<<offsetBits - 1
	// maxBroadBytes bounds the purges that are of neither a URL nor a tag.
	maxBroadBytes = 512 << 10
	maxSpans      = 1000
)

// history is a long and compact memory of the fleet's purges. An entry in Redis is
// never rewritten, so it must be compared with every purge since it was stored.
//
// Records are numbered on through all the epochs that the node has followed without
// a gap. A history can purge too much, but never too little: it takes soft purges
// as hard, and those of URLs and tags as being for every realm.
type history struct {
	Spans    []span       `json:"spans"`
	Floor    uint64       `json:"floor"`  // it knows nothing up to this number
	Through  uint64       `json:"last"`   // the number of its last record
	Cursor   string       `json:"cursor"` // of that record
	Segments []segment    `json:"segments"`
	Broad    []broadPurge `json:"broad"`

	open       map[uint64]uint64 // the last segment's marks by their hash, until it is full
	broad      *purgelog.Log     // one record for each of Broad
	broadBytes int
}

// span is one epoch. Its records have the numbers after Base.
type span struct {
	Epoch uint64 `json:"epoch"`
	Base  uint64 `json:"base"`
}

// segment has the purges of URLs and tags that are numbered after After, and not
// after the next segment's.
type segment struct {
	After uint64 `json:"after"`
	Marks marks  `json:"marks"`
}

type broadPurge struct {
	Number uint64    `json:"number"`
	Purge  wirePurge `json:"purge"`
}

// marks are sorted. Each is the hash of a subject, and in its low bits how long after
// the segment's start that was last purged.
type marks []uint64

func (m marks) MarshalText() ([]byte, error) {
	packed, err := binary.Append(nil, binary.BigEndian, []uint64(m))
	return base64.StdEncoding.AppendEncode(nil, packed), err
}

func (m *marks) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	for ; len(packed) >= 8; packed = packed[8:] {
		*m = append(*m, binary.BigEndian.Uint64(packed))
	}
	return err
}

func subjectHash(match store.Match, host, value string) uint64 {
	sum := sha256.Sum256([]byte(string(match) + " " + host + " " + value))
	return binary.BigEndian.Uint64(sum[:]) &^ offsetMask
}

// newHistory returns a history that knows nothing up to and including a record.
func newHistory(id logID) *history {
	return &history{
		Spans: []span{{Epoch: id.epoch}}, Floor: id.seq, Through: id.seq, Segments: []segment{{After: id.seq}},
		open: map[uint64]uint64{}, broad: purgelog.New(0),
	}
}

// number returns a record's number, unless it is not of the epochs that were followed.
func (h *history) number(id logID) (number uint64, known bool) {
	end := ^uint64(0)
	for _, s := range slices.Backward(h.Spans) {
		if s.Epoch == id.epoch {
			return s.Base + id.seq, id.seq <= end-s.Base
		}
		end = s.Base
	}
	return 0, false
}

// begin starts the epoch that follows the last record.
func (h *history) begin(epoch uint64) {
	h.Spans = append(h.Spans[max(0, len(h.Spans)-maxSpans):], span{Epoch: epoch, Base: h.Through})
}

// add takes the next record. It ignores those that it has already.
func (h *history) add(number uint64, r logged) {
	if number <= h.Through {
		return
	}
	if len(h.open) >= segmentSize || number-h.last().After > offsetMask {
		h.last().Marks = h.openMarks()
		clear(h.open)
		h.Segments = append(h.Segments, segment{After: h.Through})
	}
	if len(h.Segments) > maxSegments {
		h.Segments = slices.Delete(h.Segments, 0, 1)
		h.Floor = max(h.Floor, h.Segments[0].After)
	}
	for _, w := range r.Purges {
		switch p := w.purge(); p.Match {
		case store.MatchURI:
			h.open[subjectHash(p.Match, p.Host, store.URIAlias(p.Value))] = number - h.last().After
		case store.MatchTag:
			h.open[subjectHash(p.Match, p.Host, p.Value)] = number - h.last().After
		case store.MatchUser: // their log keeps no history
		default:
			h.addBroad(broadPurge{number, w})
		}
	}
	h.Through, h.Cursor = number, r.String()
}

func (h *history) last() *segment { return &h.Segments[len(h.Segments)-1] }

func (h *history) openMarks() marks {
	sorted := make(marks, 0, len(h.open))
	for hash, offset := range h.open {
		sorted = append(sorted, hash|offset)
	}
	slices.Sort(sorted)
	return sorted
}

func (h *history) addBroad(b broadPurge) {
	_ = h.broad.Append([]store.Purge{b.Purge.purge()}) // it has no journal that could fail
	h.Broad, h.broadBytes = append(h.Broad, b), h.broadBytes+b.Purge.size()
	for ; h.broadBytes > maxBroadBytes; h.Broad = h.Broad[1:] {
		h.Floor, h.broadBytes = max(h.Floor, h.Broad[0].Number), h.broadBytes-h.Broad[0].Purge.size()
	}
}

// purgedSince reports whether a purge numbered after number may match a response.
func (h *history) purgedSince(number uint64, key *store.Key, tags string) bool {
	if number < h.Floor {
		return true
	}
	later := len(h.Broad) - sort.Search(len(h.Broad), func(i int) bool { return h.Broad[i].Number > number })
	if purged, softAt := h.broad.Since(h.broad.Head()-uint64(later), key, tags); purged || !softAt.IsZero() {
		return true
	}
	for _, host := range [...]string{"", key.Host} {
		if h.latest(subjectHash(store.MatchURI, host, store.URIAlias(key.URI))) > number {
			return true
		}
		for tag := range strings.SplitSeq(tags, " ") {
			if h.latest(subjectHash(store.MatchTag, host, tag)) > number {
				return true
			}
		}
	}
	return false
}

// latest is the number of a subject's latest purge, or 0.
func (h *history) latest(hash uint64) uint64 {
	if offset, found := h.open[hash]; found {
		return h.last().After + offset
	}
	for _, s := range slices.Backward(h.Segments) {
		if i, _ := slices.BinarySearch(s.Marks, hash); i < len(s.Marks) && s.Marks[i]&^offsetMask == hash {
			return s.After + s.Marks[i]&offsetMask
		}
	}
	return 0
}

// snapshot returns a copy that can be encoded while h goes on.
func (h *history) snapshot() *history {
	c := &history{
		Spans: slices.Clone(h.Spans), Floor: h.Floor, Through: h.Through, Cursor: h.Cursor,
		Segments: slices.Clone(h.Segments), Broad: slices.Clone(h.Broad),
	}
	c.last().Marks = h.openMarks()
	return c
}

// decodeHistory reads a snapshot's JSON.
func decodeHistory(text []byte) (*history, error) {
	h := &history{open: map[uint64]uint64{}, broad: purgelog.New(0)}
	if err := json.Unmarshal(text, h); err != nil {
		return nil, err
	}
	number, known := h.number(parseCursor(h.Cursor).logID)
	if !known || number != h.Through || len(h.Segments) == 0 {
		return nil, errors.New("not a history of purges")
	}
	for _, mark := range h.last().Marks {
		h.open[mark&^offsetMask] = mark & offsetMask
	}
	broad := h.Broad
	h.last().Marks, h.Broad = nil, nil
	for _, b := range broad {
		h.addBroad(b)
	}
	return h, nil
}
