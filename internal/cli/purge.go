package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/breakwater-cache/breakwater/internal/admin"
	"github.com/breakwater-cache/breakwater/internal/purge"
)

func purgeCommand(c *client) *cobra.Command {
	var request purge.Request
	var prefix, regex, tag, host bool
	cmd := &cobra.Command{
		Use:   "purge [--prefix|--regex|--tag|--host|--all] [--soft] <url>...",
		Short: "Removes pages from the cache",
		Long:  "Removes pages from this node's cache. With `store redis`, the other nodes remove them too.",
		Example: `  caddy cache purge https://example.com/about/
  caddy cache purge --prefix example.com/blog/
  caddy cache purge --regex '^example\.com/.*\.css$'
  caddy cache purge --tag --soft post-42 home
  caddy cache purge --all`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case request.All == (len(args) > 0):
				return errors.New("give what to purge, or --all alone")
			case prefix:
				request.Prefixes = args
			case regex:
				request.Regexps = args
			case tag:
				request.Tags = args
			case host:
				request.Hosts = args
			default:
				request.URLs = args
			}
			var result admin.PurgeResult
			if err := c.ask("/cache/purge?count=all", request, &result); err != nil {
				return err
			}
			return c.show(cmd, result, func(p page) { describePurge(p, &result) })
		},
	}
	cmd.Flags().BoolVar(&prefix, "prefix", false, "Purge every URL that starts with an argument")
	cmd.Flags().BoolVar(&regex, "regex", false, "Purge every URL that an RE2 pattern matches, as host/path?query or /path?query")
	cmd.Flags().BoolVar(&tag, "tag", false, "Purge every response with one of these tags")
	cmd.Flags().BoolVar(&host, "host", false, "Purge every URL of these hosts")
	cmd.Flags().BoolVar(&request.All, "all", false, "Purge everything")
	cmd.Flags().BoolVar(&request.Soft, "soft", false, "Only expire: the old page is served while the new one is fetched")
	cmd.MarkFlagsMutuallyExclusive("prefix", "regex", "tag", "host", "all")
	return cmd
}

func describePurge(p page, r *admin.PurgeResult) {
	matched, nothing := counted(uint64(r.Matched), "entry", "entries"), "Nothing stored matched"
	if !r.Exact {
		matched, nothing = "At least "+matched, "Nothing that this node looked at matched"
	}
	done := "Purged"
	if r.Soft {
		done = "Expired"
	}
	switch {
	case r.Matched == 0 && r.Exact:
		p.line("%s, though the purge has been recorded.", nothing)
	case r.Matched == 0:
		p.line("%s. %s, but the count is only this node's, and the purge covers every entry.", done, nothing)
	case r.Soft:
		p.line("%s. %s matched, and may be served stale until refreshed.", done, matched)
	default:
		p.line("%s. %s matched.", done, matched)
	}
	if r.Matched > 0 {
		for _, item := range r.Unmatched {
			p.line("%s %s.", nothing, item)
		}
	}
	if r.Pending {
		p.line("%s.", r.Note)
	}
}
