package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/breakwater-cache/breakwater/internal/coding"
	"github.com/breakwater-cache/breakwater/internal/outcome"
	"github.com/breakwater-cache/breakwater/internal/purge"
	"github.com/breakwater-cache/breakwater/store"
)

// Inspection is the answer to GET /cache/entry. It has nothing of a request's
// credentials or key extras, and no header or body.
type Inspection struct {
	URL      string    `json:"url"`
	Variants []Variant `json:"variants"`
	// NotStored is the last reason for which a response was not stored, if one is known.
	NotStored *Reason `json:"not_stored,omitempty"`
	Note      string  `json:"note,omitempty"`
}

// Variant is one stored response. Times are in seconds.
type Variant struct {
	Cache        string   `json:"cache"`
	Scheme       string   `json:"scheme"`
	Credentialed bool     `json:"credentialed"`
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
	in, host := &Inspection{URL: strings.TrimPrefix(u.String(), "http://"), Variants: []Variant{}}, store.PurgeHost(u.Host)
	reason := outcome.None
	for _, uri := range b.NormalizedURIs(u) {
		if noted := b.LastReason(host, uri); noted != outcome.None {
			reason = noted
		}
		for _, s := range b.Stores() {
			for _, e := range s.Memory.Entries(host, uri) {
				if !e.InMemory() {
					in.add(e, "disk") // memory has only its header
				} else if e.Kind != store.HitForMiss {
					in.add(e, "memory")
				} else if reason == outcome.None || !e.Key.Credentialed {
					reason = e.Reason
				}
			}
			if s.Disk != nil {
				in.addFromDisk(s.Disk.Entries(host, uri))
			}
			if s.Redis != nil {
				in.addShared(s.Redis.Entries(host, uri))
			}
		}
	}
	switch {
	case len(in.Variants) > 0:
	case reason != outcome.None:
		in.NotStored = new(describe(reason))
	case in.Note == "":
		in.Note = "Nothing is stored, and no response was declined lately: the URL has not been asked for, or it expired or was purged or evicted."
	}
	return in, nil
}

func (in *Inspection) addShared(entries []*store.Entry, err error) {
	for _, e := range entries {
		in.add(e, "redis")
	}
	if err != nil {
		in.Note = "Redis is unavailable, so this is only what this node has."
	}
}

func (in *Inspection) add(e *store.Entry, tier string) {
	if i := slices.IndexFunc(in.Variants, func(v Variant) bool { return v.id == e.ID }); i >= 0 {
		in.Variants[i].Tiers = slices.Compact(append(in.Variants[i].Tiers, tier))
		return
	}
	now := time.Now()
	v := Variant{
		Cache: e.Key.Site.Name, Credentialed: e.Key.Credentialed, Selected: e.VariantLabel, Status: e.Status,
		Fresh: e.Remaining(now) > 0, Age: seconds(e.Age(now)), TTL: seconds(e.Remaining(now)),
		Lifetime: seconds(e.Freshness.Remaining), Source: e.Freshness.Source.String(),
		Size: e.Length, Tags: strings.Fields(e.Tags), Hits: e.Hits.Load(), Tiers: []string{tier}, id: e.ID,
	}
	if !e.Freshness.Source.Configured() {
		v.Lifetime = seconds(e.Freshness.Remaining + e.Freshness.Age)
	}
	v.Scheme, _, _ = strings.Cut(urlOf(&e.Key), ":")
	for c := range coding.Count {
		if e.Body(c) != nil {
			v.Encodings = append(v.Encodings, c.String())
		}
	}
	in.Variants = append(in.Variants, v)
}
