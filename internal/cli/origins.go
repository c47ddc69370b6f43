package cli

import (
	"fmt"
	"strconv"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/limit"
)

// describeOrigins lists the first of a number of origins, with who was shed at each.
func describeOrigins(p page, origins []admin.OriginStats, total int) {
	if len(origins) > 0 {
		p.line("\nOrigins")
	}
	for _, o := range origins {
		state, bound := "ok", "no limit"
		if o.Overloaded {
			state = "OVERLOADED"
		} else if o.Down {
			state = "DOWN"
		}
		if o.Limit > 0 {
			bound = fmt.Sprint("limit ", o.Limit)
		}
		p.line("  %s\t%s: %s, %d in flight, %d queued, %s shed", o.Name, state, bound, o.InFlight, o.Queued, count(o.Shed))
		if o.Latency != nil {
			p.line("\t%s, %s failed; %s", counted(o.Requests, "request", "requests"), count(o.Errors), latency(o.Latency))
		}
		describeShed(p, "client", o.Clients)
		describeShed(p, "shape", o.Shapes)
		describeShed(p, "site", o.Sites)
	}
	p.more(total - len(origins))
}

func describeShed(p page, kind string, groups []limit.Group) {
	for _, g := range groups {
		p.line("    %s shed\t%s %s", count(g.Shed), kind, strconv.Quote(g.Name))
	}
}
