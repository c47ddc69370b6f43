package cli

import (
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/outcome"
)

// shownRows is how many sites, origins and Bloom guards the text has. JSON has them all.
const shownRows = 20

func statsCommand(c *client) *cobra.Command {
	var site string
	cmd := &cobra.Command{
		Use:     "stats",
		Short:   "Shows what the cache has done since Caddy started",
		Example: "  caddy cache stats --site example.com",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			query := url.Values{"site": {site}}
			if !c.json {
				query.Set("top", strconv.Itoa(shownRows))
			}
			var s admin.Stats
			if err := c.ask("/cache/stats?"+query.Encode(), nil, &s); err != nil {
				return err
			}
			return c.show(cmd, s, func(p page) { describeStats(p, &s) })
		},
	}
	cmd.Flags().StringVar(&site, "site", "", "Count only the requests for this host")
	return cmd
}

func describeStats(p page, s *admin.Stats) {
	if s.Site != "" {
		p.line("%s\n", s.Site)
	}
	describeTraffic(p, &s.Traffic)
	if s.Site == "" {
		p.line("Purges\t%s\n", count(s.Purges))
		describeStores(p, s.Stores)
		describeSites(p, s)
	}
	describeOrigins(p, s.Origins, s.OriginCount)
	describeFailingBloom(p, s.Bloom)
	if len(s.Reasons) > 0 {
		p.line("\nNot cached (`caddy cache uncached` names the pages)")
	}
	for _, r := range s.Reasons {
		p.line("  %s\t%s\t%s", count(r.Count), r.Name, r.Meaning)
	}
	if len(s.Hottest) > 0 {
		p.line("\nHottest pages")
	}
	for _, hot := range s.Hottest {
		p.line("  %s\t%s", count(hot.Hits), hot.Display)
	}
}

func describeTraffic(p page, t *admin.Traffic) {
	p.line("Requests\t%s", count(t.Requests))
	for status := range outcome.StatusCount {
		if n := t.Outcomes[status.String()]; n > 0 {
			p.line("  %v\t%s\t%s", status, count(n), share(n, t.Requests))
		}
	}
	p.line("Kept from the origin\t%s\t%s", count(t.Kept), share(t.Kept, t.Requests))
	p.line("  fresh hits\t%s\n  the lock\t%s\n  stale pages\t%s\n  negative hits\t%s\n  the Bloom guard\t%s\n  shed as overloaded\t%s",
		count(t.Saved.Fresh), count(t.Saved.Lock), count(t.Saved.Stale), count(t.Saved.Negative), count(t.Saved.Bloom), count(t.Saved.Shed))
	p.line("Origin requests\t%s\t%s failed, %d queued", count(t.OriginRequests), count(t.OriginErrors), t.Queued)
	if t.Latency != nil {
		p.line("Origin latency\t%s", latency(t.Latency))
	}
}

func describeStores(p page, stores []admin.StoreStats) {
	for _, st := range stores {
		p.line("Memory\t%s of %s, %s, %s evicted", size(st.Bytes), size(st.MaxBytes), counted(uint64(st.Pages), "page", "pages"), count(st.Evictions))
		if d := st.Disk; d != nil {
			p.line("Disk\t%s of %s in %s, %s, %s evicted", size(d.Bytes), size(d.MaxBytes), d.Directory, counted(uint64(d.Entries), "entry", "entries"), count(d.Evictions))
			if !d.Up {
				p.line("  OFF\t%s", d.Cause)
			}
		}
		if r := st.Redis; r != nil && r.Up {
			p.line("Redis\t%s is up", r.Address)
		} else if r != nil {
			p.line("Redis\t%s is DOWN: %s; %s for it", r.Address, r.Cause, counted(uint64(r.PendingPurges), "purge waits", "purges wait"))
		}
	}
}

func describeSites(p page, s *admin.Stats) {
	if s.SiteCount < 2 {
		return
	}
	p.line("\nSites\tRequests\tTo the origin\tFailed\tKept\tCommonest reason")
	for _, site := range s.Sites {
		p.line("  %s\t%s\t%s\t%s\t%s\t%s",
			site.Host, count(site.Requests), count(site.OriginRequests), count(site.OriginErrors), share(site.Kept, site.Requests), site.Reason)
	}
	p.more(s.SiteCount - len(s.Sites))
}

func describeFailingBloom(p page, guards []admin.BloomStats) {
	for i, g := range guards {
		if !g.Failing() {
			return // the failing ones come first
		} else if i == 0 {
			p.line("\nBloom guards")
		}
		if g.Error != "" {
			p.line("  %s\tFAILED to load: %s", g.Cache, g.Error)
		}
		for _, problem := range g.Redis {
			p.line("  %s\tFAILED: %s", g.Cache, problem.Cause)
		}
	}
}
