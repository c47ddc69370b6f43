package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/advice"
	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/keys"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store"
)

// Inspection is the answer to GET /cache/entry. It has nothing of a request's
// credentials or key extras, and no header's value or body.
type Inspection struct {
	Address
	Variants []Variant `json:"variants"`
	// NotStored is the last reason for which a response was not stored, if one is known.
	NotStored *Reason `json:"not_stored,omitempty"`
	// MissedBy are the requests for the URL that went to the origin whatever was stored.
	MissedBy []Reason `json:"missed_by,omitempty"`
	Note     string   `json:"note,omitempty"`
}

// Variant is one stored response. Times are in seconds.
type Variant struct {
	Cache        string   `json:"cache"`
	Scheme       string   `json:"scheme"`
	Credentialed bool     `json:"credentialed"`
	PerUser      bool     `json:"per_user"`
	Selected     string   `json:"selected_by,omitempty"`
	Status       int      `json:"status"`
	Fresh        bool     `json:"fresh"`
	Age          int64    `json:"age"`
	TTL          int64    `json:"ttl"`
	Lifetime     int64    `json:"lifetime"`
	Source       string   `json:"lifetime_source"`
	Size         int64    `json:"size"`
	Encodings    []string `json:"encodings"`
	Tags         []string `json:"tags"`
	Hits         uint64   `json:"hits"`
	Tiers        []string `json:"tiers"`

	id uint64
}

func inspect(b Backend, text string) (*Inspection, error) {
	u, err := purge.ParseURL(text)
	if err != nil {
		return nil, err
	} else if u.Host == "" {
		return nil, fmt.Errorf("%q has no host; write one such as https://example.com%s", text, u.Path)
	}
	u.User = nil
	address, host := strings.TrimPrefix(u.String(), "http://"), store.PurgeHost(u.Host)
	in := &Inspection{Address: Address{address, Readable(address)}, Variants: []Variant{}}
	node, live, why := b.Node(), scopesOf(b.Blocks()), evidence{}
	for _, uri := range b.NormalizedURIs(u) {
		if reason, known := b.LastReason(host, uri); known {
			why.reason, why.known = reason, true
		}
		why.rows = append(why.rows, node.Uncached.Of(host, uri, time.Now())...)
		for _, s := range b.Stores() {
			entries, note := s.entries(host, uri, true)
			in.Note = cmp.Or(note, in.Note)
			for _, e := range entries {
				if live.has(e.Entry) && e.Kind != store.HitForMiss {
					in.add(e)
				} else if e.Kind == store.HitForMiss && e.Received.After(*node.Reloaded.Load()) {
					why.addHitForMiss(e.Entry)
				}
			}
		}
	}
	in.explain(&why)
	return in, nil
}

// evidence is what is known, since the last reload, of why a URL reaches the origin.
type evidence struct {
	reason outcome.Reason // of the last response that could have been stored
	known  bool
	rows   []advice.Row
}

func (v *evidence) addHitForMiss(e *store.Entry) {
	if v.reason == outcome.None || !e.Key.Credentialed {
		v.reason, v.known = e.Reason, true
	}
}

func (in *Inspection) explain(why *evidence) {
	notStored := describe(why.reason, 0)
	for _, row := range why.rows {
		if advice.OfRequest(row.Reason) || row.Kind != advice.NotStored && row.Kind != advice.QueryDiffers {
			in.MissedBy = append(in.MissedBy, describeRow(&row))
		} else if row.Kind == advice.NotStored && row.Reason == why.reason {
			notStored = describeRow(&row)
		}
	}
	switch {
	case len(in.Variants) > 0:
	case why.reason != outcome.None:
		in.NotStored = &notStored
	case !why.known && len(in.MissedBy) > 0: // nobody else has asked
		in.NotStored, in.MissedBy = &in.MissedBy[0], in.MissedBy[1:]
	case in.Note == "":
		in.Note = "Nothing is stored, and no response was declined lately: the URL has not been asked for, or it expired or was purged or evicted."
	}
}

// held is an entry, and the tier that has its body.
type held struct {
	*store.Entry
	tier string
}

const diskNote = "The disk tier cannot be read for now, so it may have more than this."

// entries returns what memory has for a URL, and the other tiers if they may be read.
// The note says which of those could not be.
func (s Store) entries(host, uri string, withLower bool) (all []held, note string) {
	for _, e := range s.Memory.Entries(host, uri) {
		if e.InMemory() {
			all = append(all, held{e, "memory"})
		} else {
			all = append(all, held{e, "disk"}) // memory has only its header
		}
	}
	read := func(tier, failure string, entriesOf func(host, uri string) ([]*store.Entry, error)) {
		entries, err := entriesOf(host, uri)
		for _, e := range entries {
			all = append(all, held{e, tier})
		}
		if err != nil {
			note = failure
		}
	}
	if withLower && s.Disk != nil {
		read("disk", diskNote, s.Disk.Entries)
	}
	if withLower && s.Redis != nil {
		read("redis", "Redis is unavailable, so this is only what this node has.", s.Redis.Entries)
	}
	return all, note
}

// scopes are those of the running config. An entry from another is never served.
type scopes map[string]bool

func scopesOf(blocks []*Block) scopes {
	live := make(scopes, len(blocks))
	for _, b := range blocks {
		live[b.Scope] = true
	}
	return live
}

// has is true of an entry from Redis, which comes without its key's ID.
func (s scopes) has(e *store.Entry) bool { return e.Key.ID == "" || s[keys.ScopeOf(e.Key.ID)] }

func (in *Inspection) add(e held) {
	if i := slices.IndexFunc(in.Variants, func(v Variant) bool { return v.id == e.ID }); i >= 0 {
		in.Variants[i].Tiers = slices.Compact(append(in.Variants[i].Tiers, e.tier))
	} else {
		in.Variants = append(in.Variants, variantOf(e.Entry, e.tier))
	}
}

func variantOf(e *store.Entry, tiers ...string) Variant {
	now := time.Now()
	v := Variant{
		Cache: e.Key.Site.Name, Scheme: schemeOf(e.Key.Site.Secure), Credentialed: e.Key.Credentialed, PerUser: e.Key.User != "",
		Selected: e.VariantLabel, Status: e.Status,
		Fresh: e.Remaining(now) > 0, Age: seconds(e.Age(now)), TTL: seconds(e.Remaining(now)),
		Lifetime: seconds(e.Freshness.Remaining), Source: e.Freshness.Source.String(),
		Size: e.Length, Tags: strings.Fields(e.Tags), Hits: hitsOf(e), Tiers: tiers, id: e.ID,
	}
	if !e.Freshness.Source.Configured() {
		v.Lifetime = seconds(e.Freshness.Remaining + e.Freshness.Age)
	}
	for c := range coding.Count {
		if e.Body(c) != nil {
			v.Encodings = append(v.Encodings, c.String())
		}
	}
	return v
}
