package redis

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/breakwater-cache/breakwater/store"
)

// recordItems bounds the size of a record.
const recordItems = 100

// record is one entry of the fleet's log.
type record struct {
	Purges []wirePurge `json:"purges,omitempty"`
	// Writes means that the purges are of URLs that visitors wrote to. Most of
	// those were never stored, so a node first looks whether it holds them.
	Writes bool `json:"writes,omitempty"`
	IDs    *IDs `json:"ids,omitempty"`
}

// IDs are ids that exist, for the Bloom guards of a cache block.
type IDs struct {
	Name string   `json:"name,omitempty"` // empty for every block
	IDs  []string `json:"ids,omitempty"`
	URLs []string `json:"urls,omitempty"`
}

// recordsOf puts purges into records.
func recordsOf(purges []wirePurge, writes bool) (records []record) {
	for batch := range slices.Chunk(purges, recordItems) {
		records = append(records, record{Purges: batch, Writes: writes})
	}
	return records
}

func (r record) isOfUsers() bool {
	return len(r.Purges) > 0 && r.Purges[0].Plain.Match == store.MatchUser
}

func (r record) encode() []byte {
	text, _ := json.Marshal(r) // only strings and booleans
	return text
}

// decodeRecord reads a record. The first of a log has no text.
func decodeRecord(text string) (r record) {
	if text == "" {
		return r
	}
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return record{Purges: []wirePurge{{Plain: store.Purge{Match: store.MatchAll}}}} // it could have purged anything
	}
	return r
}

// wirePurge is a purge whose value is short and fit for JSON.
type wirePurge struct {
	// Plain is all that earlier releases read.
	Plain store.Purge
	// Exact, if it is set, is the alias of the URI that was meant, or else Plain's
	// value quoted as in Go.
	Exact string
}

func toWire(p store.Purge) wirePurge {
	w := wirePurge{Plain: p}
	if p.Match == store.MatchURI && store.URIAlias(p.Value) != p.Value {
		w.Exact = store.URIAlias(p.Value)
	} else if !utf8.ValidString(p.Value) {
		w.Exact = strconv.QuoteToASCII(p.Value)
	}
	if p.Match == store.MatchURI && len(p.Value) > store.MaxPlainURI {
		w.Plain.Match, w.Plain.Value = store.MatchPrefix, cut(p.Value, store.MaxPlainURI/2)
	}
	return w
}

// MarshalJSON adds one field to the purge's own.
func (w wirePurge) MarshalJSON() ([]byte, error) {
	text, err := json.Marshal(w.Plain)
	if err != nil || w.Exact == "" {
		return text, err
	}
	exact, err := json.Marshal(w.Exact)
	return fmt.Appendf(text[:len(text)-1], `,"exact":%s}`, exact), err
}

func (w *wirePurge) UnmarshalJSON(text []byte) error {
	var added struct {
		Exact string `json:"exact"`
	}
	err := errors.Join(json.Unmarshal(text, &w.Plain), json.Unmarshal(text, &added))
	w.Exact = added.Exact
	return err
}

// cut returns a copy of at most n bytes of a longer text, ending between characters.
func cut(text string, n int) string {
	end := n
	for end > n-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return strings.Clone(text[:end])
}

// purge returns the purge that was meant.
func (w wirePurge) purge() store.Purge {
	p := w.Plain
	if p.Match == "" {
		return widen(p)
	} else if store.IsAlias(w.Exact) {
		p.Match, p.Value = store.MatchURI, w.Exact
	} else if value, err := strconv.Unquote(w.Exact); err == nil {
		p.Value = value
	}
	return p
}

// widen returns a purge of everything in p's host and realm.
func widen(p store.Purge) store.Purge {
	return store.Purge{Match: store.MatchAll, Host: p.Host, Realm: p.Realm, Soft: p.Soft}
}

func convert[From, To any](items []From, f func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = f(item)
	}
	return converted
}

// logID is a record's number within the random epoch of one log.
type logID struct{ epoch, seq uint64 }

func (id logID) String() string { return fmt.Sprintf("%d-%d", id.epoch, id.seq) }

// cursor names a record. The nonce tells it from another that got the same number
// after a failover.
type cursor struct {
	logID
	nonce string
}

func (c cursor) String() string { return c.logID.String() + " " + c.nonce }

// parseCursor returns what it can read, which matches no record if the text is malformed.
func parseCursor(text string) (c cursor) {
	_, _ = fmt.Sscanf(text, "%d-%d %s", &c.epoch, &c.seq, &c.nonce)
	return c
}

// logged is a record with its place in the log.
type logged struct {
	cursor
	record
}

func newEpoch() uint64 { return 1 + rand.Uint64N(1<<52) }
func newNonce() string { return idText(rand.Uint64()) }
