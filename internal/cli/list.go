package cli

import (
	"cmp"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
)

func listCommand(c *client) *cobra.Command {
	var after string
	var limit int
	cmd := &cobra.Command{
		Use:   "list [<prefix>]",
		Short: "Lists what this node has in memory and on disk, a page at a time",
		Example: `  caddy cache list
  caddy cache list example.com/blog/
  caddy cache list --limit 100000 /images/`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if limit < 1 {
				return errors.New("--limit must be 1 or more")
			}
			listing, err := c.list(strings.Join(args, ""), after, limit)
			if err != nil {
				return err
			}
			return c.show(cmd, listing, func(p page) { describeListing(p, &listing) })
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 100, "Entries on a page")
	cmd.Flags().StringVar(&after, "after", "", "Go on where an earlier page ended")
	return cmd
}

// list asks until it has a page, since each call looks at only a part of a large cache.
func (c *client) list(prefix, after string, limit int) (admin.Listing, error) {
	all := admin.Listing{Entries: []admin.Entry{}, Next: after}
	for more := true; more; more = all.Next != "" && len(all.Entries) < limit {
		var part admin.Listing
		query := url.Values{"prefix": {prefix}, "after": {all.Next}, "limit": {strconv.Itoa(min(limit-len(all.Entries), admin.MaxLimit))}}
		if err := c.ask("/cache/entries?"+query.Encode(), nil, &part); err != nil {
			return all, err
		}
		all.Entries, all.Next, all.Note = append(all.Entries, part.Entries...), part.Next, cmp.Or(part.Note, all.Note)
	}
	slices.SortStableFunc(all.Entries, func(a, b admin.Entry) int { return cmp.Compare(a.URL, b.URL) })
	return all, nil
}

func describeListing(p page, l *admin.Listing) {
	if len(l.Entries) == 0 {
		p.line("Nothing is stored there.")
	} else {
		p.line("Status\tSize\tState\tHits\tTier\tURL")
	}
	for _, e := range l.Entries {
		name := e.Display
		if e.PerUser || e.Credentialed {
			name += "  (for " + audience(&e.Variant) + ")"
		}
		if e.Selected != "" {
			name += "  [" + e.Selected + "]"
		}
		p.line("%d\t%s\t%s\t%s\t%s\t%s", e.Status, size(e.Size), freshness(&e.Variant), count(e.Hits), strings.Join(e.Tiers, ", "), name)
	}
	if l.Note != "" {
		p.line("\n%s", l.Note)
	}
	if l.Next != "" {
		p.line("\nFor the next page, add: --after %s", l.Next)
	}
}
