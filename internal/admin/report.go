package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"hash/maphash"
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Report is the answer to GET /cache/check.
type Report struct {
	Gaps   int          `json:"gaps"`
	Groups []Group      `json:"groups"`
	Sites  []SiteReport `json:"sites"`
}

// Place names a cache block.
type Place struct {
	Site  string `json:"site"`
	Route string `json:"route,omitempty"`
	Name  string `json:"name"`
}

// Group is the cache blocks that have the same findings.
type Group struct {
	Sites    []Place   `json:"sites"`
	Findings []Finding `json:"findings"`
}

// SiteReport is the findings for one cache block.
type SiteReport struct {
	Place
	Findings []Finding `json:"findings"`
}

func serveCheck(b Backend, r *http.Request) (any, error) {
	q := queryOf(r)
	grouped := q.choice("grouped", "true", "false") == "true"
	if q.err != nil {
		return nil, q.err
	}
	report, members := check(b)
	if grouped {
		return report, nil
	}
	return withSites(&report, members)
}

// member is a block, and the index of its group.
type member struct {
	Place
	group int
}

func check(b Backend) (Report, []member) {
	c := checker{stores: b.Stores(), disks: map[int][]Finding{}, servers: map[*caddyhttp.Server][]Finding{}}
	report, groups, seed := Report{Sites: []SiteReport{}}, map[uint64]int{}, maphash.MakeSeed()
	var members []member
	for _, block := range b.Blocks() {
		findings, digest := c.check(block), uint64(0)
		for _, f := range findings {
			digest = 31*digest + maphash.Comparable(seed, f)
			if !f.OK {
				report.Gaps++
			}
		}
		i, known := groups[digest]
		if !known || !slices.Equal(report.Groups[i].Findings, findings) {
			i, report.Groups = len(report.Groups), append(report.Groups, Group{Findings: findings})
			groups[digest] = i
		}
		place := Place{block.Site, block.Route, block.Name}
		report.Groups[i].Sites, members = append(report.Groups[i].Sites, place), append(members, member{place, i})
	}
	return report, members
}

// withSites encodes a report with its Sites filled in. It encodes each group's findings
// only once, since thousands of sites make megabytes of them.
func withSites(report *Report, members []member) (json.RawMessage, error) {
	whole, err := json.Marshal(report)
	findings, size := make([][]byte, len(report.Groups)), len(whole)
	for i, g := range report.Groups {
		encoded, failure := json.Marshal(g.Findings)
		findings[i], size, err = encoded, size+len(encoded)*len(g.Sites), cmp.Or(err, failure)
	}
	text := append(make([]byte, 0, size+len(whole)), bytes.TrimSuffix(whole, []byte("]}"))...) // Sites comes last, and is empty
	for i, m := range members {
		if i > 0 {
			text = append(text, ',')
		}
		place, failure := json.Marshal(m.Place)
		text, err = append(text, bytes.TrimSuffix(place, []byte("}"))...), cmp.Or(err, failure)
		text = append(append(append(text, `,"findings":`...), findings[m.group]...), '}')
	}
	return append(text, "]}\n"...), err
}
