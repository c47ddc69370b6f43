package cli

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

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
	p.line("%s", in.Display)
	for _, v := range in.Variants {
		p.line("\n  %d over %s for %s, in %s", v.Status, v.Scheme, audience(&v), v.Cache)
		if v.Selected != "" {
			p.line("    Variant\t%s", v.Selected)
		}
		p.line("    Age\t%v, %s", period(v.Age), freshness(&v))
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
		describeRemedy(p, "  ", &r.Advice)
	}
	for _, r := range in.MissedBy {
		p.line("\n  %s missed it (%s). %s", counted(r.Count, "request", "requests"), r.Name, r.Meaning)
		describeRemedy(p, "  ", &r.Advice)
	}
	if in.Note != "" {
		p.line("  %s", in.Note)
	}
}

func audience(v *admin.Variant) string {
	switch {
	case v.PerUser:
		return "one user"
	case v.Credentialed:
		return "credentialed visitors"
	}
	return "anonymous visitors"
}

func freshness(v *admin.Variant) string {
	if v.Fresh {
		return fmt.Sprintf("fresh for %v", period(v.TTL))
	}
	return fmt.Sprintf("stale for %v", period(-v.TTL))
}
