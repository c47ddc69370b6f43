package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/breakwater-cache/breakwater/internal/limit"
)

const shownOrigins = 10

// describeOrigins lists the origins that are worst off, with who was shed at each.
func describeOrigins(p page, origins []limit.Status) {
	if len(origins) == 0 {
		return
	}
	origins = slices.Clone(origins)
	slices.SortStableFunc(origins, func(a, b limit.Status) int {
		return cmp.Or(cmp.Compare(urgency(b), urgency(a)), cmp.Compare(b.Shed, a.Shed), cmp.Compare(b.InFlight, a.InFlight))
	})
	p.line("\nOrigins")
	for _, o := range origins[:min(len(origins), shownOrigins)] {
		state, bound := "ok", "no limit"
		if o.Overloaded {
			state = "OVERLOADED"
		}
		if o.Limit > 0 {
			bound = fmt.Sprint("limit ", o.Limit)
		}
		p.line("  %s\t%s: %s, %d in flight, %d queued, %s shed", o.Name, state, bound, o.InFlight, o.Queued, count(o.Shed))
		describeShed(p, "client", o.Clients)
		describeShed(p, "shape", o.Shapes)
		describeShed(p, "site", o.Sites)
	}
	if more := len(origins) - shownOrigins; more > 0 {
		p.line("  and %d more", more)
	}
}

func urgency(o limit.Status) int {
	if o.Overloaded {
		return 1 + o.Queued
	}
	return 0
}

func describeShed(p page, kind string, groups []limit.Group) {
	for _, g := range groups {
		p.line("    %s shed\t%s %s", count(g.Shed), kind, strconv.Quote(g.Name))
	}
}
