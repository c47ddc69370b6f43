package cli

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/outcome"
)

func statsCommand(c *client) *cobra.Command {
	return &cobra.Command{
		Use:   "stats",
		Short: "Shows what the cache has done since Caddy started",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var s admin.Stats
			if err := c.ask("/cache/stats", nil, &s); err != nil {
				return err
			}
			return c.show(cmd, s, func(p page) { describeStats(p, &s) })
		},
	}
}

func count(n uint64) string { return humanize.Comma(int64(n)) }
func size(n int64) string   { return humanize.Bytes(uint64(n)) }

func share(part, whole uint64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(max(whole, 1)))
}

func period(seconds int64) time.Duration { return time.Duration(seconds) * time.Second }

func describeStats(p page, s *admin.Stats) {
	p.line("Requests\t%s", count(s.Requests))
	for status := range outcome.StatusCount {
		if n := s.Outcomes[status.String()]; n > 0 {
			p.line("  %v\t%s\t%s", status, count(n), share(n, s.Requests))
		}
	}
	p.line("Kept from the origin\t%s\t%s", count(s.Saved.Total()), share(s.Saved.Total(), s.Requests))
	p.line("  fresh hits\t%s\n  the lock\t%s\n  stale pages\t%s\n  negative hits\t%s\n  the Bloom guard\t%s",
		count(s.Saved.Fresh), count(s.Saved.Lock), count(s.Saved.Stale), count(s.Saved.Negative), count(s.Saved.Bloom))
	p.line("Origin fetches\t%s\t%s failed, %d queued", count(s.Fetches), count(s.FetchErrors), s.Queued)
	p.line("Purges\t%s\n", count(s.Purges))
	for _, st := range s.Stores {
		p.line("Memory\t%s of %s, %s pages, %s evicted", size(st.Bytes), size(st.MaxBytes), count(uint64(st.Pages)), count(st.Evictions))
		if r := st.Redis; r != nil && r.Up {
			p.line("Redis\t%s is up", r.Address)
		} else if r != nil {
			p.line("Redis\t%s is DOWN: %s; %d purges wait for it", r.Address, r.Cause, r.PendingPurges)
		}
	}
	describeOrigins(p, s.Origins)
	if len(s.Reasons) > 0 {
		p.line("\nNot cached")
	}
	for _, r := range s.Reasons {
		p.line("  %s\t%s\t%s", count(r.Count), r.Name, r.Meaning)
	}
	if len(s.Hottest) > 0 {
		p.line("\nHottest pages")
	}
	for _, hot := range s.Hottest {
		p.line("  %s\t%s", count(hot.Hits), hot.URL)
	}
}

func inspectCommand(c *client) *cobra.Command {
	return &cobra.Command{
		Use:     "inspect <url>",
		Short:   "Shows what is stored for a URL, or why nothing is",
		Example: "  caddy cache inspect https://example.com/about/",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var in admin.Inspection
			if err := c.ask("/cache/entry?url="+url.QueryEscape(args[0]), nil, &in); err != nil {
				return err
			}
			return c.show(cmd, in, func(p page) { describeInspection(p, &in) })
		},
	}
}

func describeInspection(p page, in *admin.Inspection) {
	p.line("%s", in.URL)
	for _, v := range in.Variants {
		visitors, state := "anonymous", fmt.Sprintf("fresh for %v", period(v.TTL))
		if v.Credentialed {
			visitors = "credentialed"
		}
		if !v.Fresh {
			state = fmt.Sprintf("stale for %v", period(-v.TTL))
		}
		p.line("\n  %d over %s for %s visitors, in %s", v.Status, v.Scheme, visitors, v.Cache)
		if v.Selected != "" {
			p.line("    Variant\t%s", v.Selected)
		}
		p.line("    Age\t%v, %s", period(v.Age), state)
		p.line("    Lifetime\t%v, from %s", period(v.Lifetime), v.Source)
		p.line("    Body\t%s, held as %s", size(v.Size), strings.Join(v.Encodings, ", "))
		if len(v.Tags) > 0 {
			p.line("    Tags\t%s", strings.Join(v.Tags, " "))
		}
		p.line("    Tier\t%s", strings.Join(v.Tiers, ", "))
		p.line("    Hits\t%s", count(v.Hits))
	}
	if r := in.NotStored; r != nil {
		p.line("  Not stored (%s). %s", r.Name, r.Meaning)
		if r.Remedy != "" {
			p.line("  %s", r.Remedy)
		}
	}
	if in.Note != "" {
		p.line("  %s", in.Note)
	}
}

func checkCommand(c *client) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Finds the gaps in the running config's defences, with the line to add for each",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var report admin.Report
			if err := c.ask("/cache/check", nil, &report); err != nil {
				return err
			}
			if err := c.show(cmd, report, func(p page) { describeReport(p, &report) }); err != nil || !strict || report.Gaps == 0 {
				return err
			}
			return fmt.Errorf("gaps found: %d", report.Gaps)
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "Exit with an error if there is any gap")
	return cmd
}

func describeReport(p page, report *admin.Report) {
	for _, site := range report.Sites {
		p.line("%s", strings.TrimSpace(site.Site+" "+site.Route)+" ("+site.Name+")")
		for _, f := range site.Findings {
			if f.OK {
				p.line("  ok\t%s\t%s", f.Topic, f.Detail)
			} else {
				p.line("  GAP\t%s\t%s\n\t\t-> %s", f.Topic, f.Detail, f.Fix)
			}
		}
		p.line("")
	}
	p.line("Gaps: %d", report.Gaps)
}
