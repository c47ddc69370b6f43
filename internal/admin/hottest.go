package admin

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/breakwater-cache/breakwater/store"
)

const hottestCount = 10

// HotPage is a URL with the hits on all its variants, and on the copies that those replaced.
type HotPage struct {
	Address
	Hits     uint64 `json:"hits"`
	Size     int64  `json:"size"` // of the variant with most hits, as is TTL
	TTL      int64  `json:"ttl"`
	Variants int    `json:"variants"`
}

func hitsOf(e *store.Entry) uint64 { return e.Hits.Load() + e.EarlierHits.Load() }

// hottest returns the pages with most hits, of a host or of all if that is "".
func hottest(stores []Store, live scopes, host string) []HotPage {
	type page struct {
		busiest *store.Entry
		HotPage
	}
	pages := map[[2]string]*page{}
	for _, s := range stores {
		for _, e := range s.Memory.Hottest(math.MaxInt) {
			if host != "" && e.Key.Host != host || !live.has(e) {
				continue
			}
			url := [2]string{e.Key.Host, e.Key.URI}
			if pages[url] == nil {
				pages[url] = &page{busiest: e}
			}
			pages[url].Hits += hitsOf(e)
			pages[url].Variants++
		}
	}
	ranked := slices.SortedFunc(maps.Values(pages), func(a, b *page) int {
		return cmp.Or(cmp.Compare(b.Hits, a.Hits), cmp.Compare(a.busiest.Key.URI, b.busiest.Key.URI), cmp.Compare(a.busiest.Key.Host, b.busiest.Key.Host))
	})
	hot, now := []HotPage{}, time.Now()
	for _, p := range first(ranked, hottestCount) {
		p.Address, p.Size, p.TTL = addressOfKey(&p.busiest.Key), p.busiest.Length, seconds(p.busiest.Remaining(now))
		hot = append(hot, p.HotPage)
	}
	return hot
}
